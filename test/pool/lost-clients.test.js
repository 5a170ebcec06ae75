// Faults that probes can't see, with default settings.
import t from 'tap';
import { World, countBy, failed } from '../support/world.js';

const ALL = ['m1', 'm2', 'm3'];

function cluster(config, seed = 1) {
  const world = new World(config, seed).run(12_000 + seed * 137);
  const watches = world.watches(30);
  const on = (name) => watches.filter((watch) => watch.master === name);
  const cut = () =>
    countBy(
      watches.filter((watch) => watch.reason),
      'master',
    );
  return { world: world.run(11_000), watches, on, cut, m1: world.master('m1') };
}

const LOSSES = {
  'resets them after a second': (world, link) => world.time.after(1000, () => link.events.broke('backend')),
  'answers with errors, so that they leave': (world, link) => world.time.after(20, () => link.finish()),
  'shows something that they abandon': (_, link) => link.abandon(),
};
for (const [what, lose] of Object.entries(LOSSES)) {
  t.test(`a master that ${what} gets at most an even share of clients, and soon fewer`, async (t) => {
    for (let seed = 1; seed <= 5; seed++) {
      const { world, m1, on } = cluster({}, seed);
      m1.meets = (link) => lose(world, link);
      // With its watches gone, it is far the emptiest.
      if (seed % 2) for (const watch of on('m1')) watch.events.broke('backend');
      const [first, later] = [world.arrivals(100).length, world.arrivals(400).length / 4];
      t.ok(first <= 34 && later <= 21, `${first}, then ${later} of 100`);

      m1.meets = () => {};
      t.same(
        countBy(world.run(31_000).watches(20), 'master'),
        { m1: 20 },
        'and is filled once it has mended',
      );
    }
  });
}

t.test(
  'among short connections alone, the emptiest master gets an even share, or less if it resets them',
  async (t) => {
    const { world, m1, on } = cluster();
    for (const watch of on('m1')) watch.events.close('client_closed');
    const share = () => countBy(world.traffic(15_000).links, 'master').m1 / 300;
    t.ok(Math.abs(share() - 1 / 3) < 0.02);
    m1.meets = (link) => world.time.after(5, () => link.events.broke('backend'));
    t.ok(share() < 0.1);
    t.match(world.pool.statuses(), [
      { losesClients: true },
      { losesClients: false },
      { losesClients: false },
    ]);
  },
);

t.test(
  "when a master's flows vanish and new ones work, a waiting request is freed within 15 s",
  async (t) => {
    for (const interval of ['1s', '10s']) {
      for (const waitMs of [0, 700, 4000, 25_000]) {
        const { world, m1, on, cut } = cluster({ healthCheck: { interval } });
        m1.vanishedBefore = world.now;
        const [waiting] = on('m1');
        world.run(waitMs);
        waiting.request();
        const later = world.watches(6);
        const ms = world.runUntil(() => waiting.reason);
        t.ok(ms <= 15_000, `${ms} ms`);
        t.same(
          [cut(), countBy(later, 'reason'), world.run(12_000).states.m1],
          [{ m1: 10 }, { undefined: 6 }, 'ready'],
        );
      }
    }
  },
);

t.test('a probe that is lost alone cuts nothing, whether clients are quiet or busy', async (t) => {
  for (const busy of [false, true]) {
    const { world, m1, on, cut } = cluster();
    for (const watch of on('m1')) watch.send(35);
    const { readyz } = world.run(2000).master('m1');
    m1.readyz = undefined;
    world.run(2000);
    m1.readyz = readyz;
    if (busy) on('m1')[0].request();
    on('m1')[1].send(busy ? 200 : 0);
    if (!busy) on('m1')[1].receive();
    t.same(world.run(120_000) && cut(), {});
  }
});

t.test('a master that sticks in shutdown is evicted within 15 s, but not while it still sends', async (t) => {
  const stuck = cluster();
  stuck.m1.newConnections = 'stopping';
  for (const watch of stuck.on('m1')) watch.send(200);
  t.ok(stuck.world.runUntil(() => stuck.cut().m1 === 10) <= 15_000);

  const { world, m1, on, cut } = cluster();
  m1.newConnections = 'stopping';
  for (let second = 0; second < 16; second++) {
    for (const watch of on('m1')) (watch.receive(), watch.send(200));
    world.run(1000);
  }
  t.same(cut(), {});
});

t.test('busy connections leave a master within 20 s of its announcing shutdown', async (t) => {
  for (let seed = 1; seed <= 5; seed++) {
    const { world, m1, on, cut } = cluster({}, seed);
    m1.readyz = failed('shutdown');
    world.time.after(2000, () => (m1.readyz = failed()));
    for (let ms = 0; ms < 20_000; ms += 20) {
      for (const watch of on('m1')) if (!watch.reason) (watch.receive(), watch.send());
      world.run(20);
    }
    t.same(cut(), { m1: 10 });
  }
});

