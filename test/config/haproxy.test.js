import { Resolver } from 'node:dns';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { formatEndpoint } from '../../src/base/endpoint.ts';
import { configOf, fixtures, folder, load, refusal, save } from './files.js';

const SERVER = 'server a 203.0.113.1:6443';

/** A service whose `lines` start on line 3. */
const service = (lines, server = SERVER) => `listen api\nbind 127.0.0.1:7443\n${lines}\n${server}\n`;

t.test("kubeadm's layout keeps its values", async (t) => {
  const config = await configOf(fixtures['kubeadm.haproxy.cfg']);
  t.strictSame(config.listen, [{ host: '0.0.0.0', port: 8443 }]);
  t.match(config, {
    balance: 'round-robin',
    healthCheck: { type: /^https$/, path: '/healthz', timeout: 10_000 },
    timeouts: { connect: 5000, idle: 35_000 },
  });
});

t.test('a per-node layout comes to the same config as its YAML', async (t) => {
  const yaml = `
    listen: [127.0.0.1:6443, '[::1]:6443']
    domain: ''
    backends:
      - { name: 01, address: 203.0.113.1, weight: 5 }
      - { name: 02, address: '2001:db8::2' }
      - { name: 03, address: 203.0.113.3, backup: true }
      - { name: 04, address: plane4, drain: true }
    slowStart: 30s
    resolver: { nameservers: 127.0.0.53:5300 }
    healthCheck: { interval: 500ms, rise: 4, overdue: 1s }
    timeouts: { connect: 800ms, idle: 2h }
    admin: { monitors: { listen: '[::]:8081' } }`;
  const { config, notes } = await load(fixtures['node.haproxy.cfg']);
  t.strictSame(config, await configOf(yaml));
  t.match(notes.join('\n'), 'file:21: listen page: 127.0.0.1:9000 is not served');
  t.notMatch(notes.join('\n'), 'not-for-notes', 'no password is quoted');
});

t.test('a listen section with no bind serves as a backend', async (t) => {
  const front = 'frontend front\nbind 127.0.0.1:7443\ndefault_backend masters\n';
  t.strictSame(
    await configOf(`${front}listen masters\n${SERVER}`),
    await configOf(`${front}backend masters\n${SERVER}`),
  );
});

t.test('notes that matter come first, and the harmless ones are counted or listed', async (t) => {
  const text = `${fixtures['kubeadm.haproxy.cfg']}program exporter\ncommand /bin/true`;
  const [brief, all] = [await load(text, { allNotes: false }), await load(text)];
  t.match(brief.notes, [
    /^file:33: program exporter: its process will not run; start it/,
    /^file:13: timeout connect: kept as timeouts.connect: 5s, .*use 1s$/,
    /^file:14: timeout client and timeout server: kept as timeouts.idle: 35s, .*remove it$/,
    /^file:27: check path: kept .*use \/readyz$/,
    /^file:11: retries: ignored; apilb always moves/,
    /^file: 7 settings are ignored with no harm; --all-notes lists them$/,
  ]);
  t.strictSame(
    all.notes.slice(5).map((note) => /^file:(\d+): .*: ignored/.exec(note)[1]),
    ['3', '4', '8', '9', '10', '12', '21'],
  );
  t.match((await load(fixtures['k3s.haproxy.cfg'])).notes, [
    /^file:9: downinter: ignored/,
    /^file:9: inter: kept as healthCheck.interval: 10s, .*use 1s$/,
    /^file:10: check: kept as healthCheck.type: tcp, .*httpchk GET \/readyz/,
  ]);
});

t.test('bind takes the forms of the manual', async (t) => {
  for (const [bind, expected] of [
    [':7', '0.0.0.0:7'],
    [':::7 v4v6', '[::]:7'],
    ['::1:7', '[::1]:7'],
    ['ipv6@:7', '[::]:7'],
    ['ipv4@127.0.0.1:7-8,localhost:9', '127.0.0.1:7 127.0.0.1:8 localhost:9'],
    ['*:7\nbind :::7 v6only\nbind *:7', '[::]:7'],
  ]) {
    t.equal(
      (await configOf(`listen api\nbind ${bind}\n${SERVER}`)).listen.map(formatEndpoint).join(' '),
      expected,
      bind,
    );
  }
});

