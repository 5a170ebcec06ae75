// Pods laid out as Kubespray's are, on a real kubelet, with nothing changed but their image.
import { chmodSync, readFileSync } from 'node:fs';
import t from 'tap';
import { startCluster } from './lab/cluster.js';
import { APILB_IMAGE, buildImages } from './lab/image.js';
import { KubeNode, missingForNode } from './lab/node.js';
import { podsOn, socketsOf } from './lab/pods.js';

t.setTimeout(1_200_000);
if (missingForNode()) throw new Error(missingForNode());

const images = await buildImages();
const cluster = await startCluster({ masters: 1, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
const node = new KubeNode(cluster);
const { eventually } = podsOn(cluster, node);
const master = `${cluster.masters[0].ip}:6443`;

const nginx = (port) => `events {}
  stream { server { listen 127.0.0.1:${port}; proxy_pass ${master}; } }
  http { server { listen ${port + 2000}; location /healthz { return 200; } } }`;
const haproxy = (port) => `frontend healthz
  bind *:${port + 2000}
  mode http
  monitor-uri /healthz
listen api
  bind 127.0.0.1:${port}
  server m1 ${master} check check-ssl verify none
`;

/** Kubespray's pods name no command, no arguments and no user. */
function install(name, { port, config, file, mountPath, mode, command, args }) {
  const folder = `/etc/${name}`;
  node.write(`${folder}/${file}`, config(port), 0o755);
  chmodSync(node.path(folder), mode);
  const container = {
    name,
    image: APILB_IMAGE,
    imagePullPolicy: 'IfNotPresent',
    command,
    args,
    resources: { requests: { cpu: '25m', memory: '32M' } },
    readinessProbe: { httpGet: { path: '/healthz', port: port + 2000 }, periodSeconds: 1 },
    volumeMounts: [{ name: 'config', mountPath, readOnly: true }],
  };
  const spec = {
    hostNetwork: true,
    containers: [container],
    volumes: [{ name: 'config', hostPath: { path: folder } }],
  };
  const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name, namespace: 'kube-system' }, spec };
  node.replace(`/etc/kubernetes/manifests/${name}.yaml`, JSON.stringify(pod));
}

const NGINX = { config: nginx, file: 'nginx.conf', mountPath: '/etc/nginx' };
const HAPROXY = { config: haproxy, file: 'haproxy.cfg', mountPath: '/usr/local/etc/haproxy/' };
const DAC_OVERRIDE = '2';
/** Only one of them can have the default admin port. */
const named = (program, ...args) => [program, ...args, '--admin-listen=off'];
const PODS = {
  'nginx-proxy': { ...NGINX, port: 6444, mode: 0o700, capabilities: DAC_OVERRIDE },
  haproxy: {
    ...HAPROXY,
    port: 6450,
    mode: 0o700,
    command: named('haproxy', '-W', '-db', '-f', HAPROXY.mountPath),
    capabilities: DAC_OVERRIDE,
  },
  readable: {
    ...NGINX,
    port: 6451,
    mode: 0o755,
    args: named('nginx', '-g', 'daemon off;'),
    capabilities: '0',
  },
};

for (const [name, pod] of Object.entries(PODS)) install(name, pod);
node.boot(images.archives);

for (const [name, { port, capabilities, file, config }] of Object.entries(PODS)) {
  await t.test(
    `${name} becomes ready with no more privilege than it needs, serves and reloads`,
    { timeout: 600_000 },
    async (t) => {
      const versionAt = (port) => cluster.node.run('curl', ['-sSfk', `https://127.0.0.1:${port}/version`]);
      t.match(await eventually('the port', () => versionAt(port)), 'gitVersion');
      await eventually('the kubelet to call it ready', async () => {
        const { status } = await cluster.masters[0].get(`/api/v1/namespaces/kube-system/pods/${name}-node1`);
        return status.containerStatuses[0].ready;
      });

      const [
        {
          pids: [pid],
        },
      ] = await socketsOf(cluster.node, 'listening', `sport = :${port}`);
      const credentials = readFileSync(`/proc/${pid}/status`, 'utf8');
      for (const line of ['Uid:\t65532\t', `CapPrm:\t${capabilities.padStart(16, '0')}`, 'NoNewPrivs:\t1'])
        t.match(credentials, line);

      node.replace(`/etc/${name}/${file}`, config(port).replace(`:${port}`, `:${port + 100}`));
      process.kill(pid, 'SIGHUP');
      t.ok(await eventually('the new port', () => versionAt(port + 100)));
      // The kubelet reports through the first pod's port.
      node.replace(`/etc/${name}/${file}`, config(port));
      process.kill(pid, 'SIGHUP');
    },
  );
}
