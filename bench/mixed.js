import { get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, listOption, numberOption } from './lib/cli.js';
import { DRIVERS } from './lib/drivers.js';
import { boldIf, figure, MIB } from './lib/format.js';
import { SIZES } from './lib/origin.js';
import { interleave, invalidRoundNotes, startPinned } from './lib/rounds.js';
import { median, quantile, sum, validValues } from './lib/stats.js';
import { installed, isPeer, labelOf, PROXIES } from './lib/subjects.js';

const NEW_PER_SECOND = 20;
const LEAD_SECONDS = 1.5;
const ANSWER_MS = 10_000;

const definition = {
  name: 'mixed',
  description: `${NEW_PER_SECOND} new connections a second, beside many downloads at full speed.`,
  options: [
    listOption('--subjects', 'what to measure', PROXIES, ['splice', 'haproxy', 'haproxy-splice', 'nginx']),
    numberOption('--downloads', 'downloads at once', 1000),
    numberOption('--rounds', 'rounds', 3),
    numberOption('--seconds', 'how long new connections come in a round', 3),
  ],
};

/** Milliseconds until a new connection has its answer, or nothing if it gets none. */
function ask(port) {
  const began = performance.now();
  const options = { host: '127.0.0.1', port, agent: false, signal: AbortSignal.timeout(ANSWER_MS) };
  return new Promise((resolve) => {
    get(options, (response) => {
      response.resume();
      resolve(performance.now() - began);
    }).on('error', () => resolve());
  });
}

async function askSteadily(port, seconds) {
  await sleep(LEAD_SECONDS * 1000);
  const answers = [];
  for (; answers.length < seconds * NEW_PER_SECOND; await sleep(1000 / NEW_PER_SECOND))
    answers.push(ask(port));
  return Promise.all(answers);
}

async function sample({ port }, { downloads, seconds }) {
  const [bulk, answers] = await Promise.all([
    DRIVERS.wrk({ port, size: SIZES.endless, connections: downloads, seconds: seconds + LEAD_SECONDS + 0.5 }),
    askSteadily(port, seconds),
  ]);
  const waits = answers.filter((ms) => ms !== undefined);
  return {
    valid: bulk.errors === 0,
    p50: quantile(waits, 0.5),
    p99: quantile(waits, 0.99),
    failed: answers.length - waits.length,
    rate: (bulk.requests * SIZES.endless) / MIB / bulk.seconds,
  };
}

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  const rounds = await interleave('Mixed', options.rounds, await startPinned(names), (subject) =>
    sample(subject, options),
  );
  const results = names.map((name) => {
    const [p50, p99, rate] = ['p50', 'p99', 'rate'].map((key) => median(validValues(rounds, name, key)));
    return { name, p50, p99, rate, failed: sum(validValues(rounds, name, 'failed')) };
  });
  const peers = results.filter(({ name }) => isPeer(name));
  const rows = results.map((own) => {
    const cell = (key, sign) =>
      boldIf(
        own.name === 'splice' && peers.some((peer) => sign * (own[key] - peer[key]) > 0),
        figure(own[key]),
      );
    return [labelOf(own.name), cell('p50', 1), cell('p99', 1), own.failed, cell('rate', -1)];
  });
  return {
    results,
    table: { head: ['Subject', 'New connection: p50 ms', 'p99 ms', 'Unanswered', 'Downloads, MiB/s'], rows },
    notes: [...notes, ...invalidRoundNotes('Mixed', rounds)],
    samples: rounds,
    failed: results.some(({ rate }) => Number.isNaN(rate)),
  };
});