t.test('checks become the probe that asks the same', async (t) => {
  for (const [lines, options, expected] of [
    ['', '', { type: 'https', path: '/readyz' }],
    ['', 'check', { type: 'tcp' }],
    ['option ssl-hello-chk', 'check', { type: 'https', path: '/readyz' }],
    ['option httpchk GET /x\noption ssl-hello-chk', 'check', { type: 'https', path: '/readyz' }],
    ['option tcp-check\ntcp-check connect port 9', 'check', { type: 'tcp', port: 9 }],
    ['tcp-check connect port 9\ntcp-check send-binary 00', 'check', { type: 'tcp', port: undefined }],
    ['option httpchk /a\nhttp-check expect ! rstatus ^5', 'check check-ssl', { type: 'https', path: '/a' }],
    ['option httpchk', 'check port 6443', { type: 'http', path: '/', port: undefined }],
    [
      'option httpchk /status\nhttp-check expect string cluster',
      'check port 12346',
      { type: 'http', path: '/status', port: 12346, expectBody: 'cluster' },
    ],
    [
      'option tcp-check\ntcp-check send GET\\ /s\\ HTTP/1.0\\r\\n\\r\\n\ntcp-check expect string "a b"',
      'check',
      { type: 'http', path: '/s', expectBody: 'a b' },
    ],
    [
      'option httpchk GET /x HTTP/1.1\\r\\nHost:\\ a',
      'check check-ssl verify none ca-file ca.pem',
      { type: 'https', path: '/x', caFile: undefined },
    ],
    [
      '',
      'check check-ssl ca-file ca.pem crt /c.pem verifyhost Api',
      { caFile: join(folder, 'ca.pem'), certFile: '/c.pem', serverName: 'api' },
    ],
    [
      'default-server check-ssl',
      'check no-check-ssl inter 1500us fall 9',
      { type: 'tcp', interval: 2, fall: 9 },
    ],
  ]) {
    const { healthCheck } = await configOf(service(lines, `${SERVER} ${options}`));
    t.strictSame(
      Object.fromEntries(Object.keys(expected).map((key) => [key, healthCheck[key]])),
      expected,
      `${lines} ${options}`,
    );
  }
});

t.test('defaults apply as they do in HAProxy', async (t) => {
  const connect = async (text) => (await configOf(text)).timeouts.connect;
  t.equal(
    await connect(`defaults\ntimeout connect 2s\ndefaults\n${service('')}`),
    1000,
    'a new section resets them',
  );
  t.equal(
    await connect(`${service('')}defaults\nmode http\ntimeout connect 2s`),
    1000,
    'a later one has no effect',
  );
  const named = `defaults a\ntimeout connect 2s\ndefaults b from a\ndefaults c\nmode http\n`;
  t.equal(await connect(named + service('').replace('api', 'api from b')), 2000, 'from picks one by name');
  const { backends } = await configOf(
    service(`${SERVER}\ndefault-server weight 7 backup`, 'server b b:1 no-backup'),
  );
  t.match(
    backends,
    [
      { weight: 1, backup: false },
      { weight: 7, backup: false },
    ],
    'default-server applies below it',
  );
});

t.test('timeouts and limits keep their meaning', async (t) => {
  for (const [lines, expected] of [
    ['timeout client 1m\ntimeout server 1m\ntimeout tunnel 3h', { timeouts: { idle: 10_800_000 } }],
    ['timeout client 0\ntimeout server 0', { timeouts: { idle: Infinity } }],
    ['timeout client-fin 5s\ntimeout server-fin 4s', { timeouts: { halfClose: 4000 } }],
    ['timeout connect 30s', { timeouts: { connect: 30_000, handshake: 39_000 } }],
    ['timeout connect 100ms', { timeouts: { connect: 100 }, healthCheck: { overdue: 1000 } }],
    ['contimeout 5000\nclitimeout 9s', { timeouts: { connect: 5000, idle: 9000 } }],
    ['maxconn 70', { maxConnections: 20_000 }],
    ['maxconn 70000', { maxConnections: 70_000 }],
    ['bind 203.0.113.9:7 transparent', { freeBind: true }],
    ['server-template m 3 far.test:6443 backup', { backends: [{ host: 'far.test', backup: true }] }],
    ['balance source', { balance: 'source' }],
    ['balance hash src', { balance: 'source' }],
    ['stick on src\nbalance leastconn', { balance: 'source' }],
    ['stick store-request src\nstick match src', { balance: 'source' }],
    ['stick on src if { dst_port 1 }', { balance: 'round-robin' }],
    ['stick on dst', { balance: 'first' }],
    [
      'server-template m 3 masters.test:6443 check',
      { discovery: { dns: { host: 'masters.test', port: 6443 } } },
    ],
    ['server z Z weight 0', { backends: [{ host: /^z$/, port: 7443, drain: true }] }],
    ['server z z:-1000', { backends: [{ port: 6443 }] }],
    [
      'tcp-request inspect-delay 5s\ntcp-request content accept if { req.ssl_hello_type 1 }',
      { backends: [{ name: 'a' }] },
    ],
  ]) {
    t.match(await configOf(service(lines)), expected, lines);
  }
});

