import t from 'tap';
import { openWatches, request, startRequests, startSite, startStream } from '../support/takeover.js';

const WATCHES = 5000;
const STREAMS = 10;

t.test('5,000 connections change hands four times, and none is cut', async (t) => {
  const site = await startSite(t);
  const hasAll = ({ connections }) => connections >= WATCHES + STREAMS;
  const processes = [await site.start()];
  const watches = await openWatches(t, site.port, WATCHES);
  const streams = await Promise.all(Array.from({ length: STREAMS }, () => startStream(t, site.port)));
  const stopRequests = startRequests(t, site.port, 50);

  for (let round = 0; round < 3; round++) {
    processes.push(await site.start());
    await site.servedBy(processes.at(-1), hasAll);
  }
  await processes.pop().stop();
  await site.servedBy(processes.at(-1), hasAll);

  t.same((await stopRequests()).failures, []);
  const ends = await Promise.all(streams.map((stop) => stop()));
  t.same([...new Set(ends.map(({ outcome }) => outcome))], ['intact']);
  t.equal(await watches(), WATCHES);

  await processes.pop().stop('SIGKILL');
  t.equal(await request(site.port), 'ok', 'a standby serves the first client after a crash');
});

t.test('with no exchange, each port is taken once it is released', async (t) => {
  const site = await startSite(t);
  const old = await site.start({ engine: 'stream' });
  const next = site.spawn();
  await next.logged(/waiting for it/);
  await old.stop();
  await next.logged(/^opened .*\(listen/);
  await site.servedBy(next);
  t.equal(await request(site.port), 'ok');
});
