import t from 'tap';
import { GOOD, HELLO, SMALL_HELLO, World, countBy, denied, failed } from '../support/world.js';

const OTHERS = ['m2', 'm3'];

/** Three healthy masters with watches on each, which carry an event a second while their master runs. */
function cluster(config, seed = 1, prepare = () => {}) {
  const world = new World(config, seed);
  prepare(world);
  const watches = world.run(12_000 + seed * 137).watches(30);
  const events = () => {
    for (const watch of watches)
      if (!watch.reason && world.master(watch.master).mode === 'up') watch.receive();
    world.time.after(1000, events);
  };
  world.run(2000).time.after(0, events);
  const cut = () => watches.filter((watch) => watch.reason);
  const status = (name) => world.pool.statuses().find((each) => each.name === name);
  return { world, watches, cut, status, m1: world.master('m1') };
}

for (const fault of ['ignores', 'drops', 'refuses', 'large']) {
  t.test(
    `a master with the fault "${fault}" on new connections fails no request and keeps its old ones`,
    async (t) => {
      for (let seed = 1; seed <= 5; seed++) {
        const { world, m1, cut, status } = cluster({}, seed);
        m1.newConnections = fault;
        let after5s;
        world.time.after(5000, () => (after5s = status('m1')));
        const { failed, slowestMs } = world.traffic(80_000, (index) =>
          seed % 2 && index % 2 ? SMALL_HELLO : HELLO,
        );
        t.same([failed, slowestMs < 4000, cut().length], [0, true, 0]);
        t.match(after5s, { state: 'unready', reason: /^new connections fail/, refusesNewConnections: true });
        m1.newConnections = undefined;
        t.ok(world.runUntil(() => world.states.m1 === 'ready') < 8000);
      }
    },
  );
}

t.test('a lone client is replayed too: the others are asked to shake hands', async (t) => {
  const { world, m1 } = cluster({ balance: 'first' });
  m1.newConnections = 'ignores';
  const client = world.connect();
  t.ok(world.runUntil(() => client.answeredAfterMs) < 1300);
});

t.test(
  'a master that closes after the handshake is avoided within 1 s, and keeps its connections',
  async (t) => {
    for (let seed = 1; seed <= 5; seed++) {
      const { world, m1, cut } = cluster({}, seed);
      const at = world.now;
      m1.newConnections = 'closes';
      const { links } = world.traffic(80_000);
      const late = links.filter((link) => link.master === 'm1' && link.openedAt - at > 1000);
      t.same([late.length, cut().length, world.states.m1], [0, 0, 'unready']);
    }
  },
);

t.test('with no client at all, an expired certificate is found in about a minute', async (t) => {
  const { world, m1, cut } = cluster();
  const before = m1.probeConnections;
  t.ok(world.run(600_000) && m1.probeConnections - before <= 13, 'at about one handshake a minute');
  m1.newConnections = 'expired';
  t.ok(world.runUntil(() => world.states.m1 === 'unready') <= 62_000);
  t.equal(world.run(120_000) && cut().length, 0);
});

t.test('clients that a master turns away, however many, never take it out', async (t) => {
  const { world, m1, cut } = cluster({ balance: 'first' });
  const before = m1.probeConnections;
  world.flips.length = 0;
  for (let i = 0; i < 1000; i++) {
    const scanner = world.connect();
    world.run(i % 2 ? 1 : 19);
    if (i % 2) scanner.events.lost('ECONNRESET');
    scanner.events.broke('backend');
  }
  t.same([world.flips, cut().length], [[], 0]);
  t.ok(m1.probeConnections - before <= 17, 'and cost under two fresh probes a second');
});