t.test('variables are expanded in double quotes', async (t) => {
  process.env.APILB_TEST_HOST = 'from-env';
  const text = `global\nsetenv P 7\n${service('', 'server a "$APILB_TEST_HOST:${P}" weight "${APILB_TEST_UNSET-3}"')}`;
  t.match((await configOf(text)).backends, [{ host: 'from-env', port: 7, weight: 3 }]);
});

t.test('frontends that share a backend are one service, and a disabled one is none', async (t) => {
  const text = `frontend a\nbind :1\ndefault_backend x\nfrontend b\nbind :2\nuse_backend x\nbackend x\n${SERVER}\n${service('disabled')}`;
  t.strictSame(
    (await configOf(text)).listen.map(({ port }) => port),
    [1, 2],
  );
});

t.test('a health frontend keeps its port, however it is written', async (t) => {
  const withFrontend = (lines) => load(`${service('')}frontend up\nmode http\n${lines}`);
  for (const [lines, ...monitors] of [
    ['monitor-uri /up', { path: '/up' }],
    ['http-request return status 200 if { path /ok }', { path: '/ok' }],
    ['http-request return status 204', { path: '/', prefix: true, status: 204 }],
    ['stats uri /healthz', { path: '/healthz', prefix: true }],
    [
      'acl h path /a /b\nhttp-request return string up if h\nhttp-request deny',
      { path: '/a', body: 'up' },
      { path: '/b', body: 'up' },
    ],
    ['monitor-uri /up\nmonitor fail if { nbsrv(api) eq 0 }', { path: '/up', minUsable: 1 }],
    ['monitor-uri /up\nacl ok nbsrv(api) gt 1\nmonitor fail unless ok', { path: '/up', minUsable: 2 }],
    [
      'http-request return status 503 if { nbsrv(api) le 2 }\nhttp-request return',
      { path: '/', prefix: true, minUsable: 3 },
    ],
    [
      `monitor-uri /up\nmonitor fail if { nbsrv(api) lt 1 } || { nbsrv(join) lt 2 }\nlisten join\nbind :9345\nserver a m1:9345`,
      { path: '/up', minUsable: 1 },
      { path: '/up', minUsable: 2, service: 'join' },
    ],
  ]) {
    const { config } = await withFrontend(`bind :81\n${lines}`);
    t.strictSame(
      config.admin.monitors,
      monitors.map((each) => ({ listen: { host: '0.0.0.0', port: 81 }, ...each })),
      lines,
    );
  }
  for (const [lines, message] of [
    ['monitor fail if { nbsrv(api) eq 1 }', 'a least number of servers'],
    ['monitor fail if { nbsrv(api) lt 1 } { nbsrv(b) lt 1 }', 'a least number of servers'],
    ['monitor fail if { connslots(api) lt 1 }', 'with a condition on nbsrv'],
    ['tcp-request connection reject unless LOCALHOST', 'a monitor answers anyone'],
    ['monitor fail if { nbsrv(gone) lt 1 }', 'counts the servers of "gone"'],
    ['http-request deny if { path /x }\nhttp-request return', "can't leave out one of the paths"],
  ])
    t.match(
      await refusal(`${service('')}frontend up\nmode http\nbind :81\nmonitor-uri /up\n${lines}`),
      message,
      lines,
    );
  const { config, notes } = await withFrontend('bind :6445\nmonitor-uri /up');
  t.equal(config.admin.listen, undefined, "it wins the admin port's default");
  t.match(notes.join(), '--admin-listen');
});

