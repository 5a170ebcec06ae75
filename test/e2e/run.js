// Runs the end-to-end tests one at a time, since each starts a cluster. Arguments choose files.
import { spawnSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { missingForLab } from './lab/programs.js';

const here = fileURLToPath(new URL('.', import.meta.url));
const node = (...args) => spawnSync(process.execPath, args, { stdio: 'inherit' }).status === 0;

const missing = missingForLab();
if (missing) {
  console.error(`Can't run the end-to-end tests. ${missing}`);
  process.exit(1);
}
if (!node(join(here, '../../scripts/build.js'))) process.exit(1);

const chosen = process.argv.slice(2);
const all = readdirSync(here).filter((name) => name.endsWith('.test.js'));
const files = chosen.length > 0 ? chosen : all.map((name) => join(here, name));
const failed = files.filter((file) => {
  console.log(`# ${file}`);
  return !node('--import=tsx', file);
});

for (const file of failed) console.log(`Failed: ${file}`);
console.log(`e2e: ${files.length - failed.length} passed, ${failed.length} failed`);
process.exitCode = failed.length > 0 ? 1 : 0;
