// What the notes and refusals say, for both formats.
import { parseDuration } from '../config/duration.ts';

/** What apilb doesn't do and can't ignore without changing what the file means, each with its remedy. */
export const REFUSED = {
  tls: 'TLS termination is not supported; remove it, and apilb passes TLS through to the apiserver',
  backendTls:
    "TLS to the backend is not supported; remove it, and apilb passes the client's own TLS through (check-ssl keeps it for probes)",
  http: 'HTTP routing is not supported, since apilb never reads a request; proxy plain TCP instead',
  routing: 'routing by anything but the port is not supported; give each backend a port of its own',
  access:
    "access rules can ask only about the client's address, given in the rule or in a readable file, and the port; for the rest, use the firewall",
  httpAccess:
    'access rules for HTTP are not supported; in mode tcp, write them with "tcp-request connection reject"',
  monitorAccess: 'a monitor answers anyone; remove it, or listen on a narrower address',
  proxyProtocol:
    'the PROXY protocol is not sent to masters, since the apiserver does not speak it; remove it (in YAML, clientAddress: keep shows it the client)',
  monitorProxy: 'a monitor does not read PROXY headers; remove it, or check the port that is proxied',
  outerAccess:
    "these rules test the outer balancer's address, and allow would test the one in its PROXY header; remove them, and list the outer balancers under acceptProxy in YAML",
  netscaler: "NetScaler's header is not supported; have it send the PROXY protocol, and use accept-proxy",
  source: 'choosing the source address, interface or namespace is not supported; remove it, and use a route',
  notTcp: 'only TCP over IPv4 and IPv6 is supported; use an IP address and a TCP port',
  limits: 'rate limits are not supported; remove it (in YAML, maxConnectionsPerClient limits each client)',
  scripts: 'scripts and filters are not supported; remove it',
  checkAddress: 'checking another address is not supported; remove it, and apilb probes the master itself',
  onlyGet: 'only an HTTP GET is supported; use "option httpchk GET /readyz" with check-ssl',
  template: 'this is a template that has not been rendered; give apilb the rendered file',
} as const;

export const NO_AFFINITY =
  'apilb can keep a client with one server only by its address; ask for that, or leave this port out with --only';
export const RETRIES = 'apilb always moves a failed dial to the next master';
export const KERNEL_TCP = "apilb leaves that to the kernel's settings and the route";
export const OLD_WORKERS = 'it bounds an old worker after a reload, and a reload of apilb leaves none';

const ms = (value: string | number): number => parseDuration(String(value)) ?? 0;

/** How a setting's value makes the API's failover worse than apilb's default does, and the fix. */
export function weakness(key: string, value: string | number): string | undefined {
  if (key === 'timeouts.idle' && value !== 'off')
    return 'it cuts a watch, exec or logs -f that is quiet for that long; remove it';
  if (key === 'healthCheck.type' && value === 'tcp')
    return 'a TCP check passes a master that is starting, frozen or without etcd; use "option httpchk GET /readyz" with check-ssl';
  if (key === 'healthCheck.path' && /^\/(healthz|livez|version|ping)\b/.test(String(value)))
    return 'an apiserver still passes that while it shuts down; use /readyz';
  if (key === 'timeouts.connect' && ms(value) > 1000)
    return 'a client that dials a master just as it goes dark waits that long; use 1s';
  if (key === 'timeouts.drain')
    return 'connections to an unready master are then cut at once, and not between requests; remove it';
  if (key === 'healthCheck.interval' && ms(value) > 2000)
    return 'a failed master can go unnoticed for that long; use 1s';
  if (key === 'healthCheck.timeout' && ms(value) > 10_000)
    return 'a hung probe takes that long to count as failed; use 5s';
  if (key === 'healthCheck.fall' && Number(value) > 3)
    return 'an unready master keeps getting clients for that many probes; use 2';
  return undefined;
}
