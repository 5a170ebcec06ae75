import { errorCode, errorMessage } from '../errors.ts';
import { ConfigError, type KeyPath } from './error.ts';
import { readText } from './text.ts';
import { readYaml } from './yaml.ts';

export const MAX_CONFIG_BYTES: number = 2 ** 20;

/** A file of any format, turned into the shape of the YAML and not yet validated. */
export interface Source {
  readonly format: 'apilb' | 'HAProxy' | 'nginx';
  readonly value: unknown;
  readonly notes: string[];
  lineOf(path: KeyPath): number | undefined;
}

const READ_FAILURES: Record<string, string> = {
  ENOENT: 'no such file',
  ENOTDIR: 'no such file',
  EISDIR: 'this is a folder; expected a file',
  EACCES: 'permission denied; this user may not read the file',
};

async function readConfigText(file: string): Promise<string> {
  try {
    return await readText(file, MAX_CONFIG_BYTES);
  } catch (error) {
    const cause = READ_FAILURES[errorCode(error)] ?? errorMessage(error);
    throw new ConfigError(cause.startsWith(`${file} `) ? cause : `${file}: ${cause}`);
  }
}

export async function readSource(file: string): Promise<Source> {
  const text = await readConfigText(file);
  if (text.includes('\0')) throw new ConfigError(`${file}: this is not a text file in UTF-8 or UTF-16`);
  const yaml = readYaml(text, file);
  if (yaml.value === null) {
    throw new ConfigError(`${file}: the file is empty; expected at least backends: [m1, m2, m3]`);
  }
  return { format: 'apilb', notes: [], ...yaml };
}
