import { formatEndpoint, type Endpoint } from './endpoint.ts';
import { errorCode, errorMessage } from './errors.ts';

const CAUSES: Partial<Record<string, string>> = {
  EADDRINUSE: 'the port is already in use, perhaps by a local kube-apiserver or another balancer',
  EADDRNOTAVAIL: 'the address is not on this host; use one of its own, or a wildcard',
  EAFNOSUPPORT: 'this host has no IPv6',
  EACCES: 'permission denied; a port below 1024 needs CAP_NET_BIND_SERVICE',
  EMFILE: 'the descriptor limit has been reached',
};

/** Names the address, the config key that asked for it and the likely cause. */
export function bindError(error: unknown, endpoint: Endpoint, key: string): Error {
  const code = errorCode(error);
  const cause = CAUSES[code] ?? errorMessage(error);
  const message = `cannot listen on ${formatEndpoint(endpoint)} (${key}): ${cause} (${code})`;
  return Object.assign(new Error(message), { code });
}
