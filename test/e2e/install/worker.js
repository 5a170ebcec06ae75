// A running cluster whose one worker talks straight to m1. m2 stays down.
import { readFileSync } from 'node:fs';
import { stringify } from 'yaml';
import { startCluster } from '../lab/cluster.js';
import { missingForNode } from '../lab/node.js';
import { podsOn } from '../lab/pods.js';
import { InstallNode } from './node.js';

/** `prepare(node)` runs before the node boots. */
export async function startWorker(t, prepare) {
  if (missingForNode()) throw new Error(missingForNode());
  const cluster = await startCluster({ masters: 2, start: false, keyType: 'ecdsa' });
  t.teardown(() => cluster.close());
  const [master] = cluster.masters;
  const node = new InstallNode(cluster);
  const kubeconfig = JSON.parse(
    readFileSync(cluster.kubeconfig('node', `https://${master.address}`), 'utf8'),
  );
  delete kubeconfig.clusters[0].cluster['tls-server-name'];
  node.write('/etc/kubernetes/kubelet.conf', stringify(kubeconfig, { indentSeq: false }));
  node.write('/var/lib/kubelet/config.yaml', node.read('/etc/kubernetes/kubelet.json'));
  await prepare?.(node);
  await Promise.all([master.start(), node.start()]);
  const pods = podsOn(cluster, node);
  await pods.eventually('the node', () => master.get('/api/v1/nodes/node1'));
  return { cluster, node, master, ...pods };
}
