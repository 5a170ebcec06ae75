// Needs the real port numbers, so it runs itself again in a network namespace of its own.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import t from 'tap';
import { sleep, until } from '../support/wait.js';

const ISOLATE = ['--user', '--map-root-user', '--net'];
/** Many times as long as a waiting balancer needs to take a port. */
const RESTART_MS = 700;

if (process.argv[2] !== 'inside') {
  const skip = spawnSync('unshare', [...ISOLATE, 'ip', 'link']).status !== 0 && 'needs unshare and ip';
  const args = [...ISOLATE, process.execPath, ...process.execArgv, process.argv[1], 'inside'];
  t.spawn('unshare', args, { skip }, 'inside');
} else {
  execFileSync('ip', ['link', 'set', 'lo', 'up']);
  execFileSync('ip', ['address', 'add', '192.0.2.1/32', 'dev', 'lo']);
  const { startMaster } = await import('../support/master.js');
  const { createCa } = await import('../support/pki.js');
  const { ask, serve } = await import('../support/sockets.js');
  const { startSite } = await import('../support/takeover.js');

  async function apiserver(t, port, options) {
    const master = await startMaster({ name: 'local', host: '0.0.0.0', port, ...options });
    t.teardown(() => master.close());
    return master;
  }
  const waiting = (site, reason) =>
    until(async () => reason.test((await site.status())?.phaseReason), `a reason like ${reason}`);
  /** Rejects if apilb has taken the port meanwhile. */
  const restart = async (t, master, options) => {
    await master.close();
    await sleep(RESTART_MS);
    return apiserver(t, master.port, options);
  };

  t.test("the node's apiserver gets its port back after a restart, and after a reboot", async (t) => {
    const site = await startSite(t);
    const config = { listen: '127.0.0.1:6443', backends: [{ name: 'm1', address: '192.0.2.1:6443' }] };
    let master = await apiserver(t, 6443);
    const lb = site.spawn(config);
    await waiting(site, /in use by this node's kube-apiserver/);
    master = await restart(t, master);
    await lb.stop();
    await master.close();

    const rebooted = site.spawn(config);
    await waiting(site, /kube-apiserver/);
    await (await apiserver(t, 6443)).close();
    await apiserver(t, 6443, { host: '192.0.2.1' });
    await site.servedBy(rebooted);
    t.equal(await ask(6443), 'local', 'once the apiserver has an address of its own, apilb listens');
  });

  t.test(
    'a refused edit that names its port falls back at the next boot, when the port is free',
    async (t) => {
      const site = await startSite(t);
      const backends = ['192.0.2.1:6443'];
      const master = await apiserver(t, 6443);
      const lb = await site.start({ backends });
      await until(() => site.stored('last-good.json'));
      lb.write({ backends, listen: '127.0.0.1:6443' });
      lb.child.kill('SIGHUP');
      t.match((await lb.logged(/^reload failed/)).error, 'kube-apiserver');
      await lb.stop();
      await master.close();

      await site.start({ backends, listen: '127.0.0.1:6443' });
      await apiserver(t, 6443);
      t.equal(await ask(site.port), 'local');
    },
  );

  t.test('an apiserver that has yet to move to backendPort keeps its port until it does', async (t) => {
    const site = await startSite(t);
    const tls = createCa().issue({ names: ['192.0.2.1'] });
    let master = await apiserver(t, 6443, { tls });
    const lb = site.spawn({ listen: '0.0.0.0:6443', backends: ['192.0.2.1:6444'] });
    await waiting(site, /kube-apiserver/);
    master = await restart(t, master, { tls });
    await master.close();
    await apiserver(t, 6444, { tls });
    await site.servedBy(lb);
    t.equal(await ask(6443), 'local');
  });

  t.test(
    'k3s is known by its certificate, and a reload lets apilb have the port once it has gone',
    async (t) => {
      const site = await startSite(t);
      const options = { host: '127.0.0.1', tls: createCa('k3s-server-ca@1700000000').issue() };
      const k3s = await apiserver(t, 6444, options);
      const lb = site.spawn({ listen: '127.0.0.1:6444' });
      await waiting(site, /in use by k3s/);
      await (await restart(t, k3s, options)).close();
      lb.child.kill('SIGHUP');
      t.ok(await site.servedBy(lb));
    },
  );

  t.test('k3s is known by its name, where its process can be seen', async (t) => {
    const site = await startSite(t);
    writeFileSync(
      `${site.folder}/hold.cjs`,
      "require('net').createServer().listen(7000, () => console.log())",
    );
    const k3s = spawn(process.execPath, [`${site.folder}/hold.cjs`], { argv0: 'k3s-server' });
    t.teardown(() => k3s.kill());
    await once(k3s.stdout, 'data');
    site.spawn({ listen: '127.0.0.1:7000' });
    t.ok(await waiting(site, /in use by k3s/));
  });

  for (const [layout, balancer, own] of [
    ['on another port', { host: '0.0.0.0', port: 6443 }, { host: '0.0.0.0', port: 6444 }],
    ['on its port, at another address', { host: '127.0.0.1', port: 6443 }, { host: '192.0.2.1', port: 6443 }],
  ]) {
    t.test(`a balancer in front of the node's apiserver, ${layout}, is still replaced`, async (t) => {
      const site = await startSite(t);
      await apiserver(t, own.port, { host: own.host, tls: createCa().issue({ names: ['192.0.2.1'] }) });
      const relay = (client) =>
        client.pipe(connect(own.port, '192.0.2.1').on('error', () => {})).pipe(client);
      const old = await serve(t, relay, balancer);
      const lb = site.spawn({ listen: `${balancer.host}:6443`, backends: [`192.0.2.1:${own.port}`] });
      await waiting(site, /another program still holds/);
      await old.close();
      await site.servedBy(lb);
      t.equal(await ask(6443), 'local');
    });
  }
}
