import t from 'tap';
import { runCli } from '../support/cli.js';
import { freePort } from '../support/sockets.js';
import { openWatches, request, startRequests, startSite } from '../support/takeover.js';
import { until } from '../support/wait.js';

if (process.platform !== 'linux') t.plan(0, 'takeover needs the splice engine');

const holding = (count) => (status) => status.connections === count;

/** Every message is JSON, so this lets `edit`, the source of a function, see or change those that arrive. */
const onMessages = (edit) => `
const [parse, edit] = [JSON.parse, ${edit}];
JSON.parse = (text, ...rest) => {
  const result = parse(text, ...rest);
  if (result?.[1]?.protocol) edit(result[1]);
  return result;
};`;

t.test('a successor that lacks an address which clients use stands by, until it has it', async (t) => {
  const site = await startSite(t);
  const [unused, other] = [await freePort(), await freePort()];
  const old = await site.start({ listen: [`0.0.0.0:${site.port}`, `127.0.0.1:${unused}`] });
  t.equal(await request(site.port, '127.0.0.2'), 'ok');
  const watches = await openWatches(t, site.port, 2);

  const next = site.spawn({ listen: `127.0.0.1:${other}` });
  t.match((await next.logged(/^standing by/)).msg, new RegExp(`clients are using .*127.0.0.1:${site.port}`));
  await site.servedBy(old, ({ standbys }) => standbys[0]?.reason);
  t.match((await site.events())[0], /did not take over: clients are using/);

  const reloadWith = (listen) => (next.write({ listen }), next.child.kill('SIGHUP'));
  reloadWith(`127.0.0.1:${site.port}`);
  await next.logged(new RegExp(`^standing by: clients are using 127.0.0.2:${site.port}, which`));
  t.equal(await request(site.port, '127.0.0.2'), 'ok', 'a client that has just left counts too');

  reloadWith(`0.0.0.0:${site.port}`);
  t.same((await site.servedBy(next, holding(2))).abandoned, [], 'an address that nobody uses may go');
  t.equal(await watches(), 2);
});

t.test('a reload that moves listen away from its clients is done, and says what it left', async (t) => {
  const site = await startSite(t);
  const [lb, other] = [await site.start(), await freePort()];
  const watches = await openWatches(t, site.port, 1);
  const reload = async (port) => {
    lb.write({ listen: `127.0.0.1:${port}` });
    t.equal((await runCli(['reload', '--state-dir', site.stateDir])).code, 0);
    return (await site.status()).abandoned.map(({ address }) => address);
  };
  const left = `127.0.0.1:${site.port}`;
  t.same(await reload(other), [left]);
  t.equal(await request(site.port), 'ECONNREFUSED');
  t.match(
    (await runCli(['status', '--state-dir', site.stateDir])).stdout,
    new RegExp(`^.*no longer listening on ${left}`),
  );
  const doctor = await runCli(['doctor', '--json', '--state-dir', site.stateDir]);
  t.match(
    JSON.parse(doctor.stdout).findings.find(({ message }) => message.includes('stopped listening')),
    { level: 'warning', message: left },
  );
  t.same(await reload(other), [left], 'it stays while a client is still connected there');
  t.same(await reload(site.port), []);

  t.same(await reload(other), [left]);
  watches.close();
  await site.servedBy(lb, holding(0));
  t.same((await site.status()).abandoned.length, 1, 'and after that client has gone');
  t.same(await reload(other), [], 'until another reload');
});

for (const [title, script] of [
  ['does not take over', ''],
  [
    "gives back what it took, if the old process doesn't say how many",
    onMessages('(m) => delete m.presence?.connections'),
  ],
]) {
  t.test(`a successor with too few descriptors ${title}`, async (t) => {
    const site = await startSite(t);
    const old = await site.start();
    const watches = await openWatches(t, site.port, 400);
    const next = site.spawn({}, { wrap: ['prlimit', '--nofile=400'], ...site.preloading(script) });
    await next.logged(/^standing by: its descriptor limit of 400/);
    t.match(await site.servedBy(old, (now) => holding(400)(now) && now.standbys[0]?.reason), {
      standbys: [{ reason: /descriptor limit/ }],
    });
    t.equal(
      next.lines().some(({ msg }) => /^took over/.test(msg)),
      script !== '',
    );
    await next.stop();
    t.equal(await watches(), 400);
    t.equal(await request(site.port), 'ok');
  });
}

