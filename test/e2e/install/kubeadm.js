// Real kubeadm init and joins, each in one step with the install.
import { cpSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { InstallNode } from './node.js';
import { startCluster } from '../lab/cluster.js';
import { kubeletConfig, missingForNode } from '../lab/node.js';
import { podsOn } from '../lab/pods.js';
import { run } from '../lab/run.js';

const TOKEN = 'abcdef.0123456789abcdef';
/** The lab has no kernel config or swap setting of its own, and an older etcd. */
const IGNORED = '--ignore-preflight-errors=SystemVerification,Swap,ExternalEtcdVersion,NumCPU';
const CONTROL_PLANE = ['kube-apiserver', 'kube-controller-manager', 'kube-scheduler', 'etcd'];
const INSTALL = '/var/lib/v1/bin/apilb install';

if (missingForNode()) throw new Error(missingForNode());
const version = (await run('kubeadm', ['version', '--output=short'])).trim();
const OFFLINE = ['--image-repository', 'localhost', '--kubernetes-version', version];

/** A machine as the kubeadm and containerd packages leave it. One image stands for all of kubeadm's. */
async function startMachine(t, { apiPort, balancerPort }) {
  const apiserverFlags = ['--enable-bootstrap-token-auth'];
  const cluster = await startCluster({
    masters: 1,
    start: false,
    keyType: 'ecdsa',
    apiPort,
    balancerPort,
    apiserverFlags,
  });
  t.teardown(() => cluster.close());
  const node = new InstallNode(cluster);
  const images = await run('kubeadm', ['config', 'images', 'list', ...OFFLINE]);
  await node.addImage(images.trim().split('\n'), CONTROL_PLANE);
  await cluster.node.run('sysctl', ['net.ipv4.ip_forward=1']);
  // kubeadm finds the node's address by its default route, which here leads nowhere.
  await cluster.node.run('ip', ['route', 'add', 'default', 'dev', 'eth0']);
  await node.start();
  await node.shell('rm -r /etc/kubernetes/{kubelet.conf,pki}');
  node.write('/etc/lb.yaml', `listen: 127.0.0.1:${balancerPort}\nbackendPort: ${apiPort}\n`);
  return { cluster, node, ...podsOn(cluster, node) };
}

/** The lab's etcd is older than kubeadm's, and takes fewer flags. */
function prepareInit({ node }) {
  const [url, pki] = ['https://127.0.0.1:2379', '/etc/kubernetes/pki/etcd'];
  const command = [
    'etcd',
    '--data-dir=/var/lib/etcd',
    '--unsafe-no-fsync',
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--cert-file=${pki}/server.crt`,
    `--key-file=${pki}/server.key`,
  ];
  node.write('/etc/patches/etcd.json', JSON.stringify({ spec: { containers: [{ name: 'etcd', command }] } }));
  node.write('/etc/patches/kubeletconfiguration+merge.json', JSON.stringify(kubeletConfig()));
  return `kubeadm init ${OFFLINE.join(' ')} --patches /etc/patches --skip-phases addon ${IGNORED}`;
}

/** Makes m1 a cluster that nodes can join. Its cluster-info names m1 itself, so a joined kubelet bypasses apilb. */
async function prepareJoin({ cluster, node }) {
  const [master] = cluster.masters;
  const apiVersion = 'kubeadm.k8s.io/v1beta4';
  const documents = [
    {
      apiVersion,
      kind: 'ClusterConfiguration',
      kubernetesVersion: version,
      controlPlaneEndpoint: new URL(cluster.server).host,
      imageRepository: 'localhost',
      encryptionAlgorithm: 'ECDSA-P256',
      networking: { serviceSubnet: '10.98.0.0/24' },
      etcd: { external: { endpoints: [cluster.etcdUrl] } },
    },
    {
      apiVersion,
      kind: 'InitConfiguration',
      bootstrapTokens: [{ token: TOKEN }],
    },
    { ...kubeletConfig(), authentication: undefined },
  ];
  node.write('/etc/init.yaml', documents.map((each) => JSON.stringify(each)).join('\n---\n'));
  await master.start();
  const direct = cluster.kubeconfig('admin', `https://${master.address}`);
  master.spawn('kube-controller-manager', [
    `--kubeconfig=${direct}`,
    '--controllers=bootstrapsigner,csrapproving,csrsigning',
    `--cluster-signing-cert-file=${cluster.pki.ca}`,
    `--cluster-signing-key-file=${join(dirname(cluster.pki.ca), 'ca.key')}`,
    '--leader-elect=false',
    '--secure-port=0',
  ]);
  await node.shell(`kubectl --kubeconfig ${direct} config view --flatten > /etc/admin.conf
    for phase in 'upload-config kubeadm' 'upload-config kubelet' bootstrap-token; do
      kubeadm init phase $phase --config /etc/init.yaml --kubeconfig /etc/admin.conf
    done
    kubectl --kubeconfig ${direct} create clusterrolebinding admins --clusterrole cluster-admin --group kubeadm:cluster-admins`);
  return `kubeadm join ${new URL(cluster.server).host} --token ${TOKEN} --discovery-token-unsafe-skip-ca-verification ${IGNORED}`;
}

/** Runs the install, and checks that from the time the port opened it never closed. */
async function installAround(t, { cluster, node, status }, flags, command) {
  const { port } = new URL(cluster.server);
  const gap = node.watchPort({ port });
  t.comment(await node.shell(`${INSTALL} --config /etc/lb.yaml ${flags} -- ${command}`));
  t.equal(await gap(), 0);
  t.match(node.read('/etc/kubernetes/kubelet.conf'), `server: ${cluster.server}\n`);
  t.same(await node.kubeletPorts(), [Number(port)]);
  t.match(await status(), { pid: 1, ready: true });
}

export async function testLayout(t, layout) {
  t.setTimeout(1_200_000);
  const step = (title, body) => t.test(title, { timeout: 600_000 }, body);
  const { apiPort, balancerPort } = layout;
  const asMaster = { listen: [`0.0.0.0:${balancerPort}`], standbys: { length: 1 } };

  await step(`with the balancer on ${balancerPort}, a node starts a cluster`, async (t) => {
    const machine = await startMachine(t, layout);
    const { cluster, node, status } = machine;
    await installAround(
      t,
      machine,
      `--backend ${cluster.node.ip} --intercept 10.96.0.1`,
      prepareInit(machine),
    );
    t.match(await status(), asMaster);
    t.match(node.read('/etc/kubernetes/admin.conf'), `server: ${cluster.server}\n`);
    const findings = await node.shell('apilb doctor || true');
    t.match(findings, /ok +kubelet: it goes through apilb/);
    t.match(findings, `kube-scheduler: it bypasses apilb, for https://${cluster.node.ip}:${apiPort}`);

    const network = () => node.shell('nft list tables; ip address');
    await machine.eventually('intercept', async () => (await network()).includes('apilb'));
    await node.shell('apilb uninstall --force');
    t.notMatch(await network(), /apilb\n|169\.254/);
  });

  await step(
    `with the balancer on ${balancerPort}, a node joins as a worker, and then as a master`,
    async (t) => {
      const machine = await startMachine(t, layout);
      const { cluster, node, status } = machine;
      const reset = () =>
        node.shell(`apilb uninstall
        rm -r /var/lib/kubelet/{config.yaml,pki} /etc/kubernetes/*; mkdir /etc/kubernetes/manifests; systemctl stop kubelet`);

      const joinCommand = await prepareJoin(machine);
      const clean = await node.snapshot();
      await t.rejects(
        node.shell(`${INSTALL} --config /etc/lb.yaml --backend m1 -- kubeadm join --no-such-flag`),
        { stderr: /kubeadm failed.*as it was/s },
      );
      t.equal(await node.snapshot(), clean);
      await installAround(t, machine, '--backend m1', joinCommand);
      t.match(await status(), { listen: [`127.0.0.1:${balancerPort}`], standbys: { length: 0 } });
      await reset();
      await cluster.kubectl(['delete', 'node', 'node1'], { via: cluster.masters[0] });

      for (const [from, to] of [
        ['ca.crt'],
        ['ca.key'],
        ['ca.crt', 'front-proxy-ca.crt'],
        ['ca.key', 'front-proxy-ca.key'],
        ['service-accounts.key', 'sa.key'],
      ]) {
        cpSync(join(dirname(cluster.pki.ca), from), node.path(`/etc/kubernetes/pki/${to ?? from}`));
      }
      await node.shell('cd /etc/kubernetes/pki; openssl pkey -in sa.key -pubout -out sa.pub');
      await installAround(t, machine, '--backend m1', `${joinCommand} --control-plane`);
      t.match(await status(), asMaster);
      t.match(node.read('/etc/kubernetes/manifests/kube-apiserver.yaml'), `--secure-port=${apiPort}`);
    },
  );
}
