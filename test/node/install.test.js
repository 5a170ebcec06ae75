// The parts of install that need no node. test/e2e/install*.test.js run the whole.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { chmodSync, chownSync, mkdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { imageOf } from '../../src/node/image.ts';
import { proxyConfigOf } from '../../src/node/install/adopt.ts';
import { chooseConfig } from '../../src/node/install/config.ts';
import { draftOf, fileStep } from '../../src/node/install/files.ts';
import { addLine, removeLine } from '../../src/node/install/hosts.ts';
import { findStore } from '../../src/node/install/image-store.ts';
import { completed } from '../../src/node/install/kubeadm.ts';
import { carryOut, waitUntilSteady } from '../../src/node/install/transaction.ts';
import { serverOf, withServer } from '../../src/node/kubelet.ts';
import { renderPod } from '../../src/node/manifest/index.ts';
import { flagsOfPod, parsePod } from '../../src/node/manifest/read.ts';

t.test('a transaction', async (t) => {
  async function outcome(...kinds) {
    const log = [];
    const interrupt = new AbortController();
    const steps = kinds.map((kind, index) => ({
      title: kind,
      [kind]: true,
      apply() {
        log.push(index);
        if (kind === 'fails') throw new Error('no');
        if (kinds[index + 1] === 'interrupted') interrupt.abort(new Error('interrupted'));
      },
      undo() {
        log.push(`undo ${index}`);
        if (kind === 'stuck') throw new Error('stuck');
      },
    }));
    await carryOut(steps, { say() {}, interrupted: interrupt.signal }).catch(({ message }) =>
      log.push(message),
    );
    return log.join(', ');
  }
  t.equal(await outcome('ok', 'fails', 'ok'), '0, 1, undo 1, undo 0, no\nThe node is as it was.');
  t.equal(await outcome('ok', 'interrupted'), '0, undo 0, interrupted\nThe node is as it was.');
  t.equal(await outcome('finishes', 'interrupted'), '0, 1');
  t.match(await outcome('commits', 'fails'), /^0, 1, undo 1, no\n.*again/);
  t.equal(
    await outcome('ok', 'stuck', 'fails'),
    '0, 1, 2, undo 2, undo 1, no\nNot everything was undone: stuck',
  );
});

t.test('a file is replaced through its link, keeps its mode, and comes back byte for byte', async (t) => {
  const bytes = Buffer.from([0xff, 0xfe, 97, 0]);
  const folder = t.testdir({ real: bytes, link: t.fixture('symlink', 'real') });
  const real = join(folder, 'real');
  chmodSync(real, 0o640);
  const [step] = fileStep(join(folder, 'link'), 'new');
  await step.apply();
  t.same([readFileSync(real, 'utf8'), statSync(real).mode & 0o777], ['new', 0o640]);
  t.same(fileStep(real, 'new'), []);
  await step.undo();
  t.same(readFileSync(real), bytes);
});

t.test(
  'a replaced file keeps its owner',
  { skip: process.getuid() !== 0 && 'chown needs root' },
  async (t) => {
    const file = join(t.testdir({ file: 'old' }), 'file');
    chownSync(file, 65532, 65533);
    await fileStep(file, 'new')[0].apply();
    t.has(statSync(file), { uid: 65532, gid: 65533 });
  },
);

t.test("a file that couldn't be written needs no undoing, so the earlier steps are undone", async (t) => {
  const file = join(t.testdir({ 'apilb.yaml': 'old' }), 'apilb.yaml');
  t.match(basename(draftOf(file)), /^\./, 'the kubelet would run a draft whose name had no leading dot');
  mkdirSync(draftOf(file));
  const context = { say() {}, interrupted: new AbortController().signal };
  await t.rejects(carryOut(fileStep(file, 'new'), context), /EISDIR.*The node is as it was/s);
  t.equal(readFileSync(file, 'utf8'), 'old');
});

