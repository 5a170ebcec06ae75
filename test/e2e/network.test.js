// What loopback can't show: a host without IPv6, clients from outside, and a peer that vanishes.
import { appendFileSync } from 'node:fs';
import t from 'tap';
import { startBalancer } from './lab/balancer.js';
import { startCluster } from './lab/cluster.js';
import { until } from './lab/wait.js';

const ECHO =
  "net.createServer((socket) => socket.on('error', () => {}).pipe(socket)).listen(7000, '127.0.0.1')";
const clients = (host, port, count) =>
  `for (let i = 0; i < ${count}; i++) net.connect(${port}, '${host}').on('error', () => {}).write('x')`;

const options = { timeout: 300_000 };
t.setTimeout(3 * options.timeout);

const cluster = await startCluster({ masters: 2, start: false });
t.teardown(() => cluster.close());

const subjects = [];
for (const [i, engine] of ['splice', 'stream'].entries()) {
  const host = cluster.masters[i];
  await host.run('sh', ['-c', 'f=/proc/sys/net/ipv6/conf/all/disable_ipv6; [ ! -e $f ] || echo 1 >$f']);
  appendFileSync(host.hostsFile, '::1 echo.infra.local\n127.0.0.1 echo.infra.local\n');
  host.spawn(process.execPath, ['-e', ECHO], { log: `${engine}-echo` });
  const config = `
engine: ${engine}
listen: ['localhost:6444', '${host.ip}:6444']
backends: ['echo:7000']
healthCheck: { type: tcp }
maxConnections: 10`;
  subjects.push({ engine, host, balancer: await startBalancer(cluster, host, config) });
}
const holds = (balancer, count) =>
  until(async () => (await balancer.status()).connections === count, `${count} connections`);

for (const { engine, host, balancer } of subjects) {
  await t.test(
    `${engine}: with no IPv6, localhost and a name with both kinds of address work`,
    options,
    async (t) => {
      t.match(await balancer.status(), {
        listen: ['127.0.0.1:6444', `${host.ip}:6444`],
        backends: [{ resolved: ['127.0.0.1', '::1'] }],
      });
    },
  );

  await t.test(
    `${engine}: outsiders can't take the connections that are kept for loopback`,
    options,
    async (t) => {
      cluster.node.spawn(process.execPath, ['-e', clients(host.ip, 6444, 30)], {
        log: `${engine}-outsiders`,
      });
      await until(async () => (await balancer.closed('shed')) === 21);
      host.spawn(process.execPath, ['-e', clients('127.0.0.1', 6444, 1)], { log: `${engine}-kubelet` });
      t.ok(await holds(balancer, 10));
    },
  );
}

await t.test(
  'clients that vanish with no FIN are freed by keepalive, and the quiet live one stays',
  options,
  async (t) => {
    await cluster.node.dropPackets();
    for (const { engine, balancer } of subjects) {
      await holds(balancer, 1);
      t.equal(await balancer.closed('client_reset'), 9, engine);
    }
  },
);
