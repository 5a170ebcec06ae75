import t from 'tap';
import { GOOD, World, countBy, denied, failed } from '../support/world.js';

const ALL = ['m1', 'm2', 'm3'];

/** Three healthy masters with quiet watches on each. The seed moves the fault about the probe cycle. */
function cluster(config, seed = 1) {
  const world = new World(config, seed).run(1000 + seed * 137);
  const watches = world.watches(30);
  const on = (name) => watches.filter((watch) => watch.master === name);
  const cut = () =>
    countBy(
      watches.filter((watch) => watch.reason),
      'master',
    );
  return { world, watches, on, cut, m1: world.master('m1') };
}

t.test('a killed master fails no request, and its connections end at once', async (t) => {
  const { world, m1, on, cut } = cluster();
  const at = world.now;
  m1.set('killed');
  t.equal(world.traffic(5000).failed, 0);
  t.same(cut(), { m1: 10 });
  t.ok(on('m1').every((watch) => watch.closedAt - at < 10));
  t.equal(world.states.m1, 'down');
});

for (const mode of ['frozen', 'dropped']) {
  t.test(`a ${mode} master fails no request and is evicted within 3.2 s, also after a reload`, async (t) => {
    for (let seed = 1; seed <= 25; seed++) {
      const { world, m1, on, cut } = cluster({}, seed);
      if (seed % 2) world.reload({ backends: ['m3', 'm1', 'm2'] });
      const at = world.now;
      m1.set(mode);
      const { failed, slowestMs } = world.traffic(6000);
      const lastCutMs = Math.max(...on('m1').map((watch) => watch.closedAt - at));
      t.same(
        [failed, slowestMs <= 1500, lastCutMs <= 3200, cut(), on('m1')[0].reason, world.states.m1],
        [0, true, true, { m1: 10 }, 'evicted_silent', 'silent'],
      );
    }
  });
}

t.test(
  "a freeze just after everyone's trouble is acted on once another has been clean for 10 s",
  async (t) => {
    const { world, m1, cut } = cluster({ balance: 'round-robin' });
    for (const name of ALL) world.master(name).readyz = failed('etcd');
    world.run(12_000);
    for (const name of ALL) world.master(name).readyz = GOOD;
    const recoveredAt = world.now;
    world.runUntil(() => ALL.every((name) => world.states[name] === 'ready'));
    world.run(1000);
    m1.set('frozen');
    const stuck = world.watches(3).find((link) => link.master === 'm1');

    world.run(recoveredAt + 8500 - world.now);
    t.same(
      [stuck.dialled.length, cut()],
      [2, {}],
      'a new client moves on, but nothing is cut without a witness',
    );
    world.run(3000);
    t.same([stuck.dialled.length, stuck.reason, cut()], [2, undefined, { m1: 10 }]);
  },
);

t.test('an evicted master returns only after 10 s of prompt probes', async (t) => {
  const { world, m1 } = cluster();
  m1.set('frozen');
  world.run(8000);
  m1.set('up');
  const backMs = world.runUntil(() => world.states.m1 === 'ready');
  t.ok(backMs >= 10_000 && backMs < 13_000, `${backMs} ms`);
});

t.test('pauses of 1.5 s, again and again, fail nothing and cut nothing', async (t) => {
  for (const gapMs of [100, 700, 2000]) {
    const { world, m1, cut } = cluster();
    for (let at = 0; at < 90_000; at += 1500 + gapMs) {
      world.time.after(at, () => m1.set('frozen'));
      world.time.after(at + 1500, () => m1.set('up'));
    }
    t.same([world.traffic(90_000).failed, cut()], [0, {}], `${gapMs} ms apart`);
  }
});

for (const [what, readyz] of Object.entries({ hangs: undefined, fails: failed('informer-sync') })) {
  t.test(
    `a master whose /readyz ${what} is avoided within 2.2 s and drained from 30 s to 60 s`,
    async (t) => {
      const { world, m1, on, cut } = cluster();
      const at = world.now;
      m1.readyz = readyz;
      const { links, failed } = world.traffic(70_000);
      t.equal(failed, 0);
      t.notOk(links.some((link) => link.master === 'm1' && link.openedAt - at > 2200));
      const times = on('m1').map((watch) => watch.closedAt - at);
      t.ok(
        times.every((ms) => ms >= 30_000 && ms <= 60_000),
        String(times),
      );
      t.ok(new Set(times).size > 7, 'each at its own moment');
      t.same([cut(), countBy(on('m1'), 'reason')], [{ m1: 10 }, { drained: 10 }]);
    },
  );
}

t.test('a master whose /readyz hangs is still evicted when it then freezes', async (t) => {
  const { world, m1, on } = cluster();
  m1.readyz = undefined;
  world.run(12_000);
  m1.set('frozen');
  t.ok(world.runUntil(() => on('m1')[0].reason === 'evicted_silent') <= 3200);
});