t.test(
  "a master that goes dark frees another service's tunnels within 5 s, and a frozen apiserver doesn't",
  async (t) => {
    for (const [mode, expected] of [
      ['dropped', { m1: 2 }],
      ['frozen', {}],
    ]) {
      for (const interval of ['1s', '30s']) {
        const { world, m1 } = cluster();
        const service = new World({ healthCheck: { type: 'tcp', interval } }, 2, {
          beside: world,
          defaultPool: world.pool,
        });
        const tunnels = service.run(12_000).watches(6);
        m1.set(mode);
        world.run(mode === 'dropped' ? 5000 : 120_000);
        t.same(
          countBy(
            tunnels.filter(({ reason }) => reason),
            'master',
          ),
          expected,
        );
      }
    }
  },
);

t.test('a client that every master has failed once is tried again while it has time left', async (t) => {
  const { world } = cluster();
  for (const name of ALL) world.master(name).newConnections = 'resets';
  const client = world.connect();
  world.run(600).master('m2').newConnections = undefined;
  t.match(world.run(2000) && client, { master: 'm2', reason: undefined, wasAnswered: true });

  world.master('m2').newConnections = 'resets';
  const hopeless = world.connect();
  t.ok(world.runUntil(() => hopeless.reason) <= 9100);
  t.ok(hopeless.dialled.length <= 18, `${hopeless.dialled.length} dials`);
});

t.test('a client that waits on a frozen master goes back to one that has restarted', async (t) => {
  const { world, m1 } = cluster({ backends: ['m1', 'm2'], balance: 'first' });
  m1.set('killed');
  world.master('m2').set('frozen');
  const client = world.connect();
  world.run(2000);
  m1.set('up');
  t.match(world.run(7000) && client, { master: 'm1', reason: undefined, wasAnswered: true });
});

const SELDOM = { healthCheck: { interval: '10s' } };

t.test("with interval: 10s, a frozen master's waiting clients are freed in 4 s", async (t) => {
  for (let seed = 1; seed <= 40; seed++) {
    const { world, m1, on, cut } = cluster(SELDOM, seed);
    const [client] = on('m1');
    // A small request after a pause, or a larger one straight after an answer.
    if (seed % 2) client.receive();
    m1.set('frozen');
    client.request(seed % 2 ? 150 : 40);
    const ms = world.runUntil(() => client.reason);
    t.same([ms <= 4000, cut()], [true, { m1: 10 }], `${ms} ms`);
  }
});

const HTTP2 = {
  'acknowledges each event': (world, link) => (link.receive(), world.time.after(3, () => link.send(35))),
  'acknowledges each answer': (world, link) => (link.request(), world.time.after(20, () => link.send(70))),
  'acknowledges late': (world, link) => (link.receive(), world.time.after(700, () => link.send(35))),
};
for (const [what, act] of Object.entries(HTTP2)) {
  t.test(`a client that ${what} doesn't raise the probe rate`, async (t) => {
    const probes = (busy) => {
      const { world, m1, on } = cluster(SELDOM);
      for (let i = 0; i < 300; i++) world.run(2000) && busy && act(world, on('m1')[0]);
      return m1.probes;
    };
    const [quiet, busy] = [probes(false), probes(true)];
    t.ok(busy <= quiet * (what.endsWith('late') ? 1.1 : 1), `${busy} probes against ${quiet}`);
  });
}

t.test(
  'among short connections, a master whose requests hang gets few, whoever closes the others',
  async (t) => {
    for (const end of [(link) => link.finish(), (link) => link.events.broke('backend')]) {
      const { world, m1 } = cluster();
      m1.meets = (link) => world.time.after(10, () => link.finish());
      for (const name of ['m2', 'm3'])
        world.master(name).meets = (link) => world.time.after(10, () => end(link));
      world.arrivals(60);
      m1.meets = () => {};
      const before = m1.dials;
      world.arrivals(300);
      t.ok(m1.dials - before <= 30, `${m1.dials - before} of 300`);
    }
  },
);

t.test('with timeouts.evict off, no silence resets a connection', async (t) => {
  for (const fault of [
    (m1) => m1.set('frozen'),
    (m1) => (m1.newConnections = 'stopping'),
    (m1, now) => (m1.vanishedBefore = now),
  ]) {
    const { world, m1, on, cut } = cluster({ timeouts: { evict: 'off', drain: 'off' } });
    fault(m1, world.now);
    for (const watch of on('m1')) watch.request();
    t.same(world.run(60_000) && cut(), {});
  }
});
