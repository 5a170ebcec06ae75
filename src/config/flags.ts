import { resolve } from 'node:path';
import type { KeyPath } from './error.ts';
import { isSection } from './nodes.ts';

export interface ConfigFlags {
  config?: string;
  listen?: string[];
  backend?: string[];
  domain?: string;
  hostsFile?: string;
  kubeconfig?: string;
  adminListen?: string;
  controlSocket?: string;
  cacheFile?: string;
}

export interface Override {
  readonly flag: string;
  readonly path: readonly [string] | readonly [string, string];
  readonly value: unknown;
}

/** A path in a flag is relative to the working folder, not to the file. */
const absolute = (path?: string): string | undefined => (path && path !== 'off' ? resolve(path) : path);

const split = (values?: string[]): string[] | undefined =>
  values?.length ? values.flatMap((value) => value.split(',')) : undefined;

export function toOverrides(flags: ConfigFlags): Override[] {
  const all: Override[] = [
    { flag: '--listen', path: ['listen'], value: split(flags.listen) },
    { flag: '--backend', path: ['backends'], value: split(flags.backend) },
    { flag: '--domain', path: ['domain'], value: flags.domain },
    { flag: '--hosts-file', path: ['resolver', 'hostsFile'], value: absolute(flags.hostsFile) },
    { flag: '--kubeconfig', path: ['kubeconfig'], value: absolute(flags.kubeconfig) },
    { flag: '--admin-listen', path: ['admin', 'listen'], value: flags.adminListen },
    { flag: '--control-socket', path: ['admin', 'socket'], value: absolute(flags.controlSocket) },
    { flag: '--cache-file', path: ['discovery', 'cacheFile'], value: absolute(flags.cacheFile) },
  ];
  return all.filter(({ value }) => value !== undefined);
}

/** What should be a section and isn't is left for the schema to report. */
export function applyOverrides(input: unknown, overrides: readonly Override[]): unknown {
  if (!isSection(input)) return input;
  const merged = { ...input };
  for (const { path, value } of overrides) {
    const [key, inner] = path;
    const current = merged[key] ?? {};
    if (inner === undefined) merged[key] = value;
    else if (isSection(current)) merged[key] = { ...current, [inner]: value };
  }
  return merged;
}

export function flagFor(path: KeyPath, overrides: readonly Override[]): string | undefined {
  return overrides.find((override) => override.path.every((key, index) => key === path[index]))?.flag;
}
