import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { DRIVERS, hasDriver } from './lib/drivers.js';
import { ORIGIN } from './lib/origin.js';
import { interleave, invalidRoundNotes, startPinned, withCpu } from './lib/rounds.js';
import { installed, RELAYS } from './lib/subjects.js';
import { speedTables, summarise } from './speed/summary.js';
import { WORKLOADS } from './speed/workloads.js';

const definition = {
  name: 'speed',
  description: 'CPU a request, requests a second and latency of apilb beside HAProxy and nginx.',
  options: [
    listOption('--workloads', 'what to send', Object.keys(WORKLOADS)),
    listOption('--subjects', 'what to measure', RELAYS),
    listOption('--driver', 'load generators', Object.keys(DRIVERS)),
    numberOption('--rounds', 'rounds a workload and driver', 15),
    numberOption('--seconds', 'length of a round', 0.4, { fraction: true }),
    numberOption('--warm-up', 'seconds of unmeasured load a subject and workload', 1, { fraction: true }),
  ],
};

async function sample(subject, drive, workload, seconds) {
  const result = await withCpu(subject, () => drive({ ...workload, port: subject.port, seconds }));
  const { requests, errors, cpuTotal, p50, p99 } = result;
  const valid = errors === 0 && requests >= 1;
  return { valid, errors, cpu: cpuTotal / requests, rate: requests / result.seconds, p50, p99 };
}

await benchmark(definition, async (options) => {
  const drivers = options.driver.filter(hasDriver);
  if (drivers.length === 0) throw new Error("wrk isn't installed. Use --driver autocannon.");
  const { names, notes } = installed(options.subjects);
  if (drivers.length < options.driver.length) notes.push("Not driven by wrk, because it isn't installed.");
  notes.push(`The origin is ${ORIGIN}.`);
  const subjects = await startPinned(names);

  const samples = Object.fromEntries(drivers.map((driver) => [driver, {}]));
  let failed = false;
  for (const id of options.workloads) {
    const workload = WORKLOADS[id];
    progress(`${workload.label}: warming up`);
    for (const subject of subjects) await sample(subject, DRIVERS[drivers[0]], workload, options.warmUp);
    for (const driver of drivers) {
      const title = `${workload.label}, ${driver}`;
      const take = (subject) => sample(subject, DRIVERS[driver], workload, options.seconds);
      await take(subjects.at(-1)); // The driver needs warming too.
      const rounds = await interleave(title, options.rounds, subjects, take);
      samples[driver][id] = rounds;
      notes.push(...invalidRoundNotes(title, rounds));
      failed ||= names.some((name) => rounds.every((round) => !round[name].valid));
    }
  }
  const results = Object.fromEntries(drivers.map((driver) => [driver, summarise(names, samples[driver])]));
  return { results, tables: speedTables(results), notes, samples, failed };
});
