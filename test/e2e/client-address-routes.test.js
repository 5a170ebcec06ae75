// The routes and the privilege of clientAddress: keep. The master is a stand-in that says whom it sees.
import t from 'tap';
import { sleep } from '../support/wait.js';
import { addIpv6, startKeeper, stop } from './client-address-lab.js';
import { startCluster } from './lab/cluster.js';
import { until } from './lab/wait.js';

const cluster = await startCluster({ masters: 1, start: false, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
const {
  node: client,
  masters: [host],
} = cluster;
for (const each of [client, host]) await addIpv6(each);
const sh = (script) => host.run('sh', ['-ec', script]);
await sh(
  'ip rule add priority 64 from 192.0.2.1 lookup 7; ip route add local default dev lo table 7; nft add table ip other',
);
// The kernel adds a link-local address in its own time.
const network = () => sh('ip rule; ip -6 rule; ip route show table all | grep -v fe80; nft list ruleset');
const untouched = await network();

async function start(t, bind, config, capability) {
  const script = `require('http').createServer({ keepAliveTimeout: 0 }, (request, out) => out.end(request.socket.remoteAddress.replace('::ffff:', ''))).listen(6443, '${bind}')`;
  const master = host.spawn(process.execPath, ['-e', script]);
  t.teardown(() => stop(master));
  const address = bind === '::' || bind === '0.0.0.0' ? host.ip : bind.includes(':') ? `[${bind}]` : bind;
  return startKeeper(
    t,
    cluster,
    host,
    { listen: '[::]:6444', backends: [address], healthCheck: { type: 'http' }, ...config },
    capability,
  );
}

const seen = (address = host.ip) => client.run('curl', ['-sSf', '-m30', `http://${address}:6444`]);
/** A connection that stays open. The function that it gives asks over it once more. */
async function hold(t, address = host.ip) {
  const script = `const socket = require('net').connect(6444, '${address}'); process.stdin.pipe(socket).pipe(process.stdout)`;
  const child = client.spawn(process.execPath, ['-e', script], { stdio: 'pipe' });
  t.teardown(() => stop(child));
  let output = '';
  child.stdout.on('data', (chunk) => (output += chunk));
  async function ask() {
    output = '';
    child.stdin.write('GET / HTTP/1.1\r\nHost: a\r\n\r\n');
    return (await until(() => /\r\n\r\n(.+)/.exec(output), 'an answer'))[1];
  }
  await ask();
  return Object.assign(ask, { close: () => stop(child) });
}

for (const [bind, address, expected] of [
  ['0.0.0.0', host.ip, client.ip],
  ['::', host.ip6, client.ip6],
  [host.ip, host.ip, client.ip],
  [host.ip6, host.ip6, client.ip6],
  ['127.0.0.1', host.ip, client.ip],
]) {
  t.test(`bound to ${bind}: what is deleted is put back, and turning it off leaves nothing`, async (t) => {
    const balancer = await start(t, bind);
    const url = address.includes(':') ? `[${address}]` : address;
    await balancer.keeping();
    const ask = await hold(t, address);
    const installed = await network();
    const ip = address.includes(':') ? 'ip -6' : 'ip';
    const deletions = [
      `${ip} rule delete table 16443`,
      `${ip} route flush table 16443`,
      `${ip} route delete local ${ip === 'ip' ? '169.254.164.44' : 'fd61:7069:6c62::6444'} table local`,
    ];
    for (const [index, deletion] of deletions.entries()) {
      await sh(deletion);
      t.ok(await seen(url), `a client is served after ${deletion}`);
      await balancer.shows(({ clientAddress }) => clientAddress.repairs > index);
      t.equal(await seen(url), expected);
      t.equal(await ask(), expected, 'an open connection lives on');
    }
    t.same((await network()).split('\n').sort(), installed.split('\n').sort());
    await balancer.reload({ clientAddress: 'hide' });
    t.not(await seen(url), expected);
    t.equal(await ask(), expected, 'the routes stay while they are needed');
    await ask.close();
    await until(async () => (await network()) === untouched, 'the routes to go', 30_000);
  });
}

t.test('turning it off leaves the routes to a successor that has kept connections', async (t) => {
  const first = await start(t, '0.0.0.0');
  await first.keeping();
  const ask = await hold(t);
  await first.reload({ clientAddress: 'hide' });
  const config = {
    listen: '[::]:6444',
    backends: [host.ip],
    healthCheck: { type: 'http' },
    clientAddress: 'hide',
  };
  const next = await startKeeper(t, cluster, host, config, '');
  await next.shows(({ connections }) => connections === 1);
  await sleep(2500);
  t.equal(await ask(), client.ip);
  await ask.close();
  await until(async () => (await network()) === untouched, 'the routes to go', 30_000);
});

t.test('a flushed nftables table is put back', async (t) => {
  const balancer = await start(t, host.ip);
  await balancer.keeping();
  await sh('nft flush table ip apilb-client-address');
  t.ok(await seen());
  await balancer.shows(({ clientAddress }) => clientAddress.repairs === 1);
  t.equal(await seen(), client.ip);
});

t.test('a table that is left from a master bound to one address is removed', async (t) => {
  const balancer = await start(t, '0.0.0.0');
  await balancer.keeping();
  t.equal(await seen(), client.ip);
  t.notMatch(await sh('nft list tables'), 'apilb');
});

for (const bind of ['0.0.0.0', host.ip]) {
  t.test(`a header's client needs no route, with the master on ${bind}`, async (t) => {
    const balancer = await start(t, bind, { acceptProxy: [client.ip] });
    await balancer.keeping();
    const claim = (address) =>
      client.run('bash', [
        '-c',
        `exec 3<>/dev/tcp/${host.ip}/6444; printf 'PROXY TCP4 ${address} 192.0.2.1 1 2\\r\\nGET / HTTP/1.0\\r\\n\\r\\n' >&3; tail -1 <&3`,
      ]);
    t.equal(await claim('203.0.113.7'), '203.0.113.7');
    t.equal(await claim('127.0.0.1'), host.ip, "it can't pass for loopback with the master either");
    t.match((await balancer.status()).clientAddress, { kept: 1, notKept: { address: 1 } });
  });
}

t.test("a firewall that drops the dial costs no request, and isn't held against the master", async (t) => {
  const balancer = await start(t, '0.0.0.0');
  await balancer.keeping();
  await sh(
    "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in ip daddr 169.254.164.44 drop'",
  );
  t.teardown(() => sh('nft delete table ip wall'));
  for (let i = 0; i < 3; i++) t.equal(await seen(), host.ip);
  t.match(await balancer.status(), {
    clientAddress: { kept: 0, notKept: { dial_failed: 3 } },
    backends: [{ state: 'ready' }],
  });
  t.match(balancer.log(), 'ETIMEDOUT');
});

for (const [reason, config, capability] of [
  ['no_privilege', {}, ''],
  ['engine', { engine: 'stream' }],
]) {
  t.test(`${reason}: clients are served as usual, and it says why`, async (t) => {
    const balancer = await start(t, '::', config, capability);
    t.equal(await seen(), host.ip);
    t.match((await balancer.status()).clientAddress, {
      problem: { reason },
      kept: 0,
      notKept: { [reason]: 1 },
    });
    t.match(balancer.log(), "clients' addresses are not kept");
  });
}