t.test('what would change the meaning is refused by name, with its line', async (t) => {
  for (const [lines, message] of [
    ['bind :8 ssl crt a.pem', '3: bind ssl: TLS termination'],
    ['server b b:1 ssl verify none', '3: server ssl: TLS to the backend'],
    ['mode http', '3: mode http: HTTP routing'],
    ['http-request set-header a b', '3: http-request set-header: HTTP routing'],
    ['use_backend b if { req.ssl_sni a }', '3: use_backend: routing by'],
    ['http-request deny if LOCALHOST', '3: http-request deny: access rules for HTTP'],
    ['use-server a if TRUE', '3: use-server: routing by'],
    [
      'tcp-request connection reject if { src_conn_rate gt 9 }',
      '3: tcp-request connection reject: access rules can ask only',
    ],
    ['bind :8 accept-netscaler-cip 1', "3: bind accept-netscaler-cip: NetScaler's header"],
    ['default-server send-proxy-v2', '3: default-server send-proxy-v2: the PROXY protocol'],
    ['bind :8 interface lo', '3: bind interface: choosing'],
    ['source 203.0.113.9', '3: source: choosing'],
    ['bind unix@/run/a', '3: bind unix@/run/a: only TCP'],
    ['server b {{ ip }}:6443', '3: {{: this is a template'],
    ['{% for host in hosts %}', '3: {%: this is a template'],
    ['server b ${APILB_TEST_UNSET}:1', '3: server: "${APILB_TEST_UNSET}" is a template'],
    ['.if defined(A)', '3: .if: conditional blocks'],
    ['balanse first', '3: balanse: unknown keyword; did you mean "balance"?'],
    ['server b b:1 bakup', '3: bakup: unknown keyword; did you mean "backup"?'],
    ['timeout connect 1.5s', '3: timeout connect: expected a time'],
    ['default_backend nowhere', '3: default_backend: no backend is named "nowhere"'],
    ['"" a', '3: expected a keyword'],
    ['description "open', '3: a " quote is not closed'],
    [
      'option httpchk\nhttp-check expect ! string no\ndefault-server check',
      '4: http-check expect !: only a status',
    ],
    ['default-server check\nserver b b:1 port 9', '5: port: servers differ'],
    ['server b 127.0.0.1:7443', "3: backends[0]: 127.0.0.1:7443 is this balancer's own address"],
    [
      `${SERVER}\nfrontend up\nmode http\nbind :9\nmonitor-uri /up\nmonitor fail if TRUE\nbackend b`,
      '8: monitor fail:',
    ],
  ]) {
    t.match(await refusal(service(lines)), `file:${message}`, lines);
  }
  t.match(await refusal('global\ndaemon\n'), 'file:1: nothing is proxied');
  t.match(
    await refusal(`defaults\nmode http\n${service('')}`),
    'file:2: mode http',
    'also when it is inherited',
  );
});

const ports = ({ listen }) => listen.map(({ port }) => port);
const proxy = (name, port, target, lines = '') =>
  `listen ${name}\nbind :${port}\n${lines}\nserver a 203.0.113.1:${target} check\n`;

t.test('the API is told by its port, check or name, and the others become services', async (t) => {
  for (const [api, other] of [
    [proxy('a', 7, 6443), proxy('api-join', 8, 9345)],
    [proxy('a', 6443, 7), proxy('b', 8, 8)],
    [proxy('a', 7, 7, 'option httpchk GET /readyz'), proxy('b', 8, 8)],
    [proxy('kube-apiserver', 7, 7), proxy('b', 8, 8)],
  ]) {
    const { config, notes } = await load(other + api);
    t.strictSame(config.services.map(ports), [[8]], api);
    t.match(notes[0], /^file:5: listen \S+: taken for the Kubernetes API/);
  }
  const twoClusters = proxy('blue', 7, 6443) + proxy('green', 8, 6443).replace('113.1', '113.2');
  t.match(
    await refusal(twoClusters),
    "can't tell which service is the Kubernetes API; add --api blue or --api green",
  );
  t.match(await configOf(twoClusters, { api: 'green' }), {
    listen: [{ port: 8 }],
    services: [{ name: 'blue', inheritsBackends: false, backends: [{ host: '203.0.113.1' }] }],
  });
});

