// `kubectl apilb` on three real kubelets and two real apiservers. Each step builds on the one before.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { RIGHTS } from '../../src/fleet/rights.ts';
import { eventually, startFleet } from './fleet/lab.js';
import { variantOf } from './install/archive.js';
import { startWatch } from './lab/kubectl.js';
import { stepsOf } from './lab/pods.js';

const MASTERS = ['--backend=m1', '--backend=m2'];
const PATIENT = '--node-timeout=60s';
const MANIFEST = '/etc/kubernetes/manifests/apilb.yaml';
// As a backup, m2 leaves every connection to m1 until that is drained. And no stall of a busy machine counts against m1.
const CONFIG = `backends: [m1, {address: m2, backup: true}]
healthCheck: {timeout: 60s, overdue: 60s, fall: 100}
timeouts: {drain: 4s, evict: off}
`;

t.setTimeout(1_500_000);
const { cluster, nodes, m1, kubectl, agents, fleet, spawnFleet } = await startFleet(t);
const [node1, node2] = nodes;
const step = stepsOf(t);
const config = join(cluster.dir, 'config.yaml');
const create = (...items) =>
  kubectl(['create', '-f-'], { input: JSON.stringify({ apiVersion: 'v1', kind: 'List', items }) });
const visited = ({ output }) => [...output.matchAll(/^Working on (.*)/gm)].map(([, names]) => names);

/** Each command runs as a user who has the rights that the manual lists for it, and no others. */
const as = (user) => [`--as=${user}`, PATIENT];
function grant(user, { verbs, resource, group = '', namespace, name }, index) {
  const [kind, apiGroup] = [namespace ? 'Role' : 'ClusterRole', 'rbac.authorization.k8s.io'];
  const head = { apiVersion: `${apiGroup}/v1`, metadata: { name: `${user}-${index}`, namespace } };
  const roleRef = { apiGroup, kind, name: head.metadata.name };
  return [
    {
      ...head,
      kind,
      rules: [{ verbs, apiGroups: [group], resources: [resource], resourceNames: name && [name] }],
    },
    { ...head, kind: `${kind}Binding`, roleRef, subjects: [{ apiGroup, kind: 'User', name: user }] },
  ];
}
const status = async () =>
  JSON.parse((await fleet(['status', '--json', ...as('status')])).output.replace(/^Asked.*\n/gm, ''));

const kubeconfig = `apiVersion: v1\nkind: Config\nclusters:\n- name: ""\n  cluster:\n    server: https://${m1.address}\n`;
const configMap = (namespace, name, data) => ({
  apiVersion: 'v1',
  kind: 'ConfigMap',
  metadata: { namespace, name },
  data,
});
const sharedKubeconfigs = async () => [
  (await m1.get('/api/v1/namespaces/kube-system/configmaps/kube-proxy')).data['kubeconfig.conf'],
  (await m1.get('/api/v1/namespaces/kube-public/configmaps/cluster-info')).data.kubeconfig,
];
await create(
  ...Object.entries(RIGHTS).flatMap(([user, rights]) =>
    rights.flatMap((right, index) => grant(user, right, index)),
  ),
  configMap('kube-system', 'kube-proxy', { 'kubeconfig.conf': kubeconfig }),
  configMap('kube-public', 'cluster-info', { kubeconfig }),
  // No controller runs it.
  {
    apiVersion: 'apps/v1',
    kind: 'DaemonSet',
    metadata: { namespace: 'kube-system', name: 'kube-proxy' },
    spec: {
      selector: { matchLabels: { app: 'proxy' } },
      template: {
        metadata: { labels: { app: 'proxy' } },
        spec: { containers: [{ name: 'proxy', image: 'localhost/none' }] },
      },
    },
  },
);
const clean = await Promise.all(nodes.map((node) => node.snapshot()));
const watches = [];
let changes = 0;

async function watchesGoOn(t) {
  const name = `change-${++changes}`;
  await kubectl(['create', 'configmap', name]);
  for (const watch of watches) t.ok(await watch.sees(name), 'a watch goes on');
}

await step('before an install, status says so, and a refusal or a dry run changes nothing', async (t) => {
  t.match(await fleet(['status', ...as('status')]), { code: 3, output: /No balancer on m1, node1, node2/ });
  t.match(await fleet(['move', ...as('move')]), { code: 1, output: /every node needs a balancer/ });
  t.match(await fleet(['install', ...MASTERS, ...as('drain')]), {
    code: 1,
    output: /you may not: patch nodes/,
  });
  t.match(await fleet(['install', ...MASTERS, '--dry-run', ...as('install')]), {
    code: 0,
    output: /first node1\n +then the other workers.*node2\n +then the masters, one at a time: m1/,
  });
  t.same(await agents(), []);
});

await step('an install that fails stops at the first node, and says how that was left', async (t) => {
  const result = await fleet(['install', ...MASTERS, '--memory=1Mi', ...as('install')]);
  t.match(result, { code: 1, output: /node1: failed.*--memory: expected.*Nothing was changed on the node/s });
  t.same(visited(result), ['node1']);
  t.equal(await node1.snapshot(), clean[0]);
  t.same(await agents(), []);
});

