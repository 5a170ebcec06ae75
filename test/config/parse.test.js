import t from 'tap';
import { canonicalIp } from '../../src/base/endpoint.ts';
import { describeChanges } from '../../src/config/diff.ts';
import { parseDuration } from '../../src/config/duration.ts';
import { parseConfig } from '../../src/config/parse.ts';

const parse = (input) => parseConfig({ backends: ['m1'], ...input });

t.test('backends alone give the whole default config', async (t) => {
  t.strictSame(parse({}), {
    listen: [{ host: '127.0.0.1', port: 6444 }],
    backends: [{ name: 'm1', host: 'm1.infra.local', port: 6443, weight: 1, backup: false, drain: false }],
    domain: 'infra.local',
    backendPort: 6443,
    balance: 'least-connections',
    slowStart: 0,
    replay: true,
    engine: 'auto',
    maxConnections: 20_000,
    maxConnectionsIsDefault: true,
    maxConnectionsPerClient: Infinity,
    acceptProxy: [],
    clientAddress: 'hide',
    rebalance: Infinity,
    whenAllDown: 'reset',
    freeBind: false,
    services: [],
    resolver: { hostsFile: '/etc/hosts', resolvConf: '/etc/resolv.conf', refresh: 5000 },
    healthCheck: {
      type: 'https',
      overdue: 1000,
      verifyName: true,
      path: '/readyz',
      interval: 1000,
      timeout: 5000,
      rise: 2,
      fall: 2,
    },
    timeouts: {
      connect: 1000,
      handshake: 9000,
      evict: 2000,
      drain: 60_000,
      halfClose: 30_000,
      idle: Infinity,
      shutdown: 3000,
    },
    discovery: { kubernetes: false, interval: 20_000 },
    admin: { listen: { host: '127.0.0.1', port: 6445 }, monitors: [] },
    log: { level: 'info', connections: false, clients: true },
  });
});

t.test('domain and backendPort apply to backends and to discovery.dns', async (t) => {
  const config = parse({ domain: '.Lab.Test.', backendPort: 7, discovery: { dns: 'all' } });
  t.match(config.backends, [{ host: 'm1.lab.test', port: 7 }]);
  t.strictSame(config.discovery.dns, { host: 'all.lab.test', port: 7 });
  t.equal(parse({ domain: '' }).backends[0].host, 'm1');
});

t.test('backends can be left out only when discovery.dns is set', async (t) => {
  t.strictSame(parseConfig({ discovery: { dns: 'all' } }).backends, []);
  for (const input of [{}, undefined, { backends: [] }, { discovery: { kubernetes: true } }]) {
    t.throws(() => parseConfig(input), {
      code: 'APILB_CONFIG',
      message: /^backends: expected at least one master/,
    });
  }
});

t.test('no name servers differs from the default ones', async (t) => {
  const nameservers = (given) => parse({ resolver: { nameservers: given } }).resolver.nameservers;
  t.strictSame(nameservers([]), []);
  t.equal(nameservers(null), undefined);
  t.strictSame(nameservers(['::1', '[0::1]:5353', '127.0.0.1:53']), ['::1', '[::1]:5353', '127.0.0.1:53']);
});

t.test('a wildcard serves the addresses that it covers', async (t) => {
  t.strictSame(parse({ listen: ['*:7', '[::]:7', 7, 8] }).listen, [
    { host: '::', port: 7 },
    { host: '127.0.0.1', port: 8 },
  ]);
  t.equal(parse({ listen: ['0.0.0.0:7', 'localhost:7'] }).listen.length, 2, 'only localhost has ::1');
  t.equal(parse({ listen: [0, 0], admin: { listen: 0 } }).listen.length, 2, 'any free port never clashes');
});

t.test('timeouts and intervals may stand in any relation', async (t) => {
  const config = parse({
    healthCheck: { interval: '1h', timeout: '1ms' },
    timeouts: {
      connect: '1m',
      handshake: '10ms',
      evict: 'off',
      drain: '0s',
      shutdown: '0s',
      halfClose: false,
    },
  });
  t.match(config.timeouts, {
    connect: 60_000,
    handshake: 10,
    evict: Infinity,
    drain: 0,
    halfClose: Infinity,
  });
});

t.test('monitors can share a port with each other and with the admin routes', async (t) => {
  const monitors = [{ listen: 6445, path: '/up' }, { listen: 8081 }, { listen: 8081, path: '/livez' }];
  t.equal(parse({ admin: { monitors } }).admin.monitors.length, 3);
  t.notOk('listen' in parse({ listen: 6445, admin: { listen: 'off' } }).admin);
});

