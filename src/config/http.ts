// The HTTP parts of a probe's settings.
import { ConfigError, show } from './error.ts';
import { isSection } from './nodes.ts';

const MAX_HEADERS = 32;
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]{1,100}$/;
const HEADER_VALUE = /^[\t -~]{0,8192}$/;
/** These would make a probe announce a body that it doesn't have. */
const FRAMING = /^(content-length|transfer-encoding)$/i;

/** A value may be a secret, and a malformed name may hold one, so no message quotes either. */
export function readHeaders(given: unknown): Record<string, string> {
  if (!isSection(given)) throw new ConfigError('expected lines of "Name: value", indented under this key');
  const entries = Object.entries(given);
  if (entries.length > MAX_HEADERS)
    throw new ConfigError(`expected at most ${MAX_HEADERS} headers, got ${entries.length}`);
  const seen = new Set<string>();
  const headers = entries.map(([name, value]): [string, string] => {
    if (!HEADER_NAME.test(name))
      throw new ConfigError('expected header names like X-Token, each followed by a colon and a space');
    if (FRAMING.test(name)) throw new ConfigError(`a probe has no body; remove ${show(name)}`);
    if (seen.has(name.toLowerCase())) throw new ConfigError(`${show(name)} is listed twice`);
    seen.add(name.toLowerCase());
    const text = /^(string|number|boolean)$/.test(typeof value) ? String(value).trim() : undefined;
    if (text === undefined || !HEADER_VALUE.test(text))
      throw new ConfigError(`expected one line of up to 8192 ASCII characters as the value of ${show(name)}`);
    if (/\{\{|\$\{/.test(text))
      throw new ConfigError(`the value of ${show(name)} is a template that has not been rendered`);
    return [name, text];
  });
  return Object.fromEntries(headers);
}

const rangesOf = (statuses: string): number[][] =>
  statuses.split(',').map((range) => range.split('-').map(Number));

/** `200-399, 404` without its spaces, or undefined if it is no such list. */
export function parseStatuses(text: string): string | undefined {
  const statuses = text.replaceAll(' ', '');
  const isList = statuses.split(',').every((range) => /^[1-5]\d\d(-[1-5]\d\d)?$/.test(range));
  return isList && rangesOf(statuses).every(([from = 0, to = from]) => from <= to) ? statuses : undefined;
}

/** Ascending statuses as `200-399,404`. */
export function formatStatuses(statuses: readonly number[]): string {
  const firsts = statuses.filter((status, index) => statuses[index - 1] !== status - 1);
  const lasts = statuses.filter((status, index) => statuses[index + 1] !== status + 1);
  return firsts
    .map((first, index) => (first === lasts[index] ? first : `${first}-${lasts[index] ?? ''}`))
    .join();
}

/** Whether `healthCheck.expectStatus` takes `status` for a good answer. */
export function isExpectedStatus(status: number, expectStatus?: string): boolean {
  if (expectStatus === undefined) return status >= 200 && status <= 299;
  return rangesOf(expectStatus).some(([from = 0, to = from]) => status >= from && status <= to);
}
