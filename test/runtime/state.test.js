import { spawnSync } from 'node:child_process';
import { lstatSync, mkdirSync, statSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { Disk } from '../../src/base/disk.ts';
import { replaceFile } from '../../src/base/replace-file.ts';
import { ask, occupy, shortFolder } from '../admin/harness.js';
import { echo, freePort, serve } from '../support/sockets.js';
import { request, startSite } from '../support/takeover.js';
import { until } from '../support/wait.js';

t.test('a refused config starts on the last one that had a usable master, and drains survive', async (t) => {
  const site = await startSite(t);
  t.match(await site.spawn('backedns: [m1]').ended, { code: 2, stderr: /backedns/ }, 'nothing is stored yet');

  const first = await site.start();
  const good = await until(() => site.stored('last-good.json'));
  t.equal((await ask(`${site.stateDir}/control.sock`, '/drain?name=m1&force=true', 'POST')).code, 200);
  first.write({
    backends: [{ name: 'm1', address: site.origin.address }],
    healthCheck: { type: 'tcp', interval: '20ms', port: await freePort() },
  });
  first.child.kill('SIGHUP');
  await site.servedBy(first, ({ ready, lastReload }) => lastReload?.ok && !ready);
  await first.stop();
  t.equal(site.stored('last-good.json'), good, 'a config that never passed a probe is not stored');
  for (const [name, mode] of [
    ['', 0o700],
    ['last-good.json', 0o600],
    ['drains.json', 0o600],
  ]) {
    t.equal(statSync(`${site.stateDir}/${name}`).mode & 0o777, mode);
  }

  const typo = await site.start(`stateDir: ${site.stateDir}\nbackends: [m1`, { args: [] });
  t.match(await site.status(), {
    lastGoodConfig: { savedAt: JSON.parse(good).savedAt },
    lastReload: { ok: false, error: /\.yaml:2/ },
    backends: [{ name: 'm1', drained: true }],
  });
  t.equal((await typo.logged(/running on the last good config/)).level, 'error');
  t.equal(await request(site.port), 'ok');
  typo.write({ stateDir: site.stateDir, balance: 'first' });
  typo.child.kill('SIGHUP');
  await until(() => site.stored('last-good.json').includes('first'));
  t.match(await site.status(), { lastGoodConfig: null, lastReload: { ok: true } });
  await typo.stop();

  await site.start({ listen: (await serve(t, echo)).address });
  t.match(await site.status(), { lastReload: { error: /in use/ }, listen: [`127.0.0.1:${site.port}`] });
});

t.test('a config is not stored while another program has its port', async (t) => {
  const site = await startSite(t);
  await serve(t, echo, { port: site.port });
  const lb = site.spawn();
  await until(() => site.stored('addresses.json'), 'a master to pass a probe');
  await lb.stop();
  t.equal(site.stored('last-good.json'), '');
});

t.test('a state file never replaces something that is not a file', async (t) => {
  const path = `${shortFolder(t)}/s`;
  await occupy(t, { path });
  await t.rejects(replaceFile(path, '{}'), /isn't a regular file/);
  t.ok(lstatSync(path).isSocket());
});

t.test('an HAProxy file is stored too', async (t) => {
  const site = await startSite(t);
  const text = `listen api\n mode tcp\n bind 127.0.0.1:${site.port}\n server m1 ${site.origin.address} check\n`;
  const args = ['--state-dir', site.stateDir, '--admin-listen', 'off'];
  const first = await site.start(text, { args });
  await until(() => site.stored('last-good.json'));
  await first.stop();
  await site.start(text.replace('bind', 'bnid'), { args });
  t.equal(await request(site.port), 'ok');
});

t.test('a damaged or unusable state directory is only a warning', async (t) => {
  const site = await startSite(t);
  mkdirSync(site.stateDir);
  writeFileSync(`${site.stateDir}/last-good.json`, '{"version":1,');
  writeFileSync(`${site.stateDir}/drains.json`, '{"version":1,"drains":{"default":[null]}}');
  writeFileSync(`${site.stateDir}/control.sock`, '');
  const damaged = await site.start();
  for (const name of [/ignoring .*last-good/, /ignoring .*drains/, /control socket/]) {
    t.equal((await damaged.logged(name)).level, 'warn');
  }
  await until(() => site.stored('last-good.json').includes('savedAt'));
  await damaged.stop();

  const unusable = await site.start(
    {},
    { args: ['--replace', '--state-dir', `${site.stateDir}/drains.json/below`] },
  );
  t.equal((await unusable.logged(/can't write .*last-good/)).level, 'warn');
  t.equal(await request(site.port), 'ok');
});

/** Mounts a FUSE file system whose server never answers, so that every call on it hangs. */
const onHungDisk = (folder) => [
  ...['unshare', '--user', '--map-root-user', '--mount', 'sh', '-c'],
  'exec 9<>/dev/fuse && mount -ic -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 hung "$0" && exec "$@"',
  folder,
];

t.test('a state directory whose disk hangs costs a warning, and no start, reload or stop', async (t) => {
  const site = await startSite(t);
  mkdirSync(site.stateDir);
  const wrap = onHungDisk(site.stateDir);
  if (spawnSync(wrap[0], [...wrap.slice(1), 'true']).status !== 0) return t.skip('needs FUSE and unshare');
  const hostsFile = `${site.folder}/hosts`;
  writeFileSync(hostsFile, '127.0.0.1 m1.infra.local all.infra.local\n');
  const config = {
    backends: ['m1'],
    backendPort: site.origin.port,
    resolver: { hostsFile, nameservers: [] },
    discovery: { dns: 'all.infra.local' },
  };
  const lb = await site.start(config, { wrap });
  t.equal((await lb.logged(/disk of .* isn't answering/)).level, 'warn');
  t.equal(await request(site.port), 'ok');
  for (let reloads = 0; reloads < 5; reloads++) {
    lb.write({ ...config, maxConnections: 100 + reloads });
    lb.child.kill('SIGHUP');
    await site.servedBy(lb, ({ maxConnections }) => maxConnections === 100 + reloads);
  }
  t.match(await site.status(), { stateDirHung: true, ready: true });
  t.match((await lb.stop()).stdout, /"stopped"/);
});

t.test('a disk that comes back runs what was waiting, in order', async (t) => {
  const done = [];
  const disk = new Disk('/state', { warn: (text) => done.push(text) });
  let wake;
  const stuck = disk.run(() => new Promise((resolve) => (wake = resolve)));
  const next = disk.run(async () => done.push('next'));
  t.equal(await disk.waitFor(stuck), undefined);
  t.match([disk.hung, done], [true, [/isn't answering/]]);
  wake();
  await next;
  t.equal(await disk.waitFor(disk.run(async () => 'answer')), 'answer');
  t.same([disk.hung, done.slice(1)], [false, ['next']]);
});