const STRAINS = {
  'take 0.8 s a probe': (master) => (master.probeMs = 800),
  'fail a check but serve': (master) => (master.readyz = failed('x')),
  'are 600 ms away': (master) => (master.roundTripMs = 600),
  'are 1.2 s away': (master) => (master.roundTripMs = 1200),
};
for (const [what, strain] of Object.entries(STRAINS)) {
  t.test(
    `a freeze while the others ${what} fails no request, and frees its watches within 15 s`,
    async (t) => {
      for (const leadMs of [0, 3000, 600_000]) {
        const { world, m1, cut } = cluster();
        for (const name of OTHERS) strain(world.master(name));
        const held = world.run(leadMs).pool.statuses()[0].connections;
        const at = world.now;
        m1.set('frozen');
        const { failed } = world.traffic(16_000);
        const freed = cut().filter(
          (watch) => watch.reason === 'evicted_silent' && watch.closedAt - at <= 15_000,
        );
        t.same([failed, freed.length], [0, held], `${leadMs} ms after that began`);
      }
    },
  );
}

t.test('masters that have always been far away are witnesses like any other', async (t) => {
  const far = (world) => ['m1', ...OTHERS].forEach((name) => (world.master(name).roundTripMs = 600));
  const { world, m1, cut } = cluster({}, 1, far);
  m1.set('frozen');
  t.ok(world.runUntil(() => cut().length === 10) < 5000);
  m1.set('up');
  t.ok(world.runUntil(() => world.states.m1 === 'ready') < 15_000, 'and can return after an eviction');
});

t.test('a freeze while the others are drained fails no request, and frees its watches', async (t) => {
  const { world, m1, cut } = cluster();
  for (const name of OTHERS) world.pool.drain(name, false);
  m1.set('frozen');
  t.same([world.traffic(5000).failed, countBy(cut(), 'master')], [0, { m1: 10 }]);
  t.equal(world.run(120_000) && cut().length, 10, 'and the drains wait, with nowhere better to go');
});

t.test('a client waits past timeouts.handshake on a master that is slow but alive', async (t) => {
  const { world } = cluster();
  for (const name of ['m1', ...OTHERS]) world.master(name).handshakeMs = 14_000;
  const { links, failed } = world.traffic(40_000);
  const dials = links.reduce((sum, link) => sum + link.dialled.length, 0);
  t.same([failed, dials / links.length <= 1.2], [0, true], `${dials / links.length} dials a client`);
});

t.test(
  'a hello that later ones have overtaken gets its last replay, though the others are slow',
  async (t) => {
    const { world, m1 } = cluster({ balance: 'first' });
    for (const name of OTHERS) world.master(name).handshakeMs = 2000;
    m1.newConnections = 'ignores';
    const client = world.connect();
    m1.newConnections = undefined;
    t.ok(world.runUntil(() => client.answeredAfterMs) < 10_000);
  },
);

t.test('a queue on every master draws no fresh probe and no replay', async (t) => {
  const { world } = cluster({ balance: 'round-robin' });
  const masters = ['m1', ...OTHERS].map((name) => world.master(name));
  const probeConnections = () => masters.map((master) => master.probeConnections);
  const before = probeConnections();
  const clients = [3000, 9000].flatMap((handshakeMs) => {
    for (const master of masters) master.handshakeMs = handshakeMs;
    const links = masters.map(() => world.connect());
    world.run(10);
    return links;
  });
  world.run(9500);
  t.same(probeConnections(), before);
  t.ok(clients.every(({ dialled, answeredAfterMs }) => dialled.length === 1 && answeredAfterMs < 9100));
});

t.test('clients on two masters that ignore them still reach a third that has a queue', async (t) => {
  const { world } = cluster({ balance: 'round-robin' });
  world.master('m1').handshakeMs = 2000;
  for (const name of OTHERS) world.master(name).newConnections = 'ignores';
  const clients = Array.from({ length: 6 }, () => world.connect());
  world.run(10_000);
  t.same(countBy(clients, 'master'), { m1: 6 });
  t.ok(clients.every(({ answeredAfterMs }) => answeredAfterMs < 10_000));
});

t.test('failing answers that come promptly end an overdue mark', async (t) => {
  const { world, m1 } = cluster({ backends: ['m1', 'm2'], balance: 'first' });
  world.master('m2').set('dropped');
  m1.readyz = undefined;
  world.run(3000);
  m1.readyz = failed('x');
  world.run(8000).reload({ backends: ['m2', 'm1'], balance: 'first' });
  t.same(world.watches(1)[0].dialled, ['10.0.0.1']);
});

