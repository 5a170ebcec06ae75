import type { Disk, Warner } from './disk.ts';
import { errorCode, errorMessage } from './errors.ts';
import { replaceFile } from './replace-file.ts';
import { readText } from './text-file.ts';

const VERSION = 1;
const MAX_BYTES = 4 * 2 ** 20;

/** Validates a file's JSON, or throws an error that says what is wrong with it. */
export type Parser<Content> = (json: unknown) => Content;

export function formatState(content: object): string {
  return `${JSON.stringify({ version: VERSION, ...content })}\n`;
}

export function parseState<Content>(text: string, parse: Parser<Content>): Content {
  let json: { version?: unknown } | null;
  try {
    json = JSON.parse(text) as typeof json;
  } catch {
    throw new Error("it isn't JSON");
  }
  if (json?.version !== VERSION) throw new Error(`its version isn't ${VERSION}`);
  return parse(json);
}

/** Nothing if the file doesn't exist. */
export async function readState<Content>(path: string, parse: Parser<Content>): Promise<Content | undefined> {
  try {
    return parseState(await readText(path, MAX_BYTES), parse);
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return undefined;
    throw error;
  }
}

export interface StateFileOptions {
  readonly disk: Disk;
  readonly logger: Warner;
  /** Other users may read it. */
  readonly shared?: boolean;
}

/** A versioned JSON file that carries something over a restart. Whatever goes wrong with it is only a warning. */
export class StateFile<Content extends object> {
  readonly path: string;
  readonly #parse: Parser<Content>;
  readonly #options: StateFileOptions;
  /** What the file holds, as far as this process knows. */
  #stored: string | undefined;
  /** What a write that is waiting for its turn will put there. */
  #queued: string | undefined;
  #failing = false;

  constructor(path: string, parse: Parser<Content>, options: StateFileOptions) {
    this.path = path;
    this.#parse = parse;
    this.#options = options;
  }

  /** Nothing if it is absent or damaged. */
  load(): Promise<Content | undefined> {
    return this.#options.disk.run(async () => {
      try {
        const content = await readState(this.path, this.#parse);
        this.#stored = content && formatState(content);
        return content;
      } catch (error) {
        this.#options.logger.warn(`ignoring ${this.path}: ${errorMessage(error)}`);
        return undefined;
      }
    });
  }

  /** Writes in the background, unless the file says this already. The next call retries a failed write. */
  save(content: Content): void {
    if (this.#queued === undefined) void this.#options.disk.run(() => this.#write());
    this.#queued = formatState(content);
  }

  /** Call it when another process may write the file, so that the next `save` isn't skipped. */
  forget(): void {
    this.#stored = undefined;
  }

  async #write(): Promise<void> {
    const { logger, shared } = this.#options;
    const text = this.#queued;
    this.#queued = undefined;
    if (text === undefined || text === this.#stored) return;
    try {
      await replaceFile(this.path, text, { shared });
      this.#stored = text;
      this.#failing = false;
    } catch (error) {
      if (!this.#failing) logger.warn(`can't write ${this.path}: ${errorMessage(error)}`);
      this.#failing = true;
    }
  }
}
