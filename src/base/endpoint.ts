import { isIPv4, isIPv6, SocketAddress } from 'node:net';
import { networkInterfaces } from 'node:os';

/** A host name or IP address (IPv6 without brackets), and a port. */
export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

export function formatEndpoint({ host, port }: Endpoint): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

/** Whether a canonical IP address can only be reached from this host. */
export function isLoopback(address: string): boolean {
  return address === '::1' || address.startsWith('127.') || address.startsWith('::ffff:127.');
}

/** The address that a dial to `host` reaches. The kernel takes the unspecified address for loopback. */
function reachedAddress(host: string): string {
  const plain = host.replace(/^::ffff:(?=\d+\.)/, '');
  return plain === '0.0.0.0' ? '127.0.0.1' : plain === '::' ? '::1' : plain;
}

/** Whether a dial to this canonical IP address stays on this host. */
export function isOnThisHost(host: string): boolean {
  const address = reachedAddress(host);
  if (isLoopback(address)) return true;
  try {
    return Object.values(networkInterfaces()).some((list) => list?.some((own) => own.address === address));
  } catch {
    // Listing interfaces takes a descriptor and a netlink socket, and either can be denied.
    return false;
  }
}

/** Whether dialling `target`, a canonical IP address and a port, would reach one of `binds`. */
export function isOwnAddress(target: Endpoint, binds: readonly Endpoint[]): boolean {
  const address = reachedAddress(target.host);
  return binds.some(({ host, port }) => {
    if (port !== target.port) return false;
    if (host === 'localhost') return address === '127.0.0.1' || address === '::1';
    if (host === '0.0.0.0') return !address.includes(':') && isOnThisHost(address);
    return host === '::' ? isOnThisHost(address) : host === address;
  });
}

/** The one spelling of an IP address, or undefined if `text` isn't one. IPv4-mapped addresses become IPv4. */
export function canonicalIp(text: string): string | undefined {
  if (isIPv4(text)) return text;
  if (!text.includes(':') || text.includes('%') || !isIPv6(text)) return undefined;
  return new SocketAddress({ address: text, family: 'ipv6' }).address.replace(/^::ffff:(?=\d+\.)/, '');
}

/** Whether binding `wide` takes all the connections meant for `narrow`. `::` is dual-stack. */
export function covers(wide: Endpoint, narrow: Endpoint): boolean {
  if (wide.port !== narrow.port || wide.port === 0) return false;
  if (wide.host === narrow.host || wide.host === '::') return true;
  if (wide.host === 'localhost') return narrow.host === '127.0.0.1' || narrow.host === '::1';
  return wide.host === '0.0.0.0' && isIPv4(narrow.host);
}

/** Whether two binds would compete for some connection. */
export function overlap(a: Endpoint, b: Endpoint): boolean {
  const halves = (bind: Endpoint): Endpoint[] =>
    bind.host === 'localhost' ? ['127.0.0.1', '::1'].map((host) => ({ ...bind, host })) : [bind];
  return halves(a).some((x) => halves(b).some((y) => covers(x, y) || covers(y, x)));
}
