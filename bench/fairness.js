import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, listOption, numberOption } from './lib/cli.js';
import { DRIVERS } from './lib/drivers.js';
import { boldIf, figure, MIB } from './lib/format.js';
import { SIZES } from './lib/origin.js';
import { interleave, invalidRoundNotes, startPinned } from './lib/rounds.js';
import { median, validValues } from './lib/stats.js';
import { installed, labelOf, PROXIES } from './lib/subjects.js';

const LEAD_SECONDS = 0.2;

/** How the clients and the origin share their core. */
const LOADS = {
  equal: { label: 'Takes its turn' },
  first: {
    label: 'Goes first',
    bulk: { launcher: ['chrt', '--idle', '0'], folder: '/sliced' },
    small: { launcher: ['chrt', '--fifo', '1'] },
  },
};

const definition = {
  name: 'fairness',
  description: 'Latency of small requests on one connection beside four bulk downloads. Needs root.',
  options: [
    listOption(
      '--subjects',
      'what to measure',
      [...PROXIES, 'direct'],
      ['splice', 'haproxy', 'haproxy-splice', 'nginx', 'nginx-256k', 'direct'],
    ),
    numberOption('--rounds', 'rounds', 11),
    numberOption('--seconds', 'length of a round', 0.6, { fraction: true }),
  ],
};

async function sample({ port }, load, seconds) {
  const [bulk, small] = await Promise.all([
    DRIVERS.wrk({
      ...load.bulk,
      port,
      size: SIZES.large,
      connections: 4,
      seconds: seconds + 2 * LEAD_SECONDS,
    }),
    sleep(LEAD_SECONDS * 1000).then(() =>
      DRIVERS.wrk({ ...load.small, port, size: SIZES.small, connections: 1, seconds }),
    ),
  ]);
  return {
    valid: [bulk, small].every(({ errors, requests }) => errors === 0 && requests >= 1),
    p50: small.p50,
    p99: small.p99,
    bulkMibPerSecond: (bulk.requests * SIZES.large) / MIB / bulk.seconds,
  };
}

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  const subjects = await startPinned(names);
  await interleave('Warming up', 1, subjects, (subject) => sample(subject, LOADS.equal, options.seconds));

  const results = [];
  const samples = {};
  for (const [id, load] of Object.entries(LOADS)) {
    const take = (subject) => sample(subject, load, options.seconds);
    const rounds = (samples[id] = await interleave(load.label, options.rounds, subjects, take));
    notes.push(...invalidRoundNotes(load.label, rounds));
    for (const name of names) {
      const medians = ['p50', 'p99', 'bulkMibPerSecond'].map((key) => [
        key,
        median(validValues(rounds, name, key)),
      ]);
      results.push({ id, name, ...Object.fromEntries(medians) });
    }
  }
  const target = (id) => results.find((each) => each.id === id && each.name === 'nginx')?.p99;
  const table = {
    head: ['The small request', 'Subject', 'p50 µs', 'p99 µs', 'Downloads, MiB/s'],
    rows: results.map(({ id, name, p50, p99, bulkMibPerSecond }) => [
      name === names[0] ? LOADS[id].label : '',
      labelOf(name),
      figure(p50),
      boldIf(name === 'splice' && p99 > target(id), figure(p99)),
      figure(bulkMibPerSecond),
    ]),
  };
  return { results, table, notes, samples, failed: results.some(({ p99 }) => Number.isNaN(p99)) };
});
