// run.js [--jobs N] [--rerun] [FILE|FOLDER...]: runs test files side by side, and reports them as one tap test.
// With --rerun, a file that fails runs once more, alone. Its first report is printed, and it is named as flaky.
// tap's own command isn't used, because it loads its instrumentation into every Node process that a test
// starts. That doubles the suite's CPU time, and the command under test no longer runs as it ships.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, rmSync, statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import t from 'tap';
import { bundleTest } from './support/bundle.js';

/** These need root or take minutes, so they run only when named. */
const SEPARATE = /^test\/(e2e|package)\//;
/** These depend on a real program's timers, so no other file runs beside them. */
const ALONE = /\.timed\.test\.js$/;
const SMALL_BUT_SLOW = /\/(demo|heap|property)\.test\.js$/;
/** For a file that has finished but left a handle open, which tap's own timeout doesn't end. */
const FILE_DEADLINE_MS = 20 * 60_000;
/** Inside the project, so that packages are found. */
const BUNDLES = `.tap/bundles-${process.pid}`;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    // Tests spend more than half their time waiting.
    jobs: { type: 'string', default: String(3 * availableParallelism()) },
    rerun: { type: 'boolean', default: false },
  },
});

function testsIn(path) {
  if (!statSync(path).isDirectory()) return [path];
  const names = readdirSync(path, { recursive: true }).filter((name) => name.endsWith('.test.js'));
  return names.sort().map((name) => join(path, name));
}

async function run(file, mayRerun) {
  const start = performance.now();
  // Every Node process would parse this host's extra CAs, which only tests that download can need.
  const cas = SEPARATE.test(file) ? {} : { NODE_EXTRA_CA_CERTS: undefined };
  const child = spawn(process.execPath, ['--enable-source-maps', await bundleTest(file, BUNDLES)], {
    env: { TAP_TIMEOUT: '300', ...process.env, ...cas },
    stdio: ['ignore', 'pipe', 'inherit'],
    timeout: FILE_DEADLINE_MS,
    killSignal: 'SIGKILL',
  });
  const [report, [code, signal]] = await Promise.all([text(child.stdout), once(child, 'exit')]);
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  if (code !== 0 && mayRerun) {
    t.comment(`${file} failed after ${seconds} s, and will run again:\n${report}`);
    reruns.push(file);
    return;
  }
  const { ok } = await t.stdin(`${file} (${seconds} s)`, {
    tapStream: Readable.from([report]),
    diagnostic: false,
  });
  if (ok && code !== 0) t.fail(`${file} ended with ${signal ?? `status ${code}`}`, { diagnostic: false });
  if (!ok || code !== 0) failed.push(file);
}

async function runAll(files, jobs, mayRerun) {
  // The slowest first, so that none of those is left to run alone at the end. Size is the guess at that.
  const weight = (file) => (SMALL_BUT_SLOW.test(file) ? 1e6 : statSync(file).size);
  const queue = files.toSorted((a, b) => weight(b) - weight(a));
  const worker = async () => {
    while (queue.length > 0) await run(queue.shift(), mayRerun);
  };
  await Promise.all(Array.from({ length: jobs }, worker));
}

const chosen = positionals.flatMap(testsIn);
const files = positionals.length > 0 ? chosen : testsIn('test').filter((file) => !SEPARATE.test(file));
const alone = files.filter((file) => ALONE.test(file));
const together = files.filter((file) => !ALONE.test(file));
const failed = [];
const reruns = [];

t.setTimeout(0);
await runAll(alone, 1, values.rerun);
await runAll(together, Number(values.jobs), values.rerun);
await runAll(reruns, 1, false);
rmSync(BUNDLES, { recursive: true, force: true });
for (const file of reruns) if (!failed.includes(file)) t.comment(`flaky: ${file}`);
for (const file of failed) t.comment(`failed: ${file}`);
