// What real apiservers write in their audit logs, with the balancer on m1 and the client on another host.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { addIpv6, startKeeper, stop } from './client-address-lab.js';
import { startCluster } from './lab/cluster.js';
import { startWatch } from './lab/kubectl.js';
import { until } from './lab/wait.js';

/** curl's errors for a connection that ends in the handshake. */
const HUNG_UP = { stderr: /^curl: \((35|55|56)\)/ };

const cluster = await startCluster({ masters: 3, start: false, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
const {
  node: client,
  masters: [m1, m2, outer],
} = cluster;
for (const host of [client, m1, outer]) await addIpv6(host);
client.setName('api.infra.local', m1.ip);

const save = (name, text) => (writeFileSync(join(cluster.dir, name), text), join(cluster.dir, name));
const rules = [{ level: 'Metadata', nonResourceURLs: ['/version'], omitStages: ['ResponseComplete'] }];
const policy = save('audit.json', JSON.stringify({ apiVersion: 'audit.k8s.io/v1', kind: 'Policy', rules }));
const auditLog = ({ name }) => join(cluster.dir, `${name}-audit.log`);
const start = (master, bind) =>
  master.start([
    `--audit-policy-file=${policy}`,
    `--audit-log-path=${auditLog(master)}`,
    `--bind-address=${bind}`,
  ]);
await Promise.all([start(m1, '0.0.0.0'), start(m2, m2.ip)]);

// The kubelet and kube-proxy put this rule on every node.
await m1.run(
  'iptables',
  '-A INPUT -d 127.0.0.0/8 ! -s 127.0.0.0/8 -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP'.split(
    ' ',
  ),
);

let requests = 0;
/** Makes a request from the client's host. Gives the master that audited it, and the addresses in its entry. */
async function audited(address, port) {
  const tag = `/version?n=${++requests}`;
  const { ca, admin } = cluster.pki;
  const to = `::${address.includes(':') ? `[${address}]` : address}:${port}`;
  await client.run('curl', [
    '-sSf',
    '-m30',
    '--cacert',
    ca,
    '--cert',
    admin.cert,
    '--key',
    admin.key,
    '--connect-to',
    to,
    `https://api.infra.local${tag}`,
  ]);
  return until(() => {
    for (const master of [m1, m2]) {
      const line = readFileSync(auditLog(master), 'utf8')
        .split('\n')
        .find((each) => each.includes(`"${tag}"`));
      if (line) return `${master.name} saw ${JSON.parse(line).sourceIPs}`;
    }
  });
}

t.test('bound to every address: both families, a takeover, a drain, and the local master down', async (t) => {
  const config = { listen: '[::]:6444', backends: ['m2', 'm1'], balance: 'first' };
  const first = await startKeeper(t, cluster, m1, config);
  await first.keeping();
  t.equal(await audited(m1.ip, 6444), `m1 saw ${client.ip}`);
  t.equal(await audited(m1.ip6, 6444), `m1 saw ${client.ip6}`);
  t.equal(await audited(m1.ip, 6443), `m1 saw ${client.ip}`, 'a direct client is unaffected');
  t.equal(await audited(m1.ip6, 6443), `m1 saw ${client.ip6}`);

  const watch = await startWatch(cluster);
  const balancer = await startKeeper(t, cluster, m1, { ...config, slowStart: '1s' });
  await balancer.shows(({ connections, handingOver }) => connections > 0 && handingOver.length === 0);
  await stop(first.child);
  await cluster.kubectl(['create', 'configmap', 'after-takeover'], { via: m2 });
  await watch.sees('after-takeover');
  watch.stop();
  await balancer.keeping();
  t.equal(await audited(m1.ip, 6444), `m1 saw ${client.ip}`);

  await balancer.command('drain', 'm1');
  t.equal(await audited(m1.ip, 6444), `m2 saw ${m1.ip}`);
  await balancer.command('undrain', 'm1');
  await m1.stop();
  t.equal(await audited(m1.ip, 6444), `m2 saw ${m1.ip}`, 'the first request after a crash is served');
  await balancer.shows(({ clientAddress }) => clientAddress.problem?.reason === 'unhealthy');
  t.equal(await audited(m1.ip6, 6444), `m2 saw ${m1.ip}`);
  const line = await until(() =>
    balancer.lines('client connected').find((each) => each.client.startsWith(`[${client.ip6}]:`)),
  );
  t.match(
    line,
    { backend: 'm2', source: `${m1.ip}:`, clientAddress: 'unhealthy' },
    'the log has what the audit entry lacks',
  );
  t.match(await balancer.metrics(), /^apilb_client_address_total\{outcome="drained"\} 1$/m);
  t.match(await balancer.command('status').catch(({ stdout }) => stdout), /not being kept[^]*not healthy/);

  await start(m1, m1.ip);
  await balancer.keeping();
  t.equal(
    await audited(m1.ip, 6444),
    `m1 saw ${client.ip}`,
    'it follows the master back, now bound to one address',
  );
  t.equal(await audited(m1.ip, 6443), `m1 saw ${client.ip}`);
  t.equal(await audited(m1.ip6, 6444), `m2 saw ${m1.ip}`, 'which no IPv6 client can reach');
});

t.test('behind HAProxy and nginx', async (t) => {
  const config = {
    listen: '[::]:6444',
    backends: ['m2', 'm1'],
    acceptProxy: [outer.ip],
    allow: [client.ip, client.ip6],
  };
  const balancer = await startKeeper(t, cluster, m1, config);
  await balancer.keeping();
  const section = (port, send) => `listen p${port}\n bind :::${port} v4v6\n option httpchk GET /readyz
    server m1 ${m1.ip}:6444 ${send} check check-send-proxy check-ssl verify none inter 500ms\n`;
  const haproxy = `defaults\n timeout connect 30s\n timeout client 1m\n timeout server 1m\n timeout check 30s
    ${section(7001, 'send-proxy')}${section(7002, 'send-proxy-v2 proxy-v2-options crc32c')}
    listen stats\n mode http\n bind :7000\n stats uri /\n`;
  const nginx = `load_module /usr/lib/nginx/modules/ngx_stream_module.so; daemon off; master_process off; pid ${cluster.dir}/nginx.pid;
    events {} stream { server { listen 7003; proxy_pass ${m1.ip}:6444; proxy_protocol on; } }`;
  const children = [
    outer.spawn('haproxy', ['-f', save('haproxy.cfg', haproxy)]),
    outer.spawn('nginx', ['-e', 'stderr', '-c', save('nginx.conf', nginx)]),
  ];
  t.teardown(() => Promise.all(children.map(stop)));
  const stats = () => outer.run('curl', ['-sS', 'http://127.0.0.1:7000/;csv']).catch(() => '');
  await until(async () => (await stats()).match(/L7OK/g)?.length === 2, "HAProxy's checks to pass");
  await until(async () => (await outer.run('ss', ['-ltn'])).includes(':7003'));

  for (const port of [7001, 7002, 7003])
    t.equal(await audited(outer.ip, port), `m1 saw ${client.ip}`, `port ${port}`);
  t.equal(
    await audited(m1.ip, 6444),
    `m1 saw ${client.ip}`,
    'a client that is no outer balancer sends no header',
  );
  await t.rejects(
    m2.run('curl', ['-sSk', `https://${outer.ip}:7002/version`]),
    HUNG_UP,
    'allow goes by the header',
  );
  await until(() => balancer.log().includes(`refused ${m2.ip}, which is not in allow`));
  await t.rejects(
    outer.run('curl', ['-sSk', `https://${m1.ip}:6444/version`]),
    HUNG_UP,
    'an outer balancer must send one',
  );
  await until(() => balancer.log().includes('the connection began with something else'));

  await balancer.reload({ timeouts: { handshake: '500ms' } });
  await outer.run('bash', ['-c', `exec 3<>/dev/tcp/${m1.ip}/6444; printf PROXY >&3; cat <&3 || true`]);
  t.match(await balancer.metrics(), /reason="proxy_header_timeout"\} [1-9]/);
});

t.test('the balancer on 6443, and the apiserver on 6444 of one IPv6 address', async (t) => {
  await m1.stop();
  Object.assign(m1, { port: 6444, address: `${m1.hostName}:6444` });
  m1.setName(m1.hostName, m1.ip6);
  await start(m1, m1.ip6);
  const balancer = await startKeeper(t, cluster, m1, {
    listen: '[::]:6443',
    backends: [`${m2.ip}:6443`, 'm1:6444'],
    balance: 'first',
  });
  await balancer.keeping();
  t.equal(await audited(m1.ip6, 6443), `m1 saw ${client.ip6}`);
  t.equal(await audited(m1.ip6, 6444), `m1 saw ${client.ip6}`);
  t.equal(await audited(m1.ip, 6443), `m2 saw ${m1.ip}`);
});