t.test('a byte on any connection proves life', async (t) => {
  const { world, m1, on, cut } = cluster();
  m1.set('frozen');
  for (let i = 0; i < 20; i++) {
    on('m1')[0].receive();
    world.run(900);
  }
  t.same(cut(), {});
});

t.test('a last byte after the second question delays eviction by timeouts.evict, and no more', async (t) => {
  const { world, m1, on } = cluster();
  m1.set('frozen');
  world.runUntil(() => m1.pings > 0);
  on('m1')[0].receive();
  t.ok(world.runUntil(() => on('m1')[0].reason) <= 2200);
});

t.test('recovery cancels a drain, and the next one starts afresh', async (t) => {
  const { world, m1, cut } = cluster();
  for (const readyz of [failed('x'), GOOD, failed('x'), GOOD]) {
    m1.readyz = readyz;
    world.run(25_000);
  }
  t.same(cut(), {});
});

t.test('the drain clock runs only while there is a witness', async (t) => {
  const { world, cut } = cluster();
  for (const name of ALL) world.master(name).readyz = failed('x');
  world.run(300_000);
  world.master('m2').readyz = world.master('m3').readyz = GOOD;
  world.run(39_000);
  t.same(cut(), {});
  world.run(31_000);
  t.same(cut(), { m1: 10 });
});

t.test('a master that alone loses etcd is avoided within 2.2 s and evicted within 8 s', async (t) => {
  for (const probeMs of [2, 2000, 4000]) {
    const { world, m1, on, cut } = cluster();
    Object.assign(m1, { readyz: failed('etcd', 'etcd-readiness'), probeMs });
    const avoidedMs = world.runUntil(() => world.states.m1 === 'unready');
    const evictedMs = avoidedMs + world.runUntil(() => on('m1')[0].reason === 'evicted_etcd');
    t.ok(avoidedMs <= 2200 && evictedMs >= 4000 && evictedMs <= 8000, `${avoidedMs}, ${evictedMs} ms`);
    t.same(
      [cut(), world.flips.filter((flip) => flip.startsWith('m1'))],
      [{ m1: 10 }, ['m1 ready', 'm1 unready']],
    );
  }
});

t.test("it is evicted within 8 s even when other nodes' probes keep its verdict on etcd stale", async (t) => {
  for (let seed = 1; seed <= 8; seed++) {
    const { world, m1, on } = cluster({}, seed);
    world.time.after(2900, () => (m1.readyz = failed('etcd')));
    t.ok(world.runUntil(() => on('m1')[0].reason === 'evicted_etcd') <= 8000);
  }
});

t.test('when all are too busy to answer probes but serve on, probes rest between timeouts', async (t) => {
  const probesInAMinute = (busy) => {
    const { world, m1, cut } = cluster();
    for (const name of busy) world.master(name).readyz = undefined;
    const before = m1.probes;
    for (let second = 0; second < 60; second++) {
      for (const link of world.clients) if (!link.reason) link.receive();
      world.run(1000);
    }
    const probes = m1.probes - before;
    for (const name of busy) world.master(name).readyz = GOOD;
    world.runUntil(() => world.states.m1 === 'ready', 12_000);
    return { probes, cut: cut() };
  };
  t.same(probesInAMinute(ALL), { probes: 6, cut: {} });
  t.ok(probesInAMinute(['m1']).probes > 9, 'but not while there is a witness');
});

t.test("the time that probes rest doesn't count toward a witness's clean 10 s", async (t) => {
  const { world, m1, cut } = cluster();
  const serveOn = (seconds) => {
    for (let second = 0; second < seconds; second++) {
      for (const link of world.clients) if (!link.reason) link.receive();
      world.run(1000);
    }
  };
  for (const name of ALL) world.master(name).readyz = undefined;
  serveOn(7);
  for (const name of ALL) world.master(name).readyz = GOOD;
  m1.readyz = failed('etcd');
  serveOn(12);
  t.same(cut(), {});
});

t.test('a short loss of etcd evicts nothing', async (t) => {
  const { world, m1, cut } = cluster();
  m1.readyz = failed('etcd');
  world.run(3500);
  m1.readyz = GOOD;
  world.run(20_000);
  t.same(cut(), {});
});

t.test('when all lose etcd and recover 10 s apart, nothing is cut or refused', async (t) => {
  const { world, cut } = cluster();
  ALL.forEach((name, i) => {
    const master = world.master(name);
    world.time.after(i * 900, () => Object.assign(master, { readyz: failed('etcd'), probeMs: 2000 }));
    world.time.after(40_000 + i * 10_000, () => Object.assign(master, { readyz: GOOD, probeMs: 2 }));
  });
  t.same([world.traffic(120_000).failed, cut()], [0, {}]);
});

t.test('a master that announces shutdown is avoided within 1.2 s and drained from 9 s to 20 s', async (t) => {
  const { world, m1, cut } = cluster();
  m1.readyz = failed('shutdown');
  t.ok(world.runUntil(() => world.states.m1 === 'unready') <= 1200);
  world.run(8900);
  t.same(cut(), {});
  world.run(9900);
  t.same(cut(), { m1: 10 });
});

