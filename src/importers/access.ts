// Turns access rules, which accept and reject in order, into the one list of ranges that `allow` is.
import { formatEndpoint, isLoopback } from '../base/endpoint.ts';
import { ipFromBytes, ipToBytes } from '../base/ip-bytes.ts';
import { parseCidr } from '../config/address.ts';
import { show } from '../config/error.ts';
import { MAX_RANGES } from '../config/schema.ts';
import type { Place } from './directive.ts';
import type { Translation } from './translation.ts';

export const MAX_NAMED_RANGES = 1024;

/** Whether the rules let a client in. `matched` are the ranges, as the rules spell them, that contain its address. */
export type Admits = (matched: readonly string[]) => boolean;

/** A range as its family and then its leading bits: `400001010` is 10.0.0.0/8. */
type Prefix = string;

interface Range {
  readonly written: string;
  readonly prefix: Prefix;
}

function toPrefix(cidr: string): Prefix {
  const [address = '', length] = cidr.split('/');
  const bits = Array.from(ipToBytes(address), (byte) => byte.toString(2).padStart(8, '0')).join('');
  return (address.includes(':') ? '6' : '4') + bits.slice(0, Number(length));
}

function toCidr(prefix: Prefix): string {
  const bytes =
    prefix
      .slice(1)
      .padEnd(prefix.startsWith('4') ? 32 : 128, '0')
      .match(/.{8}/g) ?? [];
  return `${ipFromBytes(Buffer.from(bytes.map((byte) => parseInt(byte, 2))))}/${prefix.length - 1}`;
}

/**
 * The fewest prefixes within `prefix` that the rules admit. It halves `prefix` until no rule's range splits a part.
 * `outer` is the result for the enclosing prefix.
 */
function admitted(
  prefix: Prefix,
  ranges: readonly Range[],
  admits: Admits,
  outer: { matched: readonly string[]; verdict: boolean },
): Prefix[] {
  const own = ranges.filter((range) => range.prefix === prefix).map(({ written }) => written);
  const matched = own.length > 0 ? [...outer.matched, ...own] : outer.matched;
  const here = own.length > 0 ? { matched, verdict: admits(matched) } : outer;
  if (own.length === ranges.length) return here.verdict ? [prefix] : [];
  const halves = [`${prefix}0`, `${prefix}1`];
  const parts = halves.flatMap((half) =>
    admitted(
      half,
      ranges.filter((range) => range.prefix.startsWith(half)),
      admits,
      here,
    ),
  );
  return parts[0] === halves[0] && parts[1] === halves[1] ? [prefix] : parts;
}

/** The addresses that the rules admit, or nothing after a refusal. `named` are the ranges that they mention. */
function prefixesOf(
  out: Translation,
  at: Place,
  subject: string,
  named: ReadonlySet<string>,
  admits: Admits,
): Prefix[] | undefined {
  const refuse = (why: string): undefined => {
    out.refuse(at, subject, why);
  };
  if (named.size > MAX_NAMED_RANGES)
    return refuse(`more than the limit of ${MAX_NAMED_RANGES} addresses in access rules`);
  const ranges: Range[] = [];
  for (const written of named) {
    const cidr = parseCidr(written);
    if (cidr === undefined)
      return refuse(`expected an IP address or a CIDR like 10.0.0.0/8, got ${show(written)}`);
    ranges.push({ written, prefix: toPrefix(cidr) });
  }
  const anyone = { matched: [], verdict: admits([]) };
  return ['4', '6'].flatMap((family) =>
    admitted(
      family,
      ranges.filter(({ prefix }) => prefix.startsWith(family)),
      admits,
      anyone,
    ),
  );
}

/** Sets `acceptProxy` to the addresses for which a rule expects a PROXY header. */
export function keepOuterBalancers(
  out: Translation,
  at: Place,
  subject: string,
  named: ReadonlySet<string>,
  expects: Admits,
): void {
  out.set(at, 'acceptProxy', prefixesOf(out, at, subject, named, expects)?.map(toCidr));
}

/** Sets `acceptProxy` if the section's listeners expect a PROXY header. Without `trusted`, any client may send one. */
export function keepProxiedBinds(out: Translation, subject: string, trusted?: readonly string[]): void {
  const at = out.binds.find(({ proxied }) => proxied)?.at;
  if (!at) return;
  // A loopback client may always go without a header.
  const plain = out.binds.find(({ proxied, host }) => !proxied && !isLoopback(host) && host !== 'localhost');
  if (plain)
    return out.refuse(
      at,
      subject,
      `${formatEndpoint(plain)} has the same port and no PROXY header; give each a section of its own`,
    );
  out.set(at, 'acceptProxy', trusted ?? ['0.0.0.0/0', '::/0']);
  out.note(
    at,
    subject,
    trusted
      ? 'kept as acceptProxy, with the addresses of set_real_ip_from; any other client now connects without a header'
      : 'kept as acceptProxy, so anyone who reaches the port can claim any address; in YAML, list only the outer balancers',
  );
}

/** Sets `allow` to just the clients that the rules admit. */
export function keepAccess(
  out: Translation,
  at: Place,
  subject: string,
  named: ReadonlySet<string>,
  admits: Admits,
): void {
  const allow = prefixesOf(out, at, subject, named, admits);
  if (!allow) return;
  if (allow.join() === '4,6') return out.ignore(at, subject, 'nobody is turned away');
  if (allow.length > MAX_RANGES)
    return out.refuse(
      at,
      subject,
      `those who may connect come to more than the limit of ${MAX_RANGES} ranges; use the firewall`,
    );
  out.set(at, 'allow', allow.map(toCidr));
  if (!allow.some((prefix) => toPrefix('127.0.0.1/32').startsWith(prefix)))
    out.note(
      at,
      subject,
      'kept as allow, but loopback clients may connect too; to keep them out, use the firewall',
    );
}