t.test('a service inherits what it leaves unset, but not how the apiserver is probed', async (t) => {
  const [join, own] = parse({
    backends: ['m1', { address: 'm2:7443', weight: 3 }],
    balance: 'first',
    allow: '10.0.0.0/8',
    healthCheck: { interval: '3s', port: 9, tokenFile: '/token' },
    timeouts: { connect: '2s', idle: '1h' },
    services: {
      join: { listen: 9345, backendPort: 9345, timeouts: { idle: 'off' } },
      own: { listen: 8132, backends: 'k:8132', allow: [], maxConnections: 5, balance: 'round-robin' },
    },
  }).services;
  t.hasStrict(join, {
    name: 'join',
    inheritsBackends: true,
    backends: [
      { name: 'm1', port: 9345 },
      { name: 'm2:7443', port: 9345, weight: 3 },
    ],
    balance: 'first',
    allow: ['10.0.0.0/8'],
    maxConnectionsIsDefault: true,
    timeouts: { connect: 2000, idle: Infinity },
  });
  t.strictSame(join.healthCheck, {
    type: 'tcp',
    overdue: 2000,
    verifyName: true,
    path: '/readyz',
    interval: 3000,
    timeout: 5000,
    rise: 2,
    fall: 2,
  });
  t.hasStrict(own, {
    inheritsBackends: false,
    backends: [{ host: 'k.infra.local' }],
    maxConnections: 5,
    maxConnectionsIsDefault: false,
    balance: 'round-robin',
  });
  t.strictSame(own.allow, []);
});

t.test('the cache and the control socket default into stateDir', async (t) => {
  const paths = (input) => {
    const { discovery, admin } = parse({ stateDir: '/s', ...input });
    return [discovery.cacheFile, admin.socket];
  };
  t.strictSame(paths({}), ['/s/masters.json', '/s/control.sock']);
  t.strictSame(paths({ discovery: { cacheFile: '/c' }, admin: { socket: 'off' } }), ['/c', undefined]);
});

t.test('a range has one spelling', async (t) => {
  t.strictSame(parse({ allow: ['10.0.0.1', 'FD00:0::/64', '::ffff:10.0.0.0/104', '::/0'] }).allow, [
    '10.0.0.1/32',
    'fd00::/64',
    '10.0.0.0/8',
    '::/0',
  ]);
});

t.test('a mistake names its key and what is expected', async (t) => {
  for (const [input, message] of [
    [{ backends: ['m1', 'M1.infra.local:6443'] }, 'backends[1]: m1.infra.local:6443 is listed twice'],
    [{ backends: ['m1', { address: 'm2', name: 'm1' }] }, 'backends[1]: the name "m1" is used twice'],
    [{ backends: ['127.0.0.1:6444'] }, "127.0.0.1:6444 is this balancer's own address"],
    [{ backends: ['::ffff:127.0.0.9'], listen: '*:6443' }, /own address.*backendPort/],
    [{ backends: ['203.0.113.256'] }, 'expected an IPv4 address'],
    [{ backends: ['m1:65536'] }, 'expected a port from 1 to 65535'],
    [{ backends: ['m1:0'] }, 'expected a port from 1 to 65535'],
    [{ backends: ['https://m1/api'] }, 'with no path'],
    [
      { backends: ['https://me:secret@m1'] },
      /^backends\[0\]: expected an address without a user name or password$/,
    ],
    [{ backends: ['fe80::1%eth0'] }, 'without a zone'],
    [{ backends: [{ address: 'm1', weight: 0 }] }, 'backends[0].weight: expected a whole number from 1'],
    [{ backends: [{ name: 'm1' }] }, 'backends[0].address: expected an id'],
    [{ listen: [7, '127.0.0.1:7'] }, 'listen[1]: 127.0.0.1:7 is listed twice'],
    [{ listen: [] }, 'listen: expected at least one address'],
    [{ listen: 'node1:6443' }, 'expected an IP address, * or localhost'],
    [{ listen: '[::]:6445' }, 'admin.listen: 127.0.0.1:6445 clashes with listen ([::]:6445)'],
    [
      { admin: { monitors: { listen: 'localhost:6444' } } },
      'admin.monitors[0].listen: localhost:6444 clashes',
    ],
    [{ admin: { monitors: { listen: '*:6445' } } }, 'clashes with admin.listen'],
    [{ listen: '*:7', admin: { listen: 'localhost:7' } }, 'admin.listen: localhost:7 clashes'],
    ...['10.0.0.0/33', '10.0.0/8', '::/129', '10.0.0.0/', 'lan', '::ffff:10.0.0.0/8', '10.0.0.0/8/8'].map(
      (cidr) => [{ allow: [cidr] }, 'allow[0]: expected an IP address or a CIDR'],
    ),
    [{ maxConnectionsPerClient: 0 }, 'did you mean "off"?'],
    [{ services: [{ listen: 7 }] }, 'services: expected names, each with a section'],
    [{ services: { default: {} } }, 'other than "default"'],
    [{ services: { a: { backendPort: 7 } } }, 'services.a.listen: expected at least one address'],
    [{ services: { a: { listen: '*', backendPort: 7 } } }, 'expected an address and a port'],
    [{ services: { a: { listen: 7 } } }, "services.a.backendPort: expected the masters' port"],
    [{ services: { a: { listen: 7, backends: 'x' } } }, "services.a.backendPort: expected the masters' port"],
    [{ services: { a: { listen: 7, backends: [] } } }, 'services.a.backends: expected at least one master'],
    [
      { services: { a: { listen: '*:6444', backendPort: 7 } } },
      'services.a.listen[0]: 0.0.0.0:6444 clashes with listen',
    ],
    [{ services: { a: { listen: 6445, backendPort: 7 } } }, 'clashes with services.a.listen'],
    [
      { backends: '127.0.0.1', services: { a: { listen: 7, backendPort: 7 } } },
      /services.a.backendPort: .*own address/,
    ],
    [{ services: { a: { listen: 7, backendProt: 7 } } }, 'did you mean "backendPort"?'],
    [{ services: { a: { listen: 7, backendPort: 7, healthCheck: { expectBody: 'x' } } } }, 'reads no body'],
    [{ slowStart: 30 }, 'slowStart: expected a duration with a unit, got 30; write 30s or 30ms'],
    [{ timeouts: { idle: 0 } }, 'did you mean "off"?'],
    [{ timeouts: { connect: '0s' } }, 'at least 1ms'],
    [{ timeouts: { idle: '25d' } }, 'at most 24d'],
    [{ healthCheck: { path: '/a b' } }, 'healthCheck.path: expected a URL path'],
    [{ healthCheck: { keyFile: 'key' } }, 'set healthCheck.certFile too'],
    [{ healthCheck: { type: 'tcp', expectBody: 'ok' } }, 'a tcp check reads no body'],
    [{ resolver: { nameservers: 'dns.test' } }, 'resolver.nameservers[0]: expected an IP address'],
    [{ replay: 'maybe' }, 'replay: expected true or false, got "maybe"'],
    [{ log: 'debug' }, 'log: expected a section with the keys level, connections'],
    [{ balance: 'leastconn' }, 'did you mean "least-connections"?'],
    [{ health_check: {} }, 'did you mean "healthCheck"?'],
    [{ backends: [{ address: 'm1', wieght: 2 }] }, 'backends[0].wieght: unknown key; did you mean "weight"?'],
    [{ level: 'info' }, 'it belongs under log'],
    [{ 'log.level': 'info' }, 'write "level:" indented under "log:"'],
    [{ log: { zzzzzz: 1 } }, 'unknown key; expected one of level, connections'],
    [{ domain: 'a\u001b[2J' }, 'got "a\\u{1b}[2J"'],
  ]) {
    t.throws(() => parse(input), { code: 'APILB_CONFIG', message }, JSON.stringify(input));
  }
});

