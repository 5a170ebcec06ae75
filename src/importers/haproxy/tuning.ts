// Balance, timeouts, limits and name resolution.
import { Resolver } from 'node:dns';
import { show } from '../../config/error.ts';
import { MAX_NAMESERVERS } from '../../config/schema.ts';
import { NO_AFFINITY } from '../advice.ts';
import type { Directive } from '../directive.ts';
import type { Translation } from '../translation.ts';
import type { Section } from './sections.ts';
import { sharedOption, type Server } from './servers.ts';
import { readAddress, readTime } from './values.ts';

const BALANCE = new Map([
  ['roundrobin', 'round-robin'],
  ['static-rr', 'round-robin'],
  ['leastconn', 'least-connections'],
  ['first', 'first'],
  ['source', 'source'],
]);

export function readBalance(out: Translation, backend: Section, servers: readonly Server[]): void {
  const slowStart = sharedOption(out, servers, 'slowstart');
  if (slowStart)
    out.keepLimit(
      slowStart,
      'slowstart',
      'slowStart',
      readTime(out, slowStart, 'slowstart', slowStart.value),
    );
  readMethod(out, backend);
  readStickiness(out, backend);
}

function readMethod(out: Translation, backend: Section): void {
  const line = backend.last('balance');
  if (!line) return;
  const [method = 'roundrobin'] = line.args.join(' ') === 'hash src' ? ['source'] : line.args;
  const subject = `balance ${method}`;
  if (BALANCE.has(method)) out.set(line, 'balance', BALANCE.get(method));
  else if (/^(hash|rdp-cookie)\b/.test(method)) out.ignore(line, subject, NO_AFFINITY, 'changes');
  // In mode tcp, HAProxy itself goes round robin in place of the methods that read a request.
  else if (/^(random|uri|url_param|hdr)\b/.test(method)) out.ignore(line, subject, 'apilb goes round robin');
  else out.refuseUnknown(line, method, [...BALANCE.keys(), 'random']);
}

/** A `stick` rule overrides `balance`. One that sticks on anything but an address stays unused, and gets a note. */
function readStickiness(out: Translation, backend: Section): void {
  const rules = backend.find('stick');
  const on = (fetch: string): Directive[] =>
    rules.filter(({ args }) => args[1] === fetch && !args.includes('if') && !args.includes('unless'));
  const matching = (fetch: string): Directive | undefined =>
    on(fetch).find(({ args }) => args[0] === 'on' || args[0] === 'match');
  const [byClient, byListener] = [matching('src'), matching('dst')];
  if (byClient) out.set(byClient, 'balance', 'source');
  else if (byListener) {
    out.set(byListener, 'balance', 'first');
    out.note(
      byListener,
      'stick on dst',
      'kept as balance: first, so new clients go back to the first server when it returns',
    );
  }
  backend.use(on(byClient ? 'src' : 'dst'));
}

const OLD_TIMEOUTS: Record<string, string> = {
  connect: 'contimeout',
  client: 'clitimeout',
  server: 'srvtimeout',
};

interface Timeout {
  readonly at: Directive;
  readonly subject: string;
  readonly ms: number | undefined;
}

/** The `timeout NAME` in force, as a list of one or none. HAProxy 1 also had the keywords in `OLD_TIMEOUTS`. */
function timeoutsIn(out: Translation, proxy: Section, name: string): Timeout[] {
  const subject = `timeout ${name}`;
  const at = proxy.latest([proxy.last('timeout', name), proxy.last(OLD_TIMEOUTS[name] ?? '')]);
  return at ? [{ at, subject, ms: readTime(out, at, subject, at.args[at.name === 'timeout' ? 1 : 0]) }] : [];
}

/** HAProxy limits each side and apilb the whole connection, so it takes the shortest, which would have fired first. */
function keepShortest(out: Translation, key: string, timeouts: readonly Timeout[]): void {
  const length = ({ ms }: Timeout): number => (ms === undefined || ms === 0 ? Number.MAX_VALUE : ms);
  const [shortest] = timeouts.toSorted((a, b) => length(a) - length(b));
  if (!shortest) return;
  const subject = timeouts.map((each) => each.subject).join(' and ');
  out.keepLimit(shortest.at, subject, key, shortest.ms);
}

export function readTimeouts(out: Translation, frontend: Section, backend: Section): void {
  for (const { at, subject, ms } of timeoutsIn(out, backend, 'connect'))
    out.keepConnectTimeout(at, subject, ms);
  const sides = [...timeoutsIn(out, frontend, 'client'), ...timeoutsIn(out, backend, 'server')];
  const tunnel = timeoutsIn(out, backend, 'tunnel').filter(({ ms }) => ms !== 0);
  if (tunnel.length > 0)
    for (const { at, subject } of sides) out.ignore(at, subject, 'timeout tunnel replaces it');
  keepShortest(out, 'timeouts.idle', tunnel.length > 0 ? tunnel : sides);
  keepShortest(out, 'timeouts.halfClose', [
    ...timeoutsIn(out, frontend, 'client-fin'),
    ...timeoutsIn(out, backend, 'server-fin'),
  ]);
}

export function readLimits(out: Translation, globals: readonly Section[], frontend: Section): void {
  const lines = [globals.flatMap((section) => section.take('maxconn')).at(-1), frontend.last('maxconn')];
  const limits = lines.flatMap((at) => {
    const value = at && out.count(at, 'maxconn', at.args[0]);
    return at && value ? [{ at, value }] : [];
  });
  const [lowest] = limits.sort((a, b) => a.value - b.value);
  if (lowest) out.keepMaxconn(lowest.at, lowest.value);
}

export function readResolvers(
  out: Translation,
  sections: readonly Section[],
  servers: readonly Server[],
): void {
  const option = sharedOption(out, servers, 'resolvers');
  if (!option) return;
  const section = sections.find(({ kind, name }) => kind === 'resolvers' && name === option.value);
  if (!section) {
    out.refuse(option, 'resolvers', `no resolvers section is named ${show(option.value)}`);
    return;
  }
  const lines = section.take('nameserver');
  const fromSystem = section.take('parse-resolv-conf');
  const nameservers = section.own.flatMap((line) => {
    // HAProxy too reads resolv.conf only when it loads its config.
    if (line === fromSystem[0]) return new Resolver().getServers().filter((each) => !each.includes('%'));
    if (line.name !== 'nameserver') return [];
    const address = readAddress(out, line, 'nameserver', line.args[1]?.replace(/^udp[46]?@/, ''));
    return address ? [address.port === '' ? address.host : `${address.host}:${address.port}`] : [];
  });
  if (lines[0])
    out.set(lines[0], 'resolver.nameservers', [...new Set(nameservers)].slice(0, MAX_NAMESERVERS));
  const refresh = section.last('timeout', 'resolve');
  if (refresh)
    out.keepDuration(
      refresh,
      refresh.name,
      'resolver.refresh',
      readTime(out, refresh, refresh.name, refresh.args[1]),
    );
}
