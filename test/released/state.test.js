// Each folder in state/fixtures/ is a state directory, as the release that it is named after wrote it. Never edit one.
import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { readCache } from '../../src/discovery/cache.ts';
import { StateDir } from '../../src/runtime/state/directory.ts';
import { loadLastGood } from '../../src/runtime/state/last-good.ts';
import { scratch } from '../discovery/harness.js';
import { startBalancer } from '../support/balancer.js';

const FIXTURE = join(import.meta.dirname, 'state/fixtures/e764fdb');
const stored = (name) => JSON.parse(readFileSync(join(FIXTURE, name), 'utf8'));
const logger = { warn: (message) => t.fail(message) };

t.test('the last good config of e764fdb opens whole', async (t) => {
  const lastGood = await loadLastGood(new StateDir(FIXTURE, logger), {}, logger);
  t.strictSame(lastGood.config.resolver.nameservers, []);
  t.hasStrict(lastGood, {
    savedAt: stored('last-good.json').savedAt,
    config: {
      listen: [{ host: '127.0.0.1', port: 7443 }],
      backends: [
        { host: 'm1.infra.local', port: 6443 },
        { host: 'm2.infra.local', weight: 2 },
      ],
      balance: 'round-robin',
      healthCheck: { type: 'tcp', interval: 500 },
      discovery: { dns: { host: 'masters.infra.local' } },
      services: [{ name: 'join', listen: [{ port: 9346 }], backends: [{ port: 9345 }, { name: 'agent' }] }],
    },
  });
});

t.test('flags apply on top of it, unless the mistake is in them', async (t) => {
  const portWith = async (listen) =>
    (await loadLastGood(new StateDir(FIXTURE, logger), { listen }, logger)).config.listen[0].port;
  t.equal(await portWith(['127.0.0.1:8443']), 8443);
  t.equal(await portWith(['127.0.0.1:99999']), 7443);
});

t.test('the discovered masters of e764fdb open whole', async (t) => {
  t.strictSame(
    await readCache(join(FIXTURE, 'masters.json')),
    ['127.0.0.13', '127.0.0.14'].map((host) => ({ host, port: 6443, sources: ['dns'] })),
  );
});

t.test('the drains of e764fdb apply, in every service', async (t) => {
  const stateDir = (await scratch(t)).path('state');
  cpSync(FIXTURE, stateDir, { recursive: true });
  const join = { listen: '127.0.0.1:0', backendPort: 9345, backends: ['m1', 'agent'] };
  const lb = await startBalancer(t, { stateDir, backends: ['m1', 'm2'], services: { join } });
  const { backends, services } = lb.status();
  const { drains } = stored('drains.json');
  t.same(
    [...backends, ...services[0].backends].map(({ drainedSince }) => drainedSince),
    [null, drains.default[0].since, null, drains.join[0].since],
  );
});
