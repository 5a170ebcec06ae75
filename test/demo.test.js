import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import t from 'tap';

const DEMO = fileURLToPath(new URL('../scripts/demo.js', import.meta.url));

t.test('the demo loses a master and gets it back, fails no request, and cleans up', async (t) => {
  const dir = t.testdir();
  const { stdout } = await promisify(execFile)(process.execPath, [DEMO], { env: { TMPDIR: dir } });

  const [, before, during, after] = stdout.split(/^(?:All three masters are up|m2 has died|m2 is back).*/m);
  const answeredBy = (name, phase) => new RegExp(`\\b${name} +[1-9]\\d* #`).test(phase);
  const serving = (phase) => ['m1', 'm2', 'm3'].filter((name) => answeredBy(name, phase));
  t.strictSame(serving(before), ['m1', 'm2', 'm3']);
  t.strictSame(serving(during), ['m1', 'm3']);
  t.strictSame(serving(after), ['m1', 'm2', 'm3']);
  t.match(stdout, /^[1-9]\d+ requests, 0 failed\.$/m);
  t.strictSame(readdirSync(dir), [], 'no file is left');
});
