import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { figure, MIB } from './lib/format.js';
import { SIZES } from './lib/origin.js';
import { localPlace } from './lib/place.js';
import { descriptors, residentBytes } from './lib/proc.js';
import { download, during, repeat, startStandIns } from './lib/stand-ins.js';
import { median, sum } from './lib/stats.js';
import { installed, labelOf, startSubject } from './lib/subjects.js';

const SAMPLE_MS = 1000;
const RELOAD_MS = 2000;
const FAULT_MS = 6000;
const CALM_MS = 12_000;
const REST_MS = 8000;
const HOLD_MS = 5000;
const LEVEL_BYTES = 4 * MIB;
// At rest the splice engine may keep 16 spare pipes, and a probe may be between two connections.
const LEVEL_DESCRIPTORS = 2 * 16 + 3;

const definition = {
  name: 'soak',
  description: 'Traffic, faults and reloads for a long time. Fails unless memory and descriptors stay level.',
  options: [
    listOption('--subjects', 'engines', ['splice', 'stream'], ['splice']),
    numberOption('--seconds', 'how long', 600),
  ],
};

async function traffic(port, running) {
  const client = (size, wanted, holdMs, pauseMs) => async () => {
    await sleep(pauseMs);
    const socket = await download(port, size, wanted);
    await sleep(holdMs * Math.random());
    socket.destroy();
  };
  const counts = await Promise.all([
    repeat(8, running, client(SIZES.small, SIZES.small, 0, 50)),
    repeat(100, running, client(SIZES.small, SIZES.small, HOLD_MS, 50)),
    repeat(2, running, client(SIZES.large, SIZES.large, 0, 300)),
    repeat(4, running, client(SIZES.endless, 1, HOLD_MS, 50)),
  ]);
  return { done: sum(counts.map(({ done }) => done)), failed: sum(counts.map(({ failed }) => failed)) };
}

async function injectFaults(masters, running) {
  let count = 0;
  for (; running(); count++) {
    const master = masters[count % masters.length];
    const freeze = count % 2 === 0;
    await (freeze ? master.signal('SIGSTOP') : master.stop());
    await sleep(FAULT_MS);
    await (freeze ? master.signal('SIGCONT') : master.start());
    if (running()) await sleep(CALM_MS);
  }
  return count;
}

/** In turn: one master fewer, another balance mode, a broken file, and the original. */
async function reloadOften(subject, backends, running) {
  const changes = [{ backends: backends.slice(1) }, { balance: 'round-robin' }, { backends: [] }, {}];
  let count = 0;
  while (running() || count % changes.length !== 0) {
    await subject.reload(changes[count++ % changes.length]);
    await sleep(RELOAD_MS);
  }
  return count;
}

async function watch({ name, pid }, running) {
  const samples = [];
  while (running()) {
    const sample = { resident: residentBytes(pid), descriptors: descriptors(pid) };
    if (samples.push(sample) % 15 === 0) {
      progress(`${labelOf(name)}: ${figure(sample.resident / MIB)} MiB, ${sample.descriptors} descriptors`);
    }
    await sleep(SAMPLE_MS);
  }
  return samples;
}

async function soak(subject, backends, running) {
  const descriptorsBefore = descriptors(subject.pid);
  const [requests, reloads, samples] = await Promise.all([
    traffic(subject.port, running),
    reloadOften(subject, backends, running),
    watch(subject, running),
  ]);
  await sleep(FAULT_MS + REST_MS);
  // The first fifth is left out: the heap is still finding its size.
  const fifth = (n, key) =>
    median(samples.slice((samples.length * (n - 1)) / 5, (samples.length * n) / 5).map((s) => s[key]));
  const result = {
    name: subject.name,
    requests,
    reloads,
    resident: { early: fifth(2, 'resident'), late: fifth(5, 'resident') },
    descriptors: {
      before: descriptorsBefore,
      early: fifth(2, 'descriptors'),
      late: fifth(5, 'descriptors'),
      after: descriptors(subject.pid),
    },
  };
  result.level =
    result.resident.late - result.resident.early <= LEVEL_BYTES &&
    result.descriptors.after - descriptorsBefore <= LEVEL_DESCRIPTORS;
  return { result, samples };
}

const ROWS = {
  'Requests answered': ({ requests }) => figure(requests.done),
  'Requests that failed': ({ requests }) => figure(requests.failed),
  Reloads: ({ reloads }) => reloads,
  'Resident MiB, second fifth → last fifth': ({ resident }) =>
    `${figure(resident.early / MIB)} → ${figure(resident.late / MIB)}`,
  'Descriptors, second fifth → last fifth': ({ descriptors }) => `${descriptors.early} → ${descriptors.late}`,
  'Descriptors at rest, before → after': ({ descriptors }) => `${descriptors.before} → ${descriptors.after}`,
  Level: ({ level }) => (level ? 'yes' : 'no'),
};

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  const place = localPlace();
  const masters = await startStandIns(place);
  const backends = masters.map(({ address }) => address);
  const subjects = [];
  for (const name of names) subjects.push(await startSubject(name, place, { backends }));
  await sleep(RELOAD_MS);

  const running = during(options.seconds);
  const [faults, ...runs] = await Promise.all([
    injectFaults(masters, running),
    ...subjects.map((subject) => soak(subject, backends, running)),
  ]);
  const results = runs.map(({ result }) => result);
  const table = {
    head: [`${options.seconds} s, ${faults} faults`, ...names.map(labelOf)],
    rows: Object.entries(ROWS).map(([label, cell]) => [label, ...results.map(cell)]),
  };
  const failed = results.some(({ level, requests }) => !level || requests.done === 0);
  return { results, table, notes, samples: runs.map(({ samples }) => samples), failed };
});
