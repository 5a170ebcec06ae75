import { writeFileSync } from 'node:fs';
import t from 'tap';
import { parseConfig } from '../../src/config/parse.ts';
import { createBalancer } from '../../src/index.ts';
import { checkReload } from '../../src/runtime/revision.ts';
import { ENGINE_NAMES, ISOLATED, backendsOf, startBalancer, startMasters } from '../support/balancer.js';
import { failing } from '../support/master.js';
import { ask, descriptors, dial, echo, fate, freePort, roundTrip, serve } from '../support/sockets.js';
import { until } from '../support/wait.js';

const healthCheck = { type: 'tcp' };

for (const engine of ENGINE_NAMES) {
  await t.test(engine, async (t) => {
    await t.test(
      'a listener goes from loopback to wildcard and back on one port, and connections stay',
      async (t) => {
        const [origin, port] = [await serve(t, echo), await freePort()];
        const lb = await startBalancer(t, {
          engine,
          healthCheck,
          listen: `127.0.0.1:${port}`,
          backends: [origin.address],
        });
        const client = await dial(t, port);
        await roundTrip(client);
        const { changes } = await lb.reload({ listen: `0.0.0.0:${port}` });
        t.match(changes, [/^listen/]);
        t.equal(await roundTrip(await dial(t, port, { host: '127.0.0.2' })), 'ping');
        await lb.reload();
        await t.rejects(dial(t, port, { host: '127.0.0.2' }), { code: 'ECONNREFUSED' });
        t.equal(await roundTrip(client), 'ping');
      },
    );

    await t.test('when one port is taken, nothing of the new config applies', async (t) => {
      const [origin, other] = [await serve(t, echo), await serve(t, echo)];
      const [port, spare, admin] = [await freePort(), await freePort(), await freePort()];
      const lb = await startBalancer(t, {
        engine,
        healthCheck,
        listen: `127.0.0.1:${port}`,
        backends: [origin.address],
      });
      await serve(t, echo, { host: '127.0.0.2', port });
      const change = {
        listen: [`127.0.0.1:${spare}`, `0.0.0.0:${port}`],
        backends: [other.address],
        admin: { listen: `127.0.0.1:${admin}` },
      };
      await t.rejects(lb.reload(change), new RegExp(`0.0.0.0:${port}.*in use`));
      t.match(lb.status(), {
        listen: [`127.0.0.1:${port}`],
        admin: null,
        backends: [{ address: origin.address }],
        lastReload: { ok: false },
      });
      t.equal(await roundTrip(await dial(t, port)), 'ping');
      for (const closed of [spare, admin]) await t.rejects(dial(t, closed), { code: 'ECONNREFUSED' });
      t.equal((await lb.reload({ listen: `127.0.0.1:${spare}` })).ok, true);
      await t.rejects(dial(t, port), { code: 'ECONNREFUSED' });
    });

    await t.test(
      '200 reloads under load, while all are failing, lose no request and no descriptor',
      async (t) => {
        const masters = await startMasters(t, 'a', 'b', 'c');
        for (const master of masters) master.readyz = failing('x');
        const lb = await startBalancer(t, { engine, backends: backendsOf(masters) });
        await Promise.all(masters.map(({ name }) => lb.reaches(name, 'unready')));
        const before = process.platform === 'linux' ? descriptors('socket') : undefined;
        const states = new Set();
        for (let i = 0; i < 200; i++) {
          const request = i % 4 === 0 && ask(lb.port);
          await lb.reload({ backends: backendsOf(i % 2 ? masters : masters.slice(0, 1)) });
          for (const { state } of lb.status().backends) states.add(state);
          await request;
        }
        t.same([...states], ['unready']);
        if (before !== undefined) t.ok(await until(() => descriptors('socket') <= before));
      },
    );

    await t.test(
      'balancers that dial each other start no storm, and the error names backendPort',
      async (t) => {
        const port = await freePort();
        const hostsFile = `${t.testdir()}/hosts`;
        writeFileSync(hostsFile, '127.0.0.11 m1.infra.local\n127.0.0.12 m2.infra.local\n');
        const shared = {
          engine,
          healthCheck,
          backends: ['m1', 'm2'],
          backendPort: port,
          resolver: { hostsFile, nameservers: [] },
        };
        const both = await Promise.all(
          ['11', '12'].map((n) => startBalancer(t, { ...shared, listen: `127.0.0.${n}:${port}` })),
        );
        t.equal(await fate(port, { host: '127.0.0.11' }), 'reset');
        for (const [i, lb] of both.entries()) {
          t.equal(lb.backend(`m${i + 1}`).state, 'looping');
          t.match(lb.logs.find(({ level }) => level === 'error').msg, 'backendPort');
          t.same(
            lb.status().backends.map(({ connectionsTotal }) => connectionsTotal),
            [0, 0],
          );
        }
      },
    );
  });
}

t.test('engine is named as a setting that cannot change', { skip: ENGINE_NAMES.length < 2 }, async (t) => {
  const lb = await startBalancer(t, { backends: ['m1'] });
  await t.rejects(lb.reload({ engine: 'stream' }), /engine can't change.*restart/);
  t.equal((await lb.reload({ engine: 'splice' })).ok, true, 'naming the one in use is no change');
});

t.test('the library touches no signal, rejects mistakes, and can start again after a failure', async (t) => {
  const listeners = () =>
    ['SIGHUP', 'SIGTERM', 'SIGUSR1', 'exit', 'uncaughtException'].map((name) => process.listenerCount(name));
  const before = listeners();
  t.throws(() => createBalancer({ backends: [] }), { code: 'APILB_CONFIG' });
  const squatter = await serve(t, echo);
  const balancer = createBalancer({ ...ISOLATED, listen: squatter.address, backends: ['m1'] });
  t.throws(() => balancer.status(), /not been started/);
  await t.rejects(balancer.start(), { code: 'EADDRINUSE' });
  await squatter.close();
  await balancer.start();
  t.same(listeners(), before);
  await t.rejects(balancer.reload({ backend: ['m1'] }), { code: 'APILB_CONFIG' });
  await balancer.close();
  await balancer.close();
  await t.rejects(balancer.reload({ ...ISOLATED, backends: ['m1'] }), /closed/);
  await t.rejects(balancer.start(), /closed/);
});

t.test(
  'a service may start with no masters, as in an HAProxy file, but a reload may not empty it',
  async (t) => {
    const [empty, filled] = [[], ['m1:9345']].map((backends) =>
      parseConfig({ backends: ['m1'], services: { join: { listen: 9346, backends } } }, { mayBeEmpty: true }),
    );
    for (const next of [empty, filled]) t.doesNotThrow(() => checkReload(empty, next, 'splice'));
    t.throws(() => checkReload(filled, empty, 'splice'), /no masters for join/);
  },
);
