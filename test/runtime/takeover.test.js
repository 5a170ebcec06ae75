import { spawn } from 'node:child_process';
import { readdirSync, statSync } from 'node:fs';
import t from 'tap';
import { ask } from '../admin/harness.js';
import { runCli } from '../support/cli.js';
import { collect, descriptors, dial, echo, freePort, pattern, serve } from '../support/sockets.js';
import { openWatches, request, startRequests, startSite, startStream } from '../support/takeover.js';
import { until } from '../support/wait.js';

if (process.platform !== 'linux') t.plan(0, 'takeover needs the splice engine');

const holding = (count) => (status) => status.connections >= count;

function idleProcess(t) {
  const child = spawn('sleep', ['300']);
  t.teardown(() => child.kill());
  return child;
}

t.test('connections follow each successor and come back, and no byte is lost or repeated', async (t) => {
  const site = await startSite(t);
  const first = await site.start();
  const watches = await openWatches(t, site.port, 250);
  const streams = await Promise.all([64, 100_000, 1_000_000].map((size) => startStream(t, site.port, size)));
  // Half-closed, and with bytes held in the balancer because nobody reads them.
  const [download, bytes] = [(await dial(t, site.port)).pause(), pattern(12_000_000)];
  download.end(bytes);
  const silent = await dial(t, site.port);
  const stopRequests = startRequests(t, site.port);

  const second = await site.start();
  await site.servedBy(second, holding(255));
  const third = await site.start();
  const { standbys } = await site.servedBy(
    third,
    (now) => now.connections >= 255 && now.standbys.length === 2,
  );
  t.same(standbys.map(({ pid }) => pid).sort(), [first.child.pid, second.child.pid].sort());

  t.equal((await second.stop()).code, 0, 'a standby leaves without a trace');
  t.equal((await third.stop()).code, 0);
  await site.servedBy(first, holding(255));
  const fourth = await site.start();
  t.equal((await first.stop()).code, 0, 'stopped at once, it still hands everything over');
  await site.servedBy(fourth, holding(255));

  t.same((await stopRequests()).failures, []);
  t.equal(await watches(), 250);
  for (const stop of streams) t.match(await stop(), { outcome: 'intact' });
  const received = collect(download.resume());
  t.ok((await received).bytes.equals(bytes) && (await received).how === 'end');
  t.equal(String((await collect(silent.end('late'))).bytes), 'late');

  watches.close();
  t.ok(await until(() => descriptors('socket', fourth.child.pid) < 15), 'no copy of a socket is left');
  await fourth.stop();
  t.same(readdirSync(site.stateDir), ['addresses.json', 'last-good.json']);
});

t.test(
  'with -sf, a successor may have other listeners, masters and services; drains and commands follow it',
  async (t) => {
    const site = await startSite(t);
    const [other, dropped, added, joinPort, admin] = [
      await serve(t, echo),
      ...(await Promise.all([1, 2, 3, 4].map(freePort))),
    ];
    const backends = (...names) =>
      names.map((name) => ({ name, address: (name === 'm1' ? site.origin : other).address }));
    const old = await site.start({
      listen: [`127.0.0.1:${site.port}`, `127.0.0.1:${dropped}`],
      backends: backends('m1', 'm2'),
      admin: { listen: `127.0.0.1:${admin}` },
      services: { join: { listen: `127.0.0.1:${joinPort}`, backendPort: other.port } },
    });
    t.equal((await runCli(['drain', 'm2', '--force', '--state-dir', site.stateDir])).code, 0);
    const watches = await Promise.all([site.port, dropped, joinPort].map((port) => openWatches(t, port, 2)));

    const next = await site.start(
      { listen: [`0.0.0.0:${site.port}`, `127.0.0.1:${added}`], backends: backends('m2') },
      // The process that it is told to stop is a stand-in, so that the old one stays to take back.
      { args: ['--state-dir', site.stateDir, '-sf', String(idleProcess(t).pid)] },
    );
    const {
      backends: now,
      handingOver,
      abandoned,
    } = await site.servedBy(
      next,
      // If it has had to stand by first, it may serve before it has found the abandoned addresses.
      (status) =>
        holding(4)(status) && status.handingOver[0]?.connections === 2 && status.abandoned.length > 0,
    );
    t.match(handingOver, [{ pid: old.child.pid }], "the dropped service's connections stay behind");
    t.same(
      abandoned.map(({ address }) => address).sort(),
      [dropped, joinPort].map((port) => `127.0.0.1:${port}`).sort(),
    );
    t.match(now, [
      { name: 'm2', drained: true },
      { name: 'm1', removed: true, connections: 4 },
    ]);
    t.match(
      await site.status(admin),
      { phase: 'handing-over', ready: false, listen: { length: 0 } },
      'its own admin port stays',
    );
    t.equal(await request(site.port, '127.0.0.2'), 'ok');
    t.equal(await request(added), 'ok');
    for (const port of [dropped, joinPort]) await until(async () => (await request(port)) === 'ECONNREFUSED');
    await site.servedBy(next, ({ controlSocket }) => controlSocket !== null);

    await next.stop();
    await until(async () => {
      const { phase, waitingFor, controlSocket } = await site.status(admin);
      return phase === 'serving' && waitingFor.length === 0 && controlSocket;
    });
    for (const port of [site.port, dropped, joinPort]) t.equal(await request(port), 'ok');
    t.equal(await request(site.port, '127.0.0.2'), 'ECONNREFUSED');
    for (const alive of watches) t.equal(await alive(), 2);
    t.equal(old.child.exitCode, null);
  },
);

