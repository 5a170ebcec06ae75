import { networkInterfaces } from 'node:os';
import type { Endpoint } from './endpoint.ts';

/** Whether a canonical IP address can only be reached from this host. */
export function isLoopback(address: string): boolean {
  return address === '::1' || address.startsWith('127.') || address.startsWith('::ffff:127.');
}

function isOnThisHost(address: string): boolean {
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
  const plain = target.host.replace(/^::ffff:(?=\d+\.)/, '');
  // The kernel takes a dial to the unspecified address as one to loopback.
  const address = plain === '0.0.0.0' ? '127.0.0.1' : plain === '::' ? '::1' : plain;
  return binds.some(({ host, port }) => {
    if (port !== target.port) return false;
    if (host === 'localhost') return address === '127.0.0.1' || address === '::1';
    if (host === '0.0.0.0') return !address.includes(':') && isOnThisHost(address);
    return host === '::' ? isOnThisHost(address) : host === address;
  });
}
