// The building blocks of the schema. Each is a zod type that also describes itself, for messages,
// the JSON Schema and the manual. Everywhere, a key with no value is the same as an absent one.
import {
  array,
  NEVER,
  optional as orAbsent,
  pipe,
  registry,
  strictObject,
  transform,
  type output,
  type ZodMiniType,
} from 'zod/mini';
import { ConfigError, show } from './error.ts';
import type { Kind } from './values.ts';

export interface Description {
  readonly about: string;
  /** As a user would write it. */
  readonly default?: string | number | boolean | undefined;
  readonly required?: boolean;
  /** Of a value, or of a section's short form. */
  readonly kind?: Kind<unknown>;
  /** Of a section. */
  readonly keys?: Readonly<Record<string, Description>>;
  /** Of a list. */
  readonly item?: Description;
  readonly maxItems?: number;
}

const descriptions = registry<{ description: unknown }>();

export function describe(node: ZodMiniType): Description {
  return descriptions.get(node)?.description as Description;
}

function described<Node extends ZodMiniType>(node: Node, description: Description): Node {
  descriptions.add(node, { description });
  return node;
}

/** A transform that reports a thrown ConfigError as an issue. */
function reading<T>(read: (value: unknown) => T): ZodMiniType<T> {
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

export function isSection(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function setting<T>(
  kind: Kind<T>,
  fallback: string | number | boolean,
  about: string,
): ZodMiniType<T> {
  return described(
    reading((value) => kind.read(value ?? fallback)),
    { about, kind, default: fallback },
  );
}

export function required<T>(kind: Kind<T>, about: string): ZodMiniType<T> {
  return described(
    reading((value) => kind.read(value)),
    { about, kind, required: true },
  );
}

export function optional<T>(kind: Kind<T>, about: string): ZodMiniType<T | undefined> {
  return described(
    reading((value) => ((value ?? '') === '' ? undefined : kind.read(value))),
    { about, kind },
  );
}

type Shape = Record<string, ZodMiniType>;

/** With `shortFor`, a lone value stands for a section that has only that key. */
export function section<S extends Shape>(
  about: string,
  shape: S,
  shortFor?: keyof S & string,
): ZodMiniType<{ [Key in keyof S]: output<S[Key]> }> {
  const keys = Object.fromEntries(Object.entries(shape).map(([key, node]) => [key, describe(node)]));
  const kind = shortFor === undefined ? undefined : keys[shortFor]?.kind;
  const expand = reading((value) => {
    if (isSection(value)) return value;
    if (kind && shortFor !== undefined) {
      // Read here too, so that a mistake is reported at the key that the user wrote.
      kind.read(value);
      return { [shortFor]: value };
    }
    if (value === null || value === undefined) return {};
    throw new ConfigError(
      `expected a section with the keys ${Object.keys(shape).join(', ')}, got ${show(value)}`,
    );
  });
  const node: ZodMiniType = pipe(expand, strictObject(shape as Shape));
  return described(node, { about, keys, ...(kind && { kind }) }) as ReturnType<typeof section<S>>;
}

/** A list, or one value in its place. An absent list is undefined, unless it has a `fallback`. */
export function list<T>(
  item: ZodMiniType<T>,
  { about, maxItems, fallback }: { about: string; maxItems: number; fallback?: string },
): ZodMiniType<T[] | undefined> {
  const expand = reading((value) => {
    const given = value ?? fallback;
    if (given === undefined) return undefined;
    const entries: unknown[] = Array.isArray(given) ? given : [given];
    if (entries.length > maxItems)
      throw new ConfigError(`expected at most ${maxItems} entries, got ${entries.length}`);
    return entries;
  });
  // zod leaves out an absent key whose output is optional, and the fallback with it.
  const items: ZodMiniType<T[] | undefined, unknown[] | undefined> =
    fallback === undefined ? orAbsent(array(item)) : array(item);
  return described(pipe(expand, items), { about, item: describe(item), maxItems, default: fallback });
}
