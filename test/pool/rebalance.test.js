import t from 'tap';
import { GOOD, World, countBy, failed } from '../support/world.js';

const ALL = ['m1', 'm2', 'm3'];

/** A node whose watches reconnect when they are closed. Rare probes keep a large fleet quick to simulate. */
function node(seed, watches, config) {
  const world = new World({ rebalance: '2m', healthCheck: { interval: '10s' }, ...config }, seed, {
    steady: false,
  }).run(100);
  world.onClose = () => world.time.after(100, () => world.connect());
  world.watches(watches);
  return world;
}

const open = (worlds) => worlds.flatMap(({ clients }) => clients.filter((link) => !link.reason));
const moved = (worlds) =>
  worlds.flatMap(({ clients }) => clients.filter((link) => link.reason === 'rebalanced')).length;

function restart(world, name) {
  world.master(name).set('killed');
  const backend = world.pool.backends.find((each) => each.name === name);
  world.run(1000).runUntil(() => backend.state === 'down');
  world.master(name).set('up');
  world.runUntil(() => backend.state === 'ready');
}

for (const [nodes, watches, balance] of [
  [500, 3, 'least-connections'],
  [150, 1, 'least-connections'],
  [40, 3, 'round-robin'],
]) {
  t.test(`after a rolling restart, ${nodes} nodes with ${watches} each even out (${balance})`, async (t) => {
    const fleet = Array.from({ length: nodes }, (_, seed) => node(seed, watches, { balance }));
    const fair = (nodes * watches) / 3;
    for (const world of fleet) for (const name of ALL) restart(world, name);
    const before = countBy(open(fleet), 'master');
    const surplus = ALL.reduce((sum, name) => sum + Math.max((before[name] ?? 0) - fair, 0), 0);
    t.notOk(before.m3);

    for (const world of fleet) world.run(155_000);
    const after = countBy(open(fleet), 'master');
    t.ok(
      ALL.every((name) => Math.abs(after[name] - fair) <= fair * 0.2),
      JSON.stringify(after),
    );
    const closed = moved(fleet);
    t.ok(closed <= surplus * (watches === 1 ? 1.6 : 1.1), `${closed} closed where ${surplus} had to move`);
    for (const world of fleet.slice(0, 20)) world.run(600_000);
    t.equal(moved(fleet), closed, 'a settled fleet closes nothing');
  });
}

t.test('it is off by default', async (t) => {
  const world = node(1, 9, { rebalance: undefined });
  restart(world, 'm1');
  t.equal(moved([world.run(600_000)]), 0);
});

t.test(
  'with balance: first, connections return once the first master is steady, between requests',
  async (t) => {
    const world = node(1, 6, { balance: 'first' });
    restart(world, 'm1');
    const [busy] = open([world]);
    busy.send();
    t.same(countBy(open([world.run(15_000)]), 'master'), { m2: 6 });
    t.same(countBy(open([world.run(300_000)]), 'master'), { m1: 5, m2: 1 });
    busy.receive();
    t.same(countBy(open([world.run(1000)]), 'master'), { m1: 6 });
  },
);

t.test('a flapping master attracts nothing', async (t) => {
  for (const balance of ['first', 'least-connections']) {
    const world = node(1, 9, { balance, healthCheck: {} });
    restart(world, 'm1');
    for (let i = 0; i < 10; i++) {
      world.master('m1').readyz = failed('x');
      world.run(5000).master('m1').readyz = GOOD;
      world.run(120_000);
    }
    t.notOk(countBy(open([world]), 'master').m1, balance);
  }
});
