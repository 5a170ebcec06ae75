import t from 'tap';
import { parse } from 'yaml';
import { renderPod } from '../../src/node/manifest/index.ts';

const IMAGE = 'registry.example.com:5000/apilb:1.0';

function pod(flags = {}) {
  const { metadata, spec } = parse(renderPod({ image: IMAGE, ...flags }), { version: '1.1' });
  const [container] = spec.containers;
  const mounts = container.volumeMounts.map((mount) => ({
    ...mount,
    ...spec.volumes.find(({ name }) => name === mount.name),
  }));
  const values = (flag) => container.args.flatMap((arg) => arg.split(`${flag}=`)[1] ?? []);
  const mountOf = (path) => mounts.find(({ mountPath }) => `${path}/`.startsWith(`${mountPath}/`));
  const hostPaths = mounts.flatMap(({ hostPath }) => hostPath?.path ?? []).sort();
  return { metadata, spec, container, values, mountOf, hostPaths };
}

for (const flags of [{}, { master: true }, { kubeletCert: true }, { asRoot: true }]) {
  const isRoot = Boolean(flags.kubeletCert ?? flags.asRoot);
  t.test(`the pod is critical, bounded and locked down with ${JSON.stringify(flags)}`, async (t) => {
    const { spec, container, values, mountOf } = pod(flags);
    t.hasStrict(spec, {
      hostNetwork: true,
      priorityClassName: 'system-node-critical',
      priority: 2000001000,
      securityContext: { seccompProfile: { type: 'RuntimeDefault' }, runAsNonRoot: !isRoot },
    });
    t.strictSame(container.securityContext, {
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'], ...(isRoot && { add: ['CHOWN', 'DAC_OVERRIDE'] }) },
    });
    t.hasStrict(container, { image: IMAGE, command: undefined });
    t.strictSame(container.resources.limits, { memory: '128Mi' });
    t.match(container.env, [{ name: 'NODE_OPTIONS', value: /--max-old-space-size=64\b/ }]);
    t.ok(container.args.includes('--watch'));
    t.ok(container.args.includes('--replace'));
    const hostPath = { path: '/var/lib/apilb', type: 'DirectoryOrCreate' };
    t.hasStrict(mountOf(values('--state-dir')[0]), { readOnly: false, hostPath });
    t.equal(spec.containers.length, 1);
    t.ok(mountOf(values('--config')[0]).readOnly && mountOf(values('--hosts-file')[0]).readOnly);
    if (flags.kubeletCert) return t.equal(spec.initContainers, undefined);
    t.hasStrict(spec.initContainers, [
      {
        args: ['chown-state', '/var/lib/apilb', String(spec.securityContext.runAsUser)],
        securityContext: { runAsUser: 0, runAsNonRoot: false },
      },
    ]);
    t.same(spec.initContainers[0].volumeMounts, [
      { name: 'state', mountPath: '/var/lib/apilb', readOnly: false },
      { name: 'node-etc', mountPath: '/host/etc', readOnly: true },
      { name: 'node-var-lib', mountPath: '/host/var/lib', readOnly: true },
    ]);
  });
}

t.test("liveness tolerates a minute, at a loopback port that is the pod's own", async (t) => {
  for (const [flags, listen, host, port] of [
    [{}, '127.0.0.1:29854', '127.0.0.1', 29854],
    [{ adminListen: '0.0.0.0:9445' }, '127.0.0.1:29854', '127.0.0.1', 29854],
    [{ adminListen: '[::]' }, '[::1]:29854', '::1', 29854],
    [{ livenessListen: '127.0.0.2:7000' }, '127.0.0.2:7000', '127.0.0.2', 7000],
  ]) {
    const { container, values } = pod(flags);
    const { httpGet, periodSeconds, failureThreshold } = container.livenessProbe;
    t.same(values('--liveness-listen'), [listen]);
    t.same(httpGet, { host, port, path: '/livez' });
    t.ok(periodSeconds * (failureThreshold - 1) >= 60);
  }
});

t.test('a worker leaves listen to its config, and a master takes every address', async (t) => {
  t.same(pod().values('--listen'), []);
  t.same(pod({ master: true }).values('--listen'), ['0.0.0.0:6444']);
  t.same(pod({ master: true, listen: ['[::]:6443'] }).values('--listen'), ['[::]:6443']);
});

