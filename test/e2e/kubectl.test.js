import { randomBytes } from 'node:crypto';
import t from 'tap';
import { until } from '../support/wait.js';
import { startBalancer } from './lab/balancer.js';
import { startCluster } from './lab/cluster.js';

const TIMEOUT_MS = 600_000;
t.setTimeout(2 * TIMEOUT_MS);

async function writesAndReads(t, kubectl, prefix) {
  for (let i = 0; i < 5; i++) {
    await kubectl(['create', 'configmap', `${prefix}-${i}`, `--from-literal=n=${i}`]);
    t.equal(
      await kubectl(['get', 'configmap', `${prefix}-${i}`, '-o=jsonpath={.data.n}']),
      String(i),
      prefix,
    );
  }
}

t.test(
  'with only three ids configured, kubectl works until the last master',
  { timeout: TIMEOUT_MS },
  async (t) => {
    const cluster = await startCluster();
    t.teardown(() => cluster.close());
    const balancer = await startBalancer(cluster, cluster.node, 'backends: [m1, m2, m3]\n');
    const kubectl = (args, options) => cluster.kubectl(args, options);

    t.match(await balancer.status(), {
      engine: 'splice',
      listen: ['127.0.0.1:6444'],
      backends: cluster.masters.map(({ name, address, ip }) => ({ name, address, resolved: [ip] })),
    });
    await writesAndReads(t, kubectl, 'three-masters');
    await until(async () => {
      await kubectl(['get', 'namespaces']);
      return (await balancer.status()).backends.every(({ bytes }) => bytes.received > 0);
    }, 'every master to serve kubectl');

    const filler = randomBytes(700_000).toString('base64');
    const large = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'large' }, data: { filler } };
    await kubectl(['create', '--validate=false', '-f-'], { input: JSON.stringify(large) });
    const readsLarge = async () =>
      (await kubectl(['get', 'configmap', 'large', '-o=jsonpath={.data.filler}'])) === filler;
    // Whether a flow is thick enough to be spliced depends on scheduling, so one try may not be.
    await until(async () => {
      if (!(await readsLarge())) throw new Error('the large object came back changed');
      return (await balancer.status()).backends.some(({ bytes }) => bytes.spliced > 0);
    }, 'some bytes to be spliced');

    await Promise.all(cluster.masters.slice(0, 2).map((master) => master.stop()));
    await writesAndReads(t, kubectl, 'one-master');
    t.ok(await readsLarge(), 'a large object arrives whole from the last master');
    const states = async () => (await balancer.status()).backends.map(({ state }) => state).join();
    await until(async () => (await states()) === 'down,down,ready', 'the status to show both losses');
  },
);

t.test(
  'with the balancer on 6443 everywhere, nodes and users outlive two masters',
  { timeout: TIMEOUT_MS },
  async (t) => {
    const cluster = await startCluster({ apiPort: 6444, balancerPort: 6443 });
    t.teardown(() => cluster.close());
    const [m1, m2] = cluster.masters;
    const config = (listen) => `listen: ${listen}:6443\nbackendPort: 6444\nbackends: [m1, m2, m3]\n`;
    await Promise.all([
      startBalancer(cluster, cluster.node, config('127.0.0.1')),
      ...cluster.masters.map((master) => startBalancer(cluster, master, config('0.0.0.0'))),
    ]);
    const callers = {
      worker: (args) => cluster.kubectl(args),
      user: (args) => cluster.kubectl(args, { via: { ip: m1.ip, port: 6443 } }),
      master: (args) => m1.run('kubectl', [`--kubeconfig=${cluster.kubeconfig()}`, ...args]),
    };

    for (const [name, kubectl] of Object.entries(callers)) await writesAndReads(t, kubectl, `${name}-before`);
    await Promise.all([m1.stop(), m2.stop()]);
    for (const [name, kubectl] of Object.entries(callers)) await writesAndReads(t, kubectl, `${name}-after`);
  },
);
