import { resolve } from 'node:path';
import { MAX_DURATION_MS, parseDuration } from './duration.ts';
import { ConfigError, show, type KeyPath } from './error.ts';
import { isSection } from './nodes.ts';
import { DEFAULT_PROBE_INTERVAL } from './schema.ts';

/** Warnings about the flags of an HAProxy or nginx command line. */
export interface StartLineNotes {
  readonly notes: string[];
  readonly harmless: string[];
  /** Which program the command line was written for, judged by the program's name or its flags. */
  format?: 'HAProxy' | 'nginx';
  /**
   * `-c FILE` was read as nginx's config flag. If FILE isn't an nginx file, the user meant `--check`, and is told so.
   */
  onlyNginx?: boolean;
}

export interface ConfigFlags {
  config?: string;
  /** Of a repeated `-f`: the files after the first. */
  moreConfigs?: string[];
  /** The sections of an HAProxy or nginx file to serve. */
  only?: string[];
  /** Which of them is the API. */
  api?: string;
  allNotes?: boolean;
  startLine?: StartLineNotes;
  stateDir?: string;
  listen?: string[];
  backend?: string[];
  domain?: string;
  hostsFile?: string;
  resolvConf?: string;
  freeBind?: boolean;
  kubeconfig?: string;
  adminListen?: string;
  controlSocket?: string;
  cacheFile?: string;
  minProbeInterval?: string;
}

export interface Override {
  readonly flag: string;
  readonly path: readonly string[];
  /** The new value, or a function that computes it from the file's value. */
  readonly value: unknown;
}

/** A path in a flag is relative to the working folder, not to the file. */
const absolute = (path?: string): string | undefined => (path && path !== 'off' ? resolve(path) : path);

const split = (values?: string[]): string[] | undefined =>
  values?.length ? values.flatMap((value) => value.split(',')) : undefined;

/** `NAME=ADDRESS` is for the service of that name. */
function listenOverrides(values: readonly string[]): Override[] {
  const byService = new Map<string | undefined, string[]>();
  for (const value of values) {
    const [, name, address = value] = /^([^=]*)=(.*)$/.exec(value) ?? [];
    byService.set(name, [...(byService.get(name) ?? []), address]);
  }
  return [...byService].map(([name, value]) => ({
    flag: '--listen',
    path: name === undefined ? ['listen'] : ['services', name, 'listen'],
    value,
  }));
}

/**
 * Gives a function that raises an interval to `least`. A value that isn't a duration is left for the schema to
 * report.
 */
function atLeast(least: string | undefined): ((own: unknown) => unknown) | undefined {
  if (least === undefined) return undefined;
  const leastMs = parseDuration(least) ?? Infinity;
  if (leastMs > MAX_DURATION_MS)
    throw new ConfigError(`--min-probe-interval: expected a duration like 5s, got ${show(least)}`);
  return (own) => {
    const interval = (own ?? '') === '' ? DEFAULT_PROBE_INTERVAL : own;
    return typeof interval === 'string' && (parseDuration(interval) ?? Infinity) < leastMs ? least : own;
  };
}

export function toOverrides(flags: ConfigFlags): Override[] {
  const all: Override[] = [
    ...listenOverrides(split(flags.listen) ?? []),
    { flag: '--state-dir', path: ['stateDir'], value: absolute(flags.stateDir) },
    { flag: '--backend', path: ['backends'], value: split(flags.backend) },
    { flag: '--domain', path: ['domain'], value: flags.domain },
    { flag: '--hosts-file', path: ['resolver', 'hostsFile'], value: absolute(flags.hostsFile) },
    { flag: '--resolv-conf', path: ['resolver', 'resolvConf'], value: absolute(flags.resolvConf) },
    { flag: '--free-bind', path: ['freeBind'], value: flags.freeBind },
    { flag: '--kubeconfig', path: ['kubeconfig'], value: absolute(flags.kubeconfig) },
    { flag: '--admin-listen', path: ['admin', 'listen'], value: flags.adminListen },
    { flag: '--control-socket', path: ['admin', 'socket'], value: absolute(flags.controlSocket) },
    { flag: '--cache-file', path: ['discovery', 'cacheFile'], value: absolute(flags.cacheFile) },
    {
      flag: '--min-probe-interval',
      path: ['healthCheck', 'interval'],
      value: atLeast(flags.minProbeInterval),
    },
  ];
  return all.filter(({ value }) => value !== undefined);
}

/** A copy of `section` with `value` at the path. A parent that isn't a section is left for the schema to report. */
function withValue(section: unknown, [key, ...inner]: readonly string[], value: unknown): unknown {
  if (key === undefined)
    return typeof value === 'function' ? (value as (own: unknown) => unknown)(section) : value;
  if (!isSection(section)) return section;
  return {
    ...section,
    [key]: withValue(inner.length > 0 ? (section[key] ?? {}) : section[key], inner, value),
  };
}

export function applyOverrides(input: unknown, overrides: readonly Override[]): unknown {
  const services = Object.keys(isSection(input) && isSection(input.services) ? input.services : {});
  return overrides.reduce((merged, { flag, path, value }) => {
    if (path[0] === 'services' && !services.includes(path[1] ?? ''))
      throw new ConfigError(
        `${flag}: no service is named ${show(path[1])}; the config has ${services.map(show).join(', ') || 'none'}`,
      );
    return withValue(merged, path, value);
  }, input);
}

export function flagFor(path: KeyPath, overrides: readonly Override[]): string | undefined {
  return overrides.find(
    (override) =>
      typeof override.value !== 'function' && override.path.every((key, index) => key === path[index]),
  )?.flag;
}
