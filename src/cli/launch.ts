#!/usr/bin/env node
// The command's entry point, which runs the bundle of main.ts.
// V8 takes cached code, Node's own included, only under the flags that it was made with. So Node's modules are
// loaded here, before main.ts changes any.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { PACKAGE_ROOT } from '../base/package.ts';
import { runBundle } from './code-cache.ts';

const NODE_MODULES = [
  'child_process',
  'dns',
  'fs/promises',
  'net',
  'os',
  'timers/promises',
  'tls',
  'tty',
  'worker_threads',
];

// The pod and the unit set these two flags. Resetting them lets V8 accept the cache, and the heap keeps its limits.
setFlagsFromString('--max-old-space-size=0');
setFlagsFromString('--max-semi-space-size=0');

const bundle = join(PACKAGE_ROOT, 'dist/apilb-main.cjs');
const load = createRequire(bundle);
for (const name of NODE_MODULES) load(`node:${name}`);
runBundle(bundle, load);
