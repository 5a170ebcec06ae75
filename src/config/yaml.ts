import {
  Composer,
  CST,
  isAlias,
  isCollection,
  isMap,
  isNode,
  isPair,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  Parser,
  Scalar,
  visit,
} from 'yaml';
import type { Alias, Document, ErrorCode, Node, YAMLSeq } from 'yaml';
import { ConfigError, type KeyPath } from './error.ts';

/**
 * Limits that keep a reload within the pod's heap. The yaml library needs up to a kilobyte for each word or
 * punctuation mark, and 32 bytes for each character in double quotes. `values` are counted with each alias expanded.
 */
const YAML_LIMITS = {
  depth: 32,
  aliases: 100,
  tokens: 100_000,
  words: 30_000,
  values: 20_000,
  quotedChars: 256 * 1024,
} as const;

export interface YamlFile {
  readonly value: unknown;
  /** The line of the key at `path`, or of its nearest parent in the file. */
  readonly lineOf: (path: KeyPath) => number | undefined;
}

type Fail = (offset: number, message: string) => never;
/** What each alias stands for. */
type Targets = ReadonlyMap<Alias, Node>;

const INDENT = 'check the indentation, and that each key is followed by a colon and a space';

const CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_ALIAS: 'a value that starts with * is an alias, and this one has no anchor; put the value in quotes',
  BAD_DQ_ESCAPE: 'a backslash in double quotes starts an escape; use single quotes',
  BAD_INDENT: 'check the indentation, and that every [ and { above is closed',
  BAD_SCALAR_START: 'a value starts with a reserved character; put it in quotes',
  BLOCK_AS_IMPLICIT_KEY: INDENT,
  BLOCK_IN_FLOW: 'a [ or { above is not closed, or a comma is missing',
  MISSING_CHAR: 'a closing quote or bracket, a comma, a colon or a dash is missing',
  MULTILINE_IMPLICIT_KEY: INDENT,
  NON_STRING_KEY: 'a key must be a plain word',
  TAB_AS_INDENT: 'a tab is used to indent; YAML allows only spaces there',
  TAG_RESOLVE_FAILED: 'a value starts with !, which makes it a tag; put it in quotes',
};

function lineAt(text: string, offset: number): string {
  const start = offset === 0 ? 0 : text.lastIndexOf('\n', offset - 1) + 1;
  return text.slice(start, start + 500).split('\n', 1)[0] ?? '';
}