t.test('a successor that is unfit leaves the traffic where it is', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  await site.servedBy(old, ({ ready }) => ready && readdirSync(site.stateDir).includes('last-good.json'));
  const watches = await openWatches(t, site.port, 3);

  const plain = await site.spawn({}, { args: ['--state-dir', site.stateDir] }).ended;
  t.match(plain, { code: 1, stderr: /already using this state directory.*--replace/ });
  const lost = site.spawn({ backends: [`127.0.0.1:${await freePort()}`] });
  await lost.logged(/^standing by: .*no usable master/);
  await lost.stop();
  const clash = site.spawn({
    listen: [`0.0.0.0:${site.port}`, site.origin.address],
    backends: [(await serve(t, echo)).address],
  });
  await clash.logged(/^standing by: its config was refused: cannot listen/);
  await clash.stop();
  const typo = site.spawn('backedns: [m1]');
  await typo.logged(/^standing by: its config was refused.*backedns/);
  t.match(await site.servedBy(old, ({ standbys }) => standbys[0]?.reason), {
    connections: 3,
    standbys: [{ reason: /backedns/ }],
  });

  typo.write({});
  typo.child.kill('SIGHUP');
  t.match(await site.servedBy(typo, holding(3)), { lastGoodConfig: null }, 'once mended, it takes over');
  t.equal(await watches(), 3);
  const [socket] = readdirSync(site.stateDir).filter((name) => name.startsWith('takeover'));
  t.equal(statSync(`${site.stateDir}/${socket}`).mode & 0o777, 0o600);
});

t.test('a successor that keeps crashing is held back, and is still the last resort', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  for (let crashes = 0; crashes < 3; crashes++) {
    const next = await site.start();
    await site.servedBy(next, ({ standbys }) => standbys.length === 1);
    await next.stop('SIGKILL');
    await site.servedBy(old);
  }
  const watches = await openWatches(t, site.port, 3);
  const held = site.spawn();
  await held.logged(/^standing by: .*crashed 3 times/);
  await site.servedBy(old, holding(3));
  await old.stop();
  await site.servedBy(held);
  t.equal(await watches(), 3);
});

t.test('two that start together agree on one', async (t) => {
  const site = await startSite(t);
  const both = [site.spawn(), site.spawn()];
  const { pid } = await until(async () => {
    const now = await site.status();
    return now?.phase === 'serving' && now.standbys.length === 1 && now;
  });
  t.ok(both.some(({ child }) => child.pid === pid));
  t.equal(await request(site.port), 'ok');
});

t.test('a successor knows since when a master has been out', async (t) => {
  const site = await startSite(t);
  const config = { backends: [site.origin.address, `127.0.0.1:${await freePort()}`] };
  const old = await site.start(config);
  await site.servedBy(old, ({ backends }) => backends[1].state === 'down');
  const next = await site.start(config);
  t.ok(await site.servedBy(next, ({ backends, startedAt }) => backends[1].outSince < startedAt));
});

t.test('a standby refuses a drain, which the process that serves would never see', async (t) => {
  const site = await startSite(t);
  const socket = `${site.folder}/old.sock`;
  await site.start({ admin: { listen: `127.0.0.1:${site.admin}`, socket } });
  await site.servedBy(await site.start(), ({ standbys }) => standbys.length === 1);
  t.match(await ask(socket, '/drain?name=m1&force=true', 'POST'), { code: 409, body: 'is standing by' });
});
