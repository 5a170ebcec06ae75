// Commands in a cgroup that they share with the balancer, as under `kubectl exec`.
import { execFileSync } from 'node:child_process';
import { closeSync, constants, openSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { memoryLimit } from '../../bench/lib/cgroup.js';
import { runCli, spawnCli, startCli } from '../support/cli.js';
import { freePort } from '../support/sockets.js';
import { until } from '../support/wait.js';

const MIB = 1024 * 1024;

async function startPod(t) {
  const wrap = memoryLimit(128 * MIB).launcher;
  const flags = ['--admin-listen', `127.0.0.1:${await freePort()}`];
  const ports = ['--listen', `127.0.0.1:${await freePort()}`, '--backend', `127.0.0.1:${await freePort()}`];
  return { wrap, flags, balancer: await startCli(t, ['run', ...ports, ...flags], { wrap }) };
}

await t.test('commands start while they fit, and the next says why it does not', async (t) => {
  const { wrap, flags, balancer } = await startPod(t);
  const { budgetBytes } = (await balancer.status()).memory;
  const watches = [];
  let ended;
  while (!ended && watches.length < 20) {
    const watch = spawnCli(t, ['status', '--watch', '--json', ...flags], { wrap });
    watch.ended.then((result) => (ended = result));
    await until(() => ended ?? watch.lines().length > 0);
    if (!ended) watches.push(watch);
  }
  t.match(ended, {
    code: 1,
    stdout: /^$/,
    stderr: /not started: .* memory limit of 128 MiB with the balancer/,
  });
  t.ok(watches.length >= 2, `${watches.length} fitted`);
  const lowered = async () => (await balancer.status()).memory.budgetBytes < budgetBytes / 2;
  t.ok(await until(lowered), 'the balancer leaves them their memory');

  await Promise.all(watches.map(({ stop }) => stop()));
  t.equal((await runCli(['status', ...flags], { wrap })).code, 0);
});

await t.test('a command that is alone in a small limit is not refused', async (t) => {
  const wrap = memoryLimit(60 * MIB).launcher;
  t.equal((await runCli(['check', '--backend', '127.0.0.1:6443'], { wrap })).code, 0);
});

await t.test('a watch ends when its pipe stays open and full', async (t) => {
  const { wrap, flags } = await startPod(t);
  const fifo = join(t.testdir(), 'output');
  execFileSync('mkfifo', [fifo]);
  const fd = openSync(fifo, constants.O_RDWR | constants.O_NONBLOCK);
  t.teardown(() => closeSync(fd));
  writeSync(fd, Buffer.alloc(MIB));
  const intoFifo = ['sh', '-c', 'exec "$@" >"$0"', fifo];
  t.match(await runCli(['status', '--watch', ...flags], { wrap: [...wrap, ...intoFifo] }), {
    code: 0,
    stderr: /^$/,
  });
});
