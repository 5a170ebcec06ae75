// Compiling is nearly half of the command's start-up. The build keeps V8's compiled code beside the bundle.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';

const CHECKSUM_BYTES = 32;

export const cacheFileOf = (bundle: string): string => bundle.replace(/\.cjs$/, '.cache');

/**
 * A digest that guards the cache. V8 checks only its own version and the source's length, and crashes on damaged or
 * mismatched code.
 */
function checksum(source: Buffer, code: Buffer): Buffer {
  return createHash('sha256').update(process.arch).update(source).update(code).digest();
}

function readCache(bundle: string, source: Buffer): Buffer | undefined {
  try {
    const bytes = readFileSync(cacheFileOf(bundle));
    const code = bytes.subarray(CHECKSUM_BYTES);
    return checksum(source, code).equals(bytes.subarray(0, CHECKSUM_BYTES)) ? code : undefined;
  } catch {
    return undefined;
  }
}

function compile(bundle: string, source: Buffer, cachedData?: Buffer): Script {
  const body = source.toString().replace(/^#!.*/, '');
  return new Script(`(function(require,__dirname){${body}\n})`, { filename: bundle, cachedData });
}

/** A cache that is missing or doesn't fit costs only time. */
export function runBundle(bundle: string, load: NodeJS.Require): void {
  const source = readFileSync(bundle);
  const script = compile(bundle, source, readCache(bundle, source));
  (script.runInThisContext() as (load: NodeJS.Require, folder: string) => void)(load, dirname(bundle));
}

/** The content of the cache file. */
export function makeCache(bundle: string): Buffer {
  const source = readFileSync(bundle);
  // V8 would otherwise compile a function only when it is first called.
  setFlagsFromString('--no-lazy');
  // The cache holds this name, and a build must not depend on its folder. It is a literal because V8 would store a
  // basename, which is a slice of a string, together with the whole path.
  const script = compile('apilb-main.cjs', source);
  setFlagsFromString('--lazy');
  const code = script.createCachedData();
  return Buffer.concat([checksum(source, code), code]);
}
