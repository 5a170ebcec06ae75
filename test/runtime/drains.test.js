import { spawn } from 'node:child_process';
import { once } from 'node:events';
import t from 'tap';
import { BIN, runCli } from '../support/cli.js';
import { dial, echo, serve } from '../support/sockets.js';
import { openWatches, startSite } from '../support/takeover.js';
import { until } from '../support/wait.js';

if (process.platform !== 'linux') t.plan(0, 'takeover needs the splice engine');

t.test(
  'the end of a drain survives a takeover and a restart, and the drain then ends by itself',
  async (t) => {
    const site = await startSite(t);
    const drain = (...args) => runCli(['drain', 'm1', '--force', '--state-dir', site.stateDir, ...args]);
    const old = await site.start();
    for (const duration of ['30', '0s', '99d', 'soon'])
      t.match(await drain('--for', duration), { code: 2, stderr: /--for: expected a duration/ });
    t.match(await drain('--for', '1h'), { code: 0, stdout: /^the drain ends at 2/ });
    const { drains } = await site.status();
    t.equal(Math.round((Date.parse(drains[0].until) - Date.now()) / 600_000), 6);

    const next = await site.start();
    t.same((await site.servedBy(next)).drains, drains);
    await Promise.all([old.stop(), next.stop()]);
    const restarted = await site.start();
    t.same((await site.status()).drains, drains);

    await drain();
    t.same((await site.status()).drains, [{ ...drains[0], until: null }], 'a plain drain takes the end away');
    await drain('--for', '500ms');
    await site.servedBy(restarted, ({ backends }) => !backends[0].drained);
    t.match((await site.events())[0], 'its time is up');
    t.ok(await until(() => !site.stored('drains.json').includes('m1')));
  },
);

t.test('drain --wait finishes when its own output passes through the master', async (t) => {
  const site = await startSite(t);
  // Like an apiserver's exec: it runs the command, and sends each write back in a frame.
  const m1 = await serve(t, (socket) =>
    socket.on('data', (request) => {
      if (String(request) !== 'exec') return socket.write(request);
      const child = spawn(process.execPath, [BIN, 'drain', 'm1', '--wait', '--state-dir', site.stateDir]);
      t.teardown(() => child.kill());
      child.stdout.on('data', (chunk) => socket.write(`<<${chunk}>>`));
      child.on('close', (code) => socket.end(`exit ${code}`));
    }),
  );
  const backends = [m1, await serve(t, echo)].map(({ address }, index) => ({
    name: `m${index + 1}`,
    address,
  }));
  const lb = await site.start({ backends, balance: 'first', timeouts: { drain: '10s', shutdown: '100ms' } });
  await site.servedBy(lb, (status) => status.backends.every(({ state }) => state === 'ready'));
  const watches = await openWatches(t, site.port, 20);
  const chatty = (await dial(t, site.port)).resume();
  const timer = setInterval(() => chatty.write('a request that repeats'), 50);
  t.teardown(() => clearInterval(timer));

  const exec = await dial(t, site.port);
  let output = '';
  exec.on('data', (chunk) => (output += chunk)).write('exec');
  await once(exec, 'end');
  t.match(output.replace(/<<|>>/g, ''), /^draining m1: .*no connections but this command's own\nexit 0$/s);
  t.equal(await watches(), 0);
  t.ok(chatty.destroyed);
});
