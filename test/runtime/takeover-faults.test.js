import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import t from 'tap';
import { openWatches, request, startRequests, startSite, startStream } from '../support/takeover.js';

if (process.platform !== 'linux') t.plan(0, 'takeover needs the splice engine');

/** Every message is JSON, so this can signal its process just before it sends, or acts on, a given one. */
const TRIPWIRE = `
const [method, pattern, nth, signal, later] = JSON.parse(process.env.TRIPWIRE);
let left = later ? Infinity : nth;
process.on('SIGWINCH', () => ((left = nth), console.log('{"msg":"armed"}')));
const real = JSON[method];
JSON[method] = (...args) => {
  const result = real(...args);
  const text = method === 'parse' ? args[0] : result;
  if (text?.includes('"protocol"') && new RegExp(pattern).test(text) && --left === 0) process.kill(process.pid, signal);
  return result;
};`;

function tripping(site, [when, pattern, nth = 1], signal, later) {
  writeFileSync(`${site.folder}/tripwire.cjs`, TRIPWIRE);
  const method = when === 'sending' ? 'stringify' : 'parse';
  const TRIPWIRE_ENV = JSON.stringify([method, pattern, nth, signal, later]);
  return {
    env: { ...process.env, NODE_OPTIONS: `--require=${site.folder}/tripwire.cjs`, TRIPWIRE: TRIPWIRE_ENV },
  };
}

/** A process that dies resets or closes the connections that it had. Nobody is refused. */
const CUT = ['ECONNRESET', 'EPIPE', 'closed'];

/** The stream is the oldest connection, so it is in the first batch that is handed over. */
async function startTraffic(t, site) {
  const stopStream = await startStream(t, site.port, 200_000);
  return [stopStream, await openWatches(t, site.port, 150), startRequests(t, site.port)];
}

async function check(t, site, [stopStream, watches, stopRequests], { stream, survivors, mayFail }) {
  const { failures } = await stopRequests();
  t.same(
    failures.filter((failure) => !mayFail.includes(failure)),
    [],
  );
  t.equal((await stopStream()).outcome, stream);
  t.equal(await watches(), survivors);
  t.equal(await request(site.port), 'ok');
  watches.close();
}

t.test('the successor is killed at each step', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  const whole = { stream: 'intact', survivors: 150 };
  const firstBatchLost = { stream: 'cut', survivors: 51, mayFail: CUT };
  const steps = [
    [['sending', '"presence"'], { ...whole, mayFail: [] }],
    [['hearing', '"sockets"'], { ...whole, mayFail: [] }],
    // From here on it may have accepted clients of its own.
    [['sending', '"priority":[1-9]'], { ...whole, mayFail: CUT }],
    [['sending', '"serving":true'], { ...whole, mayFail: CUT }],
    [['hearing', '"offer"'], { ...whole, mayFail: CUT }],
    [['sending', '"accept"'], { ...whole, mayFail: CUT }],
    [['hearing', '"commit"'], firstBatchLost],
    [['sending', '"accept"', 2], firstBatchLost],
  ];
  for (const [index, [step, expected]] of steps.entries()) {
    const traffic = await startTraffic(t, site);
    // Each has a config of its own, or the fourth would be held back as one that keeps crashing.
    await site.spawn({ maxConnections: 1000 + index }, tripping(site, step, 'SIGKILL')).ended;
    await site.servedBy(old);
    await t.test(step.join(' '), (t) => check(t, site, traffic, expected));
    await site.servedBy(old, ({ connections }) => connections === 0);
  }
});

