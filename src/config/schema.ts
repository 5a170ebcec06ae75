// Every setting, its default and its entry in the manual. After a change, run `npm run docs`.
import { DEFAULT_LISTEN_PORT } from './address.ts';
import { inherited, list, named, optional, orUnset, required, section, setting } from './nodes.ts';
import * as is from './values.ts';

export const DEFAULT_ADMIN_PORT = 6445;
export const DEFAULT_MAX_CONNECTIONS = 20_000;
export const MAX_BINDS = 64;
export const MAX_BACKENDS = 256;
export const MAX_NAMESERVERS = 16;
export const MAX_RANGES = 256;
export const MAX_SERVICES = 32;
export const SERVICE_NAME = /^(?!default$)[a-zA-Z0-9][\w.-]{0,62}$/;

const backend = section(
  'One master.',
  {
    address: required(is.target, 'Where the master is. An `https://` URL without a port means port 443.'),
    name: optional(is.name, 'What logs, metrics and `apilb drain` call it. Unset: the address as written.'),
    weight: setting(is.integer(1, 10_000), 1, 'Its share of connections, relative to the others.'),
    backup: setting(is.boolean, false, 'Use it only when no other master is usable.'),
    drain: setting(is.boolean, false, 'Try it last, and close its connections within `timeouts.drain`.'),
  },
  'address',
);

const resolver = section('How names become addresses. No client ever waits for a lookup.', {
  hostsFile: setting(is.filePath, '/etc/hosts', 'Read first. A name found here is not asked of DNS.'),
  resolvConf: setting(
    is.filePath,
    '/etc/resolv.conf',
    'The name servers, search domains and `ndots`. Changes are followed.',
  ),
  nameservers: orUnset(
    list(
      required(is.nameserver, 'One name server.'),
      MAX_NAMESERVERS,
      'The DNS servers to ask. Unset: those in `resolvConf`. `[]`: no DNS at all.',
    ),
  ),
  refresh: setting(
    is.duration(),
    '5s',
    'How often names are looked up again. A name that vanishes keeps its last addresses.',
  ),
});

export const DEFAULT_PROBE_INTERVAL = '1s';

const probeTiming = {
  interval: setting(
    is.duration(),
    DEFAULT_PROBE_INTERVAL,
    'The time between probes. Jitter shortens it by up to 20%.',
  ),
  timeout: setting(is.duration(), '5s', 'How long the whole answer may take.'),
  overdue: optional(
    is.duration(),
    'How long a master may leave a probe or a ClientHello unanswered before new clients avoid it. Unset: `timeouts.connect`.',
  ),
  rise: setting(is.integer(1, 1000), 2, 'Good probes in a row that bring a master back.'),
  fall: setting(
    is.integer(1, 1000),
    2,
    'Failed probes in a row that take a master out. A refusal or an announced shutdown counts at once.',
  ),
};

const probeRequest = {
  path: setting(is.urlPath, '/readyz', 'What an `https` or `http` probe asks for.'),
  port: optional(is.port, "Probe this port, such as a separate status service. Unset: the backend's own."),
  headers: optional(
    is.headers,
    'Sent with each probe, even to a master that is not verified. Their values are never shown.',
  ),
  expectStatus: optional(is.statuses, 'The statuses of a good answer. Unset: 200-299.'),
  expectBody: optional(is.text, 'Text that a good answer must contain.'),
  serverName: optional(is.hostName, "The name that the master's certificate is verified against."),
  verifyName: setting(
    is.boolean,
    true,
    '`false` accepts any certificate that the CA has signed, whatever names it holds.',
  ),
  caFile: optional(
    is.filePath,
    "The CA that verifies masters, in PEM. With none here or in `kubeconfig`, the node's own is used, but never for a service.",
  ),
  certFile: optional(is.filePath, 'A client certificate for probes, in PEM.'),
  keyFile: optional(is.filePath, 'The key of `certFile`, in PEM. Unset: `certFile` holds it too.'),
  tokenFile: optional(is.filePath, 'A bearer token for probes. It is sent only to a verified server.'),
};

const probeType = is.oneOf('https', 'http', 'tls', 'tcp');

const healthCheck = section('How each master is probed.', {
  type: setting(
    probeType,
    'https',
    '`tls` only shakes hands and `tcp` only connects, so both take a starting apiserver for a ready one.',
  ),
  ...probeTiming,
  ...probeRequest,
});