t.test("--only and --api choose among an HAProxy file's sections", async (t) => {
  const { values } = pod({ only: ['k8s', 'join'], api: 'k8s' });
  t.same([values('--only'), values('--api'), pod().values('--api')], [['k8s', 'join'], ['k8s'], []]);
});

t.test("a service's listener is passed on, and leaves the default service's alone", async (t) => {
  t.same(pod({ listen: ['join=0.0.0.0:9345'] }).values('--listen'), ['join=0.0.0.0:9345']);
  t.same(pod({ master: true, listen: ['join=[::]:9345'] }).values('--listen'), [
    '0.0.0.0:6444',
    'join=[::]:9345',
  ]);
});

t.test(
  'two pods differ only in name and liveness port, and claim no host port that would keep one from starting',
  async (t) => {
    const [first, second] = [pod(), pod({ name: 'apilb-0.2.0' })];
    t.same([first.metadata.name, second.metadata.name], ['apilb', 'apilb-0.2.0']);
    const ports = [first, second].map(({ container }) => container.livenessProbe.httpGet.port);
    t.not(ports[0], ports[1]);
    t.equal(JSON.stringify(first.spec).replaceAll(ports[0], ports[1]), JSON.stringify(second.spec));
    t.equal(first.container.ports, undefined);
  },
);

t.test(
  '--intercept adds a container with NET_ADMIN, and a listener unless a wildcard covers it',
  async (t) => {
    for (const [flags, listen] of [
      [{ intercept: '10.96.0.1', listen: ['127.0.0.1:6443'] }, ['127.0.0.1:6443', '169.254.164.43:6443']],
      [{ intercept: '10.96.0.1', master: true }, ['0.0.0.0:6444']],
      [{ intercept: 'fd00::1', master: true }, ['0.0.0.0:6444', '[fd61:7069:6c62::6443]:6444']],
    ]) {
      const { spec, container, values } = pod({ ...flags, adminListen: '0.0.0.0' });
      t.same(values('--listen'), listen);
      t.equal(container.args.includes('--free-bind'), listen.length > 1);
      t.same(container.securityContext.capabilities, { drop: ['ALL'] });
      t.hasStrict(spec.containers[1], {
        args: ['intercept', flags.intercept, '--admin-listen=127.0.0.1:6445'],
        securityContext: { runAsUser: 0, capabilities: { drop: ['ALL'], add: ['NET_ADMIN'] } },
        volumeMounts: undefined,
      });
    }
  },
);

t.test('resolv.conf is mounted by folder, with the folder that systemd-resolved links it to', async (t) => {
  const { values, mountOf, spec } = pod();
  t.equal(mountOf(values('--resolv-conf')[0]).hostPath.path, '/etc');
  for (const path of ['/host/run/systemd/resolve', '/run/systemd/resolve']) {
    t.hasStrict(mountOf(path), { readOnly: true, hostPath: { path: '/run/systemd/resolve' } });
  }
  t.equal(new Set(spec.volumes.map(({ name }) => name)).size, spec.volumes.length);
  for (const [resolvConf, mounted] of [
    ['/run/NetworkManager/resolv.conf', '/run/NetworkManager'],
    ['/run/resolv.conf', '/run/resolv.conf'],
  ]) {
    t.equal(pod({ resolvConf, kubeletCert: true }).mountOf(`/host${resolvConf}`).hostPath.path, mounted);
  }
});

t.test('the config and the hosts file are mounted by folder, so that a rename shows', async (t) => {
  const { values, mountOf } = pod({ configDir: '/srv/on/', configName: 'haproxy.cfg' });
  t.same(values('--config'), ['/srv/on/haproxy.cfg']);
  t.same(mountOf('/srv/on/haproxy.cfg').hostPath, { path: '/srv/on', type: 'Directory' });
  t.same(mountOf(values('--hosts-file')[0]).hostPath, { path: '/etc', type: 'Directory' });
});

t.test('--state-dir and --memory move the state and both limits', async (t) => {
  const { container, values, mountOf } = pod({ stateDir: '/data/apilb', memory: '1Gi' });
  t.hasStrict(mountOf(values('--state-dir')[0]), { readOnly: false, hostPath: { path: '/data/apilb' } });
  t.equal(container.resources.limits.memory, '1024Mi');
  t.match(container.env[0].value, '--max-old-space-size=512');
});

