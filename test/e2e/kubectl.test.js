// One cluster with the balancer on 6443 everywhere, which loses two of its three masters.
import t from 'tap';
import { until } from './lab/wait.js';
import { startBalancer } from './lab/balancer.js';
import { startCluster } from './lab/cluster.js';
import { writesAndReads } from './lab/kubectl.js';
import { startWriters } from './lab/load.js';

const options = { timeout: 600_000 };
t.setTimeout(3 * options.timeout);

const cluster = await startCluster({
  apiPort: 6444,
  balancerPort: 6443,
  keyType: 'ecdsa',
  // A real one is about 70 s. A drain pauses while the other masters are slow, as on a busy test machine.
  apiserverFlags: ['--shutdown-delay-duration=10m'],
});
t.teardown(() => cluster.close());
const [m1, m2] = cluster.masters;
const config = (listen) => `listen: ${listen}:6443\nbackendPort: 6444\nbackends: [m1, m2, m3]\n`;
const [balancer] = await Promise.all([
  startBalancer(cluster, cluster.node, config('127.0.0.1')),
  ...cluster.masters.map((master) => startBalancer(cluster, master, config('0.0.0.0'))),
]);
const callers = Object.entries({
  worker: (args) => cluster.kubectl(args),
  user: (args) => cluster.kubectl(args, { via: { ip: m1.ip, port: 6443 } }),
  master: (args) => m1.run('kubectl', [`--kubeconfig=${cluster.kubeconfig()}`, ...args]),
});

await t.test('kubectl works on a worker, on a master and from outside', options, async (t) => {
  for (const [name, kubectl] of callers) await writesAndReads(t, kubectl, `${name}-before`);
});

let leaving;

await t.test('writers leave a master that shuts down, each between two requests', options, async (t) => {
  const writers = await startWriters(cluster);
  t.teardown(writers.stop);
  const busiest = await until(async () => {
    const { connections, backends } = await balancer.status();
    return connections === 12 && backends.toSorted((a, b) => b.connections - a.connections)[0];
  }, 'every writer to connect');
  leaving = cluster.masters.find(({ name }) => name === busiest.name);

  const since = Date.now();
  leaving.signal('SIGTERM');
  const empty = async () => (await balancer.backend(leaving.name)).connections === 0;
  await until(empty, 'the writers to move', 480_000);
  const movedMs = Date.now() - since;
  const { count, failures, crossed } = await writers.stop();

  t.strictSame(failures, [], 'no write is cut');
  t.ok(crossed <= 1, `${crossed} began just as their connection closed`);
  t.ok(leaving.running, 'they moved while it still served');
  t.ok((await balancer.closed('drained')) >= busiest.connections, 'the balancer moved them');
  t.comment(`${busiest.connections} writers had moved after ${movedMs} ms; ${count} writes in all`);
});

await t.test('they all outlive two masters', options, async (t) => {
  await Promise.all([m1.stop(), (leaving === m1 ? m2 : leaving).stop()]);
  for (const [name, kubectl] of callers) await writesAndReads(t, kubectl, `${name}-after`);
});
