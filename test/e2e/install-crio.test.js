// Install on a CRI-O node, as far as it goes without CRI-O, which Debian lacks: the store and its tool are real, and a
// stand-in says where the store is. APILB_STORE_TOOL names a podman or skopeo to try in place of buildah.
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { InstallNode } from './install/node.js';
import { startCluster } from './lab/cluster.js';
import { podsOn, stepsOf } from './lab/pods.js';

const STAND_IN = fileURLToPath(new URL('install/crio.js', import.meta.url));
const BUILDAH =
  'buildah --storage-driver vfs --root /var/lib/containers/other --runroot /run/containers/other';
const TOOL = process.env.APILB_STORE_TOOL;

t.setTimeout(600_000);
const cluster = await startCluster({ masters: 0, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
const node = new InstallNode(cluster);
const step = stepsOf(t);
const { eventually } = podsOn(cluster, node);
cluster.node.spawn(process.execPath, ['-e', "require('net').createServer((c) => c.destroy()).listen(6443)"]);
node.write('/etc/lb.yaml', "backends: ['127.0.0.1:6443']\nhealthCheck: { type: tcp }\n");
node.write('/etc/containers/policy.json', '{ "default": [{ "type": "insecureAcceptAnything" }] }');
node.write('/etc/crio/crio.conf.d/10-crio.conf', '');
// buildah makes this file the first time that it pulls.
node.write('/etc/cni/net.d/cni.lock', '');
await node.start();
await node.shell(`rm /etc/kubernetes/kubelet.conf; mkdir /run/crio
  setsid ${process.execPath} ${STAND_IN} /run/crio/crio.sock &>/dev/null &
  ${TOOL ? `ln -s ${TOOL} /usr/local/sbin/; mount -t tmpfs shm /dev/shm; mount -t tmpfs tmp /var/tmp` : ''}
  until [ -S /run/crio/crio.sock ]; do sleep 0.1; done`);

const images = () => node.shell(`${BUILDAH} images --format '{{.Name}}:{{.Tag}}'`);
/** `kubeadm` stands for a join. With no kubelet, the wait for the pod is as far as an install gets. */
const install = (kubeadm) =>
  node.shell(
    `/var/lib/v1/bin/apilb install --config /etc/lb.yaml --timeout 15s -- ${kubeadm} --cri-socket unix:///run/crio/crio.sock`,
  );
await images();
const clean = await node.snapshot();

await step('a failed install takes the image and the pin away again', async (t) => {
  await t.rejects(install('false'), { stdout: /undo: load and pin/, stderr: /false failed.*as it was/s });
  t.equal(await images(), '');
  t.equal(await node.snapshot(), clean);
});

await step("the image is loaded into CRI-O's store, pinned, and loaded again after a wipe", async (t) => {
  await t.rejects(install('true'), { stderr: /for the pod apilb: it hasn't started/ });
  const [image] = /localhost\S+/.exec(node.read('/etc/kubernetes/manifests/apilb.yaml'));
  t.equal(await images(), `${image}\n`);
  t.match(
    node.read('/etc/crio/crio.conf.d/00-apilb.conf'),
    '[crio.image]\npinned_images = ["localhost/theirs:1","localhost/apilb:*"]\n',
  );
  const version = await node.shell(`container=$(${BUILDAH} from --pull-never ${image})
    root=$(${BUILDAH} mount $container); mount --mkdir -t proc proc $root/proc
    LD_LIBRARY_PATH=/usr/local/lib/apilb/runtime chroot $root /usr/local/bin/apilb --version
    umount $root/proc; ${BUILDAH} rm $container; ${BUILDAH} rmi --all`);
  t.match(version, 'splice engine', 'what was unpacked runs');
  t.ok(await eventually('the image', async () => (await images()).includes(image)));
});

await step('uninstall leaves nothing', async (t) => {
  await node.shell('apilb uninstall');
  t.equal(await images(), '');
  t.equal(await node.snapshot(), clean);
});