t.test("a service keeps its own settings and takes none of the API's", async (t) => {
  const strict =
    'balance first\ntimeout client 1h\ndefault-server inter 9s\ntcp-request connection reject unless { src 10.0.0.0/8 }';
  const { config } = await load(
    proxy('api', 7, 6443, strict) + proxy('default', 8, 443, 'option ssl-hello-chk\nbalance source'),
  );
  t.hasStrict(config.services, [
    {
      name: 'default-2',
      inheritsBackends: true,
      backendPort: 443,
      balance: 'source',
      allow: ['0.0.0.0/0', '::/0'],
      healthCheck: { type: 'tls', interval: 1000 },
      timeouts: { idle: Infinity },
    },
  ]);
});

t.test('only what no client could tell is called harmless', async (t) => {
  const notesFor = async (lines, section = '') =>
    (
      await load(
        `${section && `${section}\n${lines}\n`}${service(section ? '' : lines, `${SERVER} check check-ssl verify none port 1`)}`,
        { allNotes: false },
      )
    ).notes.join('\n');
  for (const [section, ...lines] of [
    [
      '',
      'option pgsql-check user a',
      'option nolinger',
      'option persist',
      'option brand-new',
      'retries 0',
      'no option redispatch',
      'maxconn 4000',
    ],
    [
      '',
      'stick on payload_lv(43,1)',
      'balance rdp-cookie',
      'bind :8 mss 1200',
      'bind :8 maxconn 5',
      'load-server-state-from-file global',
    ],
    [
      '',
      'default-server maxconn 1',
      'default-server tcp-ut 5s',
      'default-server init-addr 192.0.2.1',
      'default-server on-marked-up shutdown-backup-sessions',
    ],
    [
      'global',
      'maxconnrate 5',
      'grace 10s',
      'hard-stop-after 1m',
      'stats socket /run/a level admin',
      'lua-load a.lua',
    ],
    ['log-forward syslog', 'dgram-bind :514'],
  ]) {
    for (const line of lines) t.match(await notesFor(line, section), /^file:\d+: .*: ignored; /m, line);
  }
  for (const line of [
    'option tcplog',
    'option redispatch',
    'option forwardfor',
    'timeout queue 1s',
    'balance uri',
    'default-server init-addr last,libc,none',
  ])
    t.equal(await notesFor(line), 'file: 1 setting is ignored with no harm; --all-notes lists them', line);

  const backups =
    'default-server check check-ssl verify none port 1\nserver b b:1 backup\nserver c c:1 backup';
  t.match(await notesFor(backups), 'backup: HAProxy uses only the first');
  t.notMatch(await notesFor(`${backups}\noption allbackups`), 'backup');
  t.match(await notesFor(`${backups}\noption allbackups\nno option allbackups`), 'backup');
});

t.test('probes are never slower than the checks', async (t) => {
  const paceOf = async (lines, options) => {
    const section = (name, port) =>
      `listen ${name}\nbind :${port}\n${lines}\nserver a m1:${port} check ${options}\n`;
    const config = await configOf(section('api', 6443) + section('join', 9345));
    const { interval, fall, overdue } = config.services[0].healthCheck;
    return [interval, fall, overdue, config.healthCheck.overdue];
  };
  t.strictSame(await paceOf('timeout connect 10s', 'inter 1s fall 2'), [1000, 2, 1000, 1000]);
  t.strictSame(
    await paceOf('timeout connect 10s', 'inter 5s'),
    [5000, 2, 5000, 1000],
    'a service may answer as slowly as its check allows',
  );
  t.strictSame(await paceOf('timeout check 2s', 'inter 9s'), [9000, 2, 2000, 1000]);
  t.strictSame(await paceOf('', 'inter 100ms fall 2'), [100, 2, 300, 300]);
  t.strictSame(await paceOf('', 'inter 30s fastinter 2s fall 3'), [2000, 3, 30_000, 1000]);
  t.strictSame(await paceOf('', 'fastinter 100ms'), [1000, 1, 2000, 1000]);
  t.strictSame(
    await paceOf('server b m2:1 check inter 3s port 6', 'inter 20s port 6'),
    [3000, 2, 3000, 3000],
    'the least',
  );
  t.match(await configOf(service('', `${SERVER} check inter 1s fall 2 on-marked-down shutdown-sessions`)), {
    timeouts: { drain: 0 },
    healthCheck: { overdue: 3000 },
  });
});

