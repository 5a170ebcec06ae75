// The manual's claims about the pod and the Containerfile's image, on a real kubelet.
import { once } from 'node:events';
import { rmSync, symlinkSync } from 'node:fs';
import t from 'tap';
import { startCluster } from './lab/cluster.js';
import { APILB_IMAGE, buildImages } from './lab/image.js';
import { KubeNode, missingForNode } from './lab/node.js';
import { CONFIG, podsOn, stepsOf } from './lab/pods.js';

t.setTimeout(900_000);
if (missingForNode()) throw new Error(missingForNode());
const { archives } = await buildImages();
const cluster = await startCluster({ masters: 2, start: false, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
// m1 stays down, so the node registers only if the balancer chooses.
const master = cluster.masters[1];
const node = new KubeNode(cluster);
const step = stepsOf(t);
const { eventually, status, backends, leaseRenewal, installPod, removePod } = podsOn(cluster, node);

await step('a node registers through a pod that was placed by hand', async (t) => {
  node.write(CONFIG, 'backends: [m1, m2]\n');
  await Promise.all([master.start(), installPod('apilb')]);
  node.boot(archives);
  await leaseRenewal(master);
  const log = await node.shell('cat /var/log/pods/*_apilb-node1_*/*/*.log');
  const warnings = log.split('\n').filter((line) => /"level":"(warn|error)"|stderr/.test(line));
  t.same(
    warnings.filter((line) => !line.includes('m1')),
    [],
    'the default pod warns only of the master that is down',
  );
  t.match(await node.shell('stat -c "%u %a" /var/lib/apilb/last-good.json'), '65532 600');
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
    eventually(domain, async () => (await backends())[1].resolved.includes(records[`moving.${domain}`]));

  node.replace('/etc/resolv.conf', 'search one.test\n');
  t.ok(await foundIn('one.test'));
  await node.shell(
    "mkdir -p /run/systemd/resolve; echo 'search two.test' > /run/systemd/resolve/stub-resolv.conf",
  );
  rmSync(node.path('/etc/resolv.conf'));
  symlinkSync('../run/systemd/resolve/stub-resolv.conf', node.path('/etc/resolv.conf'));
  t.ok(await foundIn('two.test'));
  node.replace('/etc/resolv.conf', 'nameserver 127.0.0.1\n');
  node.replace(CONFIG, 'backends: [m2]\n');
});

await step("the image serves in pods made for HAProxy's and nginx's", async (t) => {
  const haproxy = (port) =>
    `listen api\n  mode tcp\n  bind 127.0.0.1:${port}\n  server m2 ${master.ip}:6443\n`;
  const nginx = (port) =>
    `events {}\nstream { server { listen 127.0.0.1:${port}; proxy_pass ${master.ip}:6443; } }\n`;
  const haproxyFile = '/usr/local/etc/haproxy/haproxy.cfg';
  const nginxFile = '/etc/nginx/nginx.conf';
  removePod('apilb');
  for (const [index, [config, mountPath, start]] of [
    [haproxy, haproxyFile, {}],
    [haproxy, haproxyFile, { command: ['haproxy', '-W', '-db', '-f', haproxyFile] }],
    [nginx, nginxFile, { args: ['nginx', '-g', 'daemon off;'] }],
  ].entries()) {
    // They share the admin port, so each starts once the last has stopped.
    await eventually('the last pod to stop', () =>
      status().then(
        () => false,
        () => true,
      ),
    );
    const [name, port] = [`proxy${index}`, 7000 + index];
    node.write(`/etc/${name}`, config(port));
    const spec = {
      hostNetwork: true,
      containers: [{ name, image: APILB_IMAGE, ...start, volumeMounts: [{ name, mountPath }] }],
      volumes: [{ name, hostPath: { path: `/etc/${name}` } }],
    };
    const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec };
    node.replace(`/etc/kubernetes/manifests/${name}.yaml`, JSON.stringify(pod));
    const ask = () => cluster.kubectl(['get', '--raw=/readyz'], { via: { ip: '127.0.0.1', port } });
    t.equal(await eventually(name, ask), 'ok', JSON.stringify(start));
    removePod(name);
  }
});
