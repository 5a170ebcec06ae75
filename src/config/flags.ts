import { resolve } from 'node:path';
import { ConfigError, show, type KeyPath } from './error.ts';
import { isSection } from './nodes.ts';

/** What there is to say of an HAProxy or nginx start line. */
export interface StartLineNotes {
  readonly notes: string[];
  readonly harmless: string[];
  /** The program whose name or own flags the line has. */
  format?: 'HAProxy' | 'nginx';
  /** `-c FILE` was taken for nginx's flag. With any other file, it was meant as a check. */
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
}

export interface Override {
  readonly flag: string;
  readonly path: readonly string[];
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
  ];
  return all.filter(({ value }) => value !== undefined);
}

/** What should be a section and isn't is left for the schema to report. */
function withValue(section: unknown, [key, ...inner]: readonly string[], value: unknown): unknown {
  if (key === undefined) return value;
  return isSection(section) ? { ...section, [key]: withValue(section[key] ?? {}, inner, value) } : section;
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
  return overrides.find((override) => override.path.every((key, index) => key === path[index]))?.flag;
}
