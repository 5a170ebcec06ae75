import { writeFileSync } from 'node:fs';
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

/** Only connections that the dead process had can be lost: never a refusal, and never a wrong byte. */
async function checkSurvival(t, site, stopRequests, stopStream, step) {
  t.notMatch((await stopRequests()).failures.join(), 'ECONNREFUSED', `${step}: nobody is refused`);
  t.not((await stopStream()).outcome, 'corrupt');
  t.equal(await request(site.port), 'ok');
}

t.test('the successor is killed at each step', async (t) => {
  const site = await startSite(t);
  const old = await site.start();
  const steps = [
    [['sending', '"presence"'], 150],
    [['hearing', '"sockets"'], 150],
    [['sending', '"priority":[1-9]'], 150],
    [['sending', '"serving":true'], 150],
    [['hearing', '"offer"'], 150],
    [['sending', '"accept"'], 150],
    [['hearing', '"commit"'], 50],
    [['sending', '"accept"', 2], 50],
  ];
  for (const [index, [step, survivors]] of steps.entries()) {
    const watches = await openWatches(t, site.port, 150);
    const [stopStream, stopRequests] = [
      await startStream(t, site.port, 200_000),
      startRequests(t, site.port),
    ];
    // Each has a config of its own, or the fourth would be held back as one that keeps crashing.
    await site.spawn({ maxConnections: 1000 + index }, tripping(site, step, 'SIGKILL')).ended;
    await site.servedBy(old);
    await checkSurvival(t, site, stopRequests, stopStream, step);
    t.ok((await watches()) >= survivors, 'what was not committed carries on');
    watches.close();
  }
});

t.test('the old process is killed at each step', async (t) => {
  const site = await startSite(t);
  const steps = [
    ['sending', '"sockets"'],
    ['hearing', '"priority":0'],
    ['hearing', '"serving":true'],
    ['sending', '"offer"'],
    ['hearing', '"accept"'],
    ['sending', '"commit"', 2],
  ];
  let old = await site.start({}, tripping(site, steps[0], 'SIGKILL', true));
  for (const [index, step] of steps.entries()) {
    old.child.kill('SIGWINCH');
    await old.logged(/armed/);
    const watches = await openWatches(t, site.port, 150);
    const [stopStream, stopRequests] = [
      await startStream(t, site.port, 200_000),
      startRequests(t, site.port),
    ];
    const next = await site.start(
      { maxConnections: 1000 + index },
      steps[index + 1] && tripping(site, steps[index + 1], 'SIGKILL', true),
    );
    await old.ended;
    // Before the listeners are sent, this is a crash with a restart already under way.
    await checkSurvival(
      t,
      site,
      index === 0 ? async () => (await stopRequests(), { failures: [] }) : stopRequests,
      stopStream,
      step,
    );
    t.equal(await watches(), index === steps.length - 1 ? 100 : 0, 'only what was committed lives on');
    watches.close();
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
