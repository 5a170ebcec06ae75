import { networkInterfaces } from 'node:os';
import { canonicalIp, type Endpoint } from '../base/endpoint.ts';
import { ConfigError, show } from './error.ts';

export const DEFAULT_LISTEN_PORT = 6444;
const HTTPS_PORT = 443;
const MAX_NAME_CHARS = 253;
const LABEL = /^[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?$/;

/** A host as it was written, before `domain` and a default port apply. */
export interface Target {
  readonly host: string;
  readonly port: number | undefined;
}

function parsePort(text: string, lowest: number): number {
  const port = /^\d{1,5}$/.test(text) ? Number(text) : -1;
  if (port < lowest || port > 65_535)
    throw new ConfigError(`expected a port from 1 to 65535, got ${show(text)}`);
  return port;
}

function splitHostPort(text: string, lowestPort: number): Target {
  if (/[\s,;]/.test(text)) {
    throw new ConfigError(`expected one address, got ${show(text)}; write several as a list, like [a, b]`);
  }
  const colons = text.split(':').length - 1;
  if (colons === 0 && !text.startsWith('[')) return { host: text, port: undefined };
  if (colons === 1 && !text.startsWith('[')) {
    const [host = '', port = ''] = text.split(':');
    return { host, port: parsePort(port, lowestPort) };
  }
  const [, host = text, port] = /^\[([^\]]*)\](?::(.*))?$/.exec(text) ?? [];
  if (canonicalIp(host) === undefined) {
    const zone = host.includes('%') ? ', without a zone' : '';
    throw new ConfigError(
      `expected host:port, or an IPv6 address like [fd00::1]:6443${zone}, got ${show(text)}`,
    );
  }
  return { host, port: port === undefined ? undefined : parsePort(port, lowestPort) };
}

/** A host name in lower case. A final dot is kept: it stops `domain` from being appended. */
export function parseHostName(text: string): string {
  const name = text.toLowerCase();
  const labels = name.replace(/\.$/, '').split('.');
  if (name.length > MAX_NAME_CHARS || !labels.every((label) => LABEL.test(label))) {
    throw new ConfigError(`expected a host name of letters, digits, hyphens and dots, got ${show(text)}`);
  }
  if (labels.length > 1 && labels.every((label) => /^\d+$/.test(label))) {
    throw new ConfigError(
      `expected an IPv4 address of four numbers up to 255 without leading zeros, got ${show(text)}`,
    );
  }
  return name;
}

/** An id, host, `host:port`, `[v6]:port` or URL to dial. */
export function parseTarget(text: string): Target {
  if (text.startsWith('-')) throw new ConfigError(`expected a space after the dash, got ${show(text)}`);
  // The message leaves the text out, since what precedes the @ may be a password.
  if (text.includes('@')) throw new ConfigError('expected an address without a user name or password');
  const [, scheme, authority = text, rest = ''] = /^([a-z][a-z0-9+]*):\/\/([^/?#]*)(.*)$/i.exec(text) ?? [];
  if (scheme !== undefined && (!/^(https|tcp)$/i.test(scheme) || !['', '/'].includes(rest))) {
    throw new ConfigError(`expected a URL like https://host:6443, with no path, got ${show(text)}`);
  }
  const { host, port } = splitHostPort(authority, 1);
  return {
    host: canonicalIp(host) ?? parseHostName(host),
    port: port ?? (scheme?.toLowerCase() === 'https' ? HTTPS_PORT : undefined),
  };
}

/** 127.0.0.1, or `::1` on a host that has only that. */
export function loopbackAddress(): string {
  try {
    const own = Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
    return own.includes('::1') && !own.includes('127.0.0.1') ? '::1' : '127.0.0.1';
  } catch {
    // Listing interfaces takes a netlink socket, which a sandbox can deny.
    return '127.0.0.1';
  }
}

/** The address at which this host reaches its own listener on `host`. */
export function dialledHost(host: string): string {
  if (host === '0.0.0.0') return '127.0.0.1';
  return host === '::' || host === 'localhost' ? loopbackAddress() : host;
}

/** An address to bind. A bare port means `loopback`; `*` or no host means every IPv4 address. */
export function parseListen(
  text: string,
  defaultPort: number = DEFAULT_LISTEN_PORT,
  loopback?: string,
): Endpoint {
  const trimmed = text.trim();
  if (/^-?\d*$/.test(trimmed)) return { host: loopback ?? loopbackAddress(), port: parsePort(trimmed, 0) };
  const { host, port = defaultPort } = splitHostPort(trimmed, 0);
  if (host === '' || host === '*') return { host: '0.0.0.0', port };
  if (host.toLowerCase() === 'localhost') return { host: 'localhost', port };
  const ip = canonicalIp(host);
  if (ip === undefined) {
    throw new ConfigError(
      `expected an IP address, * or localhost, and a port, like 127.0.0.1:${defaultPort > 0 ? defaultPort : DEFAULT_LISTEN_PORT}, got ${show(text)}`,
    );
  }
  return { host: ip, port };
}

/** `address/length`, with a canonical address. A lone address is a range of one. */
export function parseCidr(text: string): string | undefined {
  const [, written = '', given] = /^([^/]*)(?:\/(0|[1-9]\d{0,2}))?$/.exec(text) ?? [];
  const address = canonicalIp(written);
  if (address === undefined) return undefined;
  const bits = address.includes(':') ? 128 : 32;
  const mappedBits = bits === 32 && written.includes(':') ? 96 : 0;
  const length = given === undefined ? bits : Number(given) - mappedBits;
  return length >= 0 && length <= bits ? `${address}/${length}` : undefined;
}
