import { startCluster } from '../test/e2e/lab/cluster.js';
import { addressOf, loopback, startBalancers } from './failover/trial.js';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { figure } from './lib/format.js';
import { labPlace } from './lib/place.js';
import { loadOn } from './lib/remote.js';
import { interleave, withCpu } from './lib/rounds.js';
import { quantile, sum } from './lib/stats.js';
import { installed, labelOf, PROXIES } from './lib/subjects.js';

const KINDS = { get: 'Get', write: 'Write', event: 'Watch event', list: '1 MB list' };

const definition = {
  name: 'apiserver',
  description: 'The latency that each proxy adds before a real apiserver, and its CPU. Needs root.',
  options: [
    listOption('--subjects', 'what to measure', PROXIES, ['splice', 'haproxy', 'haproxy-splice', 'nginx']),
    numberOption('--rounds', 'rounds', 36),
    numberOption('--seconds', 'length of a round for each subject', 1.5, { fraction: true }),
  ],
};

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  progress('Starting an apiserver');
  const cluster = await startCluster({ masters: 1, keyType: 'ecdsa' });
  const backends = cluster.masters.map(addressOf);
  const clients = loadOn(cluster.node, new URL('apiserver/clients.js', import.meta.url));
  await clients('prepare', cluster.pki.token, backends[0]);
  const proxies = await startBalancers(labPlace(cluster), names, { backends });
  const subjects = [{ name: 'direct' }, ...proxies];

  const sample = (subject) =>
    withCpu(subject, async () => {
      const times = await clients(
        'work',
        subject.pid ? loopback(subject) : backends[0],
        options.seconds * 1000,
      );
      return { valid: true, times };
    });
  await interleave('Warming up', 1, subjects, sample);
  const rounds = await interleave('Workload', options.rounds, subjects, sample);
  await cluster.close();

  const percentiles = (name, kind) =>
    [0.5, 0.99].map((q) =>
      quantile(
        rounds.flatMap((round) => round[name].times[kind]),
        q,
      ),
    );
  function cell(name, kind) {
    const [own, direct] = [percentiles(name, kind), percentiles('direct', kind)];
    const signed = (ms) => `${ms < 0 ? '−' : '+'}${Math.abs(ms).toFixed(2)}`;
    return own.map((ms, i) => (name === 'direct' ? ms.toFixed(2) : signed(ms - direct[i]))).join(', ');
  }
  const cpuPercent = (name) =>
    sum(rounds.map((round) => round[name].cpuTotal)) / options.rounds / options.seconds / 1e4;
  const table = {
    head: ['p50, p99 in ms', ...Object.values(KINDS), 'CPU, % of a core'],
    rows: subjects.map(({ name }) => [
      labelOf(name),
      ...Object.keys(KINDS).map((kind) => cell(name, kind)),
      figure(cpuPercent(name)),
    ]),
  };
  return { results: table.rows, table, notes, samples: rounds };
});
