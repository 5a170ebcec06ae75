import { setTimeout as sleep } from 'node:timers/promises';
import { startCluster } from '../test/e2e/lab/cluster.js';
import { benchmark, numberOption, progress } from './lib/cli.js';
import { figure } from './lib/format.js';
import { loadOn } from './lib/remote.js';
import { interleave, withCpu } from './lib/rounds.js';
import { spread, validValues } from './lib/stats.js';

const GAP_MS = 1;
const KINDS = [
  { name: 'kept', label: 'A kept connection', keepAlive: true },
  { name: 'new', label: 'A new connection each', keepAlive: false },
];

const definition = {
  name: 'probe',
  description: 'What a /readyz probe costs a real apiserver. Needs root.',
  options: [numberOption('--rounds', 'rounds', 7), numberOption('--probes', 'probes a round', 500)],
};

await benchmark(definition, async (options) => {
  progress('Starting an apiserver');
  const cluster = await startCluster({ masters: 1 });
  const [master] = cluster.masters;
  const prober = loadOn(cluster.node, new URL('probe/prober.js', import.meta.url));
  const target = { ip: master.ip, port: master.port };
  const count = options.probes;

  async function sample({ keepAlive }) {
    const began = performance.now();
    const busy = await withCpu(master, () => prober('probe', target, { count, gapMs: GAP_MS, keepAlive }));
    const idle = await withCpu(master, () => sleep(performance.now() - began));
    return { valid: true, cpuMs: (busy.cpuTotal - idle.cpuTotal) / count / 1000 };
  }
  await interleave('Warming up', 1, KINDS, sample);
  const rounds = await interleave('Probes', options.rounds, KINDS, sample);
  await cluster.close();

  const results = Object.fromEntries(
    KINDS.map(({ name }) => [name, spread(validValues(rounds, name, 'cpuMs'))]),
  );
  const table = {
    head: ['Probes on', 'A probe, ms'],
    rows: KINDS.map(({ name, label }) => {
      const { median, low, high } = results[name];
      return [label, `${figure(median)} (${figure(low)}–${figure(high)})`];
    }),
  };
  return { results, table, samples: rounds };
});
