// Turns a rule's `if` or `unless` condition, with its ACLs, into a function of facts such as the client's address.
import type { Directive } from '../directive.ts';
import type { Section } from './sections.ts';

/** These bound the work, and what one rule can expand to. */
export const MAX_RULES = 64;
const MAX_VALUES = 1024;

export type Test<Facts> = (facts: Facts) => boolean;
/** Makes a test of one ACL line, like `dst_port 80 443`. Undefined if it asks about anything else. */
export type ReadTest<Facts> = (fetch: string, values: readonly string[]) => Test<Facts> | undefined;

const PREDEFINED = new Map([
  ['LOCALHOST', ['src 127.0.0.1/8 ::1']],
  ['TRUE', ['always_true']],
  ['FALSE', ['always_false']],
]);
const COMPARISONS: Record<string, (a: number, b: number) => boolean> = {
  lt: (a, b) => a < b,
  le: (a, b) => a <= b,
  gt: (a, b) => a > b,
  ge: (a, b) => a >= b,
};

/** Numbers and ranges like `1:3`, or a comparison like `lt 2`. */
export function numberTest(values: readonly string[]): Test<number> | undefined {
  const [operator = '', operand = ''] = values;
  const compare = Object.hasOwn(COMPARISONS, operator) ? COMPARISONS[operator] : undefined;
  if (compare)
    return values.length === 2 && /^\d+$/.test(operand) ? (n) => compare(n, Number(operand)) : undefined;
  if (values.length === 0 || !values.every((value) => /^(\d+|\d*:\d*)$/.test(value))) return undefined;
  const ranges = values.map((value) => value.split(':'));
  return (n) =>
    ranges.some(([low = '', high = low]) => n >= Number(low) && (high === '' || n <= Number(high)));
}

/** Gives a reader for the rules of `proxy`. A rule with no `if` or `unless` always applies. */
export function conditionsIn<Facts>(
  proxy: Section,
  readTest: ReadTest<Facts>,
): (rule: Directive) => Test<Facts> | undefined {
  const acls = new Map<string | undefined, string[]>();
  for (const { args } of proxy.take('acl')) {
    const lines = acls.get(args[0]) ?? [];
    lines.push(args.slice(1).join(' '));
    acls.set(args[0], lines);
  }
  return ({ args }) => {
    const start = args.findIndex((word) => word === 'if' || word === 'unless');
    if (start < 0) return () => true;
    let room = MAX_VALUES;
    // A condition is an OR of alternatives, and each is an AND of terms. A term holds if any line of its ACL does.
    const alternatives: Test<Facts>[][] = [];
    for (const alternative of args
      .slice(start + 1)
      .join(' ')
      .split(/ (?:or|\|\|) /i)) {
      const terms: Test<Facts>[] = [];
      for (const [, not, inline, name = ''] of alternative.matchAll(/(! ?)?(?:\{ ([^{}]*) \}|(\S+))/g)) {
        const lines = inline === undefined ? (acls.get(name) ?? PREDEFINED.get(name)) : [inline];
        if (!lines) return undefined;
        const tests: Test<Facts>[] = [];
        for (const line of lines) {
          const [fetch = '', ...values] = line.replace(/ (-m (ip|int|str)|eq|-i|-n|--)(?= )/g, '').split(' ');
          room -= Math.max(values.length, 1);
          if (room < 0) return undefined;
          const test = /^always_(true|false)$/.test(fetch)
            ? () => fetch === 'always_true'
            : readTest(fetch, values);
          if (!test) return undefined;
          tests.push(test);
        }
        terms.push((facts) => tests.some((test) => test(facts)) === (not === undefined));
      }
      if (terms.length === 0) return undefined;
      alternatives.push(terms);
    }
    return (facts) =>
      alternatives.some((terms) => terms.every((term) => term(facts))) === (args[start] === 'if');
  };
}

/**
 * Each `use_backend` rule, with a test of the ports that it matches. It has none if it depends on more than the port.
 */
export function portRules(frontend: Section): { line: Directive; takes: Test<number> | undefined }[] {
  const lines = frontend.take('use_backend');
  if (lines.length === 0) return [];
  const read = conditionsIn(frontend, (fetch, values) =>
    fetch === 'dst_port' ? numberTest(values) : undefined,
  );
  const isPlain = ({ args: [backend = '', word = 'if'] }: Directive): boolean =>
    lines.length <= MAX_RULES && !backend.includes('%') && (word === 'if' || word === 'unless');
  return lines.map((line) => ({ line, takes: isPlain(line) ? read(line) : undefined }));
}
