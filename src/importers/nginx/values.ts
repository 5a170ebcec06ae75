import { show } from '../../config/error.ts';
import type { Place } from '../directive.ts';
import { REFUSED } from '../advice.ts';
import type { Bind, Translation } from '../translation.ts';
import type { Block } from './parser.ts';

const DAY_MS = 86_400_000;
const UNIT_MS: Record<string, number> = {
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: DAY_MS,
  w: 7 * DAY_MS,
  M: 30 * DAY_MS,
  y: 365 * DAY_MS,
};

const REFUSED_ON_LISTEN = new Map<string, string>([
  ['ssl', REFUSED.tls],
  ['udp', REFUSED.notTcp],
  ['quic', REFUSED.notTcp],
]);
const HARMLESS_ON_LISTEN =
  'backlog bind default default_server deferred fastopen rcvbuf reuseport sndbuf so_keepalive'.split(' ');

export const named = (blocks: readonly Block[] | undefined, name: string): Block[] =>
  (blocks ?? []).filter((block) => block.name === name);

/** `weight=2` as its name and value. */
export function splitParameter(text: string): [name: string, value: string | undefined] {
  const [name = '', value] = text.split('=', 2);
  return [name, value];
}

/** Milliseconds in `30`, which is seconds, `500ms` or `1m30s`. Undefined after a refusal. */
export function readTime(out: Translation, at: Place, subject: string, text = ''): number | undefined {
  let ms = 0;
  let read = 0;
  for (const [part, amount, unit = 's'] of text.matchAll(/(\d{1,12})(?:(ms|[smhdwMy]) *|$)/gy)) {
    ms += Number(amount) * (UNIT_MS[unit] ?? 0);
    read += part.length;
  }
  if (read > 0 && read === text.length) return ms;
  out.refuse(at, subject, `expected a time like 500ms or 5s, got ${show(text)}`);
  return undefined;
}

/** The directive's only argument. More than one is refused, as it usually means a missing semicolon. */
export function soleArgument(out: Translation, block: Block): string | undefined {
  if (block.args.length !== 1) out.refuse(block, block.name, 'expected one value and then a ;');
  return block.args[0];
}

/** Whether apilb can use `address`. If not, it is refused. */
export function checkAddress(out: Translation, block: Block, address: string): boolean {
  if (address.startsWith('unix:')) out.refuse(block, `${block.name} ${address}`, REFUSED.notTcp);
  else if (address.includes('$')) out.refuse(block, `${block.name} ${address}`, REFUSED.template);
  else return true;
  return false;
}

/** One `listen` line. `defaultPort` is for http, where the port may be left out. */
export function* readListen(out: Translation, listen: Block, defaultPort?: number): Generator<Bind> {
  const [address = '', ...parameters] = listen.args;
  for (const [name] of parameters.map(splitParameter)) {
    const why = REFUSED_ON_LISTEN.get(name);
    if (why !== undefined) out.refuse(listen, `listen ${name}`, why);
    else if (name === 'http2') out.ignore(listen, 'listen http2', 'a monitor speaks HTTP/1.1', 'changes');
    else if (HARMLESS_ON_LISTEN.includes(name)) out.ignore(listen, `listen ${name}`);
    else if (name !== 'ipv6only' && name !== 'proxy_protocol')
      out.refuseUnknown(listen, name, HARMLESS_ON_LISTEN);
  }
  if (!checkAddress(out, listen, address)) return;
  const match = /^(?:(.*):)?(\d{1,5})(?:-(\d{1,5}))?$/.exec(address);
  const [, host = '*', low, high = low] = match ?? ['', address, defaultPort];
  if (!(Number(low) > 0 && Number(high) >= Number(low) && Number(high) <= 65_535)) {
    out.refuse(
      listen,
      'listen',
      `expected a port from 1 to 65535, or an address and a port, got ${show(address)}`,
    );
    return;
  }
  for (let port = Number(low); port <= Number(high); port++) {
    const bind = out.bind(listen, 'listen', `${host}:${port}`, !parameters.includes('ipv6only=off'));
    if (!bind) return;
    yield { ...bind, proxied: parameters.includes('proxy_protocol') };
  }
}