t.test('a check keeps its headers, its statuses and how it verifies', async (t) => {
  process.env.APILB_TEST_TOKEN = 'from-env';
  const checkOf = async (lines, options = '') =>
    (await configOf(`${service('')}listen join\nbind :9345\n${lines}\nserver a m1:9345 check ${options}`))
      .services[0].healthCheck;
  for (const [lines, headers] of [
    [
      'option httpchk\nhttp-check send hdr Authorization "Bearer a" hdr X 1 hdr x 100%%',
      { Authorization: 'Bearer a', X: '1, 100%' },
    ],
    ['option httpchk\nhttp-check send hdr X %[env(APILB_TEST_TOKEN)] hdr Y %[src]', { X: 'from-env' }],
    ['option httpchk GET / HTTP/1.1\\r\\nHost:\\ a:1\\r\\nConnection:\\ close', { Host: 'a:1' }],
    ['option httpchk GET / HTTP/1.1 a.test', { Host: 'a.test' }],
    [
      'option tcp-check\ntcp-check send "GET / HTTP/1.1\\r\\n"\ntcp-check send "X: 1\\r\\n"\ntcp-check send "\\r\\n"',
      { X: '1' },
    ],
  ])
    t.strictSame((await checkOf(lines)).headers, headers, lines);
  for (const [rule, statuses] of [
    ['', '200-399'],
    ['http-check expect status 200,404', '200,404'],
    ['http-check expect rstatus (2|3)[0-9][0-9]|401', '200-399,401'],
    ['http-check expect ! rstatus ^5', '200-499'],
    ['http-check expect string ok', '200-599'],
  ])
    t.equal((await checkOf(`option httpchk\n${rule}`)).expectStatus, statuses, rule);

  const verified = 'check-ssl verify required ca-file /ca.pem';
  t.hasStrict(await checkOf('', verified), { type: 'tls', caFile: '/ca.pem', verifyName: false });
  t.hasStrict(await checkOf('', `${verified} verifyhost a`), { serverName: 'a', verifyName: true });
  t.equal(
    (await checkOf(`server b m2:9345 check ${verified} verifyhost m2`, `${verified} verifyhost m1`))
      .verifyName,
    false,
    "one server's name is not asked of the others",
  );
  t.hasStrict(
    (await configOf(service('', `${SERVER} check port 9345 ${verified}`))).healthCheck,
    { type: 'tls' },
    'only the apiserver is asked for /readyz',
  );
});

t.test('a server with no port is dialled on the port that the client dialled', async (t) => {
  const config = await configOf(
    'listen plane\nbind :6443\nbind :9345\nserver a m1 check port 6443\nserver b m2 check port 6443',
  );
  t.hasStrict(config, {
    listen: [{ port: 6443 }],
    backends: [{ port: 6443 }, { port: 6443 }],
    services: [
      { name: 'plane-9345', listen: [{ port: 9345 }], backendPort: 9345, healthCheck: { port: 6443 } },
    ],
  });
});

t.test('a final dot keeps the search domains off a name', async (t) => {
  t.match((await configOf(service('', 'server a m1.test.:1\nserver b m2.test:1'))).backends, [
    { host: /^m1\.test$/, absolute: true },
    { absolute: undefined },
  ]);
});

t.test('use_backend by dst_port is two services', async (t) => {
  for (const rules of [
    'use_backend join if { dst_port 9345 }\ndefault_backend api',
    'acl low dst_port :7000\nuse_backend api if low\nuse_backend join if !low',
    'acl j dst_port eq 9345\nuse_backend api unless j\nuse_backend join',
  ]) {
    const config = await configOf(
      `frontend all\nbind :6443,:9345\n${rules}\nbackend api\nserver a m1\nbackend join\nserver a m1`,
    );
    t.hasStrict(
      config,
      { backends: [{ port: 6443 }], services: [{ name: 'join', backendPort: 9345 }] },
      rules,
    );
    t.strictSame([config, ...config.services].map(ports), [[6443], [9345]]);
  }
});

t.test(
  'a neighbour is refused with the --only that serves the rest, and then its port is named',
  async (t) => {
    const text = `${service('')}${proxy('web', 80, 80, 'mode http')}${proxy('join', 9345, 9345)}frontend up\nmode http\nbind :81\nmonitor-uri /up`;
    t.match(
      await refusal(text),
      /\nfile:5: apilb can't serve listen web; to serve the rest, add --only api --only join --only up$/,
    );
    const { config, notes } = await load(text, { only: ['api', '9345', 'up'] });
    t.match(config, { services: [{ name: 'join' }], admin: { monitors: [{ path: '/up' }] } });
    t.match(notes[1], 'file:5: listen web: 0.0.0.0:80 is not served');
    t.match(await refusal(text, { only: ['apj'] }), '--only: expected one of api, web, join, up');
    t.match(await refusal(text, { only: ['up'] }), 'name the API too');
    t.notMatch(
      await refusal(service('bind :8 ssl') + proxy('join', 9345, 9345)),
      '--only',
      'not without the API',
    );
    t.match(await refusal('backends: m1', { only: ['api'] }), '--only: this is for an HAProxy or nginx file');
  },
);