t.test('when every master is slow to shake hands, each client waits on one connection', async (t) => {
  const { world, cut } = cluster();
  for (const name of ALL) world.master(name).handshakeMs = 2000;
  const { links, failed } = world.traffic(20_000);
  t.same([failed, links.filter((link) => link.dialled.length > 1).length, cut()], [0, 0, {}]);
});

/** Handshakes take 2 s on `busy`, and every watch that can carries an event a second. */
function overload({ world, watches }, busy, seconds) {
  for (const name of ALL) world.master(name).handshakeMs = busy.includes(name) ? 2000 : 2;
  for (let second = 0; second < seconds; second++) {
    for (const link of watches) if (!link.reason && world.master(link.master).mode === 'up') link.receive();
    for (const link of world.clients.slice(watches.length))
      if (link.wasAnswered && !link.reason) link.finish();
    for (let client = 0; client < 6; client++) world.connect();
    world.run(1000);
  }
}

t.test('while every master is overloaded, probes leave them to the clients', async (t) => {
  const lab = cluster();
  const probesInAMinute = (busy) => {
    overload(lab, busy, 15);
    const before = lab.m1.probes;
    overload(lab, busy, 60);
    return lab.m1.probes - before;
  };
  t.equal(probesInAMinute(ALL), 6);
  t.ok(probesInAMinute(['m1', 'm2']) >= 60, 'but not once one of them has recovered');
  t.same(lab.cut(), {});
});

t.test('a master that freezes or fails in an overload is still found', async (t) => {
  for (let seed = 1; seed <= 10; seed++) {
    const frozen = cluster({}, seed);
    overload(frozen, ALL, 10 + seed);
    frozen.m1.set('frozen');
    overload(frozen, ALL, 15);
    t.same(frozen.cut(), { m1: 10 });

    const failing = cluster({}, seed);
    overload(failing, ALL, 10 + seed);
    failing.m1.readyz = failed('informer-sync');
    overload(failing, ALL, 12);
    t.equal(failing.world.states.m1, 'unready');
  }
});

t.test('when all freeze together, nothing is cut or sent twice', async (t) => {
  const { world, cut } = cluster();
  for (const name of ALL) world.master(name).set('frozen');
  const { links } = world.traffic(60_000);
  t.same([cut(), countBy(links, 'reason')], [{}, { handshake_timeout: links.length }]);
  t.ok(links.every((link) => link.dialled.length === 1));
});

t.test(
  'with probes answered 401, masters are usable, one warning says why, and a freeze is handled',
  async (t) => {
    const { world, m1, on } = cluster();
    for (const name of ALL) world.master(name).readyz = denied(401);
    world.run(3000);
    t.same(Object.values(world.states), ['unverified', 'unverified', 'unverified']);
    const at = world.now;
    m1.set('frozen');
    t.equal(world.traffic(6000).failed, 0);
    t.ok(on('m1').every((watch) => watch.closedAt - at <= 3200));
    t.equal(world.logs.filter(({ level, msg }) => level === 'warn' && msg.includes('kubeconfig')).length, 1);
  },
);

t.test(
  'with tcp checks, an unanswered ClientHello leads to eviction, and the master can return',
  async (t) => {
    const { world, m1, cut } = cluster({ healthCheck: { type: 'tcp' } });
    m1.set('frozen');
    t.same([world.traffic(8000).failed, cut()], [0, { m1: 10 }]);
    world.run(60_000);
    t.not(world.states.m1, 'ready', 'though it accepts connections');
    m1.set('up');
    t.ok(world.runUntil(() => world.states.m1 === 'ready') < 15_000);
  },
);

t.test('with a long probe interval, a witness is fetched in time to replay', async (t) => {
  const { world, m1 } = cluster({ healthCheck: { interval: '30s' } });
  m1.set('frozen');
  const { failed, slowestMs } = world.traffic(5000);
  t.ok(failed === 0 && slowestMs <= 1500, `${failed}, ${slowestMs} ms`);
});

t.test("the balancer's own stall changes no state and cuts nothing", async (t) => {
  const { world, cut } = cluster();
  for (const name of ALL) world.master(name).probeMs = 100;
  world.flips.length = 0;
  for (let i = 0; i < 40; i++) {
    const client = world.connect();
    world.time.jump(20_000);
    world.run(970);
    t.same([client.reason, client.dialled.length], [undefined, 1]);
  }
  t.same([world.flips, cut()], [[], {}]);
});

t.test("the balancer's own shortage changes no state and cuts nothing", async (t) => {
  const { world, cut } = cluster();
  world.flips.length = 0;
  world.shortage = true;
  world.run(50_000);
  t.same([world.flips, cut()], [[], {}]);
  t.equal(world.logs.filter(({ msg }) => msg.includes('EMFILE')).length, 1);
});
