// Writes the library's type declarations to dist/types. `npm run typecheck` is what checks the types.
import { execFileSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { root } from './addon.js';

const folder = join(root, 'dist/types');
const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

rmSync(folder, { recursive: true, force: true });
execFileSync(process.execPath, [tsc, '--noCheck'], { cwd: root, stdio: ['ignore', 2, 2] });
// They describe a CommonJS bundle. Taken for ES modules, TypeScript would refuse to `require` it.
writeFileSync(join(folder, 'package.json'), '{ "type": "commonjs" }\n');
