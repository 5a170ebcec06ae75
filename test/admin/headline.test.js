// Whatever the fault, the headline says that clients get through exactly when one does.
import { get } from 'node:https';
import t from 'tap';
import { summarize } from '../../src/admin/summary.ts';
import { backendsOf, startBalancer, startMasters } from '../support/balancer.js';
import { failing } from '../support/master.js';
import { createCa } from '../support/pki.js';
import { freePort, serve } from '../support/sockets.js';
import { until } from '../support/wait.js';
import { World, certificate, denied, failed } from '../support/world.js';
import { sampleStatus } from './samples.js';

const headlineOf = (status) => summarize(status, Date.now());
const promises = ({ tone }) => tone === 'good' || tone === 'warn';

const FAULTS = {
  ...Object.fromEntries(['killed', 'frozen', 'dropped'].map((mode) => [mode, (master) => master.set(mode)])),
  ...Object.fromEntries(
    ['ignores', 'drops', 'refuses', 'large', 'closes', 'resets', 'stopping'].map((fault) => [
      `${fault} new connections`,
      (master) => (master.newConnections = fault),
    ]),
  ),
  '/readyz hangs': (master) => (master.readyz = undefined),
  '/readyz fails': (master) => (master.readyz = failed('x')),
  'lost etcd': (master) => Object.assign(master, { readyz: failed('etcd'), probeMs: 2000 }),
  'announced shutdown': (master) => (master.readyz = failed('shutdown')),
  'probes get 401': (master) => (master.readyz = denied(401)),
  'probes get 403': (master) => (master.readyz = denied(403)),
  'probes time out': (master) => (master.probeMs = 7000),
  overloaded: (master) => (master.handshakeMs = 2000),
  'far away': (master) => (master.roundTripMs = 600),
  'flows vanish': (master, world) => (master.vanishedBefore = world.now),
  'certificate expired': (master) => (master.certificate = certificate({ days: -1 })),
};

t.test('in simulation, for a fault on one master of three, on all, or on the only one', async (t) => {
  for (const [what, fault] of Object.entries(FAULTS)) {
    for (const [backends, faulty] of [
      [['m1', 'm2', 'm3'], ['m1']],
      [
        ['m1', 'm2', 'm3'],
        ['m1', 'm2', 'm3'],
      ],
      [['m1'], ['m1']],
    ]) {
      // Only a client can meet a master that resets clients and not probes.
      for (const busy of what.startsWith('resets') ? [true] : [false, true]) {
        const world = new World({ backends }).run(12_000);
        world.watches(3);
        for (const name of faulty) fault(world.master(name), world);
        // With no client to meet it, a fault of new connections waits for the next fresh probes.
        if (busy) world.arrivals(200);
        else world.run(70_000);
        const summary = headlineOf(
          sampleStatus({ ready: world.pool.ready, backends: world.pool.statuses() }),
        );
        const client = world.connect();
        const passed = world.run(10_000) && client.answeredAfterMs !== undefined;
        t.equal(promises(summary), passed, `${what}: ${faulty} of ${backends}: ${summary.headline}`);
      }
    }
  }
});

const ca = createCa();
const names = ['api.infra.local'];
const [valid, expired] = [365, 0].map((days) => ca.issue({ names, days }));

function passes(port, timeout) {
  const options = { host: '127.0.0.1', port, agent: false, ca: ca.cert, servername: names[0], timeout };
  return new Promise((resolve) => {
    const request = get(options, (response) => resolve(response.resume().statusCode === 200));
    request.on('error', () => resolve(false)).on('timeout', () => request.destroy());
  });
}

t.jobs = 4;
for (const [what, works, headline, prepare] of [
  ['is killed', false, /^No master can be reached/, (t, master) => master.close()],
  ['is frozen', false, /^No master can be reached/, (t, master) => master.freeze()],
  ['closes after the handshake', false, /^No master/, (t, master) => void (master.newConnections = 'close')],
  [
    'closes connections at once',
    false,
    /^No master can be reached/,
    async (t) => ({ backends: [(await serve(t, (socket) => socket.end())).address] }),
  ],
  [
    'closes connections at once, and has a tcp check',
    false,
    /^No master can be reached/,
    async (t) => ({
      backends: [(await serve(t, (socket) => socket.end())).address],
      healthCheck: { type: 'tcp' },
      timeouts: { handshake: '1s' },
    }),
  ],
  ['has an expired certificate', false, /^Clients refuse/, (t, master) => master.setCertificate(expired)],
  ['fails /readyz', true, /^Traffic still passes/, (t, master) => void (master.readyz = failing('etcd'))],
  ['hangs in /readyz', true, /^Traffic still passes/, (t, master) => void (master.readyz = () => {})],
  [
    'has its check on a closed port',
    true,
    /^Traffic still passes/,
    async () => ({ healthCheck: { type: 'http', port: await freePort() } }),
  ],
  [
    'fails a wrong caFile',
    true,
    /^Traffic still passes/,
    (t) => ({ healthCheck: { caFile: `${t.testdir({ 'ca.crt': createCa().cert })}/ca.crt` } }),
  ],
]) {
  t.test(`on real sockets, when the only master ${what}`, async (t) => {
    const [master] = await startMasters(t, 'a');
    master.setCertificate(valid);
    const lb = await startBalancer(t, { backends: backendsOf([master]), ...(await prepare(t, master)) });
    let passed;
    await until(async () => {
      // Only a client that is expected to fail gives up early. A slow machine mustn't fail the others.
      passed = await passes(lb.port, works ? 60_000 : 3000);
      return headline.test(headlineOf(lb.status()).headline);
    }, `the headline ${headline}`);
    t.equal(passed, works);
    t.equal(promises(headlineOf(lb.status())), works);
    t.notMatch(lb.status().backends[0].reason, /\bE[A-Z_]{4,}\b/, 'and the reason is in words');
  });
}
