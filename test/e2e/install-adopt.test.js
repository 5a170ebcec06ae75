// Install on a node that has the last release's pod, and with the flags that other nodes need.
import { createWriteStream, existsSync, readdirSync } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import t from 'tap';
import { imageOf } from '../../src/node/image.ts';
import { startWorker } from './install/worker.js';
import { startWatch } from './lab/kubectl.js';
import { startLoad } from './lab/load.js';
import { CONFIG, stepsOf } from './lab/pods.js';
import { RELEASE, releasedArchive } from './lab/release.js';

const INSTALL = '/var/lib/v1/bin/apilb install';
const MANIFESTS = '/etc/kubernetes/manifests';
const KUBECONFIG = '/etc/kubernetes/kubelet.conf';

t.setTimeout(1_200_000);
const { cluster, node, master, eventually, status, kubectl } = await startWorker(t);
const step = stepsOf(t);
const manifests = () => readdirSync(node.path(MANIFESTS));

async function loadRelease() {
  const archive = node.path('/var/lib/v0');
  await releasedArchive(node.path('/var/lib/v1'), archive);
  const { name, bytes } = await imageOf(archive);
  await pipeline(bytes(), createWriteStream(node.path('/var/lib/v0.tar')));
  await node.shell('ctr -n k8s.io images import /var/lib/v0.tar');
  return name;
}

await step(
  `a pod that ${RELEASE}'s manual installed keeps its name, flags, config and connections`,
  async (t) => {
    const config = '# by hand\nbackends: [m1, m2]\n';
    node.write(CONFIG, config);
    await node.shell(`/var/lib/v0/bin/apilb manifest --image ${await loadRelease()} --name apilb-b --memory 160Mi > /run/pod
    mv /run/pod ${MANIFESTS}/apilb-b.yaml
    echo '127.0.0.1 api.infra.local' >> /etc/hosts
    /var/lib/v0/bin/apilb wait
    sed -i 's|server: .*|server: https://api.infra.local:6444|' ${KUBECONFIG}
    systemctl restart kubelet`);
    await eventually('the kubelet', async () => (await node.kubeletPorts()).includes(6444));
    const kubelet = await node.shell('cat /run/kubelet.pid');
    const [load, watch] = await Promise.all([startLoad(cluster), startWatch(cluster)]);

    t.comment(await node.shell(`${INSTALL} --backend m2 --backend m1.infra.local`));
    t.same(manifests(), ['apilb-b.yaml']);
    t.match(
      node.read(`${MANIFESTS}/apilb-b.yaml`),
      /name: apilb-b\n.*--liveness-listen.*cpu: 25m\s+memory: 160Mi/s,
    );
    t.equal(node.read(CONFIG), config);
    t.match(await status(), { pid: 1, configHash: String });
    t.equal(await node.shell('cat /run/kubelet.pid'), kubelet, "the kubelet isn't restarted");
    await kubectl(['create', 'configmap', 'after']);
    t.ok(await watch.sees('after'));
    watch.stop();
    t.strictSame((await load.stop()).failures, []);
  },
);

await step("uninstall points its kubelet at a master, and keeps what install didn't make", async (t) => {
  t.comment(await node.shell('apilb uninstall'));
  t.match(
    node.read(KUBECONFIG),
    new RegExp(`server: https://${master.ip}:6443\n.*tls-server-name: api.infra.local`, 's'),
  );
  t.same(await node.kubeletPorts(), [6443]);
  t.same(manifests(), []);
  t.ok(existsSync(node.path(CONFIG)));
  t.match(node.read('/etc/hosts'), '127.0.0.1 api.infra.local\n');
});

await step(
  "with the user's own image and a name that the certificates lack, it verifies one that they have",
  async (t) => {
    const { cert, key } = cluster.pki.node;
    node.write('/etc/lb.yaml', 'backends: [m1.infra.local]\ndomain: other.test\n');
    const image = (await node.shell('/var/lib/v1/bin/apilb image --out /var/lib/v1.tar')).trim();
    const install = (flags) => node.shell(`${INSTALL} --image ${image} ${flags}`);
    await node.shell(`ctr -n k8s.io images import /var/lib/v1.tar; rm -r /etc/apilb
    mkdir -p /var/lib/kubelet/pki; cat ${cert} ${key} > /var/lib/kubelet/pki/kubelet-client-current.pem`);
    node.write('/etc/moved.yaml', 'backends: [m1]\nadmin: { socket: /run/lb.sock }\n');
    await t.rejects(install('--config /etc/moved.yaml'), { code: 2, stderr: /admin.socket: remove it/ });
    await install(`--config /etc/lb.yaml --manifests-dir ${MANIFESTS} --master --no-standby`);
    t.match(node.read(KUBECONFIG), /server: https:..127.0.0.1:6444\n.*tls-server-name: api.infra.local/s);
    t.same(await node.kubeletPorts(), [6444]);

    const load = await startLoad(cluster);
    await install('--name lb --kubelet-cert --server-name api.infra.local');
    t.match(await status(), {
      listen: ['0.0.0.0:6444'],
      standbys: { length: 0 },
      flags: { kubeconfig: String },
    });
    const plan = await install('--reset-flags --dry-run');
    t.match(plan, 'kind: Pod');
    t.notMatch(plan, /kubelet-pki|0\.0\.0\.0/);
    t.strictSame((await load.stop()).failures, []);

    await node.shell(`apilb uninstall --force --server https://${master.address}`);
    t.match(node.read(KUBECONFIG), `server: https://${master.address}`);
    t.match(await node.shell('ctr -n k8s.io images list -q'), image);
  },
);
