import { setTimeout as sleep } from 'node:timers/promises';
import { cpuGroup } from './lib/cgroup.js';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { figure } from './lib/format.js';
import { SIZES } from './lib/origin.js';
import { kill, localPlace, reserveProxyCpu } from './lib/place.js';
import { download, startStandIns } from './lib/stand-ins.js';
import { median, quantile, shuffled } from './lib/stats.js';
import { installed, labelOf, PROXIES, startSubject } from './lib/subjects.js';

const BURST = 500;
const TRICKLE = { requests: 40, gapMs: 25 };
const SETTLE_MS = 1000;
/** What the other pods have requested of the core that they share with the proxy. */
const NEIGHBOURS = 1000;

/** In millicores. */
const CASES = {
  limit: { label: 'A limit of 50m', request: 50, limit: 50 },
  ...Object.fromEntries(
    [25, 100, 250].map((request) => [
      `busy-${request}`,
      { label: `A busy node, ${request}m requested`, request, busy: true },
    ]),
  ),
};
const FIGURES = {
  startMs: 'Listening after, ms',
  requestMs: "A new client's p95, ms",
  burstMs: `Slowest of ${BURST} at once, ms`,
  listMs: 'An 8 MiB list, ms',
};

const definition = {
  name: 'starved',
  description:
    'Start-up and waits under a CPU limit, and on a node whose other pods keep the CPU busy. Needs root.',
  options: [
    listOption('--subjects', 'what to measure', PROXIES, ['splice', 'haproxy']),
    listOption('--cases', 'cases', Object.keys(CASES)),
    numberOption('--rounds', 'rounds', 3),
  ],
};

async function timed(port, size = SIZES.small) {
  const began = performance.now();
  (await download(port, size)).destroy();
  return performance.now() - began;
}

async function sample({ port, startMs }) {
  await sleep(SETTLE_MS);
  const waits = [];
  for (; waits.length < TRICKLE.requests; await sleep(TRICKLE.gapMs)) waits.push(await timed(port));
  const listMs = await timed(port, SIZES.large);
  await sleep(SETTLE_MS);
  const burst = await Promise.all(Array.from({ length: BURST }, () => timed(port)));
  return { startMs, requestMs: quantile(waits, 0.95), burstMs: Math.max(...burst), listMs };
}

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  const cpu = reserveProxyCpu();
  const place = localPlace();
  const backends = (await startStandIns(place)).map(({ address }) => address);
  const group = (name, settings) => cpuGroup(`apilb-${process.pid}-${name}`, settings).launcher;
  const [shell, ...hog] = [
    ...group('others', { request: NEIGHBOURS }),
    'taskset',
    '-c',
    `${cpu}`,
    'sh',
    '-c',
    'while :; do :; done',
  ];

  const samples = [];
  for (const id of options.cases) {
    const launcher = group(id, CASES[id]);
    const neighbour = CASES[id].busy && place.spawn(shell, hog, { log: 'others' });
    for (let round = 0; round < options.rounds; round++) {
      for (const name of shuffled(names)) {
        const subject = await startSubject(name, place, { backends, launcher, cpu });
        samples.push({ id, name, ...(await sample(subject).finally(subject.stop)) });
      }
    }
    if (neighbour) await kill(neighbour);
    progress(CASES[id].label);
  }
  const row = (id, name, index) => {
    const own = samples.filter((each) => each.id === id && each.name === name);
    const figures = Object.keys(FIGURES).map((key) => figure(median(own.map((each) => each[key]))));
    return [index === 0 ? CASES[id].label : '', labelOf(name), ...figures];
  };
  const rows = options.cases.flatMap((id) => names.map((name, index) => row(id, name, index)));
  return { results: samples, table: { head: ['Case', 'Subject', ...Object.values(FIGURES)], rows }, notes };
});
