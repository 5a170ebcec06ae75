import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { describeMonitor } from '../../src/config/diff.ts';
import { configOf, fixtures, folder, load, refusal, save } from './files.js';

/** A service with `upstream` on line 2, `server` on line 3 and `rest` on line 5. */
const service = ({ upstream = '', server = '', rest = '' }) =>
  `stream {\nupstream api { server a:6443; ${upstream} }\nserver { listen 7443; proxy_pass api; ${server} }\n}\n${rest}`;

t.test('a per-node layout comes to the same config as its YAML', async (t) => {
  const yaml = `
    listen: [127.0.0.1:6443, '[::1]:6443']
    domain: ''
    backends:
      - { address: 203.0.113.1:6443, weight: 4 }
      - '[2001:db8::2]:6443'
      - { address: 203.0.113.3:6443, backup: true }
      - { address: 203.0.113.4:6443, drain: true }
    healthCheck: { overdue: 1s }
    timeouts: { connect: 750ms, idle: 90m }
    admin: { monitors: { listen: '[::]:8081', prefix: true } }`;
  const { config, notes } = await load(fixtures['node.nginx.conf']);
  t.strictSame(config, await configOf(yaml));
  t.strictSame(
    notes.map((note) => /^file:\d+: ([^:]*)/.exec(note)[1]),
    [
      'server',
      'location /counters',
      'proxy_timeout',
      'worker_shutdown_timeout',
      'worker_connections',
      'max_fails',
      'worker_processes',
      'server_tokens',
      'access_log',
    ],
  );
});

t.test('a bare port is a wildcard, a bare time is seconds, and the balance is round robin', async (t) => {
  t.match(await configOf(fixtures['rke.nginx.conf']), {
    listen: [{ host: '0.0.0.0', port: 6443 }],
    balance: 'round-robin',
    timeouts: { connect: 2000, idle: 30_000 },
  });
});

t.test('the inside of a stream block is enough, and proxy_pass can name an address', async (t) => {
  const config = await configOf(
    'proxy_timeout 1m;\nserver { listen "7"; proxy_pass M1:6443; proxy_timeout 2m; }',
  );
  t.match(config, {
    backends: [{ host: /^m1$/, port: 6443 }],
    timeouts: { idle: 120_000 },
  });
});

t.test('an IPv6 wildcard gets a note unless IPv4 was open too', async (t) => {
  const notes = async (server) => (await load(service({ server }))).notes.join();
  t.match(await notes('listen [::]:8;'), 'file:3: [::]:8: apilb accepts IPv4 clients here too');
  t.notMatch(await notes('listen [::]:7443; listen [::]:8 ipv6only=off;'), 'IPv4');
});

t.test('each location that answers 200 keeps answering on its port', async (t) => {
  for (const [server, expected] of [
    [
      'listen 81; location = /healthz { return 200 "ok\\n"; } location /livez { return 204; }',
      '0.0.0.0:81/healthz (body "ok\\u{a}") 0.0.0.0:81/livez* (status 204)',
    ],
    ['listen 127.0.0.1; location / { return 200; }', '127.0.0.1:80/*'],
    ['return 200;', '0.0.0.0:80/*'],
    ['return 301 /a; location /healthz { return 200; }', ''],
    ['listen 81; location /healthz { return 503; }', ''],
    ['listen 81; root /srv;', ''],
  ]) {
    const { monitors } = (await configOf(service({ rest: `http { server { ${server} } }` }))).admin;
    t.equal(monitors.map(describeMonitor).join(' '), expected, server);
  }
});

t.test('includes are followed, and a remark names the file that it is about', async (t) => {
  mkdirSync(join(folder, 'masters'));
  save('server b:6443;', 'masters/b.conf');
  save('\nserver c:6443 max_conns=1;', 'masters/c.conf');
  save('server d:6443;', 'masters/d.conf.bak');
  const { config, notes } = await load(
    service({ upstream: 'include masters/*.conf;', rest: 'http { include mime.types; include none/*; }' }),
  );
  t.strictSame(
    config.backends.map(({ host }) => host),
    ['a', 'b', 'c'],
  );
  t.match(notes.join('\n'), 'masters/c.conf:2: max_conns: ignored');
  t.match(notes.join('\n'), 'file:5: include none/*: ignored; it matches no file');
  t.match(await refusal(service({ rest: 'include gone.conf;' })), 'file:5: include: gone.conf: no such file');
  t.match(await refusal(service({ rest: 'include file;' })), 'does one include itself?');
});

t.test("a stream block among Debian's module links is read, even if those dangle", async (t) => {
  mkdirSync(join(folder, 'modules-enabled'));
  symlinkSync('gone', join(folder, 'modules-enabled/50-mod-stream.conf'));
  save(service({}), 'modules-enabled/api.conf');
  t.match(await configOf('include modules-enabled/*.conf;\nevents {}'), { listen: [{ port: 7443 }] });
});

