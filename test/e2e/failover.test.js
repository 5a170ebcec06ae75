// One cluster, and a balancer that is told only the masters' three ids. Each test brings on one fault.
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { sleep, until } from './lab/wait.js';
import { startBalancer } from './lab/balancer.js';
import { startCluster } from './lab/cluster.js';
import { startWatch, writesAndReads } from './lab/kubectl.js';
import { startLoad } from './lab/load.js';
import { createPki } from './lab/pki.js';

// Well past the 5 s after which a master that alone had lost etcd would be evicted.
const ETCD_STALL_MS = 12_000;
// Long enough for `rise` probes on the kept connection, and for the eviction of a silent master.
const SHORTAGE_MS = 6000;
const FORCED = 'evicted_\\w+|drained';
const options = { timeout: 600_000 };
t.setTimeout(4 * options.timeout);

let cluster;
let balancer;
t.before(async () => {
  cluster = await startCluster({ keyType: 'ecdsa', apiserverFlags: ['--shutdown-delay-duration=5s'] });
  balancer = await startBalancer(cluster, cluster.node, 'backends: [m1, m2, m3]\n');
});
t.teardown(() => cluster?.close());
t.beforeEach(() => balancer.allReady());

const kubectl = (args, options) => cluster.kubectl(args, options);
const create = (name) => kubectl(['create', 'configmap', name]);
const filler = randomBytes(700_000).toString('base64');
const readsLarge = async () =>
  (await kubectl(['get', 'configmap', 'large', '-o=jsonpath={.data.filler}'])) === filler;

/** With curl, because kubectl allows a handshake only 10 s. */
function createPatiently(name) {
  const { ca, admin } = cluster.pki;
  const url = 'https://api.infra.local:6444/api/v1/namespaces/default/configmaps';
  const args = ['-sSf', '--cacert', ca, '--cert', admin.cert, '--key', admin.key, url];
  return cluster.node.run('curl', [...args, '--json', JSON.stringify({ metadata: { name } })], {
    timeoutMs: options.timeout,
  });
}

const sixWrites = (prefix) => Promise.all([1, 2, 3, 4, 5, 6].map((i) => createPatiently(`${prefix}-${i}`)));

/** Waits until the master is unready for this reason, and gives its status. */
const leftOut = (name, reason) =>
  until(async () => {
    const backend = await balancer.backend(name);
    return backend.state === 'unready' && reason.test(backend.reason) && backend;
  }, `${name} to be unready for ${reason}`);

const headlineSays = (text) =>
  until(async () => (await balancer.headline()).includes(text), `the headline to say "${text}"`);

const connections = async () => (await balancer.status()).backends.map((backend) => backend.connections);

/** One watch on each master, in the masters' order. */
async function watchEveryMaster(t) {
  await until(async () => (await connections()).every((count) => count === 0), 'earlier clients to leave');
  const watches = [];
  await until(async () => {
    const before = await connections();
    const watch = await startWatch(cluster);
    t.teardown(watch.stop);
    watches[(await connections()).findIndex((count, i) => count > before[i])] ??= watch;
    return cluster.masters.every((_, i) => watches[i]);
  }, 'a watch on every master');
  return watches;
}

async function allSee(t, watches, name) {
  await create(name);
  for (const watch of watches) t.ok(await watch.sees(name), `a watch sees ${name}`);
}

t.test('kubectl works through every master, on the splice engine', options, async (t) => {
  t.match(await balancer.status(), {
    engine: 'splice',
    listen: ['127.0.0.1:6444'],
    backends: cluster.masters.map(({ name, address, ip }) => ({ name, address, resolved: [ip] })),
  });
  await writesAndReads(t, kubectl, 'three-masters');
  await until(async () => {
    await kubectl(['get', 'namespaces']);
    return (await balancer.status()).backends.every(({ bytes }) => bytes.received > 0);
  }, 'every master to serve kubectl');

  const large = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'large' }, data: { filler } };
  await kubectl(['create', '--validate=false', '-f-'], { input: JSON.stringify(large) });
  // Whether a flow is thick enough to be spliced depends on scheduling, so one try may not be.
  await until(async () => {
    if (!(await readsLarge())) throw new Error('the large object came back changed');
    return (await balancer.status()).backends.some(({ bytes }) => bytes.spliced > 0);
  }, 'some bytes to be spliced');
});

t.test('when etcd stalls for every master, no watch is cut', options, async (t) => {
  const watches = await watchEveryMaster(t);
  const forcedBefore = await balancer.closed(FORCED);

  cluster.etcd.kill('SIGSTOP');
  try {
    await until(async () => !(await balancer.status()).ready, 'every master to be unready');
    await sleep(ETCD_STALL_MS);
    t.match(
      await cluster.kubectl(['get', '--raw=/version']),
      /gitVersion/,
      'new clients still reach a master',
    );
    await headlineSays('Traffic still passes');
  } finally {
    cluster.etcd.kill('SIGCONT');
  }
  await balancer.allReady();

  await allSee(t, watches, 'after-the-stall');
  t.equal(await balancer.closed(FORCED), forcedBefore, 'the balancer closed nothing');
});

