import t from 'tap';
import { World, countBy, failed } from '../support/world.js';

t.test('a reload keeps health and connections, also through a rename', async (t) => {
  const world = new World();
  world.master('m2').readyz = failed('x');
  const watches = world.run(3000).watches(4);
  world.hosts.second = ['10.0.0.2'];
  world.reload({ backends: ['m1', 'second', 'm3'] });
  t.same(world.states, { m1: 'ready', second: 'unready', m3: 'ready' });
  t.notOk(world.run(100_000) && watches.some((watch) => watch.reason));
});

t.test('a removed master gets no new clients, is drained, and is then forgotten', async (t) => {
  const world = new World().run(100);
  const watches = world.watches(9);
  world.reload({ backends: ['m2', 'm3'] });
  t.notOk(countBy(world.traffic(61_000).links, 'master').m1);
  t.same(
    countBy(
      watches.filter((watch) => watch.reason),
      'master',
    ),
    { m1: 3 },
  );
  const { probes } = world.master('m1');
  t.same(world.run(5000).states, { m2: 'ready', m3: 'ready' });
  t.equal(world.master('m1').probes, probes);
});

for (const [what, backends] of Object.entries({
  'do not resolve': ['n1', 'n2'],
  'lead nowhere': ['m8', 'm9'],
})) {
  t.test(`when the new names ${what}, the old masters keep serving, with a loud warning`, async (t) => {
    const world = new World().run(100);
    const watches = world.watches(6);
    for (const name of ['m8', 'm9']) world.master(name).set('dropped');
    world.reload({ backends });
    const { failed, slowestMs } = world.traffic(100_000);
    t.same([failed, slowestMs < 50, watches.filter((watch) => watch.reason).length], [0, true, 0]);
    t.ok(world.logs.some(({ level, msg }) => level === 'error' && /m1, m2, m3.*typo/.test(msg)));
    world.reload({ backends: ['m4'] });
    t.same(world.run(61_000).states, { m4: 'ready' });
  });
}

t.test(
  '200 reloads while all are failing leave timers and the probe rate level, and health remembered',
  async (t) => {
    const world = new World();
    for (const name of ['m1', 'm2', 'm3']) world.master(name).readyz = failed('x');
    world.run(3000);
    const { probes } = world.master('m3');
    for (let i = 0; i < 200; i++) world.run(50).reload({ backends: i % 2 ? ['m1', 'm2', 'm3'] : ['m1'] });
    t.same(world.flips.sort(), ['m1 unready', 'm2 unready', 'm3 unready']);
    t.ok(world.master('m3').probes - probes <= 13);
    t.ok(world.time.pending <= 10);
  },
);

t.test('when a name moves, connections to the old address are still looked after', async (t) => {
  const world = new World().run(100);
  const watch = world.watches(3).find(({ master }) => master === 'm1');
  world.hosts.m1 = ['10.0.0.7'];
  world.reload();
  t.same(Object.keys(world.states), ['m1', 'm2', 'm3', 'm1@10.0.0.1:6443']);
  world.master('m1').set('dropped');
  world.run(3500);
  t.equal(watch.reason, 'evicted_silent');
});

for (const mode of ['killed', 'dropped']) {
  t.test(`a name works when one of its two addresses is ${mode}`, async (t) => {
    const world = new World({ backends: ['x'] });
    world.hosts.x = ['10.0.0.1', '10.0.0.2'];
    world.master('m1').set(mode);
    world.reload({ backends: ['x'] });
    t.equal(world.traffic(3000).failed, 0);
    t.same(world.flips, ['x unresolved', 'x ready']);
    t.same(world.watches(1)[0].dialled, ['10.0.0.2']);
  });
}

for (const type of ['https', 'tcp']) {
  t.test(
    `beside a looping backend, others get clients only after a good https probe (${type})`,
    async (t) => {
      const world = new World({ backends: ['x'] });
      world.own = ['10.0.0.1'];
      for (const name of ['m2', 'm3']) world.master(name).set('frozen');
      world.reload({ healthCheck: { type } });
      t.equal(world.run(3000).connect().reason, 'no_backend');
      t.match(world.logs.find(({ level }) => level === 'error').msg, /m1 is looping.*backendPort/);
      world.master('m2').set('up');
      t.same(countBy(world.run(3000).watches(4), 'master'), { m2: 4 });
      t.same([world.master('m1').probes, world.master('m1').dials], [0, 0]);
    },
  );
}

t.test(
  'an address that moves onto this host is found at once under traffic, and in seconds without',
  async (t) => {
    const world = new World({ balance: 'first' }).run(100);
    world.own = ['10.0.0.1'];
    for (let i = 0; i < 100; i++) world.connect();
    t.same([world.states.m1, world.master('m1').dials <= 16], ['looping', true]);
    world.own = ['10.0.0.2'];
    t.same(world.run(4000).states, { m1: 'ready', m2: 'looping', m3: 'ready' });
  },
);

