import { ConfigError } from '../config/error.ts';
import { REFUSED } from './advice.ts';

export const MAX_DIRECTIVES = 10_000;
export const MAX_WORDS = 256;
export const MAX_PROXIES = 64;
const MAX_TOTAL_WORDS = 100_000;

export interface TextFile {
  readonly file: string;
  readonly text: string;
}

export interface Place {
  readonly file: string;
  readonly line: number;
}

/** One statement of an HAProxy or nginx file. */
export interface Directive extends Place {
  readonly name: string;
  readonly args: readonly string[];
}

export const formatPlace = ({ file, line }: Place): string => `${file}:${line}`;

/** For a fault after which the rest of the file can't be understood. */
export function fail(at: Place, message: string): never {
  throw new ConfigError(`${formatPlace(at)}: ${message}`);
}

/** Bounds the time and memory that a config costs, since a section is read again for each port that shares it. */
export class WordBudget {
  #left = MAX_TOTAL_WORDS;

  spend(at: Place, directives: readonly Directive[]): void {
    for (const { args } of directives) this.#left -= 1 + args.length;
    if (this.#left < 0)
      fail(
        at,
        `more than the limit of ${MAX_TOTAL_WORDS} words, counting a shared section each time it is used`,
      );
  }
}

export function lineNumberAt(text: string, offset: number): number {
  let line = 1;
  for (let index = 0; index < offset; index++) if (text[index] === '\n') line++;
  return line;
}

/** Fails on the unrendered marks of a Jinja, Go or ERB template, except in comments. */
export function refuseTemplate({ text, file }: TextFile): void {
  for (const { 0: mark, index } of text.matchAll(/#.*|\{\{|\{%[-+]?\s|\{%-?(?:if|for|end)|<%[-=\s]/g)) {
    if (!mark.startsWith('#'))
      fail({ file, line: lineNumberAt(text, index) }, `${mark.slice(0, 2)}: ${REFUSED.template}`);
  }
}
