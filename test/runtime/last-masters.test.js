import { writeFileSync } from 'node:fs';
import t from 'tap';
import { summarize } from '../../src/admin/summary.ts';
import { scratch } from '../discovery/harness.js';
import { startBalancer } from '../support/balancer.js';
import { startMaster } from '../support/master.js';
import { startNameServer } from '../support/name-server.js';
import { ask, freePort } from '../support/sockets.js';
import { until } from '../support/wait.js';

/** m1 and m2 on one port, and a node that has used them and been switched off. `boot` takes what differs. */
async function startNode(t) {
  const m1 = await startMaster({ name: 'm1', host: '127.0.0.11' });
  const m2 = await startMaster({ name: 'm2', host: '127.0.0.12', port: m1.port });
  t.teardown(() => Promise.all([m1.close(), m2.close()]));
  const { path } = await scratch(t);
  const resolver = { hostsFile: path('hosts'), nameservers: [] };
  const hosts = (...masters) =>
    writeFileSync(
      resolver.hostsFile,
      masters.map(({ host, name }) => `${host} ${name}.infra.local\n`).join(''),
    );
  const usual = { backends: ['m1', 'm2'], backendPort: m1.port, stateDir: path('state'), resolver };
  const boot = (changes) => startBalancer(t, { ...usual, ...changes });
  hosts(m1, m2);
  const first = await boot();
  await first.allReady();
  await first.close();
  return { m1, m2, resolver, hosts, boot };
}

const lastResorts = (lb) => lb.status().backends.filter(({ removed }) => removed);

for (const mistake of ['names the wrong backendPort', 'misspells every master']) {
  t.test(`after an edit that ${mistake}, each boot serves from the masters that last worked`, async (t) => {
    const { boot, m1 } = await startNode(t);
    const edit = mistake.includes('Port') ? { backendPort: await freePort() } : { backends: ['n1', 'n2'] };
    const running = await boot();
    await running.allReady();
    await running.reload(edit);
    await running.close();
    for (let boots = 0; boots < 2; boots++) {
      const lb = await boot(edit);
      await until(() => lb.status().ready);
      t.match(await ask(lb.port), /^m[12]$/);
      t.match(
        lastResorts(lb),
        ['m1', 'm2'].map((name) => ({ address: `${name}.infra.local:${m1.port}`, source: 'cache' })),
      );
      t.match(summarize(lb.status(), Date.now()).headline, /^Traffic still passes, to the old masters/);
      await lb.close();
    }
  });
}

t.test('a boot while no name resolves uses the stored addresses, until the names are back', async (t) => {
  const { boot, hosts, resolver, m1, m2 } = await startNode(t);
  hosts();
  const dns = await startNameServer({});
  t.teardown(dns.close);
  const lb = await boot({ resolver: { ...resolver, nameservers: [dns.address], refresh: '1s' } });
  await until(() => lb.status().ready && lb.status().unresolved.length === 2);
  t.match(await ask(lb.port), /^m[12]$/);

  hosts(m1, m2);
  await until(
    () =>
      lb
        .status()
        .backends.map(({ name, state }) => name + state)
        .join() === 'm1ready,m2ready',
  );
  t.same(lb.status().unresolved, []);
  hosts(m1);
  t.match(await until(() => lb.status().unresolved[0]), {
    name: 'm2.infra.local',
    error: /doesn't resolve/,
    addresses: [m2.host],
  });
});

t.test(
  'a stored address never outranks a configured master that works, and steps in when that fails',
  async (t) => {
    const { boot, hosts, m1, m2 } = await startNode(t);
    hosts(m2);
    const accepted = m1.accepted;
    const lb = await boot({ balance: 'first' });
    for (let i = 0; i < 5; i++) t.equal(await ask(lb.port), 'm2');
    await lb.reaches('m2', 'ready');
    t.equal(m1.accepted, accepted);
    await m2.close();
    await until(() => lastResorts(lb)[0]?.state === 'ready');
    t.equal(await ask(lb.port), 'm1');
  },
);

t.test(
  'a master that was removed on purpose is never dialled once a current one has been usable',
  async (t) => {
    const { boot, m1, m2 } = await startNode(t);
    const accepted = m1.accepted;
    const lb = await boot({ backends: ['m2'] });
    await lb.allReady();
    await m2.close();
    await lb.reaches('m2', 'down');
    await lb.close();
    const rebooted = await boot({ backends: ['m2'] });
    await rebooted.reaches('m2', 'down');
    await rebooted.close();
    t.equal(m1.accepted, accepted);
  },
);

t.test('another service falls back on its own port', async (t) => {
  const { boot } = await startNode(t);
  const joined = await startMaster({ name: 'join', host: '127.0.0.11' });
  t.teardown(() => joined.close());
  const port = await freePort();
  const withPort = (backendPort) => ({ services: { join: { listen: `127.0.0.1:${port}`, backendPort } } });
  const first = await boot(withPort(joined.port));
  await until(() => first.status().services[0].ready);
  await first.close();
  const lb = await boot(withPort(await freePort()));
  await until(() => lb.status().services[0].ready);
  t.equal(await ask(port), 'join');
});