t.test('a pod that keeps restarting never counts as up', async (t) => {
  let starts = 0;
  const look = async () => ({ state: `start ${++starts}`, obstacle: undefined });
  await t.rejects(waitUntilSteady('the pod', look, 1000, 0), /the pod: it keeps restarting/);
});

t.test("the hosts entry gets a line of its own, and its removal leaves others' bytes", async (t) => {
  const file = join(t.testdir({ hosts: Buffer.from('# \xe9\r\n10.0.0.1 m1', 'latin1') }), 'hosts');
  await addLine(file, '127.0.0.1 api');
  t.equal(readFileSync(file, 'latin1'), '# \xe9\r\n10.0.0.1 m1\n127.0.0.1 api\n');
  await removeLine(file, '127.0.0.1 api');
  t.equal(readFileSync(file, 'latin1'), '# \xe9\r\n10.0.0.1 m1\n');
});

t.test("a manifest's flags can be read back from it", async (t) => {
  for (const flags of [
    {},
    { name: 'apilb-b', master: true, standby: true, memory: '1Gi', adminListen: '0.0.0.0:7000' },
    { listen: ['127.0.0.1:6443', 'join=[::]:9345'], intercept: '10.96.0.1', stateDir: '/srv/lb' },
    { minProbeInterval: '5s', cpu: '0.025' },
    { configDir: '/etc/haproxy', configName: 'haproxy.cfg', only: ['a', 'b'], api: 'a', asRoot: true },
    { kubeletCert: true, caFile: '/etc/ca.crt', serverName: 'api', hostsFile: '/etc/apilb/hosts' },
  ]) {
    const pod = renderPod({ image: 'i', ...flags });
    t.equal(renderPod({ image: 'i', ...flagsOfPod(parsePod(pod)) }), pod);
  }
});

t.test('a master is told by where it listens, whatever CPU it requests', async (t) => {
  const read = (flags) => flagsOfPod(parsePod(renderPod({ image: 'i', ...flags })));
  t.match(read({}), { master: false, cpu: '100m' });
  t.match(read({ master: true }), { master: true, cpu: '250m' });
  t.match(read({ master: true, cpu: '100m' }), { master: true, cpu: '100m' });
  t.throws(() => read({ cpu: '250' }), /--cpu: expected millicores/);
});

t.test('the config', async (t) => {
  const folder = t.testdir({
    'mine.yaml': '\ufeffbackends: [m7]\r\n',
    'haproxy.cfg': 'listen api\n bind :6444\n server a m1:6443\n',
  });
  const file = join(folder, 'config.yaml');
  let last;
  async function install(request) {
    const { text, record } = await chooseConfig(file, request, last);
    if (text !== undefined) writeFileSync(file, text);
    last = record;
    return readFileSync(file, 'utf8');
  }
  await t.rejects(install({}), /no masters/);
  await t.rejects(install({ backend: ['m1:99999'] }), /--backend/);
  t.equal(await install({ config: join(folder, 'mine.yaml') }), 'backends: [m7]\n');
  t.equal(await install({ backend: ['m1,m2'] }), 'backends:\n  - m1\n  - m2\n');
  t.ok(last.written, "it is still install's own");

  const edited = '# mine\nbackends: [m1, m3]\nmaxConnections: 9\n';
  writeFileSync(file, edited);
  for (const request of [{ backend: ['m1,m2'] }, {}, { config: file }, { backend: ['M3', 'm1:6443'] }]) {
    t.equal(await install(request), edited);
  }
  await t.rejects(install({ config: join(folder, 'mine.yaml') }), /has edits/);
  t.equal(await install({ backend: ['m4'] }), '# mine\nbackends:\n  - m4\nmaxConnections: 9\n');
  t.notOk(last.written);
  await t.rejects(chooseConfig(join(folder, 'haproxy.cfg'), { backend: ['m2'] }), /isn't apilb's YAML/);
});

