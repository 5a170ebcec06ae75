import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { findProgram } from '../test/e2e/lab/programs.js';
import { healthy, startStandIn, workers } from '../test/fleet/stand-in.js';
import { BIN } from '../test/support/cli.js';
import { benchmark, numberOption, progress } from './lib/cli.js';
import { boldIf, figure, MIB } from './lib/format.js';
import { peakResidentBytes } from './lib/proc.js';
import { sum } from './lib/stats.js';

const LIMIT = { seconds: 15, bytes: 300 * MIB, nodes: 500 };
const DELAY_MS = 200;
const HUNG_EVERY = 100;
const SAMPLE_MS = 50;
/** As many as a kubelet lists. They are most of a real Node object. */
const IMAGES = Array.from({ length: 50 }, (_, i) => ({
  names: [
    `registry.example/team/image-${i}@sha256:${'0'.repeat(64)}`,
    `registry.example/team/image-${i}:1.2.3`,
  ],
  sizeBytes: 1e8,
}));

const definition = {
  name: 'fleet',
  description: 'The time and memory of "fleet status", with the real kubectl and stand-in nodes.',
  options: [
    numberOption('--nodes', 'stand-in nodes', LIMIT.nodes),
    numberOption('--rounds', 'runs, of which the worst counts', 5),
  ],
};

/** Notes the peak of a process and of all that it has started. */
function notePeaks(pid, peaks) {
  try {
    peaks.set(pid, peakResidentBytes(pid));
    for (const task of readdirSync(`/proc/${pid}/task`)) {
      for (const child of readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8').match(/\d+/g) ?? [])
        notePeaks(child, peaks);
    }
  } catch {
    // It has ended.
  }
}

async function measure(env) {
  const start = performance.now();
  const child = spawn(process.execPath, [BIN, 'fleet', 'status', '--json'], {
    env,
    stdio: ['ignore', 'pipe', 'pipe'],
  });
  const [peaks, output] = [new Map(), { stdout: '', stderr: '' }];
  for (const name of ['stdout', 'stderr']) child[name].on('data', (text) => (output[name] += text));
  const sampler = setInterval(() => notePeaks(child.pid, peaks), SAMPLE_MS);
  await once(child, 'close');
  clearInterval(sampler);
  if (!output.stdout) throw new Error(output.stderr);
  if (peaks.size < 2) throw new Error("kubectl's process wasn't found, so its memory is unknown");
  return {
    seconds: (performance.now() - start) / 1000,
    bytes: sum([...peaks.values()]),
    serving: JSON.parse(output.stdout).serving,
    progressLines: output.stderr.match(/^Asked/gm)?.length ?? 0,
  };
}

await benchmark(definition, async ({ nodes: count, rounds }) => {
  if (!findProgram('kubectl')) throw new Error('This needs kubectl. Run "bash .ci/install".');
  // A real status is about 4 KiB.
  const status = healthy({ rest: 'x'.repeat(3500) });
  const nodes = workers(count, (n) => ({
    status,
    images: IMAGES,
    forward: n % HUNG_EVERY === 0 ? () => {} : undefined,
  }));
  const hung = nodes.filter(({ forward }) => forward).length;
  const cluster = await startStandIn(nodes, { delayMs: DELAY_MS });
  const samples = [];
  try {
    while (samples.length < rounds) {
      samples.push(await measure(cluster.env));
      progress(JSON.stringify(samples.at(-1)));
    }
  } finally {
    cluster.close();
  }
  const worst = (pick, key) => pick(...samples.map((sample) => sample[key]));
  const results = {
    seconds: worst(Math.max, 'seconds'),
    bytes: worst(Math.max, 'bytes'),
    serving: worst(Math.min, 'serving'),
  };
  const [isSlow, isLarge] = ['seconds', 'bytes'].map(
    (key) => count <= LIMIT.nodes && results[key] > LIMIT[key],
  );
  const table = {
    head: ['Nodes', 'That never answer', 'Read', 'Time', 'Peak memory, with kubectl'],
    rows: [
      [
        figure(count),
        figure(hung),
        figure(results.serving),
        boldIf(isSlow, figure(results.seconds, ' s')),
        boldIf(isLarge, figure(results.bytes / MIB, ' MiB')),
      ],
    ],
  };
  return { results, samples, table, failed: isSlow || isLarge || results.serving < count - hung };
});
