import { until } from '../support/wait.js';
import { startCluster, test } from './helpers.js';
import { backend, healthy, refusing, workers } from './stand-in.js';

test('a drain reaches every node, ends after 4 h by default, and is undone', async (t) => {
  const { fleet, commands } = await startCluster(t, workers(2));
  const sent = () => commands.splice(0).sort();
  const onBoth = (command) => [`w1: apilb ${command}`, `w2: apilb ${command}`];
  t.has(await fleet('drain', 'm2'), { code: 0, stdout: 'Draining m2 on 2 nodes, for 4h.\n' });
  t.same(sent(), onBoth('drain --for=4h -- m2'));
  await fleet('drain', '192.0.2.2', '--for', 'off');
  t.same(sent(), onBoth('drain -- m2'));
  t.match(await fleet('undrain', 'm2.infra.local'), { code: 0, stdout: 'undrained on 2 nodes' });
  t.same(sent(), onBoth('undrain -- m2'));
});

test("a master is found under another node's name for it, and by the name of its own node", async (t) => {
  const backends = [backend('m1'), backend('m2', { name: '192.0.2.2', address: '192.0.2.2:6443' })];
  const { fleet, commands } = await startCluster(t, [
    ...workers(1),
    { name: 'cp-2', addresses: ['192.0.2.2'], status: healthy({ backends }) },
  ]);
  for (const name of ['m2', 'cp-2']) {
    t.equal((await fleet('drain', name, '--for=1h')).code, 0);
    t.same(commands.splice(0).sort(), [
      'cp-2: apilb drain --for=1h -- 192.0.2.2',
      'w1: apilb drain --for=1h -- m2',
    ]);
  }
});

test("nothing is drained if it is any node's last master, or unknown, or a right is lacking", async (t) => {
  const lonely = healthy({
    backends: [backend('m1', { state: 'down' }), backend('m2'), backend('m3', { drained: true })],
  });
  const cluster = await startCluster(t, [...workers(3), { name: 'far', status: lonely }]);
  const { fleet, commands, mayNot } = cluster;
  t.match(await fleet('drain', 'm2'), { code: 1, stderr: 'm2 is the last usable master of far' });
  t.match(await fleet('drain', 'm9'), { code: 2, stderr: 'named "m9"; there are m1, m2, m3' });
  t.match(await fleet('drain', 'm1', '--for', '4'), { code: 2, stderr: '--for: expected a duration' });
  mayNot.push('create exec');
  t.match(await fleet('drain', 'm1'), { code: 1, stderr: 'you may not: create pods/exec in kube-system' });
  t.same(commands, []);
  mayNot.pop();
  t.equal((await fleet('drain', 'm2', '--force')).code, 0);
  t.ok(commands.includes('far: apilb drain --for=4h --force -- m2'));
});

test('the nodes that it missed are listed, and the others are drained', async (t) => {
  const nodes = workers(7);
  nodes[0].ready = nodes[1].ready = false;
  nodes[2].refuses = 'apilb: not started: \x1b[2Jno memory';
  nodes[3].systemd = true;
  const { code, stdout } = await (await startCluster(t, nodes)).fleet('drain', 'm1');
  t.equal(code, 1);
  t.match(stdout, /^Draining m1 on 3 nodes.*\nNot drained on 4 nodes:\n {2}w1, w2: the node isn't Ready/);
  t.match(stdout, String.raw`w3: not started: \u001b[2Jno memory`);
  t.match(stdout, 'w4: apilb runs outside a pod');
});

test("--wait outlasts cuts of the operator's own connections", async (t) => {
  const nodes = workers(2);
  const cluster = await startCluster(t, nodes);
  const seen = new Set();
  cluster.intercept = ({ url, socket }) => {
    if (!seen.has(url)) socket.destroy();
    seen.add(url);
  };
  const { child, ended } = cluster.spawn('drain', 'm1', '--wait');
  let output = '';
  child.stdout.on('data', (text) => (output += text));
  await until(() => output.includes('m1 has 2 connections left, from w1, w2'));
  nodes[0].status.backends[0].connections = 0;
  await until(() => output.includes('m1 has 1 connection left, from w2'));
  seen.clear();
  nodes[1].status.backends[0].connections = 0;
  t.match(await ended, { code: 0, stdout: 'm1 has no connections' });
});

test('--wait fails if the drain ends on a node meanwhile', async (t) => {
  const nodes = workers(1);
  const { spawn, commands } = await startCluster(t, nodes);
  const { ended } = spawn('drain', 'm1', '--wait');
  await until(() => commands.length > 0);
  nodes[0].status.backends[0].drained = false;
  t.match(await ended, { code: 1, stdout: 'w1: the drain has ended there' });
});

test('--wait fails if a node can no longer be asked', async (t) => {
  const nodes = workers(1);
  const { spawn, commands } = await startCluster(t, nodes);
  const { ended } = spawn('drain', 'm1', '--wait');
  await until(() => commands.length > 0);
  nodes[0].forward = refusing;
  t.match(await ended, { code: 1, stdout: /Not known to be empty on 1 node:\n {2}w1: / });
});
