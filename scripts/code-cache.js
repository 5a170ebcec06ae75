// Compiles all of the command's bundle, and saves that beside it. With `node --random-seed=1` the bytes are always the same.
import { renameSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { tsImport } from 'tsx/esm/api';

const { cacheFileOf, makeCache } = await tsImport('../src/cli/code-cache.ts', import.meta.url);
const bundle = fileURLToPath(new URL('../dist/apilb-main.cjs', import.meta.url));
const draft = `${cacheFileOf(bundle)}.${process.pid}`;
writeFileSync(draft, makeCache(bundle));
renameSync(draft, cacheFileOf(bundle));
