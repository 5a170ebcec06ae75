import { mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { coresAt, leastIntervalMs, roundedUp } from '../../src/fleet/probe-cost.ts';
import { describeRight, RIGHTS } from '../../src/fleet/rights.ts';
import { ARCHIVE_PARTS } from '../../src/node/image.ts';
import { run } from '../e2e/lab/run.js';
import { until } from '../support/wait.js';
import { startCluster, test } from './helpers.js';
import { answering, healthy, MASTER, workers } from './stand-in.js';

const JOB = '/apis/batch/v1/namespaces/kube-system/jobs/apilb-fleet';
const masters = () => ['m1', 'm2'].map((name) => ({ name, labels: MASTER }));
const bare = (count, each) => workers(count, (n) => ({ status: undefined, ...each?.(n) }));
const batchesOf = (stdout) => [...stdout.matchAll(/^Working on (.*)/gm)].map(([, names]) => names);

/** With an archive that has the right files, and an x86-64 header for a Node. */
async function start(t, nodes) {
  const cluster = await startCluster(t, nodes);
  const [root, archive] = [join(cluster.folder, 'v1'), join(cluster.folder, 'v1.tgz')];
  for (const part of ARCHIVE_PARTS) mkdirSync(join(root, part), { recursive: true });
  writeFileSync(join(root, 'runtime/node'), Buffer.alloc(20).fill(62, 18, 19));
  await run('tar', ['-czf', archive, '-C', cluster.folder, 'v1']);
  const line = ['install', `--archive=${archive}`];
  return Object.assign(cluster, {
    archive,
    install: (...args) => cluster.fleet(...line, ...args),
    spawnInstall: (...args) => cluster.spawn(...line, ...args),
  });
}

test('one worker goes first, then batches, then each master, and a second run visits none', async (t) => {
  const nodes = [...masters(), ...bare(4)];
  const { install, fleet, visits, objects, archive } = await start(t, nodes);
  const flags = ['--backend=m1', '--backend=m2', '--memory=256Mi', '--no-standby', '--batch=2'];
  t.match(await install(...flags, '--dry-run'), {
    code: 0,
    stdout: /needs the right to:.*Would install.* on 6 nodes/s,
  });
  t.same(visits, []);
  const { code, stdout } = await install(...flags);
  t.equal(code, 0);
  t.same(batchesOf(stdout), ['w1', 'w2, w3', 'w4', 'm1', 'm2']);
  t.same(visits[0].args.toSorted(), [
    '--backend=m1',
    '--backend=m2',
    '--memory=256Mi',
    '--no-standby',
    '--timeout=3m',
    'install',
  ]);
  t.equal(visits[0].archiveBytes, statSync(archive).size);
  t.equal(objects.size, 0, 'no pod and no lease is left');

  t.match(await install(...flags), { code: 0, stdout: 'Nothing to change' });
  nodes[3].status.configHash = 'edited';
  t.same(batchesOf((await install(...flags)).stdout), ['w2'], 'but one that has changed since');
  t.equal(visits.at(-1).archiveBytes, 0);
  t.same(batchesOf((await fleet('uninstall')).stdout), ['w1', 'w2, w3, w4', 'm1', 'm2']);
  t.same(
    nodes.flatMap(({ annotations }) => Object.keys(annotations)),
    [],
  );
});

test('it stops at a failure, and carries on from there', async (t) => {
  const nodes = [...masters(), ...bare(4)];
  nodes[3].install = { exitCode: 1, log: 'no \x1b[2Jgood\nThe node is as it was.' };
  const { install, objects } = await start(t, nodes);
  t.match(await install('--batch=2'), {
    code: 1,
    stdout: /w2: failed\n {4}no \\u001b\[2Jgood\n {4}The node is as it was.*2 done, 1 failed, 3 untouched/s,
  });
  t.equal(objects.size, 0);
  nodes[3].install = undefined;
  t.same(batchesOf((await install()).stdout), ['w2', 'w4', 'm1', 'm2']);
});

test('the next node is not begun until this one has a usable master', async (t) => {
  const nodes = workers(2);
  const { install, visits } = await start(t, nodes);
  const visitsAtEachCheck = [];
  nodes[0].forward = (socket) => {
    if (visits.length > 0) visitsAtEachCheck.push(visits.length);
    answering(JSON.stringify(healthy({ ready: visitsAtEachCheck.length > 1 })))(socket);
  };
  t.match(await install(), { code: 0, stdout: 'Done on 2 nodes' });
  t.same(visitsAtEachCheck, [1, 1]);
});

test('a run that has lost its lease begins no other node', async (t) => {
  const nodes = bare(2);
  let finish;
  nodes[0].install = { held: new Promise((resolve) => (finish = resolve)) };
  const cluster = await start(t, nodes);
  const ended = cluster.install();
  await until(() => cluster.visits.length > 0);
  cluster.objects.delete(JOB);
  // By its second try at renewing, it has had the answer to the first.
  let renewals = 0;
  cluster.intercept = ({ method, url }) =>
    method === 'GET' && url.startsWith(JOB) && ++renewals === 2 && finish();
  t.match(await ended, { code: 1, stdout: /lease of this run has lapsed.*1 done, 0 failed, 1 untouched/s });
});

test('uninstall passes over a node that is done, and names one that was set up by hand', async (t) => {
  const nodes = [
    ...bare(1, () => ({ annotations: { 'apilb/installed': 'x' } })),
    { name: 'w2', status: healthy(), byHand: true },
  ];
  t.match(await (await start(t, nodes)).fleet('uninstall'), {
    code: 1,
    stdout: /w1: nothing to change.*w2: it has no .usr.local.bin.apilb/s,
  });
  t.strictSame(nodes[0].annotations, {});
});

test('nodes that are out of reach cost a line each, unless all are', async (t) => {
  const imageless = { state: { waiting: { reason: 'ErrImageNeverPull' } } };
  const nodes = bare(5);
  Object.assign(nodes[0], { ready: false });
  Object.assign(nodes[1], { install: imageless });
  Object.assign(nodes[2], { arch: 'arm64' });
  const { code, stdout } = await (await start(t, nodes)).install();
  t.equal(code, 1);
  for (const line of [
    "w1: the node isn't Ready",
    'w2: it lacks the image',
    'w3: no --archive is for linux/arm64',
    '2 done',
  ])
    t.match(stdout, line);
  const hopeless = await start(
    t,
    bare(20, () => ({ install: imageless })),
  );
  t.same(batchesOf((await hopeless.install()).stdout), ['w1', 'w2', 'w3']);
});

test('a config as Windows saves it reaches the nodes, and mistakes are found before any is touched', async (t) => {
  const cluster = await start(t, workers(1));
  const { install, fleet, visits, folder, mayNot, objects } = cluster;
  const file = join(folder, 'config.yaml');
  writeFileSync(file, 'backends: [m1]\nbalanse: source\n');
  t.match(await install('-f', file), { code: 2, stderr: /config.yaml:2.*balanse/ });
  t.match(await install('--backend', 'a b'), { code: 2, stderr: '--backend' });
  t.match(await install('--batch=0'), { code: 2, stderr: '--batch: expected a number' });
  t.match(await fleet('install', '--archive', file), { code: 2, stderr: "isn't apilb's archive" });
  t.match(await fleet('install'), { code: 2, stderr: 'name the .tgz with --archive' });
  mayNot.push('create pods', 'patch nodes');
  t.match(await install(), { code: 1, stderr: 'you may not: patch nodes; create pods in kube-system' });
  mayNot.length = 0;
  cluster.intercept = ({ method, url }) => {
    if (method === 'POST' && url.includes('/pods'))
      throw Object.assign(new Error('violates PodSecurity'), { code: 403 });
  };
  for (const flags of [[], ['--dry-run']])
    t.match(await install(...flags), { code: 1, stderr: 'violates PodSecurity' });
  t.same([visits, objects.size], [[], 0]);

  cluster.intercept = () => {};
  writeFileSync(file, Buffer.from('\ufeffbackends: [m1] # é $(HOME)\r\n', 'utf16le'));
  t.equal((await install('-f', file)).code, 0);
  t.equal(visits[0].config, 'backends: [m1] # é $(HOME)\n');
});

test('a second run is refused, and two interrupts leave no pod', async (t) => {
  const nodes = bare(2, () => ({ install: { held: new Promise(() => {}) } }));
  const { install, spawnInstall, visits, objects } = await start(t, nodes);
  const first = spawnInstall();
  await until(() => visits.length > 0);
  t.match(await install(), { code: 1, stderr: 'another fleet install or uninstall is running' });
  t.equal(objects.size, 2);
  first.child.stdout.on('data', (text) => text.includes('interrupt again') && first.child.kill('SIGINT'));
  t.match(await first.stop('SIGINT'), { code: 1, stderr: 'finish by themselves' });
  t.equal(objects.size, 0);
});

test("the next run clears up after a killed one, even if the cluster doesn't", async (t) => {
  const nodes = bare(1, () => ({ install: { held: new Promise(() => {}) } }));
  const { install, spawnInstall, visits, objects } = await start(t, nodes);
  const killed = spawnInstall();
  await until(() => visits.length > 0);
  await killed.stop('SIGKILL');
  t.ok(objects.has(JOB));
  nodes[0].install = undefined;
  t.match(await install(), { code: 0, stdout: 'Done on 1 node' });
  t.equal(objects.size, 0);
});

test("the whole cluster's size sets the interval of workers, and not of masters", async (t) => {
  const chosen = { labels: { pick: 'yes' } };
  const nodes = [{ name: 'm1', labels: { ...MASTER, pick: 'yes' } }, ...bare(4999, (n) => n <= 4 && chosen)];
  nodes[2].status = healthy({ probeIntervalMs: 20_000 });
  nodes[3].status = healthy({ probeIntervalMs: 2000, flags: { minProbeInterval: '2s' } });
  nodes[4].status = healthy({ probeIntervalMs: 30_000, flags: { minProbeInterval: '30s' } });
  const { install, visits } = await start(t, nodes);
  t.match(await install('-l', 'pick=yes'), {
    code: 0,
    stdout: 'With 5000 nodes, workers probe at most every 9s',
  });
  t.same(
    visits
      .map(({ node, args }) => [node, ...args.filter((arg) => arg.includes('interval'))].join(' '))
      .sort(),
    ['m1', 'w1 --min-probe-interval=9s', 'w2', 'w3 --min-probe-interval=9s', 'w4 --min-probe-interval=30s'],
  );
});

t.test('the manual lists the rights that each command checks', async (t) => {
  const rows = readFileSync('docs/fleet.md', 'utf8').split('## Rights')[1].replaceAll('`', '');
  for (const [command, rights] of Object.entries(RIGHTS)) {
    const own = command === 'status' ? rights : rights.slice(RIGHTS.status.length);
    const listed = RegExp(`^\\| ${command}[^|]*\\| (.*?) *\\|$`, 'm').exec(rows)[1];
    t.same(
      listed.split('; '),
      own.map((right) => describeRight(right).replace(' in kube-system', '')),
    );
  }
});

t.test('that interval keeps all probes within a core, and a second less would not', async (t) => {
  for (const count of [100, 1000, 1100, 2500, 5000, 8000]) {
    const intervalMs = roundedUp(leastIntervalMs(count, 5));
    const cores = (ms) => count * coresAt(ms) + 5 * coresAt(1000);
    t.ok(cores(intervalMs) <= 1 && cores(intervalMs - 1000) > 1, `${count} workers`);
  }
});
