// The pod that `apilb manifest --intercept` prints, on a real kubelet, and `apilb doctor` inside it. No
// kube-proxy runs, so a request to the Service passes only through apilb.
import t from 'tap';
import { BIN } from '../support/cli.js';
import { SERVICE, startPodLab } from './intercept-lab.js';
import { buildImages } from './lab/image.js';
import { KubeNode, missingForNode } from './lab/node.js';
import { CONFIG, podsOn, stepsOf } from './lab/pods.js';

t.setTimeout(1_200_000);
if (missingForNode()) throw new Error(missingForNode());

const images = await buildImages();
const { cluster, request, watch } = await startPodLab(t, 1);
const node = new KubeNode(cluster);
const step = stepsOf(t);
const { eventually, kubectl, installPod } = podsOn(cluster, node);

await step('the manifest alone turns it on', async (t) => {
  node.write(CONFIG, 'backends: [m1]\n');
  await installPod('apilb', '--listen=127.0.0.1:6444', `--intercept=${SERVICE.IPv4}`);
  node.boot(images.archives);
  await eventually('the rule', () => cluster.node.run('nft', ['list', 'table', 'ip', 'apilb']));
  t.ok(await eventually('a request to pass', async () => (await request(SERVICE.IPv4)).ok));
});

await step("doctor with no arguments checks what the pod runs, with the node's hosts file", async (t) => {
  // The pod's own /etc/hosts is a copy from before this name existed.
  node.replace('/etc/hosts', `${node.read('/etc/hosts')}${cluster.masters[0].ip} later.infra.local\n`);
  node.replace(CONFIG, 'backends: [later]\n');
  await watch(t, SERVICE.IPv4);
  const report = await eventually('doctor to find no error and the rule', async () => {
    const text = await kubectl(['exec', '--namespace=kube-system', 'apilb-node1', '--', 'apilb', 'doctor']);
    return text.includes('intercept: it is in effect') && text;
  });
  t.match(report, `later.infra.local is ${cluster.masters[0].ip}`);
  t.match(report, '0 errors, 0 warnings');
});

await step('doctor on the node says to run it in the pod', async (t) => {
  await t.rejects(node.run(process.execPath, [BIN, 'doctor']), { code: 2, stderr: /in a container/ });
});
