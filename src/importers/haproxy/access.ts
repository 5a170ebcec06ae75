// The `tcp-request` rules that accept and reject clients by their address, and by the port that they dialled.
import { dirname, resolve } from 'node:path';
import { ConfigError } from '../../config/error.ts';
import { keepAccess, keepOuterBalancers, keepProxiedBinds, MAX_NAMED_RANGES } from '../access.ts';
import { REFUSED } from '../advice.ts';
import type { Directive } from '../directive.ts';
import type { Translation } from '../translation.ts';
import { conditionsIn, MAX_RULES, numberTest, type ReadTest, type Test } from './conditions.ts';
import type { Section } from './sections.ts';

/** A client must pass the rules of each of these stages. A backend section has only `content`. */
const STAGES = ['connection', 'session', 'content'];

const rejects = ({ args }: Directive): boolean => /^(reject|silent-drop)$/.test(args[1] ?? '');

/**
 * Replaces each `src -f FILE` with the file's addresses. An unreadable one stays, so a rule that needs it is refused.
 */
export async function withAddressLists(
  directives: readonly Directive[],
  read: (file: string) => Promise<string>,
): Promise<Directive[]> {
  const lists = new Map<string, string[] | undefined>();
  const listIn = async (path: string): Promise<string[] | undefined> => {
    try {
      const list = (await read(path)).replace(/#.*/g, '').match(/\S+/g) ?? [];
      return list.length > MAX_NAMED_RANGES ? undefined : list;
    } catch (error) {
      if (error instanceof ConfigError) return undefined;
      throw error;
    }
  };
  const expanded: Directive[] = [];
  let room = MAX_NAMED_RANGES * MAX_RULES;
  for (const directive of directives) {
    const args = [...directive.args];
    for (let index = args.length - 2; index > 0 && /^(acl|tcp-request)$/.test(directive.name); index--) {
      const fetch = args[directive.name === 'acl' ? 1 : args.lastIndexOf('{', index) + 1];
      if (args[index] !== '-f' || (fetch !== 'src' && args[index - 1] !== 'src')) continue;
      const path = resolve(dirname(directive.file), args[index + 1] ?? '');
      if (!lists.has(path)) lists.set(path, await listIn(path));
      const list = lists.get(path);
      if (list && (room -= list.length) >= 0) args.splice(index, 2, ...list);
    }
    expanded.push({ ...directive, args });
  }
  return expanded;
}

/** The CIDRs that one value of `src` stands for. */
function rangesOf(value: string): string[] {
  if (value === 'localhost') return ['127.0.0.1'];
  // HAProxy matches an IPv4 client against an IPv6 range too, as ::ffff:a.b.c.d.
  if (/^0?::0?\/0$/.test(value)) return ['::/0', '0.0.0.0/0'];
  const [, address, mask] = /^(.*)\/((?:\d{1,3}\.){3}\d{1,3})$/.exec(value) ?? [];
  const bits = mask?.replace(/\d+\.?/g, (byte) => parseInt(byte).toString(2).padStart(8, '0')) ?? '';
  return [address !== undefined && /^1*0*$/.test(bits) ? `${address}/${bits.lastIndexOf('1') + 1}` : value];
}

/** Whether the rules of these proxies can treat one port unlike another. */
export function accessDependsOnPort(proxies: readonly Section[]): boolean {
  return proxies.some(
    (proxy) =>
      proxy.find('tcp-request').some(rejects) &&
      [...proxy.find('acl'), ...proxy.find('tcp-request')].some(({ args }) => args.includes('dst_port')),
  );
}

/** Sets `acceptProxy` from `bind ... accept-proxy`, or from the `expect-proxy` rules for some addresses. */
function readOuterBalancers(
  out: Translation,
  frontend: Section,
  readTest: ReadTest<readonly string[]>,
  named: ReadonlySet<string>,
): void {
  const lines = frontend.find('tcp-request', 'connection').filter(({ args }) => args[1] === 'expect-proxy');
  const [first] = lines;
  if (first && lines.length <= MAX_RULES) {
    const tests = lines.map(conditionsIn(frontend, readTest)).filter((test) => test !== undefined);
    if (tests.length < lines.length) return;
    keepOuterBalancers(out, first, 'tcp-request connection expect-proxy', named, (matched) =>
      tests.some((test) => test(matched)),
    );
    frontend.use(lines);
  }
  keepProxiedBinds(out, 'bind accept-proxy');
  // HAProxy runs these rules before it reads the header.
  const early = frontend.find('tcp-request', 'connection').find(rejects);
  if (early && out.get('acceptProxy')) out.refuse(early, 'tcp-request connection', REFUSED.outerAccess);
}

/**
 * Sets `allow` from the rules. If one tests anything but the address or port, none is taken, and `refuseLeftovers`
 * reports them.
 */
export function readAccess(out: Translation, frontend: Section, backend: Section): void {
  const named = new Set<string>();
  const readTest: ReadTest<readonly string[]> = (fetch, values) => {
    if (fetch === 'dst_port') {
      const test = numberTest(values);
      return test && (() => test(out.binds[0]?.port ?? 0));
    }
    if (fetch !== 'src' || values.some((value) => value.startsWith('-'))) return undefined;
    const ranges = new Set(values.flatMap(rangesOf));
    for (const range of ranges) named.add(range);
    return (matched) => matched.some((range) => ranges.has(range));
  };

  readOuterBalancers(out, frontend, readTest, named);

  const stages = STAGES.map((stage): [Section, string] => [frontend, stage]);
  if (backend !== frontend) stages.push([backend, 'content']);
  const sets: { line: Directive; applies: Test<readonly string[]> }[][] = [];
  for (const [proxy, stage] of stages) {
    const deciding = proxy
      .find('tcp-request', stage)
      .filter((line) => rejects(line) || line.args[1] === 'accept');
    // Rules after the last reject can only accept, which is the default, so they are skipped.
    const lines = deciding.slice(0, deciding.findLastIndex(rejects) + 1);
    if (lines.length === 0) continue;
    if (lines.length > MAX_RULES) return;
    const read = conditionsIn(proxy, readTest);
    const rules = lines.flatMap((line) => {
      const applies = read(line);
      return applies ? [{ line, applies }] : [];
    });
    if (rules.length < lines.length) return;
    sets.push(rules);
  }
  const lines = sets.flat().map(({ line }) => line);
  const first = lines.find(rejects);
  if (!first) return;
  keepAccess(out, first, `tcp-request ${first.args.slice(0, 2).join(' ')}`, named, (matched) =>
    sets.every((rules) => {
      const rule = rules.find(({ applies }) => applies(matched));
      return !rule || !rejects(rule.line);
    }),
  );
  frontend.use(lines);
}
