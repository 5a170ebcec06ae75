// `apilb intercept` beside a real kube-proxy, for an IPv4 and an IPv6 Service at once.
import t from 'tap';
import { BIN } from '../support/cli.js';
import { sleep, until } from '../support/wait.js';
import { BALANCER_CONFIG, ipv6Of, SERVICE, startPodLab } from './intercept-lab.js';
import { startBalancer } from './lab/balancer.js';
import { KubeNode, missingForNode } from './lab/node.js';

const SERVICES = Object.values(SERVICE);
/** Longer than the lease. The kernel ends that, so a slow machine can't make it last. */
const LAPSE_MS = 4000;
/** Together they outlast the lease, so they also show that it is renewed. */
const FROZEN = { requests: 30, gapMs: 150 };

t.setTimeout(900_000);
if (missingForNode()) throw new Error(missingForNode());
const { cluster, pod, request, watch, startIntercept, doctorSays } = await startPodLab(t, 2);
const { node, masters } = cluster;

const eventually = (condition, what) => until(condition, what, 120_000, 200);
const apilb = (...args) => node.run(process.execPath, [BIN, ...args]);
const ruleset = () => node.run('nft', ['--stateless', 'list', 'ruleset']);

/** The `kubernetes` Service has one family, so a second Service stands for that of an IPv6 cluster. */
function createObjects() {
  const addresses = [node.ip, ipv6Of(node)].map((address) => ({ type: 'InternalIP', address }));
  const items = [
    { apiVersion: 'v1', kind: 'Node', metadata: { name: 'node1' }, status: { addresses } },
    {
      apiVersion: 'v1',
      kind: 'Service',
      metadata: { name: 'six' },
      spec: { ipFamilies: ['IPv6'], clusterIP: SERVICE.IPv6, ports: [{ name: 'https', port: 443 }] },
    },
    {
      apiVersion: 'discovery.k8s.io/v1',
      kind: 'EndpointSlice',
      metadata: { name: 'six', labels: { 'kubernetes.io/service-name': 'six' } },
      addressType: 'IPv6',
      endpoints: masters.map((master) => ({ addresses: [ipv6Of(master)] })),
      ports: [{ name: 'https', port: 6443 }],
    },
  ];
  const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  return cluster.kubectl(['create', '--validate=false', '-f', '-'], { input });
}

/** It runs in place of the kubelet, where the rest of the machine is read-only. */
async function startKubeProxy() {
  await createObjects();
  const flags = [
    `--kubeconfig=${cluster.kubeconfig()}`,
    '--proxy-mode=nftables --masquerade-all --oom-score-adj=0 --conntrack-max-per-core=0',
    '--conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0',
  ];
  const confined = new KubeNode(cluster);
  confined.write('/etc/protocols', 'tcp 6 TCP\nudp 17 UDP\n');
  confined.write('/etc/kube-proxy.sh', `exec kube-proxy ${flags.join(' ')}\n`);
  confined.boot([], '/etc/kube-proxy.sh');
  await eventually(async () => {
    if (!confined.running) throw new Error(`kube-proxy exited:\n${confined.logTails()}`);
    const rules = await ruleset();
    return masters.every((master) => rules.includes(master.ip) && rules.includes(ipv6Of(master)));
  }, "kube-proxy's rules for every master");
}

/** Which way a request to each Service goes, or why it failed. */
async function paths(client = pod) {
  const total = async () =>
    (await balancer.status()).backends.reduce((sum, { connectionsTotal }) => sum + connectionsTotal, 0);
  const found = [];
  for (const service of SERVICES) {
    const before = await total();
    const { ok, stderr } = await request(service, client);
    found.push(ok ? ((await total()) > before ? 'apilb' : 'kube-proxy') : stderr);
  }
  return found.join();
}
const intercepted = (client) => eventually(async () => (await paths(client)) === 'apilb,apilb', 'apilb');

const balancer = await startBalancer(cluster, node, `${BALANCER_CONFIG}backends: [m1, m2]`);
await startKubeProxy();

await t.test('traffic follows intercept and leaves when it is killed, and the undo is whole', async (t) => {
  const state = async () => [
    await ruleset(),
    await node.run('ip', ['address', 'show', 'lo']),
    await node.run('ip', ['-6', 'route', 'show', 'table', 'local', 'dev', 'lo']),
  ];
  const before = await state();
  t.equal(await paths(), 'kube-proxy,kube-proxy');
  t.match(await doctorSays(), [/^it is off/]);

  const children = SERVICES.map(startIntercept);
  t.ok(await intercepted(pod), "a pod's traffic");
  t.ok(await intercepted(node), "the node's own");
  t.equal(
    (await ruleset()).replace(/^table ip6? apilb \{[^]*?^\}\n/gm, ''),
    before[0],
    'no other rule changes',
  );

  await apilb('intercept', '--undo');
  await intercepted();
  for (const child of children) await eventually(() => child.log().includes('putting it back'), 'the repair');

  for (const child of children) child.kill('SIGKILL');
  await sleep(LAPSE_MS);
  t.equal(await paths(), 'kube-proxy,kube-proxy');
  t.match(await doctorSays(), [/^it isn't in effect.*not running/, /^it isn't in effect/]);
  await apilb('intercept', '--undo');
  t.same(await state(), before);
});

await t.test("another Service's address is refused", async (t) => {
  const child = startIntercept('10.98.0.10');
  t.same(await child.exited, [2, null]);
  t.match(child.log(), "isn't in the apiserver's certificate");
  t.notMatch(await ruleset(), 'apilb');
});

await t.test('a stopped intercept hands new connections back at once, and open ones stay', async (t) => {
  const children = SERVICES.map(startIntercept);
  await intercepted();
  const { seen } = await watch(t, SERVICE.IPv4);
  for (const child of children) child.kill('SIGTERM');
  for (const child of children) t.same(await child.exited, [0, null]);
  t.equal(await paths(), 'kube-proxy,kube-proxy');
  await cluster.kubectl(['create', 'namespace', 'afterwards']);
  t.ok(await seen('afterwards'));
});

const running = SERVICES.map(startIntercept);

await t.test('with one master frozen, no request fails', async (t) => {
  await balancer.allReady();
  await intercepted();
  masters[0].signal('SIGSTOP');
  t.teardown(() => masters[0].signal('SIGCONT'));
  const requests = [];
  for (let i = 0; i < FROZEN.requests; i++) {
    requests.push(request(SERVICES[i % 2]));
    await sleep(FROZEN.gapMs);
  }
  const results = await Promise.all(requests);
  t.same(
    results.filter(({ ok }) => !ok),
    [],
  );
  t.comment(`the slowest took ${Math.max(...results.map(({ seconds }) => seconds))} s`);
});

await t.test('with apilb killed, traffic goes back to kube-proxy', async (t) => {
  await intercepted();
  const logged = running.map((child) => child.log().length);
  await balancer.stop();
  for (const [i, child] of running.entries())
    await eventually(() => child.log().includes('cannot reach apilb', logged[i]), 'intercept to notice');
  t.match(await Promise.all(SERVICES.map((service) => request(service))), [{ ok: true }, { ok: true }]);
});
