// Writes the bundles to dist/.
import { execFileSync } from 'node:child_process';
import { mkdir, rename, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { bundleOptions } from './bundle.js';

for (const { path, contents } of (await build(bundleOptions)).outputFiles) {
  await mkdir(dirname(path), { recursive: true });
  // By rename, so that a command starting during a build never reads half a file.
  await writeFile(`${path}.${process.pid}`, contents, { mode: 0o755 });
  await rename(`${path}.${process.pid}`, path);
}

// In a process of its own, since the cache is tied to V8's flags.
const script = fileURLToPath(new URL('code-cache.js', import.meta.url));
execFileSync(process.execPath, ['--random-seed=1', script], { env: { ...process.env, NODE_OPTIONS: '' } });