t.test("as root, it sees only the files it needs and the kubelet's pki folder, read-only", async (t) => {
  const { metadata, hostPaths, mountOf, values } = pod({ kubeletCert: true });
  t.same(hostPaths, [
    '/etc/apilb',
    '/etc/hosts',
    '/etc/kubernetes/pki/ca.crt',
    '/etc/resolv.conf',
    '/var/lib/apilb',
    '/var/lib/kubelet/pki',
  ]);
  const { downwardAPI } = mountOf(values('--kubeconfig')[0]);
  const [, annotation] = downwardAPI.items[0].fieldRef.fieldPath.split("'");
  const { clusters, users } = parse(metadata.annotations[annotation]);
  t.equal(clusters[0].cluster.server, 'https://kubernetes.default.svc');
  for (const file of [clusters[0].cluster['certificate-authority'], ...Object.values(users[0].user)]) {
    t.ok(mountOf(file).readOnly, file);
  }
});

t.test('as root, a hosts file outside /etc is still mounted by folder', async (t) => {
  const { mountOf, values } = pod({ kubeletCert: true, hostsFile: '/etc/apilb/hosts' });
  t.same(mountOf(values('--hosts-file')[0]).hostPath, { path: '/etc/apilb', type: 'Directory' });
});

t.test('flags that would give a broken or unsafe pod are refused, with the cause', async (t) => {
  for (const [flags, message] of [
    [{ image: undefined }, /^--image: expected an image reference/],
    [{ image: 'two words' }, /^--image/],
    [{ configDir: 'etc/apilb' }, /^--config-dir: expected an absolute path/],
    [{ configDir: '/' }, /^--config-dir: \/ would hide/],
    [{ configDir: '/usr/local' }, /would hide the container's \/usr\/local\/bin/],
    [{ configName: '../config.yaml' }, /^--config-name/],
    [{ listen: ['0.0.0.0:443'] }, /^--listen: the pod has no capabilities/],
    [{ listen: ['6445'] }, /is the admin port/],
    [{ adminListen: 'off' }, /^--admin-listen: expected an IP address/],
    [{ adminListen: '192.0.2.1:6445' }, /^--admin-listen: the pod is asked on loopback/],
    [{ livenessListen: '192.0.2.1:7000' }, /^--liveness-listen: the pod is asked on loopback/],
    [{ livenessListen: '6445' }, /^--liveness-listen: port 6445 is in use/],
    [{ asRoot: true, configDir: '/etc/kubernetes' }, /^--config-dir: .* CA key/],
    [{ memory: '64Mi' }, /^--memory: expected 128Mi or more/],
    [{ memory: '256' }, /in Mi or Gi/],
    [{ caFile: '/etc/ca.crt' }, /need --kubelet-cert/],
    [{ kubeletCert: true, serverName: 'api:6443' }, /^--server-name/],
    [{ kubeletCert: true, configDir: '/etc/kubernetes' }, /^--config-dir: .* CA key/],
    [{ kubeletCert: true, configDir: '/etc/apilb/..' }, /CA key/],
    [{ kubeletCert: true, kubeletPkiDir: '/etc/kubernetes/pki' }, /^--kubelet-pki-dir: .* CA key/],
    [{ kubeletCert: true, stateDir: '/etc' }, /^--state-dir: .* let it change/],
    [{ stateDir: '/var/lib' }, /^--state-dir: .* change \/var\/lib\/kubelet/],
    [{ minProbeInterval: '5' }, /^--min-probe-interval: .* with a unit/],
    [{ name: 'Apilb_2' }, /^--name: expected up to 63 lower-case/],
    [{ name: 'apilb-' }, /^--name/],
    [{ listen: ['join=0.0.0.0'] }, /^--listen: .* needs a fixed port/],
    [{ intercept: 'kubernetes', master: true }, /^--intercept: expected .* IP address/],
    [{ intercept: '10.96.0.1' }, /^--intercept: .* add --master, or --listen/],
  ]) {
    t.throws(() => pod(flags), { code: 'APILB_CONFIG', message }, JSON.stringify(flags));
  }
});
