// The manual's floating address, with a real keepalived on two hosts.
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { fromManual } from '../support/manual.js';
import { sleep, until } from '../support/wait.js';
import { startBalancer } from './lab/balancer.js';
import { startCluster } from './lab/cluster.js';

const FLOATING = '10.99.0.200';
const OWN_NAMESPACES = ['--mount', '--ipc', '--uts', '--pid', '--fork', '--kill-child', '--mount-proc'];
/** Leaves keepalived nothing to change but its host's network. */
const CONFINE = `mount -t tmpfs run /run
  for path in /proc/sys /proc/sysrq-trigger; do [ ! -e $path ] || mount --bind -o ro $path $path; done
  for path in /sys /dev /; do mount -o remount,bind,ro $path; done
  exec setpriv --bounding-set=-all,+net_admin,+net_raw,+net_bind_service,+setuid,+setgid,+kill "$0" "$@"`;
const recipe = (text) => fromManual('cluster.md', text).replaceAll('192.0.2.10', FLOATING);

t.setTimeout(600_000);
const cluster = await startCluster({ masters: 2, start: false, keyType: 'ecdsa' });
t.teardown(() => cluster.close());

const sick = join(cluster.dir, 'sick');

/** Each balancer's only backend answers with the host's name, which shows who has the address. While `sick` exists, it is unready. */
async function startHost(host) {
  const server = `require('http').createServer(({ url }, out) => out.writeHead(url === '/readyz' && require('fs').existsSync('${sick}') ? 500 : 200).end('${host.name}')).listen(6443, '127.0.0.1')`;
  const startBackend = () => host.spawn(process.execPath, ['-e', server]);
  const backend = startBackend();
  const backends = 'backends: [127.0.0.1]\nhealthCheck: { type: http }';
  const balancer = await startBalancer(
    cluster,
    host,
    recipe('freeBind: true').replace(/^backends.*/, backends),
  );
  const file = join(cluster.dir, `${host.name}-keepalived.conf`);
  writeFileSync(file, recipe('vrrp_instance'));
  const keepalived = ['keepalived', '--vrrp', '--dont-fork', '--log-console', '--no-syslog', '-f', file];
  host.spawn('unshare', [...OWN_NAMESPACES, 'sh', '-ec', CONFINE, ...keepalived], {
    log: `${host.name}-vrrp`,
  });
  return { name: host.name, backend, startBackend, balancer };
}

const servedBy = () => cluster.node.run('curl', ['-sSm2', `http://${FLOATING}:6444`]).catch(() => '');
const holder = (...hosts) =>
  until(
    async () => {
      const name = await servedBy();
      return hosts.find((host) => host.name === name);
    },
    `${hosts.map(({ name }) => name).join(' or ')} to have the address`,
    90_000,
    250,
  );

await t.test('the address is always on the best balancer', { timeout: 500_000 }, async (t) => {
  const hosts = await Promise.all(cluster.masters.map(startHost));
  await holder(...hosts);
  // If both hosts claimed the address at first, this lets them settle it.
  await sleep(3000);
  const first = await holder(...hosts);
  const second = hosts.find((host) => host !== first);

  first.backend.kill();
  t.equal(await holder(second), second, 'it leaves a balancer that has no usable master');

  first.startBackend();
  await first.balancer.allReady();
  await sleep(7000);
  t.equal((await holder(...hosts)).name, second.name, 'it stays when that balancer is ready again');

  writeFileSync(sick, '');
  for (const { balancer } of hosts) await until(async () => !(await balancer.status()).ready);
  await sleep(8000);
  const keeper = await holder(...hosts);
  t.notOk((await keeper.balancer.status()).ready, 'it still serves while every master is unready');
  rmSync(sick);

  const other = hosts.find((host) => host !== keeper);
  keeper.balancer.stop();
  t.equal(await holder(other), other, 'it leaves a balancer that was killed');
});
