// Install, upgrade and uninstall on a real kubelet. Each step builds on the one before.
import t from 'tap';
import { variantOf } from './install/archive.js';
import { startWorker } from './install/worker.js';
import { PAUSE_IMAGE } from './lab/image.js';
import { startWatch } from './lab/kubectl.js';
import { startLoad } from './lab/load.js';
import { CONFIG, stepsOf } from './lab/pods.js';

const MASTERS = '--backend m1 --backend m2';
const MANIFEST = '/etc/kubernetes/manifests/apilb.yaml';

t.setTimeout(1_200_000);
const { cluster, node, master, eventually, status, kubectl, leaseRenewal } = await startWorker(t);
const step = stepsOf(t);
const install = (version, flags = MASTERS) => `/var/lib/${version}/bin/apilb install ${flags}`;
const clean = await node.snapshot();
let load, watch;
let changes = 0;

async function watchGoesOn(t) {
  const name = `change-${++changes}`;
  await kubectl(['create', 'configmap', name]);
  t.ok(await watch.sees(name), 'the watch goes on');
}

/** Runs a command, and sends it the signal once it has printed `text`. */
const signalled = (command, signal, text) =>
  node.shell(`set -m; : >/run/out; ${command} &>/run/out &
    until grep -q '${text}' /run/out; do kill -0 $!; sleep 0.05; done
    kill -${signal} -- -$!; wait $! || echo "status $?"; cat /run/out`);

await step('a dry run, a wrong master and Ctrl-C all leave the node as it was', async (t) => {
  const plan = await node.shell(`${install('v1')} --dry-run`);
  for (const change of [CONFIG, MANIFEST, '/etc/hosts', 'load and pin', 'kubelet.conf'])
    t.match(plan, change);
  t.equal(await node.snapshot(), clean);
  await t.rejects(node.shell(install('v1', '--backend m2')), { stderr: /no master is usable.*as it was/s });
  t.match(await signalled(install('v1'), 'INT', 'start a temporary'), /status 1.*as it was/s);
  t.equal(await node.snapshot(), clean);
});

await step('of two installs at once, one installs and the other changes nothing', async (t) => {
  const outputs = await Promise.all([node.shell(install('v1')), node.shell(install('v1'))]);
  t.comment(outputs.join(''));
  t.equal(outputs.filter((output) => /^Waiting for another.*\nNothing to change/.test(output)).length, 1);
  t.match(node.read('/etc/kubernetes/kubelet.conf'), 'server: https://api.infra.local:6444\n');
  t.same(await node.kubeletPorts(), [6444]);
  t.match(await status(), { engine: 'splice', pid: 1, standbys: { length: 0 }, listen: ['127.0.0.1:6444'] });
  t.match(await node.shell('apilb status'), /^m1 .* ready /m);
  const exec = ['exec', '--namespace=kube-system', 'apilb-node1', '--', 'apilb', 'status'];
  t.match(await eventually('exec', () => kubectl(exec)), /^m1 .* ready /m);
  t.match(await node.shell('ctr -n k8s.io images list'), /apilb:.*pinned=pinned/);
});

