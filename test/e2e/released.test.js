// An upgrade from the last release and a rollback to it.
import { join } from 'node:path';
import t from 'tap';
import { runCli } from '../support/cli.js';
import { openWatches, startRequests, startSite, startStream } from '../support/takeover.js';
import { buildRelease, RELEASE } from './lab/release.js';

const WATCHES = 550;
const released = { bin: join(await buildRelease(), 'dist/apilb.cjs') };

t.test(`an upgrade from ${RELEASE} and a rollback to it cut nothing, and keep the drains`, async (t) => {
  const site = await startSite(t);
  const hasAll = ({ connections, backends }) => connections >= WATCHES && backends[0].drained;
  const old = await site.start({}, released);
  t.equal((await site.status()).engine, 'splice');
  const watches = await openWatches(t, site.port, WATCHES);
  const [stopStream, stopRequests] = [await startStream(t, site.port, 200_000), startRequests(t, site.port)];
  await runCli(['drain', 'm1', '--force', '--state-dir', site.stateDir], released);

  const failed = await site.start();
  await site.servedBy(failed, hasAll);
  await failed.stop();
  await site.servedBy(old, hasAll);

  const upgraded = await site.start();
  const done = await site.servedBy(upgraded, ({ standbys }) => standbys.length === 1);
  t.ok(hasAll(done), 'it is a standby only once it holds nothing');
  await old.stop();

  const rolledBack = await site.start({}, released);
  await upgraded.stop();
  await site.servedBy(rolledBack, hasAll);

  t.same((await stopRequests()).failures, []);
  t.equal(await watches(), WATCHES);
  t.match(await stopStream(), { outcome: 'intact' });

  await rolledBack.stop();
  const restarted = await site.start();
  await runCli(['drain', 'm1', '--force', '--for', '1h', '--state-dir', site.stateDir]);
  await restarted.stop();
  await site.start('backends: [', released);
  t.match(
    await site.status(),
    { lastGoodConfig: { savedAt: String }, backends: [{ drained: true }] },
    "it reads today's files",
  );
});

t.test(`a successor of ${RELEASE} that lacks an address in use stands by`, async (t) => {
  const site = await startSite(t);
  const old = await site.start({}, released);
  const watches = await openWatches(t, site.port, 1);
  await site.spawn({ listen: `127.0.0.2:${site.port}` }).logged(/^standing by: clients are using/);
  await site.servedBy(old);
  t.equal(await watches(), 1);
});
