// Checks each setting on its own against the schema. A key with no value is the same as an absent one.
import {
  array,
  NEVER,
  pipe,
  record,
  safeParse,
  strictObject,
  string,
  transform,
  type ZodMiniType,
} from 'zod/mini';
import { closest, ConfigError, show, type KeyPath, type Mistake } from './error.ts';
import { isSection, type Context, type Node } from './nodes.ts';
import { schema, SERVICE_NAME } from './schema.ts';
import type { Settings } from './types.ts';

const MAX_UNKNOWN_KEYS = 25;

/** A transform that reports a thrown ConfigError as an issue. */
function reading(read: (value: unknown) => unknown): ZodMiniType {
  return transform((input, { issues }) => {
    try {
      return read(input);
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      issues.push({ code: 'custom', message: error.message, input });
      return NEVER;
    }
  });
}

function toSection({ keys = {}, kind, shortFor }: Node, value: unknown, context: Context): unknown {
  if (isSection(value)) return value;
  if (kind && shortFor !== undefined) {
    // Read here too, so that a mistake is reported at the key that the user wrote.
    kind.read(value, context);
    return { [shortFor]: value };
  }
  if (value === null || value === undefined) return {};
  throw new ConfigError(
    `expected a section with the keys ${Object.keys(keys).join(', ')}, got ${show(value)}`,
  );
}

function toList({ maxItems = 0, default: fallback }: Node, value: unknown): unknown[] {
  const given = value ?? fallback ?? [];
  const entries: unknown[] = Array.isArray(given) ? given : [given];
  if (entries.length > maxItems)
    throw new ConfigError(`expected at most ${maxItems} entries, got ${entries.length}`);
  return entries;
}

function toNamed({ maxItems = 0 }: Node, value: unknown): unknown {
  const given = value ?? {};
  if (!isSection(given))
    throw new ConfigError(`expected names, each with a section under it, got ${show(value)}`);
  const names = Object.keys(given);
  if (names.length > maxItems)
    throw new ConfigError(`expected at most ${maxItems} entries, got ${names.length}`);
  const odd = names.find((name) => !SERVICE_NAME.test(name));
  if (odd === undefined) return given;
  const expected = 'a name of up to 63 letters, digits, hyphens, dots and underscores, other than "default"';
  throw new ConfigError(`expected ${expected}, got ${show(odd)}`);
}

function validatorOf(node: Node, context: Context): ZodMiniType {
  const { keys, item, entry, kind } = node;
  if (entry) {
    const entries: ZodMiniType = record(string(), validatorOf(entry, context));
    return pipe(
      reading((value) => toNamed(node, value)),
      entries,
    );
  }
  if (item) {
    const items: ZodMiniType = array(validatorOf(item, context));
    return pipe(
      reading((value) => toList(node, value)),
      items,
    );
  }
  if (keys) {
    const shape = Object.entries(keys).map(([key, inner]) => [key, validatorOf(inner, context)] as const);
    const section: ZodMiniType = strictObject(Object.fromEntries(shape));
    return pipe(
      reading((value) => toSection(node, value, context)),
      section,
    );
  }
  const isOptional = !node.required && node.default === undefined;
  return reading((value) =>
    isOptional && (value ?? '') === '' ? undefined : kind?.read(value ?? node.default, context),
  );
}

/** Leaves out of `value` each key that `input` didn't set and that has no default. */
function withoutUnset({ keys, item, entry }: Node, value: unknown, input: unknown): unknown {
  if (item) return (value as unknown[]).map((each, index) => withoutUnset(item, each, [input].flat()[index]));
  if (!isSection(value)) return value;
  const entries = Object.keys(value).flatMap((key): [string, unknown][] => {
    const node = entry ?? keys?.[key];
    if (!node) return [[key, value[key]]];
    const given = isSection(input) ? input[key] : undefined;
    const isUnset = value[key] === undefined || (node.required === false && (given ?? null) === null);
    return isUnset ? [] : [[key, withoutUnset(node, value[key], given)]];
  });
  return Object.fromEntries(entries);
}

function keysAt(path: KeyPath): string[] {
  let node: Node | undefined = schema;
  for (const key of path) node = typeof key === 'number' ? node?.item : (node?.entry ?? node?.keys?.[key]);
  return Object.keys(node?.keys ?? {}).filter((key) => key !== '$schema');
}

/** Where else `key` is known, since a wrong indent moves a key into another section. */
function sectionsWith(key: string): string[] {
  const top = keysAt([]);
  if (top.includes(key)) return ['at the top level'];
  const homes = top.filter((name) => keysAt([name]).includes(key) || keysAt([name, 0]).includes(key));
  return homes.map((name) => `under ${name}`);
}

/** Why `key` doesn't belong in the section at `path`, and what might. */
function explainUnknownKey(path: KeyPath, key: string): string {
  if (/[^\S \t\n]/.test(key)) return 'this line has a non-breaking space; use plain spaces';
  const known = keysAt(path);
  const homes = sectionsWith(key);
  if (homes.length > 0) return `unknown key here; it belongs ${homes.join(' or ')}`;
  const [outer = '', inner = ''] = key.split('.');
  if (keysAt([...path, outer]).includes(inner))
    return `unknown key; write "${inner}:" indented under "${outer}:"`;
  const near = closest(key, known);
  return near === undefined
    ? `unknown key; expected one of ${known.join(', ')}`
    : `unknown key; did you mean "${near}"?`;
}

/** Every mistake in `input`, and the top-level settings that have none. */
export function validate(
  input: unknown,
  context: Context,
): { valid: Partial<Settings>; mistakes: Mistake[] } {
  const valid: Record<string, unknown> = {};
  const mistakes: Mistake[] = [];
  const unknownKeys = (path: KeyPath, keys: string[]): void => {
    for (const key of keys.slice(0, MAX_UNKNOWN_KEYS))
      mistakes.push({ path: [...path, key], message: explainUnknownKey(path, key) });
  };
  const top = toSection(schema, input, context) as Record<string, unknown>;
  const known = schema.keys ?? {};
  for (const [key, node] of Object.entries(known)) {
    // `jitless` stops zod from generating code for a parser that runs only once.
    const { data, error } = safeParse(validatorOf(node, context), top[key], { jitless: true });
    if (!error) valid[key] = data;
    for (const issue of error?.issues ?? []) {
      const path = [key, ...(issue.path as KeyPath)];
      if (issue.code === 'unrecognized_keys') unknownKeys(path, issue.keys);
      else mistakes.push({ path, message: issue.message });
    }
  }
  unknownKeys(
    [],
    Object.keys(top).filter((key) => !Object.hasOwn(known, key)),
  );
  delete valid.$schema;
  return { valid: withoutUnset(schema, valid, top) as Partial<Settings>, mistakes };
}
