import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, listOption, numberOption } from './lib/cli.js';
import { DRIVERS } from './lib/drivers.js';
import { figure, MIB, ratio } from './lib/format.js';
import { SIZES } from './lib/origin.js';
import { interleave, invalidRoundNotes, startPinned } from './lib/rounds.js';
import { median, pairedRatio, validValues } from './lib/stats.js';
import { installed, labelOf, PROXIES } from './lib/subjects.js';

const LEAD_SECONDS = 0.2;

const definition = {
  name: 'fairness',
  description: 'Latency of small requests on one connection beside four bulk downloads.',
  options: [
    listOption(
      '--subjects',
      'what to measure',
      [...PROXIES, 'direct'],
      ['splice', 'haproxy', 'haproxy-splice', 'nginx', 'nginx-256k', 'direct'],
    ),
    numberOption('--rounds', 'rounds', 7),
    numberOption('--seconds', 'length of a round', 0.6, { fraction: true }),
  ],
};

async function sample({ port }, seconds) {
  const [bulk, small] = await Promise.all([
    DRIVERS.wrk({ port, size: SIZES.large, connections: 4, seconds: seconds + 2 * LEAD_SECONDS }),
    sleep(LEAD_SECONDS * 1000).then(() => DRIVERS.wrk({ port, size: SIZES.small, connections: 1, seconds })),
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
  const take = (subject) => sample(subject, options.seconds);
  await interleave('Warming up', 1, subjects, take);
  const rounds = await interleave('Fairness', options.rounds, subjects, take);

  const results = names.map((name) => ({
    name,
    p50: median(validValues(rounds, name, 'p50')),
    p99: median(validValues(rounds, name, 'p99')),
    p99ToHaproxy: pairedRatio(rounds, name, 'haproxy', 'p99'),
    bulkMibPerSecond: median(validValues(rounds, name, 'bulkMibPerSecond')),
  }));
  const table = {
    head: ['Subject', 'p50 µs', 'p99 µs', 'p99 to HAProxy as shipped', 'Downloads, MiB/s'],
    rows: results.map(({ name, p50, p99, p99ToHaproxy, bulkMibPerSecond }) => [
      labelOf(name),
      figure(p50),
      figure(p99),
      ratio(p99ToHaproxy),
      figure(bulkMibPerSecond),
    ]),
  };
  return {
    results,
    table,
    notes: [...notes, ...invalidRoundNotes('Fairness', rounds)],
    samples: rounds,
    failed: results.some(({ p99 }) => Number.isNaN(p99)),
  };
});
