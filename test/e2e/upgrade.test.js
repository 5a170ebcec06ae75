// Pods that are placed by hand replace each other and restart, on a real kubelet. Each step builds on the one before.
import { chmodSync, existsSync, readFileSync, rmSync, statSync } from 'node:fs';
import t from 'tap';
import { runCli } from '../support/cli.js';
import { startCluster } from './lab/cluster.js';
import { APILB_IMAGE, buildImages, PAUSE_IMAGE } from './lab/image.js';
import { startExec, startWatch } from './lab/kubectl.js';
import { startLoad } from './lab/load.js';
import { KubeNode, missingForNode } from './lab/node.js';
import { CONFIG, podsOn, socketsOf, stepsOf } from './lab/pods.js';
import { startScheduler } from './lab/scheduler.js';

const CA_FILE = '/etc/kubernetes/pki/ca.crt';

/** Something to exec into that outlives the balancer's pods. */
const SHELL_POD = {
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'shell' },
  spec: { hostNetwork: true, containers: [{ name: 'shell', image: PAUSE_IMAGE }] },
};

t.setTimeout(1_200_000);
if (missingForNode()) throw new Error(missingForNode());

const [images, cluster] = await Promise.all([buildImages(), startCluster({ masters: 2, keyType: 'ecdsa' })]);
t.teardown(() => cluster.close());
const [m1, m2] = cluster.masters;
const node = new KubeNode(cluster);
const step = stepsOf(t);
const { eventually, status, allReady, kubectl, servedBy, leaseRenewal, installPod, removePod } = podsOn(
  cluster,
  node,
);

/** Whether the process `pid`, and no other, carries the node's connections. */
async function carriesAll(pid) {
  const pids = (await socketsOf(cluster.node, 'established', 'sport = :6444')).flatMap(({ pids }) => pids);
  return pids.length > 0 && pids.every((each) => each === pid);
}

/** The process of each pod that is installed, by the pod's name. */
const pids = new Map();

/** The default probe takes a minute and a half to end a frozen pod. */
const withImpatientProbe = (manifest) =>
  manifest.replace('failureThreshold: 7', 'failureThreshold: 2').replace('Seconds: 15', 'Seconds: 1');

async function add(name, edit = (manifest) => manifest) {
  const { stdout } = await runCli(['manifest', '--image', APILB_IMAGE, '--name', name]);
  node.replace(`/etc/kubernetes/manifests/${name}.yaml`, edit(stdout));
  await takesOver(name);
}

/** Waits for the pod's new process, and for that to carry every connection. */
async function takesOver(name) {
  const known = [...pids.values()];
  const pid = await eventually(`${name} to listen`, async () =>
    (await socketsOf(cluster.node, 'listening', 'sport = :6444'))[0].pids.find(
      (each) => !known.includes(each),
    ),
  );
  pids.set(name, pid);
  await eventually(`${name} to carry every connection`, () => carriesAll(pid));
}

async function remove(name) {
  removePod(name);
  await eventually(`${name} to exit`, () => !existsSync(`/proc/${pids.get(name)}`));
  pids.delete(name);
}

let scheduler, watch, exec, load, opened;
let changes = 0;

/** The local address of every connection that the long-lived clients hold. A reconnect changes it. */
async function connections() {
  const all = await socketsOf(cluster.node, 'established', 'dport = :6444');
  return [scheduler, watch, exec].map(({ pid }) =>
    all
      .filter(({ pids }) => pids.includes(pid))
      .map(({ local }) => local)
      .sort(),
  );
}

async function nobodyNoticed(t) {
  const name = `change-${++changes}`;
  await kubectl(['create', 'configmap', name]);
  t.ok(await watch.sees(name), 'the watch goes on');
  t.ok(await exec.echoes(name), 'the exec session goes on');
  t.ok(await scheduler.renews(), 'the scheduler keeps its lease');
  t.match(await connections(), opened, 'none of them has reconnected');
}

await step('a scheduler, a watch and an exec session start through the pod', async (t) => {
  const data = (file) => readFileSync(file, 'base64');
  const { ca, node: credential } = cluster.pki;
  const server = { server: 'https://api.infra.local', 'certificate-authority-data': data(ca) };
  const user = { 'client-certificate-data': data(credential.cert), 'client-key-data': data(credential.key) };
  node.write('/etc/apilb/kubeconfig', JSON.stringify({ clusters: [{ cluster: server }], users: [{ user }] }));
  node.write(
    CONFIG,
    'backends: [m1, m2]\nkubeconfig: /etc/apilb/kubeconfig\ndiscovery: { kubernetes: true, interval: 5s }\ntimeouts: { drain: 20s }\n',
  );
  node.write('/etc/kubernetes/manifests/shell.yaml', JSON.stringify(SHELL_POD));
  node.boot(images.archives);
  await add('blue');
  await allReady(m1, m2);

  [scheduler, watch] = await Promise.all([
    startScheduler(cluster, cluster.node, () => cluster.masters.at(-1)),
    startWatch(cluster),
  ]);
  await eventually('the shell pod', () => kubectl(['exec', 'shell-node1', '--', 'id']));
  exec = await startExec(cluster, 'shell-node1');
  load = await startLoad(cluster);
  opened = await connections();
  t.ok(
    opened.every((each) => each.length > 0),
    'each holds a connection',
  );
});

