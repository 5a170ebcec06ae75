import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { sendReload } from '../../src/remote/client.ts';
import { BIN, runCli } from '../support/cli.js';
import { until } from '../support/wait.js';
import { loopback, occupy, shortFolder, startAdmin } from './harness.js';
import { backend, service } from './samples.js';

/** For commands that the test watches while they run. */
function watchCli(t, args) {
  const child = spawn(process.execPath, [BIN, ...args], { env: { ...process.env, NODE_OPTIONS: '' } });
  t.teardown(() => child.kill());
  const run = { child, stdout: '', stderr: '', code: once(child, 'close').then(([code]) => code) };
  for (const name of ['stdout', 'stderr']) child[name].on('data', (chunk) => (run[name] += chunk));
  return run;
}

async function startControlled(t, control) {
  const socket = `${shortFolder(t)}/s`;
  return {
    ...(await startAdmin(t, { listen: undefined, socket }, control)),
    flags: ['--control-socket', socket],
  };
}

t.test('status says why a master is out and since when, with no raw control characters', async (t) => {
  const { admin, status } = await startAdmin(t);
  const since = new Date(Date.now() - 125.5 * 60_000).toISOString();
  status.backends[1] = backend('m2', {
    state: 'unready',
    reason: 'failed: etcd\x1b[2J',
    outSince: since,
    drained: true,
    connections: 4,
  });
  status.services = [service({ name: 'join', listen: ['0.0.0.0:9345'] })];
  status.lastReload = { ok: false, at: since, changes: [], error: 'a.yaml:3: wrong\na.yaml:4: worse' };
  const { code, stdout } = await runCli(['status', '--admin-listen', admin.address]);
  t.equal(code, 0);
  t.match(stdout, /^1 of 2 masters usable; m2 is unready; the last reload failed\n/);
  t.match(stdout, /^Service join: 2 of 2 masters usable\non 0.0.0.0:9345, .*\n\nNAME.*\nm1 /m);
  t.match(
    stdout,
    /^m2 +m2.infra.local:6443 +unready,drained +.*\d\d:\d\d:\d\d \S+ \(2h\dm ago\) +4 +- +failed: etcd\\u001b\[2J$/m,
  );
  t.match(stdout, /The reload at .* failed.*\n {2}a.yaml:3: wrong\n {2}a.yaml:4: worse\n$/);
  t.notMatch(stdout, '\x1b');
});

t.test('status --json works through the socket when the port is off', async (t) => {
  const { status, flags } = await startControlled(t);
  t.same(JSON.parse((await runCli(['status', '--json', ...flags])).stdout), status);
});

t.test('status --watch follows changes, outlives a restart and ends with its reader', async (t) => {
  const { status, flags, apply } = await startControlled(t);
  const run = watchCli(t, ['status', '--watch', '--json', ...flags]);
  await until(() => run.stdout.includes('\n'));
  await apply({});
  await until(() => run.stderr.includes('cannot reach apilb'));
  status.connections = 42;
  await apply({ socket: flags[1] });
  await until(() => run.stdout.includes('"connections":42'));
  t.match(JSON.parse(run.stdout.split('\n')[0]), { connections: 0 });
  run.child.stdout.destroy();
  t.equal(await run.code, 0);
});

t.test('a missing balancer, or another program in its place, is named', async (t) => {
  const socket = `${shortFolder(t)}/s`;
  for (const command of [['status'], ['reload'], ['drain', 'm1'], ['undrain', 'm1']]) {
    const result = await runCli([...command, '--control-socket', socket]);
    t.match(result, { code: 1, stderr: `cannot reach apilb at ${socket}: there is no such socket` });
  }
  const other = createServer((_, response) => response.end('null'));
  t.teardown(() => other.close());
  await once(other.listen(loopback()), 'listening');
  t.match(await runCli(['status', '--admin-listen', `${other.address().port}`]), {
    code: 1,
    stderr: "isn't apilb",
  });
});

t.test('wait outlasts a balancer that is absent, then not ready', async (t) => {
  const { status, flags, apply } = await startControlled(t);
  await apply({});
  const absent = await occupy(t, { path: flags[1] });
  const run = watchCli(t, ['wait', '--timeout', '2m', ...flags]);
  await once(absent, 'connection');
  await once(absent.close(), 'close');

  let asked = 0;
  Object.defineProperty(status, 'ready', { get: () => ++asked > 2 });
  await apply({ socket: flags[1] });
  t.equal(await run.code, 0);
  t.equal(asked, 3);
  t.match(run.stdout, 'm1, m2');
});

t.test("wait gives up with each master's reason, and wants a unit", async (t) => {
  const { admin, status } = await startAdmin(t);
  Object.assign(status, { ready: false, backends: [backend('m1', { state: 'down', reason: 'refused' })] });
  const wait = (timeout) => runCli(['wait', '--timeout', timeout, '--admin-listen', admin.address]);
  t.match(await wait('2s'), { code: 1, stderr: 'no usable master after 2s:\n  m1 is down: refused' });
  t.match(await wait('30'), { code: 2, stderr: /--timeout.*unit/ });
});

t.test("drain --wait shows progress, says when it can't make any, and ends at zero", async (t) => {
  const { status, flags } = await startControlled(t, { drain: () => (m1.drained = true) });
  const [m1, m2] = status.backends;
  m1.connections = 3;
  const run = watchCli(t, ['drain', 'm1', '--wait', ...flags]);
  await until(() => run.stdout.includes('m1 has 3 connections left\n'));
  Object.assign(m1, { connections: 1 });
  m2.state = 'down';
  await until(() => run.stdout.includes('1 connection left; paused, because no other master is usable'));
  m1.connections = 0;
  t.equal(await run.code, 0);
  t.match(run.stdout, /m1 is drained and has no connections\n$/);
});

t.test('drain --wait fails if the master is undrained meanwhile', async (t) => {
  const { status, flags } = await startControlled(t, { drain: () => (m1.drained = true) });
  const m1 = Object.assign(status.backends[0], { connections: 1 });
  const run = watchCli(t, ['drain', 'm1', '--wait', ...flags]);
  await until(() => run.stdout.includes('left'));
  m1.drained = false;
  t.equal(await run.code, 1);
  t.match(run.stderr, 'undrained in the meantime');
});

t.test('drain --wait counts every address of a name, in every service', async (t) => {
  const drain = () => parts.forEach((part) => (part.drained = true));
  const { status, flags } = await startControlled(t, { drain });
  const parts = ['m1@10.0.0.1', 'm1@10.0.0.2', 'm1@10.0.0.1'].map((name) =>
    backend(name, { connections: 2 }),
  );
  status.backends = [parts[0], parts[1], backend('m10', { connections: 9 })];
  status.services = [service({ name: 'join', backends: [parts[2]] })];
  t.match(await runCli(['drain', 'm1', ...flags]), { code: 0, stdout: 'm1 has 6 connections left' });
});

t.test('status says that a balancer is older, and still prints its JSON', async (t) => {
  const { admin, status } = await startAdmin(t);
  delete status.handingOver;
  const flags = ['status', '--admin-listen', admin.address];
  t.match(await runCli(flags), { code: 1, stderr: /older than this command/ });
  t.match(await runCli([...flags, '--json']), { code: 0, stdout: /"backends"/ });
});

t.test('a command goes to the first socket that is there, and to no other', async (t) => {
  const absent = `${shortFolder(t)}/s`;
  const good = await startControlled(t, { reload: () => ({ ok: true, changes: [] }) });
  const broken = await startControlled(t, { reload: () => Promise.reject(new Error('broken')) });
  t.match(await sendReload([absent, good.flags[1]]), { ok: true });
  await t.rejects(sendReload([absent, broken.flags[1], good.flags[1]]), { message: /^broken$/ });
});

t.test('connections lists the oldest first, and its filters combine', async (t) => {
  const row = (client, backend, ageMs, more) => {
    const source = backend && `10.0.0.9:${ageMs}`;
    return {
      client,
      service: 'default',
      backend,
      source,
      ageMs,
      sent: 10,
      received: 2048,
      stalled: false,
      ...more,
    };
  };
  const rows = [
    row('10.1.0.1:1', 'm1', 1000),
    row('10.1.0.11:2', 'm2', 61_000, { stalled: true }),
    row('[fd00::1]:3', 'm1', 3000, { service: 'join' }),
    row('127.0.0.1:4', null, 0),
  ];
  const { status, flags } = await startControlled(t, { connections: () => rows });
  status.services = [service({ name: 'join' })];
  const run = (...args) => runCli(['connections', ...args, ...flags]);
  const ports = async (...args) =>
    JSON.parse((await run('--json', ...args)).stdout)
      .map(({ client }) => client.at(-1))
      .join('');

  t.match(
    (await run()).stdout,
    /^CLIENT .*\n10.1.0.11:2 +default +m2 +10.0.0.9:61000 +1m1s +10 B +2.0 KiB +yes\n(.*\n){3}$/,
  );
  t.equal(await ports('--client', '10.1.0.1'), '1');
  t.equal(await ports('--client', '10.1.0.0/16', '--stalled'), '2');
  t.equal(await ports('--client', 'FD00:0::1', '--service', 'join'), '3');
  t.equal(await ports('--master', 'M1', '--source', '10.0.0.9'), '31');
  t.equal(await ports('--source', '10.0.0.9:3000', '--service', 'default'), '');
  t.match(await run('--master', 'm9'), { code: 2, stderr: /--master: .*m9.*m1, m2/ });
  t.match(await run('--client', '10.1.0.0/33'), { code: 2, stderr: /--client: .*CIDR/ });
});
