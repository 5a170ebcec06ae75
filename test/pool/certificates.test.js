// Certificates that clients refuse and probes alone wouldn't, with default settings.
import t from 'tap';
import { World, certificate, countBy } from '../support/world.js';

const ALL = ['m1', 'm2', 'm3'];

/** `prepare` runs before the first probe. */
function cluster(prepare = () => {}, { seed = 1, config } = {}) {
  const world = new World(config, seed);
  prepare(world);
  const status = (name) => world.pool.statuses().find((each) => each.name === name);
  return { world: world.run(100), status, m1: world.master('m1') };
}

const withCertificate = (changes, nodeCa) => (world) => {
  world.nodeCa = nodeCa;
  world.master('m1').certificate = certificate(changes);
};

/** A client that hangs up on every certificate, as curl does without the CA. */
function stranger(world) {
  const link = world.connect();
  world.master(link.master).meets = (met) => met === link && link.abandon();
  world.run(10);
}

t.test('an expired certificate needs no CA: no client fails, and the reason says why', async (t) => {
  const { world, status } = cluster(withCertificate({ days: -1 }));
  t.same(world.arrivals(100), []);
  t.match(status('m1'), { state: 'unready', reason: /^its certificate expired at 2/, reachable: false });
});

t.test(
  'one that expires while in use fails no client and cuts no connection, until it is renewed',
  async (t) => {
    for (const interval of ['1s', '10s']) {
      const { world, m1 } = cluster(withCertificate({ days: 20 / 86_400 }), {
        config: { healthCheck: { interval } },
      });
      const watches = world.watches(9);
      t.same(world.arrivals(800), []);
      world.run(120_000);
      t.same([world.states.m1, countBy(watches, 'reason')], ['unready', { undefined: 9 }]);
      m1.certificate = certificate();
      t.ok(world.runUntil(() => world.states.m1 === 'ready') < 13_000);
    }
  },
);

t.test("another CA's certificate fails no client where the node has a CA", async (t) => {
  const { world, status } = cluster(withCertificate({ ca: 'other' }, 'cluster'));
  t.same(world.arrivals(100), []);
  t.match(status('m1'), { state: 'unready', reason: "the node's CA" });
});

for (const [changes, reason] of [
  [{ ca: 'other' }, 'from another CA'],
  [{ names: ['m1'] }, 'lacks the name api.infra.local'],
]) {
  t.test(`with no CA, a certificate that clients refuse fails at most 5 of them: ${reason}`, async (t) => {
    for (let seed = 1; seed <= 10; seed++) {
      const swapped = seed % 2 === 0;
      const { world, status, m1 } = cluster(swapped ? undefined : withCertificate(changes), { seed });
      const watches = swapped ? world.watches(9) : [];
      if (swapped) m1.certificate = certificate(changes);
      t.ok(world.arrivals(2000).length <= 5);
      t.match(status('m1'), { state: 'unready', reason });
      t.notOk(watches.some((watch) => watch.reason));
      m1.certificate = certificate();
      t.ok(world.runUntil(() => world.states.m1 === 'ready') < 13_000);
    }
  });
}

t.test('the third abandoned handshake counts at once, though a fresh probe is still under way', async (t) => {
  const { world, m1 } = cluster(withCertificate({ ca: 'other' }));
  world.clientCas.push('other');
  world.watches(3);
  m1.handshakeMs = 400;
  const abandoned = { type: 'ended', by: 'client', ms: 1, sentBytes: 30 };
  for (let i = 0; i < 3; i++) world.run(10).pool.report(world.pool.backends[0], abandoned, world.now);
  t.equal(world.states.m1, 'unready');
});

const HARMLESS = {
  "the node's clock is years ahead": (world) => (world.clockErrorMs = 1e12),
  "the node's clock is years behind": (world) => (world.clockErrorMs = -1e12),
  "the node's CA is the wrong one": (world) => (world.nodeCa = 'old'),
};
for (const [what, prepare] of Object.entries(HARMLESS)) {
  t.test(`nothing fails and no master is out when ${what}`, async (t) => {
    const { world, status, m1 } = cluster(prepare);
    t.same(world.arrivals(60), []);
    world.run(120_000);
    t.same(
      [world.flips, countBy(world.clients, 'reason')],
      [ALL.map((name) => `${name} ready`), { undefined: 60 }],
    );
    t.match(status('m1'), { certificateProblem: String, reachable: true });
    m1.set('frozen');
    t.equal(world.traffic(5000).failed, 0, 'and failover works');
  });
}

t.test(
  'a CA that is rotated a master at a time fails nothing and cuts nothing, among strangers',
  async (t) => {
    for (const nodeCa of [undefined, 'cluster', 'new']) {
      const { world } = cluster((world) => Object.assign(world, { nodeCa, clientCas: ['cluster', 'new'] }));
      const clients = world.watches(9);
      for (const name of ALL) {
        world.master(name).certificate = certificate({ ca: 'new' });
        for (let second = 0; second < 90; second++) {
          for (let i = 0; i < second % 5; i++) stranger(world);
          clients.push(...world.run(1000).watches(1));
        }
      }
      t.same(countBy(clients, 'reason'), { undefined: clients.length });
      t.same(Object.values(world.states), ['ready', 'ready', 'ready']);
    }
  },
);

t.test('when the only master that passes fails, the others are used at once', async (t) => {
  for (const mode of ['killed', 'frozen']) {
    const { world, m1 } = cluster(withCertificate({ ca: 'new' }, 'new'));
    world.clientCas.push('new');
    t.same(world.run(12_000).states, { m1: 'ready', m2: 'unready', m3: 'unready' });
    m1.set(mode);
    t.equal(world.traffic(5000).failed, 0);
  }
});

t.test("clients overrule a node's CA that vouches for just the master that they refuse", async (t) => {
  const { world } = cluster(withCertificate({ ca: 'other' }, 'other'));
  t.ok(world.arrivals(1000).length <= 5);
  t.same(world.states, { m1: 'unready', m2: 'ready', m3: 'ready' });
});

t.test('a stranger who abandons handshakes takes no master out, and costs few probes', async (t) => {
  for (const balance of ['least-connections', 'first']) {
    const { world, m1 } = cluster(undefined, { config: { balance } });
    const before = m1.probeConnections;
    for (let i = 0; i < 1000; i++) stranger(world);
    t.same([world.flips.length, world.arrivals(30)], [3, []]);
    t.ok(m1.probeConnections - before <= 3);
  }
});

t.test('nor can a stranger bring back a master whose certificate is bad', async (t) => {
  for (const changes of [{ days: -1 }, { ca: 'other' }]) {
    const { world } = cluster(withCertificate(changes, 'cluster'));
    world.watches(4);
    for (let i = 0; i < 100; i++) stranger(world);
    t.same([world.states.m1, world.arrivals(30)], ['unready', []]);
  }
});