t.test('a backend may be empty, and an address may be on the listen line', async (t) => {
  const { config, notes } = await load('frontend a\nbind :7\ndefault_backend b\nbackend b\noption httpchk');
  t.strictSame(config.backends, []);
  t.match(notes[0], 'file:4: backend b: it has no servers');
  t.strictSame(ports(await configOf(`listen api :7,127.0.0.1:8\n${SERVER}`)), [7, 8]);
});

t.test('source rules become the allow that admits the same clients', async (t) => {
  const acls = 'acl a src 10.0.0.0/8\nacl a src ::1\nacl b src 192.0.2.1\n';
  const rules = (text) => service(acls + text.replace(/^/gm, 'tcp-request connection '));
  const both = ['10.0.0.0/8', '192.0.2.1/32', '::1/128'];
  save('# the nodes\r\n10.0.0.0/8\r\n\r\n  ::1\r\n', 'nodes.lst');
  for (const [text, allow] of [
    ['reject unless { src 10.0.0.0/8 ::1 192.0.2.1 }', both],
    ['reject unless a || b', both],
    ['reject if !a ! { src 192.0.2.1 }', both],
    ['accept if a\naccept if b\nreject', both],
    ['accept if a\nsilent-drop if !b', both],
    ['reject unless { src -f nodes.lst 192.0.2.1 }', both],
    ['reject if { src 10.0.0.0/255.128.0.0 }\nreject unless a', ['10.128.0.0/9', '::1/128']],
    ['reject if { src 64.0.0.0/2 }', ['0.0.0.0/2', '128.0.0.0/1', '::/0']],
    ['reject unless a b', []],
    ['reject if { src ::/0 }', []],
    ['accept\nreject', undefined],
  ])
    t.strictSame((await configOf(rules(text))).allow, allow, text);
  for (const text of [
    'reject unless { src -f gone.lst }',
    'reject unless { dst 10.0.0.1 }',
    'reject unless missing',
    'accept if { ssl_fc }\nreject',
  ])
    t.match(await refusal(rules(text)), 'access rules can ask only', text);
  const many = Array.from({ length: 20 }, (_, index) => `${index + 1}.1.1.1`).join(' ');
  t.match(await refusal(rules(`reject if { src ${many} }`)), 'more than the limit of 256 ranges');
  t.match(
    await refusal(rules('reject unless { src 10.0.0.0/40 }')),
    'file:6: tcp-request connection reject: expected an IP',
  );
  t.match((await load(rules('reject unless b'))).notes[0], 'loopback clients may connect too');
});

t.test('parse-resolv-conf adds to the name servers, and only timeout resolve sets the pace', async (t) => {
  const resolvers =
    'resolvers r\nnameserver a 127.0.0.9:5353\nparse-resolv-conf\nhold valid 9s\ntimeout resolve 2s\n';
  t.hasStrict((await configOf(resolvers + service('', 'server a m1:1 resolvers r'))).resolver, {
    nameservers: ['127.0.0.9:5353', ...new Resolver().getServers().filter((each) => !each.includes('%'))],
    refresh: 2000,
  });
});

t.test('files and folders are read in order, as one config', async (t) => {
  const config = save('defaults\ntimeout connect 2s', 'main.cfg');
  mkdirSync(join(folder, 'conf.d'));
  const moreConfigs = [join(folder, 'conf.d')];
  save(`backend b\n${SERVER} bakup`, 'conf.d/b.cfg.bak');
  save(`backend b\n${SERVER}`, 'conf.d/b.cfg');
  save('frontend a\nbind :7\ndefault_backend b', 'conf.d/a.cfg');
  t.match(await configOf('', { config, moreConfigs }), {
    backends: [{ name: 'a' }],
    timeouts: { connect: 2000 },
  });
  t.match(
    await refusal('backends: m1', { moreConfigs: [config] }),
    'main.cfg: only HAProxy files can be combined',
  );
});
