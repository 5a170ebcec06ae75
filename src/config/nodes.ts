// What the schema is built from. A node is plain data: the validator, the JSON Schema and the manual are
// made from it, and its type parameters give the types of a config after and before it is read.
//
// zod's own types and JSON Schema can't replace this. Nearly every value is read by a function, to accept forms like
// `5s` and to say what is wrong. To zod that is a transform of anything, whose JSON Schema is empty.

/** What a value's meaning depends on, besides its text. */
export interface Context {
  /** Relative paths start here. */
  readonly folder: string;
  /** The address of a bare port. */
  readonly loopback: string;
}

/** A value that a program gives as an `In`, and that is read as a `T`. */
export interface Kind<T, In = unknown> {
  /** Completes "expected ...", in messages and in the manual. */
  readonly expected: string;
  /** The forms it takes, as JSON Schemas. */
  readonly forms: readonly object[];
  /** Throws a ConfigError that says what is wrong with `value`. */
  read(value: unknown, context: Context): T;
  /** Never set. It exists so that TypeScript can infer `In`. */
  readonly input?: In;
}

export interface Node<Out = unknown, In = unknown> {
  readonly about: string;
  /** As a user would write it. */
  readonly default?: string | number | boolean;
  readonly required?: boolean;
  /** Set if the node is a single value. */
  readonly kind?: Kind<unknown>;
  /** Set if the node is a section with fixed keys. */
  readonly keys?: Readonly<Record<string, Node>>;
  /** A lone value stands for a section that has only this key. */
  readonly shortFor?: string;
  /** Set if the node is a list. */
  readonly item?: Node;
  /** Set if the node is a section whose keys are names that the user chooses. */
  readonly entry?: Node;
  readonly maxItems?: number;
  /** Unset, it takes its value from the top level. */
  readonly inherited?: boolean;
  /** Never set. It exists so that TypeScript can infer `Out` and `In`. */
  readonly types?: { out: Out; in: In };
}

export type Output<N extends Node> = NonNullable<N['types']>['out'];
export type Input<N extends Node> = NonNullable<N['types']>['in'];

type Shape = Record<string, Node>;
type Flat<T> = { [Key in keyof T]: T[Key] };

/** A key that can be undefined is left out instead. */
type Section<T> = Flat<
  { [Key in keyof T as undefined extends T[Key] ? never : Key]: T[Key] } & {
    [Key in keyof T as undefined extends T[Key] ? Key : never]?: Exclude<T[Key], undefined>;
  }
>;
type SectionOut<S extends Shape> = Readonly<Section<{ [Key in keyof S]: Output<S[Key]> }>>;
type SectionIn<S extends Shape> = Section<{ [Key in keyof S]: Input<S[Key]> }>;
type OneOrMore<T> = NonNullable<T> | readonly NonNullable<T>[] | undefined;

export function isSection(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function setting<Out, In>(
  kind: Kind<Out, In>,
  fallback: string | number | boolean,
  about: string,
): Node<Out, In | undefined> {
  return { about, kind, default: fallback };
}

export function required<Out, In>(kind: Kind<Out, In>, about: string): Node<Out, In> {
  return { about, kind, required: true };
}

export function optional<Out, In>(kind: Kind<Out, In>, about: string): Node<Out | undefined, In | undefined> {
  return { about, kind };
}

export function section<S extends Shape, Short extends keyof S & string = never>(
  about: string,
  keys: S,
  shortFor?: Short,
): Node<SectionOut<S>, SectionIn<S> | NoInfer<Input<S[Short]>> | undefined> {
  return { about, keys, shortFor, kind: shortFor && keys[shortFor]?.kind };
}

/** A list, or one value in its place. If absent, it is empty or holds `fallback`. */
export function list<Out, In>(
  item: Node<Out, In>,
  maxItems: number,
  about: string,
  fallback?: string,
): Node<readonly Out[], OneOrMore<In>> {
  return { about, item, maxItems, default: fallback };
}

/** Makes an absent list or section undefined, where that means something other than an empty one. */
export function orUnset<Out, In>(node: Node<Out, In>): Node<Out | undefined, In> {
  return { ...node, required: false };
}

export function named<Out, In>(
  entry: Node<Out, In>,
  maxItems: number,
  about: string,
): Node<Readonly<Record<string, Out>>, Record<string, NonNullable<In>> | undefined> {
  return { about, entry, maxItems };
}

/** A service's copy of top-level keys. They lose their defaults, so that an unset one can be inherited. */
export function inherited<S extends Shape>(
  keys: S,
): { [Key in keyof S]: Node<Output<S[Key]> | undefined, Input<S[Key]>> } {
  const entries = Object.entries(keys).map(([key, node]) => [
    key,
    { ...node, default: undefined, required: false, inherited: true },
  ]);
  return Object.fromEntries(entries) as ReturnType<typeof inherited<S>>;
}
