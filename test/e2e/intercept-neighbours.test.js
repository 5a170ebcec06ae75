// `apilb intercept` among the node's other programs: nft of two versions, and proxies that act before it.
import { join } from 'node:path';
import t from 'tap';
import { BIN } from '../support/cli.js';
import { until } from '../support/wait.js';
import { BALANCER_CONFIG, ipv6Of, SERVICE, startPodLab } from './intercept-lab.js';
import { startBalancer } from './lab/balancer.js';
import { LAB_ROOT } from './lab/programs.js';

const SERVICES = Object.values(SERVICE);
const [OLD_NFT, NEW_NFT] = ['nft', join(LAB_ROOT, 'nft-new', 'nft')];

t.setTimeout(600_000);
const { cluster, request, watch, startIntercept, doctorSays } = await startPodLab(t, 1);
const { node, masters } = cluster;
await startBalancer(cluster, node, `${BALANCER_CONFIG}backends: [m1]`);

const rulesetBy = (nft) => node.run(nft, ['--stateless', '--terse', 'list', 'ruleset']);
const undo = () => node.run(process.execPath, [BIN, 'intercept', '--undo']);

/** No kube-proxy runs, so a request to a Service passes only through apilb. */
async function intercepting(t) {
  const children = SERVICES.map(startIntercept);
  const stop = async () => {
    for (const child of children) child.kill();
    await Promise.all(children.map(({ exited }) => exited));
  };
  t.teardown(() => stop().then(() => node.run(NEW_NFT, ['flush ruleset'])));
  for (const child of children) await until(() => child.log().includes('intercepting:'), 'the rules');
  return stop;
}

const allPass = async () =>
  (await Promise.all(SERVICES.map((service) => request(service)))).every(({ ok }) => ok);

await t.test("both versions of nft read its rules, also where they replace a newer nft's", async (t) => {
  // What an earlier release left on a node with the newer nft.
  await node.run(NEW_NFT, ['table ip apilb { set lease { type ether_type; flags dynamic, timeout; }; }']);
  await node.run('ip', ['address', 'add', 'fd61:7069:6c62::6443', 'dev', 'lo', 'nodad']);
  await t.rejects(rulesetBy(OLD_NFT), { signal: 'SIGSEGV' }, 'such a set crashes the older one');

  await intercepting(t);
  t.ok(await allPass());
  for (const nft of [OLD_NFT, NEW_NFT]) {
    const ruleset = await rulesetBy(nft);
    t.match(
      ruleset,
      'ip daddr 10.98.0.1 tcp dport 443 meta protocol @lease counter dnat to 169.254.164.43:6444',
    );
    t.match(
      ruleset,
      'ip6 daddr fd98::1 tcp dport 443 meta protocol @lease counter dnat to [fd61:7069:6c62::6443]:6444',
    );
    t.match(await node.run(nft, ['--json', 'list', 'sets', 'ip']), '"lease"', 'as kube-proxy lists them');
  }
  t.notMatch(await node.run('ip', ['address']), 'fd61', 'no interface has its IPv6 address');
  t.notMatch(await node.run('ip', ['address', 'show', 'scope', 'global']), '169.254');
});

await t.test("it starts, stops and is undone beside a newer nft's set", async (t) => {
  await node.run(NEW_NFT, ['table inet other { set names { type ifname; elements = { "a" }; }; }']);
  const before = await rulesetBy(NEW_NFT);
  const stop = await intercepting(t);
  t.ok(await allPass());
  await stop();
  t.notMatch(
    await node.run(NEW_NFT, ['list', 'set', 'ip', 'apilb', 'lease']),
    'elements',
    'the lease has ended',
  );
  await undo();
  t.equal(await rulesetBy(NEW_NFT), before);
  t.match(await doctorSays(), [/^it is off/]);
});

/** Stands for a CNI's own proxy, which sends the Services' connections straight to the master. */
const proxyFirst = (hook) =>
  node.run(OLD_NFT, [
    `table inet cni {
      chain first {
        type nat hook ${hook} priority -150;
        ip daddr ${SERVICE.IPv4} tcp dport 443 dnat ip to ${masters[0].ip}:6443
        ip6 daddr ${SERVICE.IPv6} tcp dport 443 dnat ip6 to [${ipv6Of(masters[0])}]:6443
      }
      chain out { type nat hook postrouting priority 100; oifname eth0 masquerade; }
    }`,
  ]);

await t.test('doctor judges by where connections arrive', async (t) => {
  await intercepting(t);
  // The earlier requests' sockets would count as pods that have just been connected.
  await until(
    async () => !/10\.97\.0\.2|fd97::2/.test(await node.run('ss', ['-Htan'])),
    'old sockets to go',
    90_000,
    500,
  );
  const twice = (pattern) => [pattern, pattern];

  await proxyFirst('prerouting');
  for (const service of SERVICES) await watch(t, service);
  t.match(
    await doctorSays(),
    twice(/arrive at apilb, but no pod is connected/),
    "where pods' packets are taken first",
  );

  await node.run(OLD_NFT, ['delete table inet cni']);
  for (const service of SERVICES) await watch(t, service);
  t.match(await doctorSays(), [/^it is in effect.*10\.97\.0\.2/, /^it is in effect.*fd97::2/]);

  await proxyFirst('output');
  t.match(
    await doctorSays(),
    twice(/^it isn't in effect: a connection to \S+ did not arrive at apilb/),
    'where every new socket is',
  );
});

t.test('without privilege, it says what it needs', async (t) => {
  const command = ['--bounding-set=-net_admin', process.execPath, BIN, 'intercept', SERVICE.IPv4];
  await t.rejects(node.run('setpriv', command), { stderr: /intercept needs root, with CAP_NET_ADMIN/ });
});
