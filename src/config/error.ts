import leven from 'leven';

/** A mistake in the configuration. Its message is ready to print. */
export class ConfigError extends Error {
  override readonly name = 'ConfigError';
  readonly code = 'APILB_CONFIG';
}

export type KeyPath = readonly (string | number)[];

export interface Mistake {
  readonly path: KeyPath;
  readonly message: string;
}

export const MAX_LISTED = 25;
const MAX_QUOTED_CHARS = 80;
const INVISIBLE = /(?! )[\p{C}\p{Z}]/u;

/** One error that lists several problems, a line each. */
export function combinedError(lines: readonly string[]): ConfigError {
  const rest = lines.length > MAX_LISTED ? ['and more, once these are mended'] : [];
  return new ConfigError([...lines.slice(0, MAX_LISTED), ...rest].join('\n'));
}

/** Text from a file, made short and safe for a terminal, with invisible characters spelt out. */
export function printable(text: string): string {
  if (text.length <= MAX_QUOTED_CHARS && !INVISIBLE.test(text)) return text;
  const parts: string[] = [];
  let length = 0;
  for (const char of text) {
    if (length >= MAX_QUOTED_CHARS) return `${parts.join('')}...`;
    const part = INVISIBLE.test(char) ? `\\u{${(char.codePointAt(0) ?? 0).toString(16)}}` : char;
    parts.push(part);
    length += part.length;
  }
  return parts.join('');
}

/** A value as a message shows it. */
export function show(value: unknown): string {
  if (typeof value === 'string') return `"${printable(value)}"`;
  if (typeof value === 'number' || typeof value === 'boolean') return String(value);
  if (value === null || value === undefined) return 'nothing';
  if (Array.isArray(value)) return 'a list';
  return typeof value === 'object' ? 'a section' : `a ${typeof value}`;
}

export function formatPath(path: KeyPath): string {
  const parts = path.map((key) => (typeof key === 'number' ? `[${key}]` : `.${printable(key)}`));
  return parts.join('').replace(/^\./, '');
}

const MAX_WORD_CHARS = 40;

const fold = (word: string): string => word.toLowerCase().replace(/[-_\s]/g, '');

/** The known word that `word` is most likely a misspelling of, if any is close. */
export function closest(word: string, known: readonly string[]): string | undefined {
  if (word.length > MAX_WORD_CHARS) return undefined;
  const typed = fold(word);
  let best: string | undefined;
  let bestDistance = Math.max(2, Math.floor(typed.length / 3)) + 1;
  for (const candidate of known) {
    const distance = leven(typed, fold(candidate));
    if (distance < bestDistance && distance < typed.length) [best, bestDistance] = [candidate, distance];
  }
  if (best !== undefined || typed.length < 4) return best;
  return known.find((candidate) => fold(candidate).startsWith(typed) || typed.startsWith(fold(candidate)));
}