const limit = is.orOff(is.duration(), Infinity);

const connectionTimeouts = {
  connect: setting(is.duration(), '1s', 'One dial of one master, before another is tried.'),
  handshake: setting(
    is.duration(),
    '9s',
    'All attempts together, until the first byte. client-go gives up at 10 s.',
  ),
  evict: setting(
    limit,
    '2s',
    'How long a master may give no sign of life, while another answers, before its connections are reset.',
  ),
  drain: setting(
    is.orOff(is.duration({ zero: true }), Infinity),
    '60s',
    'Connections to an unready, drained or removed master are closed at random moments in the second half of this. A master that is shutting down gets 0.3 of it.',
  ),
  halfClose: setting(
    limit,
    '30s',
    'How long a connection may go without traffic after one side has finished.',
  ),
  idle: setting(
    limit,
    'off',
    'How long any connection may go without traffic. A watch or `kubectl exec` can be quiet for hours.',
  ),
};

const timeouts = section('Time limits. Any relation between them is allowed.', {
  ...connectionTimeouts,
  shutdown: setting(
    is.duration({ zero: true }),
    '3s',
    'How long open connections get to finish when the balancer stops.',
  ),
});

const discovery = section('Finds masters beyond those in `backends`.', {
  dns: optional(
    is.target,
    'A name whose A and AAAA records are all masters. `domain` and `backendPort` apply as in `backends`.',
  ),
  kubernetes: setting(
    is.boolean,
    false,
    "Ask any known master for the others, with the probes' credentials.",
  ),
  cacheFile: optional(
    is.filePath,
    'Keeps the discovered masters across restarts. Unset: `masters.json` in `stateDir`, or none.',
  ),
  interval: setting(is.duration(), '20s', 'The time between polls. The first is at once.'),
});

const monitor = section('One monitor.', {
  listen: required(
    is.bind(DEFAULT_ADMIN_PORT),
    'Its address. Monitors can share one, with each other or with `admin.listen`.',
  ),
  path: setting(is.urlPath, '/healthz', 'The path that it answers on, to any method.'),
  prefix: optional(is.boolean, 'Also answer on every path that starts with `path`.'),
  status: optional(is.integer(200, 299), 'The status of a good answer. Unset: 200.'),
  body: optional(is.body, 'The body of a good answer. Unset: `ok`.'),
  minUsable: optional(
    is.integer(1, MAX_BACKENDS),
    'Answer 503 while fewer masters than this are usable. Where monitors share an address and a path, each must have its masters.',
  ),
  service: optional(
    is.name,
    "The entry of `services` whose masters `minUsable` counts. Unset: the top level's.",
  ),
});

const admin = section('Status, metrics and control.', {
  listen: setting(
    is.orOff(is.bind(DEFAULT_ADMIN_PORT), undefined),
    `127.0.0.1:${DEFAULT_ADMIN_PORT}`,
    'The read-only HTTP port for `/livez`, `/healthz`, `/readyz`, `/status`, `/metrics` and the page. On a host with no 127.0.0.1, the default is on `::1`.',
  ),
  socket: optional(
    is.orOff(is.filePath, false as const),
    'The Unix socket for `apilb reload`, `drain`, `undrain` and `connections`. Unset: `control.sock` in `stateDir`, or none.',
  ),
  monitors: list(
    monitor,
    MAX_BINDS,
    "Extra HTTP ports that answer a health check while the balancer runs, like HAProxy's `monitor-uri`.",
  ),
});

const log = section('Logs go to standard output.', {
  level: setting(
    is.oneOf('trace', 'debug', 'info', 'warn', 'error', 'fatal', 'silent'),
    'info',
    'The least severe level that is logged.',
  ),
  connections: setting(is.boolean, false, 'Log one line for each connection when it ends.'),
  clients: setting(
    is.boolean,
    true,
    'Log when each connection from another host is answered and when it ends, to match it to the audit log. Limited to 10 lines a second, after a burst.',
  ),
});

