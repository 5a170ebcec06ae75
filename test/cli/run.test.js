import { spawnSync } from 'node:child_process';
import { cpSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { dirname } from 'node:path';
import t from 'tap';
import { ENGINE_NAMES, ISOLATED, backendsOf, startMasters } from '../support/balancer.js';
import { BIN, runCli, startCli } from '../support/cli.js';
import { ask, collect, dial, echo, freePort, roundTrip, serve } from '../support/sockets.js';
import { openWatches } from '../support/takeover.js';
import { until } from '../support/wait.js';

const text = (config) => JSON.stringify({ ...ISOLATED, admin: { listen: '127.0.0.1:0' }, ...config });
const TCP = { healthCheck: { type: 'tcp' } };

function configFile(t, config) {
  const file = `${t.testdir()}/config.yaml`;
  writeFileSync(file, text(config));
  return file;
}

/** Does `action`, and gives the reload that follows from it. */
async function reloadBy(lb, action) {
  const before = (await lb.status()).lastReload?.at;
  action();
  return until(async () => {
    const { lastReload } = await lb.status();
    return lastReload?.at !== before && lastReload;
  });
}

t.test('a bad file leaves the old config wholly in force, and a later good one applies', async (t) => {
  const [a, b] = await startMasters(t, 'a', 'b');
  const file = configFile(t, { backends: backendsOf([a]) });
  const lb = await startCli(t, ['-f', file]);
  const mistakes = [
    [() => writeFileSync(file, ''), /empty/],
    [() => writeFileSync(file, 'backends: [a\nlog: {'), /config.yaml:\d/],
    [() => rmSync(file), /config.yaml/],
    [() => writeFileSync(file, text({ backends: [] })), /backends/],
    [
      () =>
        writeFileSync(file, text({ backends: backendsOf([b]), listen: a.address, log: { level: 'silent' } })),
      /in use/,
    ],
  ];
  for (const [make, error] of mistakes) {
    make();
    t.match(await reloadBy(lb, () => lb.child.kill('SIGHUP')), { ok: false, error });
    t.equal(await ask(lb.port), 'a');
  }
  await until(() => lb.lines().filter(({ level }) => level === 'error').length === mistakes.length);
  t.match(await (await lb.get('/metrics')).text(), /^apilb_reloads_total\{result="failure"\} 5$/m);

  writeFileSync(file, text({ backends: backendsOf([b]) }));
  t.match(await reloadBy(lb, () => lb.child.kill('SIGUSR2')), { ok: true, changes: [/backends/] });
  t.ok(await until(async () => (await ask(lb.port)) === 'b'));
});

t.test('a reload moves the admin port and changes the log level', async (t) => {
  const origin = await serve(t, echo);
  const config = { backends: [origin.address], ...TCP, log: { connections: true } };
  const file = configFile(t, config);
  const lb = await startCli(t, ['run', '--config', file]);
  const admin = `127.0.0.1:${await freePort()}`;
  writeFileSync(
    file,
    text({ ...config, admin: { listen: admin }, log: { level: 'error', connections: true } }),
  );
  lb.child.kill('SIGHUP');
  await until(() =>
    fetch(`http://${admin}/status`).then(
      async (answer) => (await answer.json()).lastReload,
      () => false,
    ),
  );
  await t.rejects(lb.get('/livez'), { cause: { code: 'ECONNREFUSED' } });
  await collect((await dial(t, lb.port)).end('x'));
  lb.child.kill();
  t.notMatch((await lb.ended).stdout, /"connection"|stopping/);
});

t.test('--watch follows an edit in place, a rename and a swapped symlink', async (t) => {
  const dir = t.testdir({
    v1: { 'config.yaml': text({ backends: ['m1'] }) },
    v2: { 'config.yaml': text({ backends: ['m4'] }) },
  });
  symlinkSync('v1', `${dir}/data`);
  const file = `${dir}/data/config.yaml`;
  const lb = await startCli(t, ['-f', file, '--watch']);
  const edits = {
    m2: () => writeFileSync(file, text({ backends: ['m2'] })),
    m3: () => (writeFileSync(`${dir}/new`, text({ backends: ['m3'] })), renameSync(`${dir}/new`, file)),
    m4: () => (symlinkSync('v2', `${dir}/next`), renameSync(`${dir}/next`, `${dir}/data`)),
  };
  for (const [name, edit] of Object.entries(edits)) {
    t.match((await reloadBy(lb, edit)).changes.join(), name);
    t.ok(
      await until(() => lb.lines().some(({ changes }) => changes?.join().includes(name))),
      'the log says what changed',
    );
  }
});

for (const signal of ['SIGTERM', 'SIGINT', 'SIGQUIT', 'SIGUSR1']) {
  t.test(`${signal} ends it with status 0, resetting what is still open`, async (t) => {
    const origin = await serve(t, echo);
    const lb = await startCli(t, [
      '-f',
      configFile(t, { backends: [origin.address], ...TCP, timeouts: { shutdown: '300ms' } }),
    ]);
    const client = await dial(t, lb.port);
    await roundTrip(client);
    lb.child.kill(signal);
    t.equal((await collect(client)).how, 'reset');
    t.match(await lb.ended, { code: 0, stderr: /^$/ });
  });
}

const asInit = ['unshare', '--user', '--map-root-user', '--pid', '--fork', '--kill-child'];
const noNamespaces = spawnSync(asInit[0], [...asInit.slice(1), 'true']).status !== 0;

t.test(
  'as PID 1, a SIGHUP during start-up reloads and a SIGTERM ends it',
  { skip: noNamespaces },
  async (t) => {
    // The hook signals once the handlers are in, which is before the config has been read.
    const dir = t.testdir({
      'config.yaml': text({ backends: ['m1'] }),
      'hook.cjs': `process.on('newListener', (name) => name === 'SIGUSR1' && process.kill(1, 'SIGHUP'));
      process.stdin.on('data', () => process.kill(1, 'SIGTERM'));`,
    });
    const env = { ...process.env, NODE_OPTIONS: `--require=${JSON.stringify(`${dir}/hook.cjs`)}` };
    const lb = await startCli(t, ['-f', `${dir}/config.yaml`], { wrap: asInit, env });
    t.ok(await until(async () => (await lb.status()).lastReload?.ok));
    lb.child.stdin.write('stop');
    t.equal((await lb.ended).code, 0);
  },
);

t.test('an address that cannot be bound is exit 1, with the likely cause', async (t) => {
  const { address } = await serve(t, echo);
  const run = (listen) => runCli(['-f', configFile(t, { backends: ['m1'], listen })]);
  t.match(await run(address), { code: 1, stderr: new RegExp(`${address}.*already in use`) });
  t.match(await run('192.0.2.1:6444'), { code: 1, stderr: /192\.0\.2\.1:6444.*not on this host/ });
});

t.test('bad usage and a bad config are exit 2', async (t) => {
  t.match(await runCli(['--backedn', 'm1']), { code: 2, stderr: /Did you mean --backend/ });
  t.match(await runCli(['stauts']), { code: 2, stderr: /unknown command.*status/s });
  t.match(await runCli([]), { code: 2, stderr: /--config/ });
  t.match(await runCli(['--watch', '--backend', '127.0.0.1:1']), { code: 2, stderr: /--watch needs a file/ });
  t.match(await runCli(['-f', configFile(t, { backends: ['m1'], slowStart: 5 })]), {
    code: 2,
    stderr: /slowStart/,
  });
});

t.test('--help has examples, and --version names the engine', async (t) => {
  t.match(await runCli(['--help']), { code: 0, stdout: /Examples:\n +apilb / });
  t.match(await runCli(['--version']), {
    code: 0,
    stdout: new RegExp(`^apilb \\d.*${ENGINE_NAMES[0]} engine`),
  });
});

t.test('with no addon it falls back to stream and says so, unless splice was named', async (t) => {
  const [a] = await startMasters(t, 'a');
  const dir = t.testdir({
    'auto.yaml': text({ backends: [a.address] }),
    'splice.yaml': text({ backends: [a.address], engine: 'splice' }),
  });
  const bin = `${dir}/dist/apilb.cjs`;
  cpSync(dirname(BIN), dirname(bin), { recursive: true });
  const lb = await startCli(t, ['-f', `${dir}/auto.yaml`], { bin });
  t.equal(await ask(lb.port), 'a');
  t.match(await lb.status(), { engine: 'stream', engineFallback: /splice/ });
  t.ok(lb.lines().some(({ level, msg }) => level === 'warn' && msg.includes('stream engine')));
  t.match(await (await lb.get('/metrics')).text(), /^apilb_engine_fallback 1$/m);
  t.match(await runCli(['-f', `${dir}/splice.yaml`], { bin }), { code: 1, stderr: /engine is splice, but/ });
});

t.test('an HAProxy backend with no servers is live and not ready, and fills on SIGHUP', async (t) => {
  const origin = await serve(t, echo);
  const empty = `defaults\n mode tcp\nfrontend api\n bind 127.0.0.1:${await freePort()}\n default_backend masters\nbackend masters\n`;
  const file = `${t.testdir({ 'haproxy.cfg': empty })}/haproxy.cfg`;
  const lb = await startCli(t, ['-W', '-db', '-f', file, '--admin-listen', '127.0.0.1:0']);
  t.same([(await lb.get('/livez')).status, (await lb.get('/readyz')).status], [200, 503]);
  const reloadWith = (content) => reloadBy(lb, () => (writeFileSync(file, content), lb.child.kill('SIGHUP')));
  t.match(await reloadWith(`${empty} server m1 ${origin.address} check\n`), { ok: true });
  t.equal(await roundTrip(await dial(t, lb.port)), 'ping');
  t.match(await reloadWith(empty), { ok: false, error: /no masters/ });
});

t.test(
  'services share the descriptors, and only a limit that was asked for warns',
  { skip: process.platform !== 'linux' },
  async (t) => {
    const [origin, port] = [await serve(t, echo), await freePort()];
    const join = { listen: `127.0.0.1:${port}`, backendPort: origin.port };
    const config = { backends: [origin.address], ...TCP, services: { join } };
    const file = configFile(t, config);
    const lb = await startCli(t, ['-f', file], { wrap: ['prlimit', '--nofile=200'] });
    const warnings = () => lb.lines().filter(({ level }) => level === 'warn');
    t.same(warnings(), []);

    const crowd = await openWatches(t, port, 60);
    t.equal(await crowd(), 45, 'of the 50 that fit, a tenth is kept for the API');
    t.equal(await roundTrip(await dial(t, lb.port)), 'ping');
    writeFileSync(file, text({ ...config, maxConnections: 1000 }));
    lb.child.kill('SIGHUP');
    t.ok(await lb.logged(/maxConnections is lowered from 1000 to 50/));
  },
);

for (const engine of ENGINE_NAMES) {
  // At 128 the lowered maxConnections sheds. Lowered again while it runs, the descriptors themselves run out.
  for (const squeezed of [false, true]) {
    const title = `${engine}: past ${squeezed ? 'the descriptor limit' : 'maxConnections'} it sheds, carries on and recovers`;
    t.test(title, { skip: process.platform !== 'linux' }, async (t) => {
      const origin = await serve(t, echo);
      const file = configFile(t, {
        engine,
        backends: [origin.address],
        healthCheck: { type: 'tcp', interval: '50ms' },
        timeouts: { connect: '1m' },
      });
      const lb = await startCli(t, ['-f', file], { wrap: ['prlimit', `--nofile=${squeezed ? 2000 : 128}`] });
      const first = await dial(t, lb.port);
      await roundTrip(first);
      await until(async () => (await lb.status()).ready);
      if (squeezed) t.equal(spawnSync('prlimit', [`--pid=${lb.child.pid}`, '--nofile=100']).status, 0);

      const crowd = Array.from({ length: 200 }, () => connect(lb.port, '127.0.0.1').on('error', () => {}));
      const served = (socket) =>
        new Promise((resolve) =>
          socket
            .on('data', () => resolve(true))
            .on('close', () => resolve(false))
            .write('x'),
        );
      const outcomes = await Promise.all(crowd.map(served));
      t.ok(outcomes.filter(Boolean).length < 50);
      t.equal(await roundTrip(first), 'ping');
      if (!squeezed) {
        t.ok(outcomes.includes(true), 'those that fit are served');
        await until(() => lb.lines().some(({ reason }) => reason === 'shed'));
        t.equal((await lb.get('/livez')).status, 200);
        t.equal((await reloadBy(lb, () => lb.child.kill('SIGHUP'))).ok, true);
      }

      for (const socket of crowd) socket.destroy();
      await until(() =>
        lb.status().then(
          ({ connections }) => connections === 1,
          () => false,
        ),
      );
      t.equal(await roundTrip(await dial(t, lb.port)), 'ping');
      t.same(
        lb.lines().flatMap(({ state }) => state ?? []),
        ['ready'],
      );
      t.ok(lb.lines().filter(({ reason }) => reason === 'shed').length < 10);
    });
  }
}