t.test('bytes that waited behind a slow client are no sign of life', async (t) => {
  const { world, m1, watches, cut } = cluster();
  m1.set('frozen');
  for (let i = 0; i < 33; i++) world.run(100) && watches.find(({ master }) => master === 'm1').readBuffered();
  t.equal(cut().length, 10);
});

t.test('a master that answers 403 stays out beside masters whose readiness can be read', async (t) => {
  const { world } = cluster({}, 1, (world) => (world.master('m1').readyz = denied(403)));
  t.equal(world.run(60_000).states.m1, 'unready');
  for (const name of OTHERS) world.master(name).set('killed');
  t.equal(world.run(4000).states.m1, 'unverified');
});

t.test('a failing etcd-override check is not a loss of etcd', async (t) => {
  const { world, m1, cut } = cluster();
  m1.readyz = failed('etcd-override-0', 'etcd-override-0-readiness');
  t.same([world.run(25_000).states.m1, cut().length], ['unready', 0]);
});

t.test('a drain closes connections between requests, and by force only at its deadline', async (t) => {
  for (const [busyMs, restMs] of [
    [20, 2000],
    [200, 130],
    [10, 10],
    [100_000, 0],
  ]) {
    const world = new World({ balance: 'first' }).run(12_000);
    const writers = world.watches(20);
    const write = (link) => {
      if (link.reason) return;
      link.send();
      world.time.after(
        busyMs,
        () => link.reason || (link.receive(), world.time.after(restMs, () => write(link))),
      );
    };
    for (const link of writers) world.run(7) && write(link);
    const at = world.now;
    world.master('m1').readyz = failed('x');
    world.run(60_000);
    const endless = restMs === 0;
    t.same(countBy(writers, 'reason'), { drained: 20 });
    t.same(
      countBy(writers, 'lastSpeaker'),
      { [endless ? 'client' : 'backend']: 20 },
      `${busyMs} ms a request`,
    );
    t.ok(writers.every((link) => link.closedAt - at > (endless ? 57_000 : 30_000)));
  }
});

t.test('a reload of timeouts.drain applies to a drain that is under way', async (t) => {
  const { world, cut } = cluster({ timeouts: { drain: 'off' } });
  world.pool.drain('m1', false);
  world.run(5000).reload({ timeouts: { drain: '20s' } });
  t.equal(world.run(15_000) && cut().length, 10);
});

t.test('no master accepts connections only when each refuses them or drops their packets', async (t) => {
  const { world, m1 } = cluster();
  for (const name of OTHERS) world.master(name).set('killed');
  m1.readyz = undefined;
  t.ok(world.run(20_000).pool.accepting);
  m1.set('dropped');
  t.notOk(world.run(20_000).pool.accepting);
  Object.assign(world.master('m2'), { readyz: GOOD }).set('up');
  t.ok(world.runUntil(() => world.pool.accepting) <= 1020);
});

t.test('a master that was out from the start is out at least since then', async (t) => {
  const { world, status } = cluster({}, 1, (world) => world.master('m1').set('killed'));
  world.master('m2').set('killed');
  world.run(2000);
  t.same([status('m1').outSinceAtLeast, status('m2').outSinceAtLeast], [true, false]);
});

t.test('a master is out since the first of its bad states, and silent since its last byte', async (t) => {
  const { world, m1, status } = cluster();
  t.match(status('m1'), { outSince: null, silentSince: null, drainedSince: null });
  m1.set('frozen');
  world.runUntil(() => world.states.m1 === 'unready');
  const { since, silentSince } = status('m1');
  t.ok(silentSince, 'before any eviction');
  world.runUntil(() => world.states.m1 === 'silent');
  t.ok(Date.parse(status('m1').since) - Date.parse(status('m1').silentSince) >= 1000);
  m1.set('killed');
  t.match(world.run(3000) && status('m1'), { state: 'down', outSince: since, silentSince: null });
});
