// npm's prepare step, run in a clone: makes everything in dist/.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { root } from './addon.js';

// For a global install from git, and with --omit=dev, npm gets here without the tools and libraries.
if (!existsSync(join(root, 'node_modules/esbuild'))) {
  const here = ['--global=false', '--location=project', `--prefix=${root}`];
  const args = ['ci', ...here, '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund'];
  execFileSync(process.execPath, [process.env.npm_execpath, ...args], { cwd: root, stdio: ['ignore', 2, 2] });
}

await import('./build.js');
await import('./types.js');
await import('./notices.js');
