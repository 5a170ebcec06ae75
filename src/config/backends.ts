// Turns `backends` entries into names, hosts and ports, with `domain` and `backendPort` applied.
import type { Target } from './address.ts';
import type { BackendConfig, NamedEndpoint, Settings } from './types.ts';

type Naming = Pick<Settings, 'domain' | 'backendPort'>;

export function toEndpoint({ host, port }: Target, { domain, backendPort }: Naming): NamedEndpoint {
  const isId = domain !== '' && host !== 'localhost' && !/[.:]/.test(host);
  return {
    host: isId ? `${host}.${domain}` : host.replace(/\.$/, ''),
    port: port ?? backendPort,
    ...(host.endsWith('.') && { absolute: true }),
  };
}

export function toBackends(entries: Settings['backends'], naming: Naming): BackendConfig[] {
  return entries.map(({ address, name, ...rest }) => ({
    name: name ?? address.written,
    ...toEndpoint(address, naming),
    ...rest,
  }));
}

/** A service's own masters, or else the top level's on its port. */
export function serviceBackends(
  { backends, backendPort = 0 }: Settings['services'][string],
  top: Naming & Pick<Settings, 'backends'>,
): BackendConfig[] {
  if (backends) return toBackends(backends, { domain: top.domain, backendPort });
  return toBackends(top.backends, top)
    .filter(({ host }, index, all) => all.findIndex((other) => other.host === host) === index)
    .map((backend) => ({ ...backend, port: backendPort }));
}