await step(
  'an upgrade outlives its session, keeps an edited config, and evicts nothing from a full node',
  async (t) => {
    const { allocatable } = (await master.get('/api/v1/nodes/node1')).status;
    const requests = { memory: `${parseInt(allocatable.memory) - 129 * 1024}Ki` };
    const containers = [{ name: 'work', image: PAUSE_IMAGE, resources: { requests } }];
    const spec = { nodeName: 'node1', hostNetwork: true, automountServiceAccountToken: false, containers };
    await kubectl(['create', 'serviceaccount', 'default']);
    await kubectl(['create', '-f-'], {
      input: JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'work' }, spec }),
    });
    const work = async () => (await master.get('/api/v1/namespaces/default/pods/work')).status;
    await eventually('the workload', async () => (await work()).phase === 'Running');
    const edited = `${node.read(CONFIG)}maxConnections: 999 # mine\n`;
    node.replace(CONFIG, edited);
    await variantOf(node.path('/var/lib/v1'), node.path('/var/lib/v2'), '');
    const [image] = /localhost\S+/.exec(node.read(MANIFEST));
    [load, watch] = await Promise.all([startLoad(cluster), startWatch(cluster)]);

    const output = await signalled(`${install('v2')} --standby`, 'HUP', `write ${MANIFEST}`);
    t.comment(output);
    t.match(output, /apilb is installed/);
    t.equal(node.read(CONFIG), edited);
    t.match(await status(), { pid: 1, maxConnections: 999, standbys: { length: 1 } });
    t.notMatch(await node.snapshot(), image.split(':')[1], 'the old image and program are gone');
    t.match(await work(), { phase: 'Running', containerStatuses: [{ restartCount: 0 }] });
    t.match(await node.shell('apilb install'), 'Nothing to change');
    await watchGoesOn(t);
  },
);

await step("a version whose pod doesn't come up is undone, with the config that came with it", async (t) => {
  const crash =
    "if (process.pid === 1 && process.argv.includes('run')) { console.log('no good'); process.exit(1); }";
  await variantOf(node.path('/var/lib/v1'), node.path('/var/lib/bad'), crash);
  const before = await node.snapshot();
  await t.rejects(node.shell(install('bad', '--backend m1')), {
    stderr: /keeps stopping.*no good.*as it was/s,
  });
  t.equal(await node.snapshot(), before);
  await watchGoesOn(t);
});

await step(
  'a rollback that is killed outright is finished by running it again, and no request has failed',
  async (t) => {
    const rollback = install('v1', '--backend m1');
    t.match(await signalled(rollback, 'KILL', 'wait for the pod'), 'status 137');
    t.match(await node.shell(rollback), 'apilb is installed');
    t.match(node.read(CONFIG), /- m1\nmaxConnections: 999 # mine\n$/);
    t.match(await status(), { pid: 1, standbys: { length: 1 } });
    t.equal(await node.shell('ls /opt | wc -l'), '1\n');

    const { startedAt } = await status();
    await node.shell(install('v1'));
    t.equal((await status()).backends.length, 2);
    t.equal((await status()).startedAt, startedAt, 'a new config alone restarts nothing');
    await watchGoesOn(t);
    const { count, failures, slowestMs } = await load.stop();
    t.strictSame(failures, []);
    t.comment(`the slowest of ${count} requests took ${slowestMs} ms`);
    watch.stop();
  },
);

await step('with its image removed and its process killed three times, the port never closes', async (t) => {
  await node.shell('ctr -n k8s.io images remove --sync $(ctr -n k8s.io images list -q | grep apilb)');
  const gap = node.watchPort();
  for (let kills = 0; kills < 3; kills++) {
    await eventually('a standby', async () => (await status()).standbys.length === 1);
    const { startedAt } = await status();
    process.kill(await eventually('a client', () => node.servingPid()), 'SIGKILL');
    await eventually('the standby to serve', async () => (await status()).startedAt !== startedAt);
  }
  t.equal(await gap(), 0);
  await eventually('the image', async () =>
    (await node.shell('ctr -n k8s.io images list -q')).includes('apilb'),
  );
});

await step(
  'uninstall refuses while another client is connected, and then leaves only the edited config',
  async (t) => {
    await t.rejects(node.shell('exec 3<>/dev/tcp/127.0.0.1/6444; apilb uninstall 3>&-; :'), {
      stderr: /in use by bash/,
    });
    t.comment(await node.shell('apilb uninstall'));
    t.same(await node.kubeletPorts(), [6443]);
    await node.shell(`rm ${CONFIG}; rmdir /etc/apilb`);
    t.equal(await node.snapshot(), clean);
    await t.rejects(status(), { stderr: /^curl: / });
    await leaseRenewal(master);
  },
);
