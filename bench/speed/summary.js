import { figure, ratio, times } from '../lib/format.js';
import { geometricMean, median, pairedRatio, validValues } from '../lib/stats.js';
import { isPeer, labelOf } from '../lib/subjects.js';
import { OVERALL_GOAL, WORKLOADS } from './workloads.js';

const METRICS = ['cpu', 'rate', 'p50', 'p99'];
const mapTo = (keys, value) => Object.fromEntries(keys.map((key) => [key, value(key)]));

function summariseWorkload(names, rounds) {
  const medians = mapTo(names, (name) => mapTo(METRICS, (key) => median(validValues(rounds, name, key))));
  const [bestPeer] = names
    .filter((name) => isPeer(name) && medians[name].cpu > 0)
    .sort((a, b) => medians[a].cpu - medians[b].cpu);
  return {
    bestPeer,
    streamToPipe: pairedRatio(rounds, 'stream', 'pipe', 'cpu'),
    subjects: mapTo(names, (name) => ({
      ...medians[name],
      toBestPeer: mapTo(METRICS, (key) => pairedRatio(rounds, name, bestPeer, key)),
      cpuToSplice: pairedRatio(rounds, name, 'splice', 'cpu').median,
    })),
  };
}

/** One driver's results, from its rounds by workload. */
export function summarise(names, roundsByWorkload) {
  const workloads = mapTo(Object.keys(roundsByWorkload), (id) =>
    summariseWorkload(names, roundsByWorkload[id]),
  );
  const overall = mapTo(names.filter(isPeer), (name) =>
    geometricMean(Object.values(workloads).map(({ subjects }) => subjects[name].cpuToSplice)),
  );
  return { workloads, overall };
}

function verdict(value, { goal, limit }) {
  if (!Number.isFinite(value)) return 'not measured';
  if (value <= goal) return 'goal met';
  return value <= limit ? 'goal missed, within the limit' : 'over the limit';
}

function detailTable(driver, workloads) {
  return {
    title: `Every subject, driven by ${driver}: medians, and paired ratios to the best peer`,
    head: [
      'Workload',
      'Subject',
      'CPU µs',
      'ratio',
      'Requests/s',
      'ratio',
      'p50 µs',
      'ratio',
      'p99 µs',
      'ratio',
    ],
    rows: Object.entries(workloads).flatMap(([id, { subjects }]) =>
      Object.entries(subjects).map(([name, result], i) => [
        i === 0 ? WORKLOADS[id].label : '',
        labelOf(name),
        ...METRICS.flatMap((key) => [figure(result[key]), ratio(result.toBestPeer[key])]),
      ]),
    ),
    detail: true,
  };
}

function goalTable(driver, workloads) {
  return {
    title: `CPU a request, driven by ${driver}`,
    head: [
      'Workload',
      'Best peer',
      'Splice to that peer',
      'Goal',
      'Limit',
      'Verdict',
      'Stream to socket.pipe()',
    ],
    rows: Object.entries(workloads).map(([id, { bestPeer, subjects, streamToPipe }]) => {
      const workload = WORKLOADS[id];
      const cpu = subjects.splice?.toBestPeer.cpu ?? {};
      return [
        workload.label,
        bestPeer ? labelOf(bestPeer) : 'none',
        ratio(cpu),
        times(workload.goal),
        times(workload.limit),
        verdict(cpu.median, workload),
        ratio(streamToPipe),
      ];
    }),
  };
}

function overallTable(results) {
  const drivers = Object.keys(results);
  const { workloads, overall } = results[drivers[0]];
  const count = Object.keys(workloads).length;
  return {
    title: `Each peer's CPU to the splice engine's: geometric mean of ${count} workloads (goal: ${times(OVERALL_GOAL)} or more)`,
    head: ['Peer', ...drivers],
    rows: Object.keys(overall).map((name) => [
      labelOf(name),
      ...drivers.map((driver) => times(results[driver].overall[name])),
    ]),
  };
}

export function speedTables(results) {
  const each = (table) => Object.entries(results).map(([driver, { workloads }]) => table(driver, workloads));
  return [...each(detailTable), ...each(goalTable), overallTable(results)];
}