await step('Ctrl-C lets the node that has begun finish, and the next run carries on', async (t) => {
  writeFileSync(config, CONFIG);
  const command = ['install', `--config=${config}`, ...as('install')];
  const first = spawnFleet(command);
  await eventually('the install to begin', async () => node1.read(MANIFEST));
  first.child.kill('SIGINT');
  t.match(await first.ended, { code: 1, output: /node1: done.*1 done, 0 failed, 2 untouched/s });
  t.same(await agents(), []);
  watches.push(await startWatch(node1.view));

  const second = await fleet(command);
  t.equal(second.code, 0);
  t.same(visited(second), ['node2', 'm1']);
  for (const node of nodes) t.same(await node.kubeletPorts(), [6444], node.name);
  t.match(await status(), {
    ok: true,
    serving: 3,
    masters: [{ views: [{ state: 'ready', nodes: { length: 3 } }] }],
  });
  t.match(await fleet(command), { code: 0, output: /Up to date already: 3 nodes.\nNothing to change/ });
});

await step('an upgrade through a balancer cuts no watch', async (t) => {
  const archive = join(cluster.dir, 'v2');
  await variantOf(node1.path('/var/lib/v1'), archive, '');
  watches.push(...(await Promise.all(nodes.slice(1).map((node) => startWatch(node.view)))));
  const before = await status();
  const result = await fleet(['install', '--min-probe-interval=2s', ...as('install')], {
    archive,
    kubeconfig: cluster.kubeconfig(),
  });
  t.equal(result.code, 0);
  t.same(visited(result), ['node1', 'node2', 'm1']);
  const after = await status();
  t.match(after, { ok: true, serving: 3, configHash: before.configHash });
  t.not(after.version, before.version);
  t.equal(JSON.parse(await node2.shell('apilb status --json')).probeIntervalMs, 2000);
  await watchesGoOn(t);
});

await step("a drain empties the master that carries the operator's own connection", async (t) => {
  const through = { kubeconfig: cluster.kubeconfig() };
  await node1.shell('apilb drain m2');
  t.match(await fleet(['drain', 'm1', ...as('drain')], through), {
    code: 1,
    output: /last usable master of node1/,
  });
  await node1.shell('apilb undrain m2');

  const drained = await fleet(['drain', 'm1', '--wait', ...as('drain')], through);
  t.match(drained, {
    code: 0,
    output: /on 3 nodes, for 4h.*m1 has no connections/s,
  });
  const [{ until }] = JSON.parse(await node2.shell('apilb status --json')).drains;
  t.ok(Math.abs(Date.parse(until) - Date.now() - 4 * 3_600_000) < 600_000, 'it ends in 4 h');
  t.match(
    (await status()).masters.find(({ name }) => name === 'm1'),
    { connections: 0, views: [{ drained: true }] },
  );
  t.match(await fleet(['undrain', 'm1', ...as('drain')], through), {
    code: 0,
    output: /undrained on 3 nodes/,
  });
  t.same(JSON.parse(await node2.shell('apilb status --json')).drains, []);
  await Promise.all(watches.map((watch) => watch.ended()));
});

await step(
  'a rollback with a new config reaches only the selected node, and status shows that',
  async (t) => {
    writeFileSync(config, `${CONFIG}maxConnections: 999\n`);
    const result = await fleet([
      'install',
      `--config=${config}`,
      '-l',
      'kubernetes.io/hostname=node2',
      ...as('install'),
    ]);
    t.same([result.code, visited(result)], [0, ['node2']]);
    t.match(JSON.parse(await node2.shell('apilb status --json')), {
      maxConnections: 999,
      probeIntervalMs: 2000,
    });
    t.match(await fleet(['status', ...as('status')]), { code: 3, output: /Another configHash on node2/ });
  },
);

await step('kube-proxy and cluster-info move onto apilb, and back', async (t) => {
  t.match(await fleet(['move', ...as('move')]), { code: 0, output: /kube-proxy is restarting/ });
  t.match(await sharedKubeconfigs(), [
    /server: https:..127.0.0.1:6444\n +tls-server-name: api.infra.local/,
    /server: https:..api.infra.local:6444\n$/,
  ]);
  t.match(await fleet(['uninstall', ...as('install')]), { code: 1, output: /move --undo/ });
  t.equal((await fleet(['move', '--undo', ...as('move')])).code, 0);
  t.same(await sharedKubeconfigs(), [kubeconfig, kubeconfig]);
});

await step('when a run is killed outright, its node finishes and the cluster deletes its pod', async (t) => {
  const killed = spawnFleet(['uninstall', ...as('install')]);
  await eventually(
    'the uninstall to begin',
    async () => !node1.read('/etc/kubernetes/kubelet.conf').includes('6444'),
  );
  killed.child.kill('SIGKILL');
  await killed.ended;
  t.equal((await agents()).length, 1);
  // As if its minute had passed.
  await kubectl([
    '--namespace=kube-system',
    'patch',
    'job/apilb-fleet',
    '--patch={"spec":{"activeDeadlineSeconds":1}}',
  ]);
  await eventually('the pod to go', async () => (await agents()).length === 0);
  t.equal(await node1.snapshot(), clean[0]);
});

await step('uninstall leaves every node as it was', async (t) => {
  t.equal((await fleet(['uninstall', ...as('install')])).code, 0);
  t.same(await Promise.all(nodes.map((node) => node.snapshot())), clean);
  t.notMatch(
    await kubectl(['get', 'nodes,jobs', '--all-namespaces', '--output=yaml']),
    /apilb(\/installed|-fleet)/,
  );
});