/** The library's own messages can quote the file, and a kubeconfig holds secrets. These never do. */
function explainSyntax(code: ErrorCode, text: string, offset: number): string {
  const line = lineAt(text, offset);
  if (code === 'DUPLICATE_KEY') {
    const key = /^["']?([a-zA-Z-]{1,32})["']?\s*:/.exec(text.slice(offset, offset + 40))?.[1];
    return `${key === undefined ? 'a key' : `${key}: this key`} is set twice in one section`;
  }
  if (/\{\{|\{%|<%/.test(line)) return 'this is a template that has not been rendered';
  if (/^ *\t/.test(line) && !/^\s*[[{]/.test(text)) return `not valid YAML: ${CAUSES.TAB_AS_INDENT ?? ''}`;
  if (/(?<!["'])\[[\da-f]*:[\da-f:.]*\]/i.test(line)) {
    return "not valid YAML: [ starts a list, so an IPv6 address needs quotes, like '[::1]:6443'";
  }
  if (line.startsWith('```'))
    return 'not valid YAML: remove the ``` lines of the Markdown that this was copied from';
  const invisible = lineAt(text, Math.max(text.lastIndexOf('\n', offset), 0)) + line;
  if (/[\u00a0\u2000-\u200b\u3000]/.test(invisible)) {
    return 'not valid YAML: this line or the one above has a non-breaking space; use plain spaces';
  }
  return `not valid YAML: ${CAUSES[code] ?? `unexpected text; ${INDENT}`}`;
}

/** Tokenizes the file, and fails at the first limit, before a huge or deep file can exhaust the heap or the stack. */
function* boundedTokens(text: string, lines: LineCounter, fail: Fail): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  const check = (count: number, limit: number, what: string): void => {
    if (count > limit) fail(parser.offset, `more than the limit of ${limit} ${what}`);
  };
  let [tokens, words, quotedChars] = [0, 0, 0];
  lines.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    // A value of many lines costs as much as that many tokens.
    for (let end = lexeme.indexOf('\n', 1); end > 0; end = lexeme.indexOf('\n', end + 1)) tokens++;
    check(++tokens, YAML_LIMITS.tokens, 'YAML tokens');
    if (!/^[\s#]/.test(lexeme) && lexeme !== CST.SCALAR)
      check(++words, YAML_LIMITS.words, 'YAML words and marks');
    if (lexeme.startsWith('"'))
      check((quotedChars += lexeme.length), YAML_LIMITS.quotedChars, 'characters in double quotes');
    for (const token of parser.next(lexeme)) {
      yield token;
      if (token.type === 'error') fail(token.offset, explainSyntax('UNEXPECTED_TOKEN', text, token.offset));
    }
    // The stack also holds the document and the current scalar.
    if (parser.stack.length > YAML_LIMITS.depth + 2) {
      fail(parser.offset, `nested deeper than the limit of ${YAML_LIMITS.depth} levels`);
    }
  }
  yield* parser.end();
}

/** By default the library's composer goes on after a mistake and keeps an Error for each, which can fill the heap. */
function stopAtFirstMistake(composer: Composer, text: string, fail: Fail): void {
  let first: { offset: number; code: ErrorCode } | undefined;
  const onError = (
    at: number | number[] | { offset: number },
    code: ErrorCode,
    _message: string,
    isWarning?: boolean,
  ): void => {
    if (isWarning && code !== 'TAG_RESOLVE_FAILED') return;
    // The composer catches what this throws, and reports it again as a mistake of the enclosing section.
    first ??= { offset: typeof at === 'number' ? at : Array.isArray(at) ? (at[0] ?? 0) : at.offset, code };
    fail(first.offset, explainSyntax(first.code, text, first.offset));
  };
  Object.assign(composer, { onError });
}

/** `01` and `1e3` may be ids, so a number that would not print back the same stays text. */
function keepSpelling(scalar: Scalar): void {
  if (typeof scalar.value === 'number' && scalar.source !== String(scalar.value))
    scalar.value = scalar.source;
}

/** YAML reads an unquoted `[::]` as a list. This turns it back into the IPv6 address that the user meant. */
function unquotedIpv6({ range }: YAMLSeq, text: string): Scalar | undefined {
  const source = range ? text.slice(range[0], range[1]) : '';
  return /^\[[\da-f:]{0,37}::[\da-f:]{0,37}\]$/i.test(source)
    ? Object.assign(new Scalar(source), { range })
    : undefined;
}

function countValues(node: unknown, targets: Targets): number {
  if (isAlias(node)) return countValues(targets.get(node), targets);
  if (isPair(node)) return countValues(node.key, targets) + countValues(node.value, targets);
  return isCollection(node)
    ? node.items.reduce<number>((sum, item) => sum + countValues(item, targets), 1)
    : 1;
}

function checkNodes(document: Document.Parsed, text: string, fail: Fail): Targets {
  const anchors = new Map<string, Node>();
  const targets = new Map<Alias, Node>();
  let values = 0;
  visit(document, {
    Node(_key, node, parents) {
      const offset = node.range?.[0] ?? 0;
      if (isAlias(node)) {
        targets.set(node, anchors.get(node.source) ?? fail(offset, explainSyntax('BAD_ALIAS', text, offset)));
        if (targets.size > YAML_LIMITS.aliases)
          fail(offset, `more than the limit of ${YAML_LIMITS.aliases} aliases`);
        if (parents.some((parent) => isNode(parent) && parent.anchor === node.source)) {
          fail(offset, 'an alias refers to a section that contains it');
        }
      } else if (node.anchor !== undefined) anchors.set(node.anchor, node);
      values += isAlias(node) ? countValues(node, targets) : 1;
      if (values > YAML_LIMITS.values)
        fail(offset, `more than the limit of ${YAML_LIMITS.values} keys and values, with aliases expanded`);
      if (isScalar(node)) keepSpelling(node);
      if (isSeq(node) && node.flow) return unquotedIpv6(node, text);
      if (!isMap(node)) return;
      // Duplicate keys are found here because the library's `uniqueKeys` takes quadratic time.
      const seen = new Set<unknown>();
      for (const { key } of node.items) {
        const at = (isNode(key) ? key.range?.[0] : undefined) ?? offset;
        if (!isScalar(key)) return fail(at, explainSyntax('NON_STRING_KEY', text, at));
        if (seen.has(key.value)) fail(at, explainSyntax('DUPLICATE_KEY', text, at));
        seen.add(key.value);
      }
    },
  });
  return targets;
}

function offsetOf(document: Document.Parsed, targets: Targets, path: KeyPath): number | undefined {
  let node: unknown = document.contents;
  let offset: number | undefined;
  for (const step of path) {
    if (isAlias(node)) node = targets.get(node);
    let marker: unknown;
    if (typeof step === 'number') {
      // One value may stand in place of a list.
      if (isSeq(node)) marker = node = node.items[step];
    } else {
      const pair = isMap(node)
        ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step)
        : undefined;
      [marker, node] = [pair?.key, pair?.value];
    }
    if (isNode(marker)) offset = marker.range?.[0] ?? offset;
  }
  return offset;
}

/** Reads YAML or JSON. Errors name `file` and a line, and never quote a value, which may be a secret. */
export function readYaml(text: string, file: string): YamlFile {
  const lines = new LineCounter();
  const fail: Fail = (offset, message) => {
    throw new ConfigError(`${file}:${lines.linePos(offset).line}: ${message}`);
  };
  const composer = new Composer({
    schema: 'core',
    merge: true,
    uniqueKeys: false,
    resolveKnownTags: false,
    logLevel: 'silent',
  });
  stopAtFirstMistake(composer, text, fail);
  let document: Document.Parsed | undefined;
  for (const next of composer.compose(boundedTokens(text, lines, fail))) {
    const [problem] = next.errors;
    if (problem) fail(problem.pos[0], explainSyntax(problem.code, text, problem.pos[0]));
    if (next.contents === null || (isScalar(next.contents) && next.contents.value === null)) continue;
    if (document) fail(next.range[0], 'a second YAML document starts here; expected only one');
    document = next;
  }
  if (!document) return { value: null, lineOf: () => undefined };
  const targets = checkNodes(document, text, fail);

  const found = document;
  const lineOf = (path: KeyPath): number | undefined => {
    const offset = offsetOf(found, targets, path);
    return offset === undefined ? undefined : lines.linePos(offset).line;
  };
  try {
    return { value: document.toJS({ maxAliasCount: -1 }), lineOf };
  } catch {
    return fail(text.indexOf('<<'), 'a merge key (<<) needs a section, or a list of sections');
  }
}

/** The value in a YAML or JSON text; null if it is empty. */
export function parseYaml(text: string, file: string): unknown {
  return readYaml(text, file).value;
}
