// A running cluster of three real kubelets, which talk straight to m1, and two real apiservers.
// The nodes are m1, which is a master, and the workers node1 and node2. The operator sits on node1's network.
import { once } from 'node:events';
import { dirname, join } from 'node:path';
import { stringify } from 'yaml';
import { until } from '../../support/wait.js';
import { InstallNode } from '../install/node.js';
import { startCluster } from '../lab/cluster.js';
import { PAUSE_IMAGE } from '../lab/image.js';
import { missingForNode } from '../lab/node.js';
import { LAB_PATH } from '../lab/programs.js';
import { run } from '../lab/run.js';

const DEADLINE_MS = 240_000;

export const eventually = (what, condition) =>
  until(() => condition().catch(() => false), what, DEADLINE_MS, 500);

async function kubeletKubeconfig({ dir, pki }, name, server) {
  const [cert, key] = ['crt', 'key'].map((kind) => join(dir, `${name}.${kind}`));
  await run('openssl', [
    ...'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'.split(' '),
    ...['-subj', `/O=system:nodes/CN=system:node:${name}`, '-out', cert, '-keyout', key],
    ...['-CA', pki.ca, '-CAkey', join(dirname(pki.ca), 'ca.key')],
    ...['-addext', 'basicConstraints=CA:FALSE', '-addext', 'extendedKeyUsage=clientAuth'],
  ]);
  const kubeconfig = {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'lab',
    contexts: [{ name: 'lab', context: { cluster: 'lab', user: name } }],
    clusters: [{ name: 'lab', cluster: { server, 'certificate-authority': pki.ca } }],
    users: [{ name, user: { 'client-certificate': cert, 'client-key': key } }],
  };
  // As kubeadm writes it.
  return stringify(kubeconfig, { indentSeq: false });
}

/** To a lab's node, the cluster is its own host and folder. */
async function makeNode(cluster, name, host) {
  const id = `${cluster.name}-${name}`;
  const view = {
    name: id,
    dir: join(cluster.dir, id),
    node: host,
    pki: cluster.pki,
    server: cluster.server,
    kubeconfig: (...args) => cluster.kubeconfig(...args),
    removeCgroupOnClose: (path) => cluster.removeCgroupOnClose(path),
  };
  const node = new InstallNode(view);
  node.write(
    '/etc/kubernetes/kubelet.conf',
    await kubeletKubeconfig(cluster, name, `https://${cluster.masters[0].address}`),
  );
  node.write('/var/lib/kubelet/config.yaml', node.read('/etc/kubernetes/kubelet.json'));
  node.write('/var/lib/kubelet/kubeadm-flags.env', `KUBELET_KUBEADM_ARGS=--hostname-override=${name}\n`);
  return Object.assign(node, { name, host, view });
}

export async function startFleet(t) {
  if (missingForNode()) throw new Error(missingForNode());
  const cluster = await startCluster({
    masters: 3,
    start: false,
    keyType: 'ecdsa',
    apiserverFlags: ['--allow-privileged'],
  });
  t.teardown(() => cluster.close());
  // The third master's host runs no apiserver, and is a worker.
  const [m1, m2, spare] = cluster.masters;
  const nodes = [
    await makeNode(cluster, 'node1', cluster.node),
    await makeNode(cluster, 'node2', spare),
    await makeNode(cluster, 'm1', m1),
  ];
  // m1's apiserver runs outside its node, so this is what shows `install` that the node is a master.
  const metadata = { name: 'kube-apiserver', namespace: 'kube-system' };
  const spec = { hostNetwork: true, containers: [{ name: 'stand-in', image: PAUSE_IMAGE }] };
  nodes[2].write(
    '/etc/kubernetes/manifests/kube-apiserver.yaml',
    stringify({ apiVersion: 'v1', kind: 'Pod', metadata, spec }),
  );
  await Promise.all([m1.start(), m2.start(), ...nodes.map((node) => node.start())]);

  const direct = cluster.kubeconfig('admin', `https://${m1.address}`);
  m2.spawn('kube-controller-manager', [
    `--kubeconfig=${direct}`,
    '--controllers=job,ttl-after-finished,garbagecollector,serviceaccount',
    '--leader-elect=false',
    '--secure-port=0',
  ]);
  const kubectl = (args, options) => cluster.kubectl(args, { via: m1, ...options });
  await eventually('three nodes that are Ready and list their images', async () => {
    const { items } = await m1.get('/api/v1/nodes');
    const isUp = ({ status }) =>
      status.images && status.conditions.some(({ type, status }) => type === 'Ready' && status === 'True');
    return items.filter(isUp).length === 3;
  });
  await eventually('a service account', () =>
    m1.get('/api/v1/namespaces/kube-system/serviceaccounts/default'),
  );
  await kubectl(['label', 'node', 'm1', 'node-role.kubernetes.io/control-plane=']);

  /** Starts `kubectl apilb`, from an unpacked archive. */
  function spawnFleet(args, { archive = nodes[0].path('/var/lib/v1'), kubeconfig = direct } = {}) {
    const env = { PATH: `${join(archive, 'bin')}:${LAB_PATH}`, KUBECONFIG: kubeconfig, TMPDIR: cluster.dir };
    const child = cluster.node.spawn('kubectl', ['apilb', ...args], {
      env,
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    let output = '';
    for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
    const ended = once(child, 'close').then(([code]) => {
      if (!args.includes('--json')) t.comment(`$ kubectl apilb ${args.join(' ')}\n${output}`);
      return { code, output };
    });
    return { child, ended, output: () => output };
  }

  const agents = async () =>
    (await m1.get('/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=apilb-fleet'))
      .items;
  return {
    cluster,
    nodes,
    m1,
    m2,
    kubectl,
    agents,
    spawnFleet,
    fleet: (...args) => spawnFleet(...args).ended,
  };
}
