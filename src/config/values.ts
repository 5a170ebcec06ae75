// The kinds of value that a setting can take.
import { resolve } from 'node:path';
import { formatEndpoint, type Endpoint, canonicalIp } from '../base/endpoint.ts';
import { parseCidr, parseHostName, parseListen, parseTarget, type Target } from './address.ts';
import { MAX_DURATION_MS, parseDuration } from './duration.ts';
import { closest, ConfigError, show } from './error.ts';
import { parseStatuses, readHeaders } from './http.ts';
import type { Context, Kind } from './nodes.ts';

const MAX_TEXT_CHARS = 4096;
const STRING = { type: 'string' };

/** The words themselves, which editors offer, and the same in any letter case. */
function wordForms(words: readonly string[]): object[] {
  const anyCase = words.join('|').replace(/[a-z]/g, (letter) => `[${letter}${letter.toUpperCase()}]`);
  return [{ enum: words }, { type: 'string', pattern: `^(${anyCase})$` }];
}

function refuse(expected: string, value: unknown, advice?: string): never {
  throw new ConfigError(
    `expected ${expected}, got ${show(value)}${advice === undefined ? '' : `; ${advice}`}`,
  );
}

function isOff(value: unknown): boolean {
  return value === false || (typeof value === 'string' && value.trim().toLowerCase() === 'off');
}