await step('a second manifest takes the connections, and removing it gives them back', async (t) => {
  await add('green');
  await nobodyNoticed(t);
  await remove('green');
  t.ok(await eventually('blue to resume', () => carriesAll(pids.get('blue'))));
  await nobodyNoticed(t);
});

await step('an upgrade adds the new manifest and removes the old, and no request has failed', async (t) => {
  await add('green');
  await remove('blue');
  await nobodyNoticed(t);

  const { count, failures, slowestMs } = await load.stop();
  t.strictSame(failures, []);
  t.comment(`the slowest of ${count} requests took ${slowestMs} ms`);
});

await step('a failed upgrade to --kubelet-cert leaves the serving pod its state directory', async (t) => {
  const owners = () =>
    ['', 'last-good.json', 'control.sock'].map((name) => statSync(node.path(`/var/lib/apilb/${name}`)).uid);
  await installPod('root', '--name', 'root', '--kubelet-cert', '--listen', '127.0.0.1:7443');
  const standby = async () =>
    (await status()).standbys.find(({ reason }) => reason?.includes('clients are using'));
  await eventually('it to stand by', standby);
  removePod('root');
  await eventually('it to go', async () => !(await standby()));
  t.same(owners(), [65532, 65532, 65532]);
  await nobodyNoticed(t);
});

await step('drain --wait finishes when kubectl exec runs it through the master being drained', async (t) => {
  // With m2 drained, the next exec passes through m1, and undrains m2 before it drains m1.
  await inPod('apilb', 'drain', 'm2');
  t.match(
    await inPod('sh', '-c', 'apilb undrain m2 && apilb drain m1 --for 10m --wait'),
    /m1 is drained and has no connections but this command's own\n$/,
  );
  await inPod('apilb', 'undrain', 'm1');
});

let m3;

async function inPod(...command) {
  const exec = (...args) =>
    kubectl(['exec', '--namespace=kube-system', `${[...pids.keys()].at(-1)}-node1`, '--', ...args]);
  await eventually('exec', () => exec('id'));
  return exec(...command);
}

await step('after every master is replaced, an upgrade still finds the cluster', async (t) => {
  m3 = await cluster.addMaster({ listed: false });
  await allReady(m3);
  await Promise.all([m1.stop(), m2.stop()]);

  await add('blue', withImpatientProbe);
  t.equal(await servedBy(), m3.ip);
  t.ok(await scheduler.renews(), 'the scheduler keeps its lease');
  await scheduler.stop();
});

await step('a frozen pod is restarted, and the other serves meanwhile', async (t) => {
  const frozen = pids.get('blue');
  process.kill(frozen, 'SIGSTOP');
  t.ok(await eventually('green to serve', servedBy));
  await eventually('the kubelet to end the frozen pod', () => !existsSync(`/proc/${frozen}`));
  t.ok(existsSync(`/proc/${pids.get('green')}`), 'the other pod is left alone');
  await takesOver('blue');
  await remove('blue');
  await eventually('green to be alone', async () => {
    const [{ pids: holders }] = await socketsOf(cluster.node, 'listening', 'sport = :6444');
    return holders.length === 1 && carriesAll(pids.get('green'));
  });
  // It takes the traffic first, and the control socket once the state directory's disk allows.
  await eventually('its control socket', () => existsSync(node.path('/var/lib/apilb/control.sock')));
});

await step('after a refused config, the node reboots on the last good one and says so', async (t) => {
  await inPod('apilb', 'drain', 'm1');
  node.replace(CONFIG, 'backends: [');
  await eventually('the config to be refused', async () => (await status()).lastReload.ok === false);
  await node.powerOff();
  node.boot();
  await leaseRenewal(m3);

  t.equal(await servedBy(), m3.ip);
  t.match((await status()).lastReload, { ok: false, error: /config\.yaml/ });
  t.match((await status()).backends[0], { name: 'm1', drained: true }, 'the drain outlives the reboot');
  t.match(await inPod('apilb', 'doctor').catch((error) => error.stdout), /last good/);
  await t.rejects(inPod('apilb', 'check', '--config', CONFIG), { code: 2 }, 'check still refuses the file');

  node.replace(CONFIG, `backends: ['${m3.ip}']\n`);
  t.ok(await eventually('the corrected config', async () => (await status()).lastReload.ok));
  t.same((await status()).credentials.ca, { origin: CA_FILE, found: true });
});

await step('a CA that only root can read reaches the pod through the state directory', async (t) => {
  node.write('/var/lib/rancher/rke2/agent/server-ca.crt', readFileSync(cluster.pki.ca), 0o600);
  chmodSync(node.path('/var/lib/rancher/rke2/agent'), 0o700);
  rmSync(node.path(CA_FILE));
  node.replace(CONFIG, `backends: ['${m3.ip}']\n`);
  await installPod('blue', '--name', 'blue');
  const { credentials } = await eventually('the new pod', async () => {
    const now = await status();
    return now.standbys.length === 1 && now;
  });
  t.same(credentials.ca, { origin: '/var/lib/apilb/node-ca.crt', found: true });
});