t.test('the old process is killed at each step', async (t) => {
  const site = await startSite(t);
  const allLost = { stream: 'cut', survivors: 0, mayFail: CUT };
  const steps = [
    // Its listeners die with it unsent, so the port is closed until the successor has bound it.
    [['sending', '"sockets"'], { ...allLost, mayFail: [...CUT, 'ECONNREFUSED'] }],
    [['hearing', '"priority":0'], allLost],
    [['hearing', '"serving":true'], allLost],
    [['sending', '"offer"'], allLost],
    [['hearing', '"accept"'], allLost],
    [['sending', '"commit"', 2], { stream: 'intact', survivors: 99, mayFail: CUT }],
  ];
  const armedAt = (index) => steps[index] && tripping(site, steps[index][0], 'SIGKILL', true);
  let old = await site.start({}, armedAt(0));
  for (const [index, [step, expected]] of steps.entries()) {
    old.child.kill('SIGWINCH');
    await old.logged(/armed/);
    const traffic = await startTraffic(t, site);
    const next = await site.start({ maxConnections: 1000 + index }, armedAt(index + 1));
    await old.ended;
    await site.servedBy(next);
    await t.test(step.join(' '), (t) => check(t, site, traffic, expected));
    await site.servedBy(next, ({ connections }) => connections === 0);
    old = next;
  }
});

t.test('a successor that hangs in the middle loses the traffic until it wakes', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  const stopStream = await startStream(t, site.port, 200_000);
  const next = site.spawn({}, tripping(site, ['sending', '"accept"'], 'SIGSTOP'));
  await old.logged(/^took over, because/);
  t.equal(await request(site.port), 'ok');
  next.child.kill('SIGCONT');
  await old.logged(/^handed open connections/);
  t.match(await stopStream(), { outcome: 'intact' });
  t.ok(await site.servedBy(next, ({ controlSocket }) => controlSocket), 'commands reach it again');
});

t.test('a successor that is stopped at each step gives everything back', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  const watches = await openWatches(t, site.port, 250);
  const [stopStream, stopRequests] = [await startStream(t, site.port, 200_000), startRequests(t, site.port)];
  for (const step of [
    ['sending', '"presence"'],
    ['sending', '"accept"'],
    ['hearing', '"commit"', 2],
  ]) {
    t.equal((await site.spawn({}, tripping(site, step, 'SIGTERM')).ended).code, 0);
    await site.servedBy(old);
    t.equal(await watches(), 250);
  }
  t.same((await stopRequests()).failures, []);
  t.match(await stopStream(), { outcome: 'intact' });
});

t.test(
  'a newcomer gets the queued clients from a standby that hung while the serving process died',
  async (t) => {
    const site = await startSite(t);
    const standby = await site.start();
    const serving = await site.start();
    await site.servedBy(serving, ({ standbys }) => standbys.length === 1);
    standby.child.kill('SIGSTOP');
    await serving.stop('SIGKILL');
    const queued = request(site.port);
    const newcomer = site.spawn();
    await newcomer.logged(/waiting for it/);
    standby.child.kill('SIGCONT');
    t.equal(await queued, 'ok');
  },
);

t.test('a newcomer gets the port of a process that hangs from a standby', async (t) => {
  const site = await startSite(t);
  const standby = await site.start();
  const serving = await site.start();
  await site.servedBy(serving, ({ standbys }) => standbys.length === 1);
  for (const each of [standby, serving]) each.child.kill('SIGSTOP');
  const newcomer = site.spawn();
  await newcomer.logged(/waiting for it/);
  standby.child.kill('SIGCONT');
  await site.servedBy(newcomer);
  t.equal(await request(site.port), 'ok');
});

t.test("a pod's two processes both wait for the port of the proxy that they replace", async (t) => {
  const site = await startSite(t);
  const proxy = createServer((socket) => socket.destroy()).listen(site.port, '127.0.0.1');
  t.teardown(() => proxy.close());
  await once(proxy, 'listening');
  await site.spawn().logged(/waiting for it/);
  const second = site.spawn();
  await second.logged(/^took over/);
  proxy.close();
  await site.servedBy(second, ({ standbys }) => standbys.length === 1);
  t.equal(await request(site.port), 'ok');
});
