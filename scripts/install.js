// npm's install step. It never fails the install, because apilb is complete on the stream engine.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { compile, loads, prebuiltPath, root } from './addon.js';

// In a checkout, a prebuilt binary is a leftover from packing and may be older than the sources.
const isCheckout = existsSync(join(root, 'tsconfig.json'));
const fromSource = isCheckout || process.env.npm_config_build_from_source === 'true';

if (fromSource || !loads(prebuiltPath())) {
  try {
    compile((name) => join(root, 'build/Release', name));
    console.error('apilb: built the splice addon.');
  } catch (error) {
    console.error(`${error.message}

apilb: the splice addon could not be built, for the reason above.
apilb: without it, apilb balances on the stream engine, which uses more CPU.
apilb: on Linux, install g++, make and python3, then run: npm rebuild${isCheckout ? '' : ' apilb'}
`);
  }
}