t.test('what would change the meaning is refused by name, with its line', async (t) => {
  for (const [parts, message] of [
    [{ server: 'listen 8 ssl;' }, '3: listen ssl: TLS termination'],
    [{ server: 'proxy_ssl on;' }, '3: proxy_ssl: TLS to the backend'],
    [{ server: 'listen 8 udp;' }, '3: listen udp: only TCP'],
    [{ server: 'deny 203.0.113.0/44;' }, '3: deny: expected an IP address'],
    [{ server: 'proxy_protocol on;' }, '3: proxy_protocol: the PROXY protocol'],
    [{ server: 'proxy_bind 203.0.113.9;' }, '3: proxy_bind: choosing'],
    [{ server: 'proxy_timout 1s;' }, '3: proxy_timout: unknown keyword; did you mean "proxy_timeout"?'],
    [
      { server: 'proxy_timeout 1m proxy_connect_timeout 1s;' },
      '3: proxy_timeout: expected one value and then a ;',
    ],
    [{ server: 'proxy_timeout 1m' }, '3: proxy_timeout: expected a ; at its end'],
    [{ upstream: 'server b:1 server c:1;' }, '2: server: expected a ; at its end'],
    [{ upstream: 'server b;' }, '2: server: expected host:port'],
    [{ upstream: 'server unix:/run/a;' }, '2: server unix:/run/a: only TCP'],
    [{ upstream: 'server {{ ip }}:6443;' }, '2: {{: this is a template'],
    [{ upstream: 'server ${IP}:6443;' }, '2: server ${IP}:6443: this is a template'],
    [
      { rest: 'http { server { location / { proxy_pass https://api; } } }' },
      '5: proxy_pass in an http server: HTTP routing',
    ],
    [
      { rest: 'http { server { location /healthz { deny all; return 200; } } }' },
      '5: deny: a monitor answers anyone',
    ],
    [{ rest: 'http {' }, '5: http: its { is not closed'],
    [{ rest: '}' }, '5: this } closes nothing'],
  ]) {
    t.match(await refusal(service(parts)), `file:${message}`, JSON.stringify(parts));
  }
  t.match(
    await refusal('stream { server { listen 7; ssl_preread on; proxy_pass $name; } }'),
    'proxy_pass $name: routing by',
  );
  t.match(await refusal('events {}'), 'file:1: nothing is proxied');
});

t.test('resolver applies only to servers marked resolve', async (t) => {
  const resolverOf = async (upstream) =>
    (await configOf(service({ upstream, server: 'resolver 127.0.0.1:5353 valid=7s;' }))).resolver;
  t.equal((await resolverOf('')).nameservers, undefined);
  t.match(await resolverOf('server b:1 resolve;'), { nameservers: ['127.0.0.1:5353'], refresh: 7000 });
});

t.test('proxy_next_upstream_timeout is no limit on a handshake', async (t) => {
  t.equal((await configOf(service({ server: 'proxy_next_upstream_timeout 1s;' }))).timeouts.handshake, 9000);
});

t.test("allow and deny all become allow, and a server's rules replace the inherited ones", async (t) => {
  const allowOf = async (server) =>
    (await configOf(service({ server }).replace('{', '{ allow 10.0.0.0/8; deny all;'))).allow;
  t.strictSame(await allowOf(''), ['10.0.0.0/8']);
  t.strictSame(await allowOf('allow ::1; deny all; allow 10.0.0.1;'), ['::1/128']);
  t.strictSame(await allowOf('deny 10.0.0.0/9; allow 10.0.0.0/8; deny all;'), ['10.128.0.0/9']);
  t.equal(await allowOf('allow 10.0.0.1;'), undefined);
  t.equal(await allowOf('allow all; deny all;'), undefined);
});

t.test('other servers become services, and one that is refused can be left out', async (t) => {
  const text = service({
    server: '} server { listen 9345; proxy_pass a:9345; proxy_timeout 5s;',
    rest: 'http { server { listen 8080; location / { proxy_pass http://shop; } } }',
  });
  t.match(await refusal(text), 'to serve the rest, add --only api --only port-9345');
  const { config, notes } = await load(text, { only: ['api', 'port-9345'] });
  t.hasStrict(config, {
    timeouts: { idle: Infinity },
    services: [{ backendPort: 9345, timeouts: { idle: 5000 } }],
  });
  t.match(notes[1], 'file:5: http server on port 8080: 0.0.0.0:8080 is not served');
});

t.test("a hash of the client's address keeps it with one master", async (t) => {
  for (const [upstream, balance] of [
    ['hash $remote_addr;', 'source'],
    ['hash "${binary_remote_addr}:$server_port" consistent;', 'source'],
    ['hash $remote_addr$remote_port;', 'round-robin'],
    ['least_time connect;', 'nearest'],
  ])
    t.equal((await configOf(service({ upstream }))).balance, balance, upstream);
  t.match(
    (await load(service({ upstream: 'hash $ssl_preread_server_name;' }), { allNotes: false })).notes[0],
    'hash: ignored; apilb can keep',
  );
});

t.test('$server_port leads each port to its own servers', async (t) => {
  for (const [pass, map] of [
    ['m1:$server_port', ''],
    ['$to', 'map $server_port $to { 9345 m1:9345; default m1:6443; }'],
  ]) {
    t.hasStrict(
      await configOf(`stream { ${map} server { listen 6443; listen 9345; proxy_pass ${pass}; } }`),
      {
        listen: [{ port: 6443 }],
        backends: [{ port: 6443 }],
        services: [{ listen: [{ port: 9345 }], backendPort: 9345 }],
      },
      pass,
    );
  }
});

t.test('a long dial does not slow the probes, and an active check sets their pace', async (t) => {
  t.hasStrict(
    await configOf(service({ server: 'proxy_connect_timeout 10s; health_check interval=500ms passes=3;' })),
    {
      timeouts: { connect: 10_000 },
      healthCheck: { overdue: 1000, interval: 500, fall: 1, rise: 3 },
    },
  );
});
