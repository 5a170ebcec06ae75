import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { startCluster } from '../test/e2e/lab/cluster.js';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { figure, KIB, MIB, ratio } from './lib/format.js';
import { labPlace } from './lib/place.js';
import { interleave, invalidRoundNotes, withCpu } from './lib/rounds.js';
import { median, pairedRatio, validValues } from './lib/stats.js';
import { installed, labelOf, RELAYS, startSubject } from './lib/subjects.js';

const OBJECT_BYTES = 128 * KIB;
const FIRST_PROBE_MS = 1000;

const definition = {
  name: 'kubectl',
  description: 'A large "kubectl get" from a real apiserver. Needs root.',
  options: [
    listOption('--subjects', 'what to measure', RELAYS, ['splice', 'stream', 'haproxy', 'direct']),
    numberOption('--rounds', 'rounds', 15),
    numberOption('--mib', 'size of the list', 32),
  ],
};

function configMaps(count) {
  const items = Array.from({ length: count }, (_, i) => ({
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: { name: `filler-${i}` },
    // Random, so that the apiserver's compression leaves something to carry.
    data: { filler: randomBytes((OBJECT_BYTES * 3) / 4).toString('base64') },
  }));
  return JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
}

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  progress('Starting an apiserver and filling it');
  const cluster = await startCluster({ masters: 1 });
  const [master] = cluster.masters;
  const count = (options.mib * MIB) / OBJECT_BYTES;
  await cluster.kubectl(['create', '--validate=false', '-f-'], { via: master, input: configMaps(count) });

  const place = labPlace(cluster);
  const subjects = [];
  for (const name of names) {
    subjects.push(await startSubject(name, place, { backends: [`${master.ip}:${master.port}`] }));
  }
  await sleep(FIRST_PROBE_MS);
  async function sample(subject) {
    const via = subject.pid ? { ip: '127.0.0.1', port: subject.port } : master;
    const { cpuTotal, ...result } = await withCpu(subject, async () => {
      const began = performance.now();
      const output = await cluster.kubectl(['get', 'configmaps', '-o=json'], { via }).catch(() => '');
      return { ms: performance.now() - began, valid: output.length > options.mib * MIB };
    });
    return { ...result, cpuMs: cpuTotal / 1000 };
  }
  await interleave('Warming up', 1, subjects, sample);
  const rounds = await interleave('kubectl get', options.rounds, subjects, sample);
  await cluster.close();

  const results = names.map((name) => ({
    name,
    ms: median(validValues(rounds, name, 'ms')),
    msToDirect: pairedRatio(rounds, name, 'direct', 'ms'),
    cpuMs: median(validValues(rounds, name, 'cpuMs')),
    cpuToHaproxy: pairedRatio(rounds, name, 'haproxy', 'cpuMs'),
  }));
  const table = {
    title: `kubectl get configmaps -o json: ${count} objects, ${options.mib} MiB`,
    head: ['Subject', 'Time, ms', 'to direct', 'Proxy CPU, ms', 'to HAProxy as shipped'],
    rows: results.map(({ name, ms, msToDirect, cpuMs, cpuToHaproxy }) => [
      labelOf(name),
      figure(ms),
      ratio(msToDirect),
      figure(cpuMs),
      ratio(cpuToHaproxy),
    ]),
  };
  return {
    results,
    tables: [table],
    notes: [...notes, ...invalidRoundNotes('kubectl get', rounds)],
    samples: rounds,
    failed: results.some(({ ms }) => Number.isNaN(ms)),
  };
});