t.test('a frozen master loses its watch, and the others keep theirs', options, async (t) => {
  const [frozenWatch, ...others] = await watchEveryMaster(t);
  const [frozen] = cluster.masters;
  const evictedBefore = await balancer.closed('evicted_silent');

  frozen.signal('SIGSTOP');
  t.teardown(() => frozen.signal('SIGCONT'));
  await t.resolves(sixWrites('frozen'), 'writes begun now succeed');
  await frozenWatch.ended();
  t.ok(
    (await balancer.closed('evicted_silent')) > evictedBefore,
    "the balancer ended it, not client-go's own timeout",
  );

  const resumed = await startWatch(cluster);
  t.teardown(resumed.stop);
  await allSee(t, [resumed, ...others], 'while-frozen');
});

t.test('a master that alone loses etcd is avoided, and only its watch is ended', options, async (t) => {
  const isolated = cluster.masters[1];
  const [first, isolatedWatch, third] = await watchEveryMaster(t);
  const forcedBefore = await balancer.closed(FORCED);

  await isolated.dropEtcd();
  t.teardown(() => isolated.heal());
  const { connectionsTotal } = await leftOut('m2', /etcd/);
  await t.resolves(sixWrites('isolated'), 'writes succeed');
  t.equal((await balancer.backend('m2')).connectionsTotal, connectionsTotal, 'none was sent to it');

  await isolatedWatch.ended();
  // One slow probe elsewhere on a busy machine rightly turns the eviction into a drain.
  t.ok((await balancer.closed(FORCED)) > forcedBefore, 'the balancer ended the watch');
  await allSee(t, [first, third], 'while-isolated');
});

t.test('a master out of descriptors gets no new clients, and keeps those it has', options, async (t) => {
  const watches = await watchEveryMaster(t);
  const forcedBefore = await balancer.closed(FORCED);
  const load = await startLoad(cluster);
  t.teardown(load.stop);

  const restore = await cluster.masters[2].runOutOfDescriptors();
  t.teardown(restore);
  await leftOut('m3', /new connection/);
  await sleep(SHORTAGE_MS);

  t.strictSame((await load.stop()).failures, [], 'no request fails');
  t.equal(
    (await balancer.backend('m3')).state,
    'unready',
    'its kept probe connection does not bring it back',
  );
  await allSee(t, watches, 'while-short');
  t.equal(await balancer.closed(FORCED), forcedBefore, 'the balancer closed nothing');
});

t.test("a master with another CA's certificate is found out, and then fails no call", options, async (t) => {
  const [master] = cluster.masters;
  const { server } = await createPki(
    join(cluster.dir, 'foreign'),
    ['api.infra.local', master.hostName],
    'ecdsa',
  );
  const { cert, key } = cluster.pki.server;
  const own = { cert: readFileSync(cert), key: readFileSync(key) };
  // The apiserver follows these files, so it alone gets a copy of its own.
  const files = { cert: join(cluster.dir, 'm1.crt'), key: join(cluster.dir, 'm1.key') };
  const show = (pair) => Object.keys(files).forEach((part) => writeFileSync(files[part], pair[part]));
  show(own);
  await master.stop();
  await master.start([`--tls-cert-file=${files.cert}`, `--tls-private-key-file=${files.key}`]);
  await balancer.allReady();
  t.teardown(() => show(own));
  show({ cert: readFileSync(server.cert), key: readFileSync(server.key) });
  await until(() => master.get('/version').then(() => false, Boolean), 'the apiserver to show it');

  const version = () => kubectl(['get', '--raw=/version']);
  // The balancer has no CA here, so it learns of this only from clients that hang up.
  await until(async () => {
    await version().catch(() => {});
    return /^clients refuse its certificate/.test((await balancer.backend('m1')).reason);
  }, 'refusals to count against m1');
  const failures = [];
  for (let i = 0; i < 15; i++) await version().catch(({ stderr }) => failures.push(stderr));
  t.strictSame(failures, []);
  await headlineSays('2 of 3 masters usable; m1 is showing a bad certificate');
});

t.test('no write fails during a rolling restart', options, async (t) => {
  const failures = [];
  let written = 0;
  let restarting = true;
  t.teardown(() => (restarting = false));
  const writer = (async () => {
    while (restarting) {
      await create(`rolling-${written++}`).catch((error) => failures.push(error.stderr));
      await sleep(200);
    }
  })();

  for (const master of cluster.masters) {
    const writtenBefore = written;
    await master.stop('SIGTERM');
    await master.start();
    await balancer.allReady();
    t.ok(written > writtenBefore, `writes went on while ${master.name} restarted`);
  }
  restarting = false;
  await writer;

  t.strictSame(failures, [], 'none failed');
  await allSee(t, await watchEveryMaster(t), 'after-the-restart');
});

t.test('kubectl works until the last master', options, async (t) => {
  await Promise.all(cluster.masters.slice(0, 2).map((master) => master.stop()));
  await writesAndReads(t, kubectl, 'one-master');
  t.ok(await readsLarge(), 'a large object arrives whole from the last master');
  const states = async () => (await balancer.status()).backends.map(({ state }) => state).join();
  await until(async () => (await states()) === 'down,down,ready', 'the status to show both losses');
  await headlineSays('1 of 3 masters usable; m1 and m2 are down');

  await cluster.masters[2].stop();
  await t.rejects(kubectl(['get', '--raw=/version']), { stderr: /connect|EOF/ });
  await headlineSays('No master can be reached');
});
