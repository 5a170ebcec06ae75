// run.js [--jobs N] [FILE|FOLDER...]: runs test files side by side, and reports them as one tap test.
// tap's own runner is slower, even with coverage and unused plugins off. It compiles src again for each test file,
// and loads its hooks into every Node process that a test starts, so the command no longer runs as it ships.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, rmSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import pMap from 'p-map';
import t from 'tap';
import { bundleTest } from './support/bundle.js';

/** These need root or take minutes, so they run only when named. */
const SEPARATE = /^test\/(e2e|package)\//;
/** These start first, in this order, so that none is left to run alone at the end. The rest go by size. */
const SLOWEST = [
  ...[
    'fleet',
    'node',
    'install',
    'upgrade',
    'failover',
    'install-kubeadm',
    'install-kubeadm-6443',
    'install-adopt',
    'install-systemd',
    'memory',
    'client-address-install',
    'network',
    'differential',
    'install-crio',
  ].map((name) => `e2e/${name}`),
  ...['demo', 'config/heap', 'config/property', 'transport/property', 'pool/rebalance', 'runtime/drains'],
].map((name) => `test/${name}.test.js`);
/** For a file that has finished but left a handle open, which tap's own timeout doesn't end. */
const FILE_DEADLINE_MS = 20 * 60_000;
/** Inside the project, so that packages are found. */
const BUNDLES = `.tap/bundles-${process.pid}`;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    // Tests spend more than half their time waiting.
    jobs: { type: 'string', default: String(3 * availableParallelism()) },
  },
});

function testsIn(path) {
  if (!statSync(path).isDirectory()) return [path];
  const names = readdirSync(path, { recursive: true }).filter((name) => name.endsWith('.test.js'));
  return names.sort().map((name) => join(path, name));
}

async function run(file) {
  const start = performance.now();
  // Every Node process would parse this host's extra CAs, which only tests that download can need.
  const cas = SEPARATE.test(file) ? {} : { NODE_EXTRA_CA_CERTS: undefined };
  // In a bundle, c8 counts lines that never ran. So coverage also leaves out commands that tests start.
  const program = process.env.NODE_V8_COVERAGE ? ['--import=tsx', file] : [await bundleTest(file, BUNDLES)];
  const child = spawn(process.execPath, ['--enable-source-maps', ...program], {
    env: { TAP_TIMEOUT: '300', ...process.env, ...cas },
    stdio: ['ignore', 'pipe', 'inherit'],
    timeout: FILE_DEADLINE_MS,
    killSignal: 'SIGKILL',
  });
  const [report, [code, signal]] = await Promise.all([text(child.stdout), once(child, 'exit')]);
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  const { ok } = await t.stdin(`${file} (${seconds} s)`, {
    tapStream: Readable.from([report]),
    diagnostic: false,
  });
  if (ok && code !== 0) t.fail(`${file} ended with ${signal ?? `status ${code}`}`, { diagnostic: false });
  if (!ok || code !== 0) failed.push(file);
}

const named = positionals.flatMap(testsIn);
const files = positionals.length > 0 ? named : testsIn('test').filter((file) => !SEPARATE.test(file));
const place = (file) => (SLOWEST.includes(file) ? SLOWEST.indexOf(file) : SLOWEST.length);
const queue = files.toSorted((a, b) => place(a) - place(b) || statSync(b).size - statSync(a).size);
const failed = [];

t.setTimeout(0);
await pMap(queue, run, { concurrency: Number(values.jobs) });
rmSync(BUNDLES, { recursive: true, force: true });
for (const file of failed) t.comment(`failed: ${file}`);
