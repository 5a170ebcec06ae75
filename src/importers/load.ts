import { dirname, resolve } from 'node:path';
import { findWarnings } from '../config/conflicts.ts';
import { ConfigError, formatPath, type KeyPath } from '../config/error.ts';
import { readConfigFile, type BeforeRead, type Source } from '../config/file.ts';
import { applyOverrides, flagFor, toOverrides, type ConfigFlags } from '../config/flags.ts';
import { isSection } from '../config/nodes.ts';
import { parseConfig } from '../config/parse.ts';
import type { Config } from '../config/types.ts';

export type { ConfigFlags };

/** A config of any format as JSON can hold it: shaped like the YAML file, with the flags applied. */
export interface StoredInput {
  readonly value: unknown;
  /** Relative paths start here. */
  readonly folder: string;
}

export interface LoadedConfig {
  config: Config;
  /** Warnings, each with its file and line. */
  notes: string[];
  input: StoredInput;
  /** What the file alone says, before the flags. */
  fileValue: unknown;
}

const NO_FILE: Source = { format: 'apilb', value: {}, notes: [], locate: () => '' };

async function sourceOf(flags: ConfigFlags, beforeRead?: BeforeRead): Promise<Source> {
  if (flags.config === undefined) return NO_FILE;
  if (flags.config === '') throw new ConfigError('--config: expected a file, got ""');
  return (await import('./source.ts')).readSource(flags.config, flags, beforeRead);
}

/** The notes that matter, then a count of the harmless ones. `--all-notes` lists those too. */
function notesOf(source: Source, { config = '', startLine, allNotes }: ConfigFlags): string[] {
  const notes = [...source.notes, ...(startLine?.notes ?? [])];
  const harmless = [...(startLine?.harmless ?? []), ...(source.harmless ?? [])];
  if (allNotes || harmless.length === 0) return [...notes, ...harmless];
  const count = harmless.length === 1 ? '1 setting is' : `${harmless.length} settings are`;
  return [...notes, `${config}: ${count} ignored with no harm; --all-notes lists them`];
}

function fromSource(source: Source, folder: string, flags: ConfigFlags): LoadedConfig {
  const overrides = toOverrides(flags);
  const value = applyOverrides(source.value, overrides);
  const locate = (path: KeyPath): string => flagFor(path, overrides) ?? source.locate(path);
  const config = parseConfig(value, { folder, locate, mayBeEmpty: source.format === 'HAProxy' });
  const warnings = findWarnings(config).map(
    ({ path, message }) => `${locate(path)}: ${formatPath(path)}: ${message}`,
  );
  return {
    config,
    notes: [...warnings, ...notesOf(source, flags)],
    input: { value, folder },
    fileValue: source.value,
  };
}

const folderOf = ({ config }: ConfigFlags): string =>
  config === undefined ? resolve() : dirname(resolve(config));

/** Translates an HAProxy or nginx file for `apilb import`, and rejects unless the resulting YAML would load. */
export async function loadForImport(flags: ConfigFlags): Promise<{ source: Source; notes: string[] }> {
  const source = await sourceOf(flags);
  const { notes } = fromSource({ ...source, format: 'apilb' }, folderOf(flags), flags);
  if (source.format !== 'apilb') return { source, notes };
  throw new ConfigError(
    `${flags.config ?? ''}: this is already an apilb config; expected an HAProxy or nginx file`,
  );
}

export function configFromSource(source: Source, file: string, flags: ConfigFlags = {}): Config {
  return fromSource(source, dirname(resolve(file)), flags).config;
}

/** The config that a file (YAML, JSON, HAProxy or nginx, told by its content) and the flags add up to. */
export async function loadConfig(flags: ConfigFlags, beforeRead?: BeforeRead): Promise<LoadedConfig> {
  if (flags.config === undefined && !flags.backend?.length)
    throw new ConfigError('no backends: give --config FILE, or --backend ADDRESS for each master');
  return fromSource(await sourceOf(flags, beforeRead), folderOf(flags), flags);
}

/** The config that an earlier `loadConfig` gave as `input`, with today's flags on top. */
export function configFromInput({ value, folder }: StoredInput, flags: ConfigFlags): Config {
  return parseConfig(applyOverrides(value, toOverrides(flags)), {
    folder,
    mayBeEmpty: true,
    locate: () => undefined,
  });
}

/** Loads only `admin`, so that a command can find the running balancer even if the rest of the file has a mistake. */
export async function loadAdmin(flags: ConfigFlags): Promise<Config['admin']> {
  const source = await sourceOf(flags);
  const { admin, stateDir } = source.value as Record<string, unknown>;
  // Monitors are dropped because one can name a service, and `services` is not loaded here.
  const value = {
    listen: 0,
    backends: ['unused.invalid'],
    admin: isSection(admin) ? { ...admin, monitors: [] } : admin,
    stateDir,
  };
  return fromSource({ ...source, value }, folderOf(flags), { ...flags, listen: [], backend: [] }).config
    .admin;
}

/** The state directory, also of a file that is refused: its `stateDir` entry is read on its own. */
export async function findStateDir(flags: ConfigFlags): Promise<string | undefined> {
  try {
    let value: unknown = {};
    if (flags.stateDir === undefined && flags.config !== undefined) {
      const [entry = '{}'] =
        /^["']?stateDir["']? *:.*|"stateDir" *: *"[^"\n]*"/m.exec(await readConfigFile(flags.config)) ?? [];
      value = (await import('../config/yaml.ts')).parseYaml(entry.replace(/,$/, ''), flags.config);
    }
    const input = { value: isSection(value) ? value : {}, folder: folderOf(flags) };
    return configFromInput(input, { stateDir: flags.stateDir }).stateDir;
  } catch (error) {
    if (error instanceof ConfigError) return undefined;
    throw error;
  }
}
