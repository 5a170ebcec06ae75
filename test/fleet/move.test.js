import { startCluster, test } from './helpers.js';
import { backend, healthy, workers } from './stand-in.js';

const PROXY = '/api/v1/namespaces/kube-system/configmaps/kube-proxy';
const INFO = '/api/v1/namespaces/kube-public/configmaps/cluster-info';
const DAEMON_SET = '/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy';
const KUBECONFIG = 'clusters:\n- cluster:\n    server: https://m1.infra.local:6443\n  name: default\n';

async function start(t, nodes) {
  const cluster = await startCluster(t, nodes);
  const metadata = { resourceVersion: '1', annotations: {} };
  cluster.objects
    .set(PROXY, { metadata, data: { 'kubeconfig.conf': KUBECONFIG, 'config.conf': 'mode: nftables' } })
    .set(INFO, { metadata, data: { kubeconfig: KUBECONFIG } })
    .set(DAEMON_SET, { metadata, spec: { template: { metadata } } });
  return Object.assign(cluster, { before: structuredClone(cluster.objects) });
}

test('it moves both, restarts kube-proxy once, and undoes all of that with no balancer left', async (t) => {
  const nodes = workers(2);
  nodes[1].status.listen = ['0.0.0.0:6444'];
  const { fleet, objects, before } = await start(t, nodes);
  t.match(await fleet('move', '--dry-run'), {
    code: 0,
    stdout: /Would move kube-proxy.*\nWould move cluster-info/,
  });
  t.strictSame(objects, before);
  t.match(await fleet('move'), { code: 0, stdout: 'kube-proxy is restarting' });
  t.match(
    objects.get(PROXY).data['kubeconfig.conf'],
    'https://127.0.0.1:6444\n    tls-server-name: kubernetes.default.svc\n',
  );
  t.equal(objects.get(INFO).data.kubeconfig, KUBECONFIG.replace('m1', 'api').replace('6443', '6444'));
  t.notMatch((await fleet('move')).stdout, /Moved|restarting/);
  t.match(await fleet('uninstall'), {
    code: 1,
    stderr: 'kube-proxy and cluster-info; run "apilb fleet move --undo"',
  });
  for (const node of nodes) node.status = undefined;
  t.match(await fleet('move', '--undo'), { code: 0, stdout: 'kube-proxy is restarting' });
  t.strictSame(objects, before);
});

test('it refuses while any node lacks a working balancer, or they listen on different ports', async (t) => {
  const nodes = workers(2);
  const { fleet, objects, before } = await start(t, nodes);
  for (const fault of [{ status: undefined }, { ready: false }, { status: healthy({ ready: false }) }]) {
    Object.assign(nodes[1], { ready: true, status: healthy() }, fault);
    t.match(await fleet('move'), { code: 1, stdout: /^ {2}w2: /m, stderr: 'nothing was moved' });
  }
  nodes[1].status = healthy({ listen: ['127.0.0.1:7443'] });
  t.match(await fleet('move'), { code: 1, stderr: 'share no port' });
  t.strictSame(objects, before);
});

test("cluster-info stays if one master's certificate would fail a join", async (t) => {
  const backends = [backend('m1'), backend('m2', { certificateNames: ['kubernetes.default.svc'] })];
  const { fleet, objects, before } = await start(t, [{ name: 'w1', status: healthy({ backends }) }]);
  t.match(await fleet('move'), {
    code: 1,
    stdout: /Moved kube-proxy.*cluster-info stays.*add api.infra.local/s,
  });
  t.strictSame(objects.get(INFO), before.get(INFO));
});

test('an edit that somebody makes meanwhile is not overwritten', async (t) => {
  const cluster = await start(t, workers(1));
  const edited = {
    metadata: { resourceVersion: '2' },
    data: { 'kubeconfig.conf': `${KUBECONFIG}# edited\n` },
  };
  cluster.intercept = ({ method }) => method === 'PATCH' && cluster.objects.set(PROXY, edited);
  t.match(await cluster.fleet('move'), { code: 1, stderr: 'has been modified' });
  t.strictSame(cluster.objects.get(PROXY), edited);
});
