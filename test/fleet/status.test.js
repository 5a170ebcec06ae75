import { readdirSync, symlinkSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { run } from '../e2e/lab/run.js';
import { backendsOf, startBalancer, startMasters } from '../support/balancer.js';
import { BIN, runCli } from '../support/cli.js';
import { fromManual } from '../support/manual.js';
import { until } from '../support/wait.js';
import { startCluster, test } from './helpers.js';
import { answering, backend, healthy, refusing, workers } from './stand-in.js';

const seeing = (...backends) =>
  healthy({
    backends: [backend('m1'), backend('m2'), backend('m3')].map(
      (each) => backends.find(({ name }) => name === each.name) ?? each,
    ),
  });

test("a real balancer's status is understood, and kubectl runs the command as its plugin", async (t) => {
  const balancer = await startBalancer(t, { backends: backendsOf(await startMasters(t, 'm1', 'm2')) });
  await balancer.allReady();
  t.has(balancer.status(), { probeIntervalMs: 1000, backends: [{ certificateNames: ['api.infra.local'] }] });
  const { env, folder } = await startCluster(
    t,
    workers(3, () => ({ status: balancer.status() })),
  );
  symlinkSync(BIN, join(folder, 'kubectl-apilb'));
  const output = await run('kubectl', ['apilb', 'status', '--node-timeout=60s'], {
    env: { ...env, PATH: folder + delimiter + env.PATH },
  });
  t.match(output, /^3 of 3 nodes serving, apilb .*\n\nMASTER.*\nm1 .* ready on 3\nm2 .* ready on 3\n$/);
});

test('a fleet with a fault of every kind fits the screen in the manual', async (t) => {
  const nodes = workers(240, (n) => ({ labels: { rack: `r${Math.ceil(n / 20)}`, os: 'linux' } }));
  for (const node of nodes.slice(40, 60))
    node.status = seeing(backend('m2', { state: 'down', reason: 'connection timed out', connections: 0 }));
  nodes[6].status = undefined;
  nodes[11].ready = false;
  for (const node of nodes.slice(100, 102))
    node.status = healthy({
      configHash: 'bbbb',
      lastReload: { error: 'config.yaml:4: unknown key "balanse"' },
    });
  nodes[199].status = healthy({ version: '0.9.0' });
  const { fleet } = await startCluster(t, nodes);
  t.has(await fleet('status'), { code: 3, stdout: fromManual('fleet.md', 'nodes serving') });

  const report = JSON.parse((await fleet('status', '--json')).stdout);
  t.match(report, { ok: false, nodes: 240, serving: 238, version: '1.0.0', configHash: 'aaaa' });
  t.match(report.masters[1].views[1], { state: 'down', label: 'rack=r3', nodes: { length: 20 } });
  t.match(await fleet('status', '-l', 'rack=r2'), { code: 0, stdout: /^20 of 20 nodes/ });
});

test('a master that is down counts against the fleet, unless it is drained', async (t) => {
  const nodes = workers(2, () => ({ status: seeing(backend('m3', { state: 'down', drained: true })) }));
  const { fleet } = await startCluster(t, nodes);
  t.match(await fleet('status'), { code: 0, stdout: /m3 .* down\+drained on 2\n$/ });
  nodes[1].status = healthy({ ready: false, backends: [backend('m1', { state: 'silent' })] });
  t.match(await fleet('status'), { code: 3, stdout: /No usable master on w2: m1 is silent/ });
});

test('a systemd service is read through another pod, and a closed port means no balancer', async (t) => {
  const { fleet } = await startCluster(t, [
    { name: 'service', systemd: true, status: healthy() },
    { name: 'bare', systemd: true, forward: refusing },
    { name: 'crashing', status: healthy(), waiting: 'CrashLoopBackOff', forward: refusing },
  ]);
  const { stdout } = await fleet('status');
  t.match(stdout, /^1 of 3 nodes serving/);
  t.match(stdout, 'No balancer on bare: it has no apilb pod');
  t.match(stdout, 'No balancer on crashing: its pod is CrashLoopBackOff');
});

test('a node that answers nonsense costs one line', async (t) => {
  const wrong = {
    "it isn't JSON": answering('<html>'),
    'its content is missing': answering('null'),
    'backends.0.connections is missing': answering(
      JSON.stringify(seeing(backend('m1', { connections: -1 }))),
    ),
    'HTTP 404': answering('', 'HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n'),
    'not HTTP/1': answering('', 'SSH-2.0-OpenSSH\r\n'),
    'over 1 MiB': answering('x'.repeat(3 << 20)),
    'closed before an answer': answering('{', 'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n'),
  };
  const odd = Object.values(wrong).map((forward, i) => ({ name: `odd${i}`, status: healthy(), forward }));
  const { fleet } = await startCluster(t, [...odd, ...workers(5)]);
  const { problems, serving } = JSON.parse((await fleet('status', '--json')).stdout);
  t.equal(serving, 5);
  t.match(
    problems,
    Object.keys(wrong).map((detail, i) => ({ kind: 'unreachable', detail, nodes: [`odd${i}`] })),
  );
  t.equal((await fleet('status')).stdout.match(/^No status/gm).length, 4);
});

test('nodes that never answer are given up, and progress shows meanwhile', async (t) => {
  const { fleet } = await startCluster(
    t,
    workers(70, () => ({ forward() {} })),
  );
  t.match(await fleet('status', '--node-timeout=1.5s'), {
    code: 3,
    stdout: /^0 of 70 .*\n\nNo status on 70 nodes \(w1, w2, w3, \.\.\.\): no answer in 1500ms\n$/,
    stderr: /Asked \d+ of 70 nodes/,
  });
});

test("a node's text stays text, and its long lists stay off the screen", async (t) => {
  const text = 'a\x1b[2J\n\u009b31m\u202eb';
  const many = Array.from({ length: 500 }, (_, i) =>
    backend(`${text}${i}`, { state: 'down', reason: text.repeat(20) }),
  );
  const status = healthy({ version: text, configHash: text, lastReload: { error: text }, backends: many });
  const { fleet } = await startCluster(t, [{ name: 'odd', status }, ...workers(3)]);
  const [screen, json] = [(await fleet('status')).stdout, (await fleet('status', '--json')).stdout];
  for (const output of [screen, json]) t.notMatch(output.replaceAll('\n', ''), /[\p{Cc}\u202e]/u);
  t.match(screen, String.raw`Config refused on odd: a\u001b[2J\n\u009b31m\u202eb`);
  t.match(screen, /^m3 .* ready on 3/m);
  t.ok(screen.split('\n').length < 15, screen);
  t.equal(JSON.parse(json).problems.find(({ kind }) => kind === 'config-refused').detail, text);
});

test('it says when the cluster has outgrown its interval', async (t) => {
  const nodes = workers(110, () => ({ status: healthy({ probeIntervalMs: 100 }) }));
  const { fleet } = await startCluster(t, [
    ...nodes,
    ...workers(10, (n) => ({ name: `x${n}`, status: nodes[0].status })),
  ]);
  t.match(await fleet('status'), { code: 3, stdout: /outgrown its probe interval.* 1\.06 cores/ });
  for (const { status } of nodes) status.probeIntervalMs = 1000;
  t.equal((await fleet('status')).code, 0);
});

test('--watch follows changes, and nothing is left when it is killed', async (t) => {
  const nodes = workers(2);
  const { spawn, folder } = await startCluster(t, nodes);
  const watch = spawn('status', '--watch', '--json');
  await until(() => watch.lines().at(-1)?.ok);
  nodes[0].status = undefined;
  await until(() => watch.lines().at(-1).serving === 1);
  const own = () => readdirSync(folder).filter((name) => name.startsWith('apilb-'));
  t.equal(own().length, 1);
  await watch.stop('SIGKILL');
  await until(() => own().length === 0);
});

test("kubectl's flags apply, and mistakes are named", async (t) => {
  const { fleet, env } = await startCluster(t, workers(1));
  t.match(await fleet('status', '--context', 'stranger'), { code: 1, stderr: 'Unauthorized' });
  t.match(await fleet('status', '--context', 'stranger', '--user', 'admin'), { code: 0 });
  t.match(await fleet('status', '--context', 'absent'), { code: 1, stderr: /context.*absent/ });
  t.match(await fleet('status', '-l', '(('), { code: 2, stderr: '--selector: unable to parse' });
  t.match(await fleet('status', '-l', 'a=b'), { code: 1, stderr: 'no node matches "a=b"' });
  t.match(await fleet('status', '--node-timeout=5'), {
    code: 2,
    stderr: '--node-timeout: expected a duration',
  });
  t.match(await runCli(['fleet', 'status'], { env: { ...env, PATH: '/nowhere' } }), {
    code: 1,
    stderr: "kubectl isn't on the PATH",
  });
});