t.test('a duration needs a unit', async (t) => {
  t.strictSame(
    ['250ms', '1.5s', '1m30s', '2 h', '1d'].map(parseDuration),
    [250, 1500, 90_000, 7_200_000, 86_400_000],
  );
  for (const text of ['', '5', '-1s', '1s5', 's', '5sec', '1e3s'])
    t.equal(parseDuration(text), undefined, text);
});

t.test('an IP address has one spelling', async (t) => {
  t.strictSame(['2001:DB8:0::01', '::ffff:7f00:1', '203.0.113.1'].map(canonicalIp), [
    '2001:db8::1',
    '127.0.0.1',
    '203.0.113.1',
  ]);
  for (const text of ['m1', '01.2.3.4', '[::1]', '']) t.equal(canonicalIp(text), undefined, text);
});

t.test('each change between two configs gets a line', async (t) => {
  const before = parse({ backends: ['m1', 'm2', 'm3'] });
  const after = parse({
    backends: ['m3', { address: 'm1', weight: 2 }, 'm4'],
    listen: '[::]:6444',
    slowStart: '90s',
    timeouts: { idle: '1h' },
    admin: { listen: 'off', monitors: { listen: 8081 } },
    resolver: { nameservers: [] },
  });
  t.strictSame(describeChanges(before, before), []);
  t.strictSame(describeChanges(before, after), [
    'backends: changed m1 (m1.infra.local:6443) -> (m1.infra.local:6443, weight 2)',
    'backends: added m4 (m4.infra.local:6443)',
    'backends: removed m2 (m2.infra.local:6443)',
    'backends: reordered to m3, m1, m4',
    'listen: 127.0.0.1:6444 -> [::]:6444',
    'slowStart: off -> 90s',
    'timeouts.idle: off -> 1h',
    'admin.listen: 127.0.0.1:6445 -> off',
    'admin.monitors: none -> 127.0.0.1:8081/healthz',
    'resolver.nameservers: unset -> none',
  ]);
});

t.test('changes to services get a line each, and inherited ones are not repeated', async (t) => {
  const [a, b] = [7, 8].map((port) => ({ listen: port, backendPort: port }));
  const after = { backends: 'm2', balance: 'first', services: { a: { ...a, rebalance: '1m' }, c: b } };
  t.strictSame(describeChanges(parse({ services: { a, b } }), parse(after)).slice(2), [
    'balance: least-connections -> first',
    'services.a.rebalance: off -> 1m',
    'services: added c (127.0.0.1:8)',
    'services: removed b (127.0.0.1:8)',
  ]);
});
