import { benchmark, listOption, numberOption, progress, quickOption } from './lib/cli.js';
import { DRIVERS } from './lib/drivers.js';
import { boldIf, figure, ratio, times } from './lib/format.js';
import { SIZES } from './lib/origin.js';
import { interleave, invalidRoundNotes, startPinned, withCpu } from './lib/rounds.js';
import { median, pairedRatio, validValues } from './lib/stats.js';
import { installed, isApilb, isPeer, labelOf, PROXIES } from './lib/subjects.js';

const WORKLOADS = {
  small: { label: '1 KiB, 64 connections', size: SIZES.small, connections: 64 },
  single: { label: '1 KiB, 1 connection', size: SIZES.small, connections: 1 },
  medium: { label: '64 KiB, 16 connections', size: SIZES.medium, connections: 16 },
  bulk: { label: '8 MiB, 4 connections', size: SIZES.large, connections: 4 },
  connect: { label: 'New connections, 32 at a time', size: SIZES.small, connections: 32, reconnect: true },
};

/** A cell that is this near the bare relay has met its target, whatever the peers do. */
const NEAR_FLOOR = 1.03;

/** `cost` turns a value or a ratio into one for which less is better. `limit` is the target, to the best peer. */
const MEASURES = {
  cpu: { label: 'CPU a request', unit: ' µs', cost: (value) => value, limit: 0.95 },
  rate: { label: 'Requests a second', unit: '', cost: (value) => 1 / value, limit: 1 },
  p50: { label: 'Median latency', unit: ' µs', cost: (value) => value, limit: 1 },
};

const definition = {
  name: 'speed',
  description: 'CPU a request, requests a second and median latency of apilb beside HAProxy and nginx.',
  options: [
    listOption('--workloads', 'what to send', Object.keys(WORKLOADS)),
    listOption(
      '--subjects',
      'what to measure',
      [...PROXIES, 'floor', 'floor-threaded', 'direct'],
      [...PROXIES.filter((name) => name !== 'stream'), 'floor', 'floor-threaded'],
    ),
    listOption('--driver', 'load generator', Object.keys(DRIVERS), ['wrk']),
    numberOption('--rounds', 'rounds a workload', 31),
    numberOption('--seconds', 'length of a round', 0.4, { fraction: true }),
    numberOption('--warm-up', 'seconds of unmeasured load for apilb on each workload', 1, { fraction: true }),
    quickOption({ subjects: ['splice', 'haproxy-splice', 'nginx-256k', 'floor'], rounds: 7, seconds: 0.3 }),
  ],
};

const mapTo = (keys, value) => Object.fromEntries(keys.map((key) => [key, value(key)]));

async function sample(subject, drive, workload, seconds) {
  const result = await withCpu(subject, () => drive({ ...workload, port: subject.port, seconds }));
  const { requests, errors, cpuTotal, p50, p99 } = result;
  const valid = errors === 0 && requests >= 1;
  return { valid, errors, cpu: cpuTotal / requests, rate: requests / result.seconds, p50, p99 };
}

/** For one measure: each subject's median, the best peer, and each subject's paired ratio to that peer. */
function compare(names, rounds, key) {
  const { cost } = MEASURES[key];
  const medians = mapTo(names, (name) => median(validValues(rounds, name, key)));
  const [best] = names
    .filter((name) => isPeer(name) && medians[name] > 0)
    .sort((a, b) => cost(medians[a]) - cost(medians[b]));
  const ratios = mapTo(names, (name) => pairedRatio(rounds, name, best, key));
  return { medians, best, ratios, toFloor: pairedRatio(rounds, 'splice', 'floor', key) };
}

function summaryRow({ label }, measures) {
  const cell = ([key, { medians, best, ratios, toFloor }]) => {
    if (!best || !ratios.splice) return '–';
    const { cost, unit, limit } = MEASURES[key];
    const text = times(ratios.splice.median);
    const missed = cost(ratios.splice.median) > limit && !(cost(toFloor.median) <= NEAR_FLOOR);
    return `${figure(medians.splice, unit)}, ${boldIf(missed, text)} ${best}`;
  };
  const toFloor = Object.values(measures).map(({ toFloor }) => times(toFloor.median));
  const threaded = times(measures.cpu.ratios['floor-threaded']?.median);
  return [label, ...Object.entries(measures).map(cell), toFloor.join(', '), threaded];
}

const detailRows = (names, { label }, measures) =>
  names.map((name, i) => [
    i === 0 ? label : '',
    labelOf(name),
    ...Object.values(measures).flatMap(({ medians, ratios }) => [figure(medians[name]), ratio(ratios[name])]),
  ]);

await benchmark(definition, async (options) => {
  if (options.driver.length > 1) throw new Error('Choose one driver.');
  const drive = DRIVERS[options.driver[0]];
  const { names, notes } = installed(options.subjects);
  const subjects = await startPinned(names);

  const [results, samples] = [{}, {}];
  for (const id of options.workloads) {
    const workload = WORKLOADS[id];
    // Only apilb has code to compile.
    for (const subject of subjects)
      await sample(subject, drive, workload, isApilb(subject.name) ? options.warmUp : 0.2);
    const take = (subject) => sample(subject, drive, workload, options.seconds);
    samples[id] = await interleave(workload.label, options.rounds, subjects, take);
    results[id] = mapTo(Object.keys(MEASURES), (key) => compare(names, samples[id], key));
    notes.push(...invalidRoundNotes(workload.label, samples[id]));
    progress(summaryRow(workload, results[id]).join(' | '));
  }
  const labels = Object.values(MEASURES).map(({ label }) => label);
  return {
    results,
    details: {
      head: ['Workload', 'Subject', ...labels.flatMap((label) => [label, 'to the best peer'])],
      rows: options.workloads.flatMap((id) => detailRows(names, WORKLOADS[id], results[id])),
    },
    table: {
      head: ['Workload', ...labels, 'To a bare C relay', "A threaded relay's CPU"],
      rows: options.workloads.map((id) => summaryRow(WORKLOADS[id], results[id])),
    },
    notes,
    samples,
    failed: Object.values(results).some(({ rate }) => Object.values(rate.medians).some(Number.isNaN)),
  };
});