t.test('a slow handover is not shown as done, and a stop waits for it', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  const watches = await openWatches(t, site.port, 1400);
  const pause = 'Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 800)';
  const next = await site.start({}, site.preloading(onMessages(`(m) => m.type === 'offer' && ${pause}`)));
  t.match(await site.servedBy(next, ({ connections }) => connections > 0), {
    standbys: { length: 0 },
    handingOver: [{ pid: old.child.pid }],
  });
  t.equal((await old.stop()).code, 0);
  t.equal(await watches(), 1400);
  await site.servedBy(next, ({ handingOver }) => handingOver.length === 0);
});

t.test('a stop gives up on a successor that hangs, and leaves it the port', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  await openWatches(t, site.port, 1);
  const hang = `(m) => m.type === 'offer' && process.kill(process.pid, 'SIGSTOP')`;
  const next = site.spawn({}, site.preloading(onMessages(hang)));
  await old.logged(/^standing by/);
  t.equal((await old.stop()).code, 0);
  const queued = request(site.port);
  next.child.kill('SIGCONT');
  t.equal(await queued, 'ok');
});

t.test('after a malformed message the two find each other again, and only one serves', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  const watches = await openWatches(t, site.port, 250);
  const stopRequests = startRequests(t, site.port);
  const spoil = `(m) => {
    globalThis.offers ??= 0;
    if (m.type === 'offer' && ++offers <= 2) m.sessions[0].session.target = null;
    if (m.type === 'offer' && offers === 3) m.sessions[0].session.member = {};
    if (m.type === 'evidence') m.type = 'from-a-later-release';
  }`;
  const next = await site.start({}, site.preloading(onMessages(spoil)));
  await site.servedBy(next, ({ connections, standbys }) => connections >= 250 && standbys.length === 1);
  t.notMatch(
    old
      .lines()
      .map(({ msg }) => msg)
      .join(),
    /took over|crashed/,
  );
  t.equal((await old.stop()).code, 0);
  t.same([(await stopRequests()).failures, await watches()], [[], 250]);
});

t.test('each process answers on its own liveness port, and no other does for it', async (t) => {
  const site = await startSite(t);
  const ports = [await freePort(), await freePort()];
  const start = (port) =>
    site.start({}, { args: ['--replace', '--state-dir', site.stateDir, '--liveness-listen', port] });
  const probe = (port, withinMs = 30_000) =>
    fetch(`http://127.0.0.1:${port}/livez`, { signal: AbortSignal.timeout(withinMs) }).then(
      ({ status }) => status,
      ({ name, cause }) => cause?.code ?? name,
    );
  const [old, next] = [await start(ports[0]), await start(ports[1])];
  await site.servedBy(next, ({ standbys }) => standbys.length === 1);
  t.same([await probe(ports[0]), await probe(ports[1])], [200, 200]);
  t.equal((await fetch(`http://127.0.0.1:${ports[0]}/status`)).status, 404, 'it is no second admin port');

  next.child.kill('SIGSTOP');
  await site.servedBy(old);
  t.same([await probe(ports[0]), await probe(ports[1], 300)], [200, 'TimeoutError']);
  await next.stop('SIGKILL');
  t.equal(await probe(ports[1]), 'ECONNREFUSED');
});

t.test("the page's events show a takeover and a crash, also in the process that comes after", async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  const next = await site.start({ balance: 'first' });
  await site.servedBy(next, ({ standbys }) => standbys.length === 1);
  t.match(await site.events(), [`took over from apilb`]);
  await until(() => site.stored('last-good.json').includes('first'));

  await next.stop('SIGKILL');
  await site.servedBy(old);
  t.match(await site.events(), [
    /^took over, because/,
    `(pid ${next.child.pid}) crashed or was killed while it served`,
  ]);
  t.ok(
    await until(() => !site.stored('last-good.json').includes('first')),
    'its own config is the last good one again',
  );

  const third = await site.start();
  await site.servedBy(third, ({ standbys }) => standbys.length === 1);
  t.match(await site.events(), [/^took over from/, /^an earlier process crashed or was killed at 2/]);
  await old.stop();
  await third.stop('SIGKILL');
  await site.start();
  t.match(await site.events(), [/^an earlier process crashed/], 'with no standby to see it');
});
