import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { figure, KIB, MIB } from './lib/format.js';
import { localPlace } from './lib/place.js';
import { startStandIns } from './lib/stand-ins.js';
import { installed, labelOf, RELAYS, startSubject } from './lib/subjects.js';
import { SCENARIOS } from './memory/scenarios.js';

const definition = {
  name: 'memory',
  description: 'Memory, descriptors, idle CPU and start-up time before three TLS stand-in masters.',
  options: [
    listOption(
      '--subjects',
      'what to measure',
      RELAYS.filter((name) => name !== 'direct'),
      ['splice', 'stream', 'haproxy', 'nginx'],
    ),
    listOption('--scenarios', 'what to do', Object.keys(SCENARIOS)),
    numberOption('--seconds', 'length of an idle CPU reading; other waits follow it', 20, { fraction: true }),
  ],
};

// Key, label, what to divide by, and the most that apilb should need.
const ROWS = [
  ['startMs', 'Listening after, ms', 1, 300],
  ['resident', 'Resident when idle, MiB', MIB, 56],
  ['cpuAt10', 'Idle CPU with 10 connections, % of a core', 1, 0.5],
  ['cpuAt5000', 'Idle CPU with 5,000 connections, % of a core', 1, 0.5],
  ['bytesEachAt500', 'An idle connection at 500, KiB', KIB, 2],
  ['bytesEachAt5000', 'An idle connection at 5,000, KiB', KIB, 2],
  ['descriptorsEachAt500', 'An idle connection at 500, descriptors', 1, 2],
  ['descriptorsEachAt5000', 'An idle connection at 5,000, descriptors', 1, 2],
  ['residentAt5000', 'Resident with 5,000 idle connections, MiB', MIB],
  ['stormPeak', 'Connection storm: peak resident, MiB', MIB, 80],
  ['stormConnections', 'Connection storm: connections made', 1],
  ['stormFailures', 'Connection storm: connections failed', 1],
  ['stalledPeak', '300 stalled readers: peak resident, MiB', MIB, 80],
  ['stalledSockets', '300 stalled readers: socket buffers, MiB', MIB],
  ['stalledPipes', '300 stalled readers: in pipes, MiB', MIB],
];

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  const place = localPlace();
  const backends = (await startStandIns(place)).map(({ address }) => address);
  const results = Object.fromEntries(names.map((name) => [name, {}]));
  let failed = false;
  for (const name of names) {
    for (const scenario of options.scenarios) {
      progress(`${labelOf(name)}: ${scenario}`);
      let subject;
      const start = async () => (subject = await startSubject(name, place, { backends }));
      try {
        Object.assign(results[name], await SCENARIOS[scenario](start, options.seconds));
      } catch (error) {
        failed = true;
        notes.push(`${labelOf(name)} failed the scenario "${scenario}": ${error.message}`);
      }
      await subject?.stop();
    }
  }
  const table = {
    title: 'Footprint',
    head: ['Figure', 'Goal, at most', ...names.map(labelOf)],
    rows: ROWS.filter(([key]) => names.some((name) => key in results[name])).map(
      ([key, label, unit, goal]) => [
        label,
        goal ?? '',
        ...names.map((name) => figure(Number((results[name][key] / unit).toFixed(4)))),
      ],
    ),
  };
  return { results, tables: [table], notes, failed };
});