/** What a service takes from the top level unless it sets its own. */
export const policy = {
  balance: setting(
    is.oneOf('least-connections', 'round-robin', 'first', 'nearest', 'source'),
    'least-connections',
    'How one of several equally healthy masters is chosen. `first` goes in order, to prefer a local master. `nearest` prefers those that answer soonest, and masters of about the same distance share the load. `source` keeps each client address with one master.',
  ),
  rebalance: setting(
    limit,
    'off',
    'Move connections back to an even spread, or to the preferred master, over this time. Each move closes a connection.',
  ),
  slowStart: setting(
    is.orOff(is.duration({ zero: true }), 0),
    'off',
    "The time over which a returning master's share grows to its full weight.",
  ),
  replay: setting(
    is.boolean,
    true,
    'Send a TLS ClientHello to another master when the first has gone quiet.',
  ),
  whenAllDown: setting(
    is.oneOf('reset', 'refuse'),
    'reset',
    'While no master accepts connections: `reset` accepts each client and resets it, and `refuse` stops listening.',
  ),
  freeBind: setting(
    is.boolean,
    false,
    'Listen on addresses that this host does not have yet, such as a floating one.',
  ),
  allow: orUnset(
    list(
      required(is.cidr, 'One range.'),
      MAX_RANGES,
      'Who may connect. Loopback always may. Unset: anyone. `[]`: only loopback.',
    ),
  ),
  acceptProxy: list(
    required(is.cidr, 'One range.'),
    MAX_RANGES,
    "Outer balancers. Their connections begin with a PROXY header, which gives the client's address.",
  ),
  maxConnections: setting(
    is.integer(1, 1_000_000_000),
    DEFAULT_MAX_CONNECTIONS,
    'Clients past this are reset. It is lowered to fit the descriptor and memory limits, with a warning if you set it.',
  ),
  maxConnectionsPerClient: setting(
    is.orOff(is.integer(1, 1_000_000_000), Infinity),
    'off',
    'The limit for each source address. Loopback is exempt.',
  ),
};

const service = section('One more port of the masters.', {
  listen: {
    ...list(required(is.bind(), 'One address.'), MAX_BINDS, 'Where its clients connect.'),
    required: true,
  },
  backendPort: optional(
    is.port,
    "The masters' port for this service. Required, unless each of its own `backends` names one.",
  ),
  backends: orUnset(
    list(
      backend,
      MAX_BACKENDS,
      "Its own masters. Unset: the top level's, discovered ones too, on `backendPort`.",
    ),
  ),
  ...inherited(policy),
  healthCheck: section('How each master is probed on this port.', {
    type: setting(
      probeType,
      'tcp',
      "An `https` or `tls` probe uses only the files named here, never the top level's or `kubeconfig`.",
    ),
    ...inherited(probeTiming),
    ...probeRequest,
  }),
  timeouts: section('Time limits for its connections.', inherited(connectionTimeouts)),
});

export const settings = {
  listen: list(
    required(is.bind(DEFAULT_LISTEN_PORT), 'One address.'),
    MAX_BINDS,
    'Where clients connect. On a host with no 127.0.0.1, the default is on `::1`.',
    `127.0.0.1:${DEFAULT_LISTEN_PORT}`,
  ),
  backends: list(backend, MAX_BACKENDS, 'The masters. Required, unless `discovery.dns` is set.'),
  domain: setting(
    is.domain,
    'infra.local',
    "A name with no dot, `localhost` aside, becomes `<id>.<domain>`. `''` turns that off.",
  ),
  backendPort: setting(is.port, 6443, 'The port of each backend that names none.'),
  ...policy,
  clientAddress: setting(
    is.oneOf('hide', 'keep'),
    'hide',
    "`keep` sends clients from other hosts to this host's apiserver, from their own address, so that its audit log names them. It needs CAP_NET_ADMIN.",
  ),
  engine: setting(
    is.oneOf('auto', 'splice', 'stream'),
    'auto',
    '`auto` is `splice` where the addon loads, else `stream`. Naming one makes it mandatory.',
  ),
  kubeconfig: optional(
    is.filePath,
    'The CA, server name and credentials for probes and discovery. The file need not exist yet.',
  ),
  stateDir: optional(
    is.orOff(is.filePath, undefined),
    'A folder that outlives the process, for the last good config, the discovery cache, drains and sockets. Unset: nothing is kept.',
  ),
  resolver,
  healthCheck,
  timeouts,
  discovery,
  admin,
  log,
  services: named(
    service,
    MAX_SERVICES,
    'More ports of the same masters, by name. Each has its own health, counts and limits.',
  ),
};

export const schema = section('The configuration of apilb.', {
  $schema: optional(is.text, 'For editors. apilb ignores it.'),
  ...settings,
});
