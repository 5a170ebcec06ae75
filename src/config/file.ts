import { errorCode, errorMessage } from '../base/errors.ts';
import { ConfigError, type KeyPath } from './error.ts';
import { readText } from '../base/text-file.ts';

export const MAX_CONFIG_BYTES: number = 2 ** 20;
const MAX_FILES = 65;

/** A file of any format, turned into the shape of the YAML and not yet validated. */
export interface Source {
  readonly format: 'apilb' | 'HAProxy' | 'nginx';
  readonly value: unknown;
  /**
   * Warnings about lines that change behaviour or weaken failover, most important first, each with its file and line.
   */
  readonly notes: string[];
  /** The same for lines that are ignored with no effect on clients. */
  readonly harmless?: string[];
  /** The file and line that set the key at `path`. */
  locate(path: KeyPath): string;
}

/** Called with each file or folder before a config is read from it, so that `--watch` knows what to poll. */
export type BeforeRead = (path: string) => Promise<void>;

const READ_FAILURES: Record<string, string> = {
  ENOENT: 'no such file',
  ENOTDIR: 'no such file',
  EISDIR: 'this is a folder; expected a file',
  EACCES: 'permission denied; this user may not read the file',
};

/** The text of a config file of any format. Every failure is a ConfigError. */
export async function readConfigFile(file: string): Promise<string> {
  let text;
  try {
    text = await readText(file, MAX_CONFIG_BYTES);
  } catch (error) {
    const cause = READ_FAILURES[errorCode(error)] ?? errorMessage(error);
    throw new ConfigError(cause.startsWith(`${file} `) ? cause : `${file}: ${cause}`);
  }
  if (text.includes('\0'))
    throw new ConfigError(`${file}: this is not a text file in UTF-8, or in UTF-16 with a byte-order mark`);
  return text;
}

/** Reads the files of one config, which share the limit on size. */
export function configReader(beforeRead?: BeforeRead): (file: string) => Promise<string> {
  let [files, chars] = [0, 0];
  return async (file) => {
    if (++files > MAX_FILES)
      throw new ConfigError(
        `${file}: more than the limit of ${MAX_FILES - 1} further files; does one include itself?`,
      );
    await beforeRead?.(file);
    const text = await readConfigFile(file);
    chars += text.length;
    if (chars > MAX_CONFIG_BYTES)
      throw new ConfigError(`${file}: the config's files together are larger than the limit of 1 MiB`);
    return text;
  };
}