t.test("only the current context's server changes in a kubeconfig", async (t) => {
  const text = `# note
clusters:
- cluster:
    server: https://other
  name: a
- cluster:
    server: https://m1:6443
  name: b
contexts:
- context:
    cluster: b
  name: c
current-context: c
`;
  const server = { url: 'https://127.0.0.1:6444', tlsName: 'kubernetes' };
  const moved = withServer(text, 'file', server);
  t.same(serverOf(moved, 'file'), server);
  t.equal(withServer(moved, 'file', serverOf(text, 'file')), text);
  t.match(JSON.parse(withServer('{"clusters":[{"cluster":{"server":"x"}}]}', 'file', server)), {
    clusters: [{ cluster: { server: server.url } }],
  });
  t.throws(() => serverOf('clusters: [', 'file'), /file: expected a kubeconfig/);
});

t.test('kubeadm is told only what it lacks', async (t) => {
  const added = (line, port) => completed(line.split(' '), 'api:1', port).slice(line.split(' ').length);
  t.same(added('kubeadm init', 6444), ['--control-plane-endpoint=api:1', '--apiserver-bind-port=6444']);
  t.same(added('/bin/kubeadm join x --control-plane', 6444), ['--apiserver-bind-port=6444']);
  for (const line of [
    'kubeadm join x',
    'kubeadm init --config /dev/null',
    'kubeadm join --control-plane --apiserver-bind-port 1',
    'sh init',
  ]) {
    t.same(added(line, 6444), [], line);
  }
});

t.test("a proxy pod's file is found through its mounts", async (t) => {
  const pod = (container, mountPath, path) => ({
    spec: {
      hostNetwork: true,
      containers: [{ ...container, volumeMounts: [{ name: 'v', mountPath }] }],
      volumes: [{ name: 'v', hostPath: { path } }],
    },
  });
  t.equal(proxyConfigOf(pod({ image: 'docker.io/nginx:1' }, '/etc/nginx', '/srv/lb')), '/srv/lb/nginx.conf');
  t.equal(
    proxyConfigOf(pod({ image: 'lb', command: ['haproxy', '-f', '/c'] }, '/c', '/etc/h.cfg')),
    '/etc/h.cfg',
  );
  t.equal(proxyConfigOf(pod({ image: 'etcd' }, '/etc/nginx', '/srv')), undefined);
});

t.test('another container runtime is named, with what to do', async (t) => {
  await t.rejects(
    findStore('/run/cri-dockerd.sock'),
    /cri-dockerd.sock is neither containerd nor CRI-O.*--image/,
  );
  await t.rejects(findStore(join(t.testdir(), 'crio.sock')), /CRI-O isn't listening/);
});

t.test("an image's bytes depend only on the files' contents, and tar reads them", async (t) => {
  const node = Buffer.alloc(600);
  node.writeUInt16LE(183, 18);
  const parts = {
    'CHANGELOG.md': '',
    LICENSE: '',
    bin: {},
    build: {},
    deploy: {},
    docs: {},
    dist: { 'apilb.cjs': 'x' },
    'package.json': '',
  };
  const folder = t.testdir({ ...parts, runtime: { node } });
  const build = async () => buffer((await imageOf(folder)).bytes());
  const image = await build();
  utimesSync(join(folder, 'LICENSE'), 1, 1);
  chmodSync(join(folder, 'LICENSE'), 0o600);
  t.same(await build(), image);

  const read = (name, input = image) => execFileSync('tar', ['-xO', name], { input });
  const [{ Config, Layers, RepoTags }] = JSON.parse(read('manifest.json'));
  const digest = `sha256:${createHash('sha256').update(read(Layers[0])).digest('hex')}`;
  t.match(JSON.parse(read(Config)), { architecture: 'arm64', rootfs: { diff_ids: [digest] } });
  t.same(read('usr/local/lib/apilb/runtime/node', read(Layers[0])), node);
  writeFileSync(join(folder, 'dist/apilb.cjs'), 'y');
  t.not((await imageOf(folder)).name, RepoTags[0]);
});