/** A kind that is written as text. Numbers count, since YAML reads an id like 1 as one. */
function textual<T, In>(
  expected: string,
  parse: (text: string, context: Context) => T | undefined,
  forms: readonly object[] = [STRING],
): Kind<T, In> {
  return {
    expected,
    forms,
    read(value, context) {
      const text = typeof value === 'number' ? String(value) : value;
      if (typeof text !== 'string' || text.length > MAX_TEXT_CHARS) return refuse(expected, value);
      if (/\{\{|\$\{/.test(text)) refuse(expected, value, 'this is a template that has not been rendered');
      return parse(text.trim(), context) ?? refuse(expected, value);
    },
  };
}

/** Also takes `off`, or the `false` that YAML 1.1 tools turn it into. */
export function orOff<T, In, Off>(kind: Kind<T, In>, off: Off): Kind<T | Off, In | 'off'> {
  return {
    expected: `${kind.expected}, or off`,
    forms: [...kind.forms, ...wordForms(['off']), { const: false }],
    read(value, context) {
      if (isOff(value)) return off;
      try {
        return kind.read(value, context);
      } catch (error) {
        // Other programs take these for "no limit", so suggest `off`.
        const meansOff = /^(0+(m?s)?|-1|none|never|no|disabled?|infinite)$/i.test(
          show(value).replaceAll('"', ''),
        );
        if (meansOff) refuse(`${kind.expected}, or off`, value, 'did you mean "off"?');
        throw error;
      }
    },
  };
}

export function integer(minimum: number, maximum: number, noun = 'a whole number'): Kind<number, number> {
  return textual(
    `${noun} from ${minimum} to ${maximum}`,
    (text) =>
      /^\d+(\.0+)?$/.test(text) && Number(text) >= minimum && Number(text) <= maximum
        ? Number(text)
        : undefined,
    [
      { type: 'integer', minimum, maximum },
      { type: 'string', pattern: '^[0-9]+(\\.0+)?$' },
    ],
  );
}

export function oneOf<const Word extends string>(...words: Word[]): Kind<Word, Word> {
  const expected = `one of ${words.join(', ')}`;
  const parse = (text: string): Word => {
    const word = words.find((each) => each === text.toLowerCase());
    if (word !== undefined) return word;
    const near = closest(text, words);
    return refuse(expected, text, near && `did you mean "${near}"?`);
  };
  return textual(expected, parse, wordForms(words));
}

export function duration({ zero = false } = {}): Kind<number, string> {
  const expected = 'a duration like 500ms, 5s or 2m';
  const parse = (text: string): number | undefined => {
    if (/^\d+(\.\d+)?$/.test(text)) {
      throw new ConfigError(`expected a duration with a unit, got ${text}; write ${text}s or ${text}ms`);
    }
    const ms = parseDuration(text);
    if (ms === 0 && !zero) refuse('a duration of at least 1ms', text);
    if (ms !== undefined && ms > MAX_DURATION_MS) refuse('a duration of at most 24d', text);
    return ms;
  };
  return textual(expected, parse, [
    { type: 'string', pattern: '^(([0-9]+(\\.[0-9]+)?|\\.[0-9]+) ?(ms|s|m|h|d) ?)+$' },
  ]);
}

export const boolean: Kind<boolean, boolean> = {
  expected: 'true or false',
  forms: [{ type: 'boolean' }, ...wordForms(['true', 'false', 'yes', 'no', 'on', 'off'])],
  read(value) {
    if (typeof value === 'boolean') return value;
    if (typeof value === 'string' && /^(true|yes|on)$/i.test(value)) return true;
    if (typeof value === 'string' && /^(false|no|off)$/i.test(value)) return false;
    return refuse('true or false', value);
  },
};

const TEXT_OR_NUMBER = [STRING, { type: 'number' }];

export const port: Kind<number, number> = integer(1, 65_535, 'a port');

export const text: Kind<string, string> = textual('some text', (value) => value || undefined, TEXT_OR_NUMBER);

/** Text whose spaces and line ends count. */
export const body: Kind<string, string> = {
  expected: `a text of up to ${MAX_TEXT_CHARS} characters`,
  forms: [STRING],
  read: (value) =>
    typeof value === 'string' && value.length <= MAX_TEXT_CHARS ? value : refuse(body.expected, value),
};

export const name: Kind<string, string> = textual(
  'a name of up to 253 printable characters',
  (value) => (/^\P{C}{1,253}$/u.test(value) ? value : undefined),
  TEXT_OR_NUMBER,
);

export const filePath: Kind<string, string> = textual('a file path', (value, { folder }) =>
  /^\P{Cc}+$/u.test(value) ? resolve(folder, value) : undefined,
);

export const urlPath: Kind<string, string> = textual(
  'a URL path that starts with / and has no spaces',
  (value) => (/^\/[!-~]*$/.test(value) ? value : undefined),
  [{ type: 'string', pattern: '^/[!-~]*$' }],
);

export const statuses: Kind<string, string | number> = textual(
  'HTTP statuses like 200 or 200-399,404',
  parseStatuses,
  TEXT_OR_NUMBER,
);

export const headers: Kind<Readonly<Record<string, string>>, Readonly<Record<string, string>>> = {
  expected: 'header names, each with its value',
  forms: [{ type: 'object', additionalProperties: { anyOf: [...TEXT_OR_NUMBER, { type: 'boolean' }] } }],
  read: readHeaders,
};

export const hostName: Kind<string, string> = textual(
  'a host name or IP address',
  (value) => canonicalIp(value) ?? parseHostName(value).replace(/\.$/, ''),
);

export const domain: Kind<string, string> = textual("a domain name, or ''", (value) =>
  value === '' ? '' : parseHostName(value.replace(/^\./, '')).replace(/\.$/, ''),
);

export const target: Kind<Target & { written: string }, string | number> = textual(
  'an id, host, host:port, [v6]:port or URL',
  (value) => (value === '' ? undefined : { ...parseTarget(value), written: value.toLowerCase() }),
  TEXT_OR_NUMBER,
);

export const nameserver: Kind<string, string> = textual('an IP address, with or without a port', (value) => {
  const server = parseTarget(value);
  if (canonicalIp(server.host) === undefined) return undefined;
  return server.port === undefined ? server.host : formatEndpoint({ host: server.host, port: server.port });
});

/** Without `defaultPort`, the port must be given. */
export function bind(defaultPort?: number): Kind<Endpoint, string | number> {
  return textual(
    defaultPort === undefined ? 'an address and a port to listen on' : 'an address to listen on',
    (value, { loopback }) => {
      const endpoint = parseListen(value, defaultPort ?? -1, loopback);
      return endpoint.port < 0 ? undefined : endpoint;
    },
    [STRING, { type: 'integer', minimum: 0, maximum: 65_535 }],
  );
}

export const cidr: Kind<string, string> = textual('an IP address or a CIDR like 10.0.0.0/8', parseCidr);