t.test('draining a name drains each of its addresses, and one of them can be let back', async (t) => {
  const world = new World();
  const [m1, , m3] = world.pool.backends.map(({ member }) => member);
  const address = (host) => ({ ...m1, name: `m1@${host}`, configuredName: 'm1', addresses: [host] });
  const reconcile = (...hosts) => world.pool.reconcile([...hosts.map(address), m3], () => false);
  const drained = () =>
    world
      .run(100)
      .pool.statuses()
      .flatMap(({ name, drained }) => (drained ? name : []));
  reconcile('10.0.0.1', '10.0.0.2');
  world.run(100).pool.drain('M1', false);
  reconcile('10.0.0.1', '10.0.0.2', '10.0.0.4');
  t.same(drained(), ['m1@10.0.0.1', 'm1@10.0.0.2', 'm1@10.0.0.4']);
  world.pool.undrain('m1@10.0.0.2');
  t.same(drained(), ['m1@10.0.0.1', 'm1@10.0.0.4']);
  world.pool.undrain('m1');
  t.same([drained(), world.pool.drains], [[], []]);
});

t.test('a drain stays with a renamed master, and a stored one waits for its name to appear', async (t) => {
  const world = new World().run(100);
  const since = '2026-01-02T03:04:05.000Z';
  world.pool.restoreDrains([
    { name: 'm2', since },
    { name: 'm4', since },
  ]);
  world.hosts.second = ['10.0.0.2'];
  world.reload({ backends: ['m1', 'second', 'm4'] });
  t.same(
    world
      .run(100)
      .pool.statuses()
      .map(({ drainedSince }) => drainedSince),
    [null, since, since],
  );
});

t.test(
  "another service follows the default one's drains, doubts its silent masters, and evicts nothing",
  async (t) => {
    const api = new World();
    const config = { balance: 'first', healthCheck: { type: 'tcp' } };
    const other = new World(config, 1, { beside: api, defaultPool: api.pool }).run(12_000);
    const [watch] = other.watches(1);
    api.master('m1').set('frozen');
    t.same(other.run(2500).watches(1)[0].dialled, ['10.0.0.2']);
    api.pool.drain('m2', false);
    t.same(other.watches(1)[0].dialled, ['10.0.0.3']);
    t.equal(other.run(20_000) && watch.reason, undefined);
  },
);

t.test(
  "a successor takes over sessions and its predecessor's verdicts, with other masters too",
  async (t) => {
    const old = new World().run(12_000);
    const watches = old.watches(6);
    old.master('m1').set('frozen');
    old.run(5000).master('m1').set('up');
    const next = new World({ backends: ['m1', 'm2'] }, 2, { beside: old }).run(100);
    const copy = (value) => JSON.parse(JSON.stringify(value));
    next.pool.restore(copy(old.pool.snapshot()));
    for (const session of old.proxy.sessions) {
      session.link.events = next.proxy.adopt(session.link, copy(session.suspend())).events;
    }
    t.same([old.proxy.connections, next.proxy.connections], [0, 4]);
    t.match(next.run(2000).pool.statuses(), [
      { state: 'unready', outSince: old.pool.statuses()[0].outSince },
      { connections: 2 },
      { name: 'm3', removed: true, connections: 2 },
    ]);
    t.ok(next.proxy.list().every(({ ageMs }) => ageMs > 7000));
    t.same(next.run(70_000) && countBy(watches, 'reason'), { evicted_silent: 2, undefined: 2, drained: 2 });
  },
);

t.test("a node's probes go out together, and different nodes' at different times", async (t) => {
  const times = (seed) => new World({}, seed).run(20_000).answers.map(({ askedAt }) => askedAt);
  t.equal(new Set(times(1)).size * 3, times(1).length);
  t.equal(times(1).filter((at) => times(2).includes(at)).length, 3, 'but for the first');
});

t.test(
  "other services' routine probes are bounded together, and a master in doubt isn't kept waiting",
  async (t) => {
    const backends = Array.from({ length: 50 }, (_, i) => `m${i + 1}`);
    const world = new World({ backends: ['m99'] });
    const beside = { beside: world, defaultPool: world.pool };
    const services = Array.from({ length: 12 }, () => new World({ backends }, 1, beside));
    const m1 = world.run(2000).master('m1');
    const before = m1.probes;
    t.equal(Math.round((world.run(20_000) && m1.probes - before) / 12), 5, 'about every 4 s');
    m1.readyz = failed('x');
    t.ok(world.runUntil(() => services.every(({ states }) => states.m1 === 'unready')) <= 7100);
  },
);
