// The pod that `apilb manifest` prints, from the image that the Containerfile builds, on a real kubelet.
// The steps share one node and follow its life, so each builds on the one before.
import { once } from 'node:events';
import { readdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { fromManual } from '../support/manual.js';
import { sleep } from '../support/wait.js';
import { startCluster } from './lab/cluster.js';
import { buildImages } from './lab/image.js';
import { startWatch } from './lab/kubectl.js';
import { memoryOf } from './lab/node-memory.js';
import { KubeNode, missingForNode } from './lab/node.js';
import { CONFIG, podsOn, socketsOf, stepsOf } from './lab/pods.js';

const MIB = 1024 * 1024;
/** Shorter than the 45 s that a kubelet needs to leave a frozen master unaided. */
const GRACE_S = 30;
const DOWNLOADS = 300;
const STATE_DIR = '/var/lib/apilb';
const AUDIT_POLICY = {
  apiVersion: 'audit.k8s.io/v1',
  kind: 'Policy',
  rules: [{ level: 'Metadata', users: ['admin'], verbs: ['watch'] }],
};
const POD = ['--namespace=kube-system', 'apilb-node1'];

const local = (path) => fileURLToPath(new URL(path, import.meta.url));

t.setTimeout(1_200_000);
if (missingForNode()) throw new Error(missingForNode());

const images = await buildImages();

const cluster = await startCluster({ start: false, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
const [m1, m2, m3] = cluster.masters;
const node = new KubeNode(cluster);

const step = stepsOf(t);
const { eventually, status, backends, allReady, kubectl, servedBy, leaseRenewal, installPod } = podsOn(
  cluster,
  node,
);

const get = async (args, via) => JSON.parse(await kubectl(['get', '--output=json', ...args], { via }));
const inPod = (command, input) => cluster.kubectl(['exec', '--stdin', ...POD, '--', ...command], { input });
const readiness = async (via) =>
  (await get(['node', 'node1'], via)).status.conditions.find(({ type }) => type === 'Ready');

async function balancerPid() {
  const listener = await cluster.node.run('ss', ['-Hltnp', 'sport = :6444']);
  return Number(/pid=(\d+)/.exec(listener)[1]);
}

const auditLog = ({ name }) => join(cluster.dir, `${name}-audit.log`);

function startAudited(master) {
  const policy = join(cluster.dir, `${master.name}-audit.json`);
  writeFileSync(policy, JSON.stringify(AUDIT_POLICY));
  return master.start([`--audit-policy-file=${policy}`, `--audit-log-path=${auditLog(master)}`]);
}

let pid;

await step('the pod starts before any apiserver, and the node registers through it', async (t) => {
  node.write(CONFIG, 'backends: [m1, m2, m3]\n');
  await installPod('apilb');
  node.boot(images.archives);

  t.match(await eventually('the pod', status), { engine: 'splice', ready: false });
  pid = await balancerPid();
  const credentials = readFileSync(`/proc/${pid}/status`, 'utf8');
  for (const line of [
    /^Uid:\t65532\t/m,
    /^CapEff:\t0+$/m,
    /^CapBnd:\t0+$/m,
    /^NoNewPrivs:\t1$/m,
    /^Seccomp:\t2$/m,
  ]) {
    t.match(credentials, line);
  }

  // One master first, so that the next step knows which one has the kubelet.
  await startAudited(m1);
  await eventually('a Ready node', async () => (await readiness()).status === 'True');
  await eventually('the mirror pod', async () => (await get(['pod', ...POD])).status.phase === 'Running');
  await Promise.all([m2, m3].map(startAudited));
  await allReady(m1, m2, m3);

  const log = await node.shell('cat /var/log/pods/*_apilb-node1_*/*/*.log');
  const warnings = log.split('\n').filter((line) => /"level":"(warn|error)"|stderr/.test(line));
  t.same(
    warnings.filter((line) => !/\bm[123]\b|master/.test(line)),
    [],
    'the default pod warns only of the masters that were down',
  );
});

await step('it keeps private state on the node, in a folder that nobody prepared', async (t) => {
  const folder = node.path(STATE_DIR);
  await eventually('the last good config', () => readdirSync(folder).includes('last-good.json'));
  t.equal(statSync(folder).uid, 65532);
  for (const name of ['last-good.json', 'control.sock']) {
    const { uid, mode } = statSync(join(folder, name));
    t.same([uid, mode & 0o777], [65532, 0o600], name);
  }
});

await step('kubectl exec and logs -f work through it', async (t) => {
  const text = 'there and back\n'.repeat(10_000);
  t.ok((await inPod(['cat'], text)) === text, 'exec carries both directions');
  await eventually('the command to work in the pod with no flags', async () =>
    /^m2 .* ready /m.test(await inPod(['apilb', 'status'])),
  );
  await t.rejects(inPod(['touch', '/tmp/file']), { stderr: /Read-only file system/ });
  const shipped = await inPod(['du', '-sk', '/usr/local/lib/apilb']);
  t.comment(`the image adds ${parseInt(shipped)} KiB to its base`);

  const kubeconfig = `--kubeconfig=${cluster.kubeconfig()}`;
  const logs = cluster.node.spawn('kubectl', [kubeconfig, 'logs', '--follow', ...POD]);
  t.teardown(() => logs.kill());
  const followed = () => readFileSync(logs.logFile, 'utf8');
  await eventually('the log so far', () => followed().includes('"level"'));
  t.notMatch(followed(), /reload/i);
  t.notMatch(followed(), /maxConnections/, "the default limit fits the pod's memory");
  await inPod(['apilb', 'reload']);
  await eventually('a new line in the open stream', () => /reload/i.test(followed()));
});

await step("the manual's steps trace an audit event to its client, connected or gone", async (t) => {
  const reloaded = (await status()).lastReload?.at;
  node.replace(CONFIG, 'backends: [m1, m2, m3]\nlog: { connections: true }\n');
  await eventually('the new config', async () => (await status()).lastReload?.at !== reloaded);

  const before = new Date(Date.now() - 5000).toISOString();
  const watch = await startWatch(cluster);
  t.teardown(watch.stop);
  const master = await eventually('an audit event', () =>
    cluster.masters.find((master) => readFileSync(auditLog(master), 'utf8').includes('\n')),
  );
  const event = JSON.parse(readFileSync(auditLog(master), 'utf8').split('\n')[0]);
  const held = await socketsOf(cluster.node, 'established', 'dport = :6444');
  const client = held.find(({ pids }) => pids.includes(watch.pid)).local;

  async function connected(name, source) {
    const list = await inPod(['apilb', 'connections', '--json', '--master', name, '--source', source]);
    return JSON.parse(list).map((each) => each.client);
  }
  const other = master === m2 ? 'm3' : 'm2';
  t.ok((await connected(master.name, event.sourceIPs.at(-1))).includes(client), 'connections lists it');
  t.notOk((await connected(other, event.sourceIPs.at(-1))).includes(client), 'but not for another master');

  watch.stop();
  async function closed(name, time) {
    const recipe = fromManual('operations.md', 'durationMs');
    const script = recipe.replace(/\bmaster=\S+ at=\S+/, `master=${name} at=${time}`);
    const lines = (await node.run('sh', ['-c', script])).split('\n').filter(Boolean);
    return lines.map((line) => JSON.parse(line).client);
  }
  const at = event.requestReceivedTimestamp;
  await eventually("the jq recipe to find it in the pod's log", async () =>
    (await closed(master.name, at)).includes(client),
  );
  t.notOk((await closed(master.name, before)).includes(client), 'the recipe omits it for an earlier moment');
  t.notOk((await closed(other, at)).includes(client), 'and for another master');
});

await step('when its master freezes, the node stays Ready and renews its lease elsewhere', async (t) => {
  // It is what marks a node NotReady.
  const judge = cluster.node.spawn('kube-controller-manager', [
    `--kubeconfig=${cluster.kubeconfig('admin', `https://${m2.ip}:${m2.port}`)}`,
    '--controllers=node-lifecycle-controller',
    `--node-monitor-grace-period=${GRACE_S}s`,
    '--leader-elect=false',
    '--secure-port=0',
  ]);
  t.teardown(() => judge.kill('SIGKILL'));
  await eventually('the controller to take the new node on', async () => {
    const { taints = [] } = (await get(['node', 'node1'], m2)).spec;
    return taints.length === 0;
  });
  const before = await readiness(m2);
  t.ok((await backends()).find(({ name }) => name === 'm1').connections > 0, 'the kubelet is on m1');

  m1.signal('SIGSTOP');
  t.teardown(() => m1.signal('SIGCONT'));
  await Promise.all([leaseRenewal(m2), sleep((GRACE_S + 10) * 1000)]);
  await leaseRenewal(m2);
  t.match(await readiness(m2), { status: 'True', lastTransitionTime: before.lastTransitionTime });
  t.equal((await backends()).find(({ name }) => name === 'm1').connections, 0);
  t.equal(judge.exitCode, null, 'the controller was watching throughout');
});

await step('the config and the hosts file are followed, in place and by rename', async (t) => {
  const hosts = node.read('/etc/hosts');
  const names = async () => (await backends()).map(({ name }) => name).join();

  node.replace('/etc/hosts', `${hosts}${m2.ip} moving.infra.local\n`);
  node.replace(CONFIG, 'backends: [moving]\nadmin: { listen: "off" }\n');
  await eventually('the renamed config', async () => (await names()) === 'moving');
  await allReady(m2);
  t.equal(await servedBy(), m2.ip);

  for (const [edit, master] of [
    ['replace', m3],
    ['write', m2],
  ]) {
    node[edit]('/etc/hosts', `${hosts}${master.ip} moving.infra.local\n`);
    await allReady(master);
    t.equal(await servedBy(), master.ip, `after a ${edit}`);
  }

  node.write(CONFIG, 'backends: [');
  await eventually('the broken config to be refused', async () => !(await status()).lastReload.ok);
  node.write(CONFIG, 'backends: [m1, m2, m3]\n');
  await eventually('the edited config', async () => (await names()) === 'm1,m2,m3');
  await allReady(m1, m2, m3);
  t.equal(await balancerPid(), pid, 'it never restarted, and kept the port of its liveness probe');
});

await step("the pod follows the node's resolv.conf, by rename and through a link", async (t) => {
  const records = { 'moving.one.test': '10.99.0.51', 'moving.two.test': '10.99.0.52' };
  const script = `const { startNameServer } = await import('${new URL('../support/name-server.js', import.meta.url)}');
    console.log((await startNameServer(${JSON.stringify(records)})).address);`;
  const server = cluster.node.spawn(process.execPath, ['--input-type=module', '-e', script], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const address = String(await once(server.stdout, 'data')).trim();
  const resolver = `resolver: { nameservers: ['${address}'], refresh: 1s }`;
  node.replace(CONFIG, `backends: [m2.infra.local, moving]\ndomain: ''\n${resolver}\n`);
  const foundIn = (domain) =>
    eventually(domain, async () =>
      (await backends()).some(({ resolved }) => resolved.includes(records[`moving.${domain}`])),
    );

  node.replace('/etc/resolv.conf', 'search one.test\n');
  t.ok(await foundIn('one.test'));
  await node.shell(
    "mkdir -p /run/systemd/resolve; echo 'search two.test' > /run/systemd/resolve/stub-resolv.conf",
  );
  rmSync(node.path('/etc/resolv.conf'));
  symlinkSync('../run/systemd/resolve/stub-resolv.conf', node.path('/etc/resolv.conf'));
  t.ok(await foundIn('two.test'));
  node.replace('/etc/resolv.conf', 'nameserver 127.0.0.1\n');
  node.replace(CONFIG, 'backends: [m1, m2, m3]\n');
});

await step("with the kubelet's certificate, a fourth master is found and used with no edit", async (t) => {
  node.write('/etc/kubernetes/pki/ca.key', 'stands in for the secret', 0o600);
  await installPod('apilb', '--kubelet-cert', '--server-name', 'api.infra.local');
  await eventually('the new pod', async () => (await balancerPid()) !== pid);
  node.replace(CONFIG, 'backends: [m1, m2, m3]\ndiscovery: { kubernetes: true }\n');
  await allReady(m1, m2, m3);

  // Only now, as on a joining node, and laid out as the kubelet does it.
  const { cert, key } = cluster.pki.node;
  const pem = '/var/lib/kubelet/pki/kubelet-client-1.pem';
  node.write(pem, Buffer.concat([readFileSync(cert), readFileSync(key)]), 0o600);
  symlinkSync(pem, node.path('/var/lib/kubelet/pki/kubelet-client-current.pem'));

  const m4 = await cluster.addMaster({ listed: false });
  await allReady(m4);
  t.same((await backends()).map(({ source }) => source).sort(), ['config', 'config', 'config', 'kubernetes']);
  const visible = await eventually('exec', () => inPod(['find', '/host', '-type', 'f']));
  t.same(visible.trim().split('\n').sort(), [
    '/host/etc/hosts',
    '/host/etc/kubernetes/pki/ca.crt',
    '/host/etc/resolv.conf',
  ]);

  await Promise.all([m1.stop(), m2.stop(), m3.stop()]);
  await leaseRenewal(m4);
  t.equal(await servedBy(), m4.ip);
});

await step('the node reboots into a cluster whose configured masters are all gone', async (t) => {
  const m4 = cluster.masters[3];
  await node.powerOff();
  await t.rejects(status(), { stderr: /^curl: / });
  node.boot();
  await leaseRenewal(m4);
  t.equal(await servedBy(), m4.ip);
});

await step('deploy/rbac.yaml lets a node read that one EndpointSlice and no more', async (t) => {
  const kubeconfig = `--kubeconfig=${cluster.kubeconfig('node')}`;
  const slices = '/apis/discovery.k8s.io/v1/namespaces/default/endpointslices';
  const asNode = (verb, path) => cluster.node.run('kubectl', [kubeconfig, verb, `--raw=${path}`]);
  const forbidden = { stderr: /Forbidden/ };

  await t.rejects(asNode('get', `${slices}/kubernetes`), forbidden);
  await kubectl(['apply', '--filename', local('../../deploy/rbac.yaml')]);
  t.match(await eventually('the role', () => asNode('get', `${slices}/kubernetes`)), cluster.masters[3].ip);
  await t.rejects(asNode('get', slices), forbidden);
  await t.rejects(asNode('get', `${slices}/another`), forbidden);
  await t.rejects(asNode('delete', `${slices}/kubernetes`), forbidden);
});

await step(`with ${DOWNLOADS} stalled downloads, all of its memory fits the pod's limit`, async (t) => {
  const m4 = cluster.masters[3];
  // The master's buffers could put the shared kernel under pressure, which would shrink the balancer's.
  await m4.run('sysctl', ['net.ipv4.tcp_wmem=4096 16384 524288']);
  const { ca, admin } = cluster.pki;
  const args = [local('lab/node-downloads.js'), String(DOWNLOADS), ca, admin.cert, admin.key];
  const serving = await balancerPid();
  const client = cluster.node.spawn(process.execPath, args, { stdio: ['pipe', 'pipe', 'inherit'] });
  t.teardown(() => client.kill());
  const [said] = await Promise.race([once(client.stdout, 'data'), once(client, 'exit')]);
  t.match(String(said), 'stalled');

  let last = 0;
  await eventually('the buffers to fill', async () => {
    const received = (await backends()).reduce((sum, { bytes }) => sum + bytes.received, 0);
    const moved = received - last;
    last = received;
    return moved < MIB / 16;
  });
  const parts = await memoryOf(cluster.node, serving);
  const total = parts.resident + parts.pipes + parts.sockets;
  const report = Object.entries({ ...parts, total }).map(([part, n]) => `${part} ${(n / MIB).toFixed(1)}`);
  t.comment(`MiB: ${report.join(', ')}`);
  t.equal((await status()).memory.shed, 0, 'none was reset for memory');
  const open = await socketsOf(cluster.node, 'established', 'dport = :6444');
  t.equal(
    open.filter(({ pids }) => pids.includes(client.pid)).length,
    DOWNLOADS,
    'every download is still open',
  );
  t.ok(parts.sockets > 0, 'the sockets were found');
  t.ok(total <= 128 * MIB, 'resident memory, pipes and socket buffers are within 128 MiB', { report });
  t.equal(await servedBy(), m4.ip, 'other requests still pass');
  t.equal(await balancerPid(), serving);
});
