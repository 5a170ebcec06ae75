// Install on a node whose kubelet goes through an HAProxy or nginx static pod.
import { chmodSync, readdirSync, rmSync } from 'node:fs';
import t from 'tap';
import { startWorker } from './install/worker.js';
import { stepsOf } from './lab/pods.js';

const INSTALL = '/var/lib/v1/bin/apilb install';
const MANIFESTS = '/etc/kubernetes/manifests';
const HAPROXY_FILE = '/usr/local/etc/haproxy/haproxy.cfg';

t.setTimeout(1_200_000);
const { node, master, eventually, status, kubectl } = await startWorker(t, async (node) => {
  await node.addImage(['localhost/haproxy:lab'], ['haproxy'], {
    Entrypoint: ['haproxy', '-f', HAPROXY_FILE],
  });
  await node.addImage(['localhost/nginx:lab'], ['nginx'], {
    Entrypoint: ['nginx', '-e', 'stderr', '-g', 'daemon off; pid /nginx.pid;'],
  });
});
const step = stepsOf(t);
const manifests = () => readdirSync(node.path(MANIFESTS));
const answers = () => kubectl(['get', '--raw=/readyz']);

/** `mounts` has the node's path for each of the container's. */
async function startProxy(name, mounts) {
  const paths = Object.entries(mounts);
  const volumeMounts = paths.map(([mountPath], index) => ({ name: `v${index}`, mountPath }));
  const spec = {
    hostNetwork: true,
    terminationGracePeriodSeconds: 2,
    containers: [{ name, image: `localhost/${name}:lab`, volumeMounts }],
    volumes: paths.map(([, path], index) => ({ name: `v${index}`, hostPath: { path } })),
  };
  const pod = { apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec };
  node.replace(`${MANIFESTS}/${name}.yaml`, JSON.stringify(pod));
  await eventually(name, answers);
}

async function adopt(t, flags, config) {
  const gap = node.watchPort({ everyMs: 2 });
  await node.shell(`${INSTALL} ${flags}`);
  t.comment(`the port was closed for ${await gap()} ms`);
  t.same(manifests(), ['apilb.yaml']);
  t.match(await status(), { phase: 'serving', flags: { config } });
  t.equal(await answers(), 'ok');
  t.match(await node.shell('apilb install'), 'Nothing to change');
}

await step('an HAProxy pod is replaced by one that runs its file, and uninstall puts it back', async (t) => {
  node.write(
    '/etc/haproxy/haproxy.cfg',
    `listen api\n  mode tcp\n  bind 127.0.0.1:6444,127.0.0.1:7000\n  server m1 ${master.ip}:6443 check\n`,
  );
  await startProxy('haproxy', { [HAPROXY_FILE]: '/etc/haproxy/haproxy.cfg' });
  await node.shell(`echo '127.0.0.1 api.infra.local' >> /etc/hosts
    sed -i 's|server: .*|server: https://api.infra.local:6444|' /etc/kubernetes/kubelet.conf
    systemctl restart kubelet`);
  await eventually('the kubelet', async () => (await node.kubeletPorts()).includes(6444));
  const before = await node.snapshot();

  await t.rejects(node.shell(`${INSTALL} --backend m1`), { code: 2, stderr: /also serves 127.0.0.1:7000/ });
  await t.rejects(node.shell(`${INSTALL} -- true`), { code: 2, stderr: /nothing after --/ });
  await adopt(t, '--standby', '/etc/haproxy/haproxy.cfg');

  await node.shell('apilb uninstall');
  t.equal(await eventually('HAProxy', answers), 'ok');
  t.equal(await node.snapshot(), before);
});

await step("so is Kubespray's nginx, whose folder only root can open, with its health port", async (t) => {
  node.write(
    '/etc/nginx/nginx.conf',
    `load_module /modules/ngx_stream_module.so; user root; events {}
    stream { server { listen 127.0.0.1:6444; proxy_pass ${master.ip}:6443; } }
    http { access_log off; server { listen 8081; location /healthz { return 200; } } }`,
  );
  chmodSync(node.path('/etc/nginx'), 0o700);
  node.write('/var/lib/nginx/temporary', '');
  rmSync(node.path(`${MANIFESTS}/haproxy.yaml`));
  await eventually('HAProxy to stop', async () => (await node.shell('ss -Hltn sport = :6444')) === '');
  await startProxy('nginx', {
    '/etc/nginx': '/etc/nginx',
    '/modules': '/usr/lib/nginx/modules',
    ...Object.fromEntries(['/etc/passwd', '/etc/group', '/var/lib/nginx'].map((path) => [path, path])),
  });

  await adopt(t, '', '/etc/nginx/nginx.conf');
  t.ok(await eventually('the health port', () => node.shell('curl -sfI 127.0.0.1:8081/healthz')));
});
