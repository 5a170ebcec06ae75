import t from 'tap';
import { configOf, load, refusal } from './files.js';

const ANYONE = ['0.0.0.0/0', '::/0'];
const haproxy = (lines) => `listen api\n${lines}\nserver m1 203.0.113.1:6443\n`;
const nginx = (lines) => `stream {\nserver { ${lines} proxy_pass 203.0.113.1:6443; }\n}`;

t.test('accept-proxy and proxy_protocol believe anyone, and a note says so', async (t) => {
  for (const file of [haproxy('bind :6443 accept-proxy'), nginx('listen 6443 proxy_protocol;')]) {
    const { config, notes } = await load(file);
    t.same(config.acceptProxy, ANYONE);
    t.match(notes.join('\n'), /file:2: .*kept as acceptProxy, so anyone/);
  }
});

t.test('expect-proxy and set_real_ip_from name the outer balancers', async (t) => {
  const rules =
    'acl outer src 192.0.2.0/28\ntcp-request connection expect-proxy layer4 if outer\ntcp-request session reject unless { src 10.0.0.0/8 }';
  for (const file of [
    haproxy(`bind :6443\n${rules}`),
    nginx('listen 6443 proxy_protocol; set_real_ip_from 192.0.2.0/28; allow 10.0.0.0/8; deny all;'),
  ]) {
    const { acceptProxy, allow } = await configOf(file);
    t.same({ acceptProxy, allow }, { acceptProxy: ['192.0.2.0/28'], allow: ['10.0.0.0/8'] });
  }
});

t.test('only the ports that asked for a header expect one', async (t) => {
  for (const [plain, proxied] of [
    [6443, 7443],
    [7443, 6443],
  ]) {
    for (const file of [
      haproxy(`bind :${plain}\nbind :${proxied} accept-proxy`),
      nginx(`listen ${plain}; listen ${proxied} proxy_protocol;`),
    ]) {
      const config = await configOf(file);
      const byPort = [config, ...config.services].map(({ listen, acceptProxy }) => [
        listen[0].port,
        acceptProxy,
      ]);
      t.strictSame(Object.fromEntries(byPort), { [plain]: [], [proxied]: ANYONE });
    }
  }
  t.same(
    (await configOf(haproxy('bind 127.0.0.1:6443\nbind 192.0.2.9:6443 accept-proxy'))).acceptProxy,
    ANYONE,
  );
  t.same((await configOf(nginx('listen 6443; set_real_ip_from 192.0.2.0/28;'))).acceptProxy, []);
});

t.test("what can't keep its meaning is refused", async (t) => {
  for (const [file, message] of [
    [
      haproxy('bind 192.0.2.8:6443\nbind 192.0.2.9:6443 accept-proxy'),
      'file:3: bind accept-proxy: 192.0.2.8:6443 has the same port',
    ],
    [
      haproxy('bind :6443 accept-proxy\ntcp-request connection reject unless { src 192.0.2.0/28 }'),
      'file:3: tcp-request connection: these rules test the outer',
    ],
    [
      haproxy('bind :6443\ntcp-request connection expect-proxy layer4 if { dst 192.0.2.9 }'),
      'file:3: tcp-request',
    ],
    [
      `${haproxy('bind :6443')}frontend check\nmode http\nbind :8081 accept-proxy\nmonitor-uri /`,
      'file:6: bind accept-proxy: a monitor',
    ],
    [
      nginx('listen 6443 proxy_protocol; allow 192.0.2.0/28; deny all;'),
      'file:2: deny: without set_real_ip_from',
    ],
    [nginx('listen 6443 proxy_protocol; set_real_ip_from lb.example;'), /file:2: acceptProxy.*lb\.example/],
  ])
    t.match(await refusal(file), message);
});
