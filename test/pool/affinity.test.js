import t from 'tap';
import { HELLO, World, countBy, seededRandom } from '../support/world.js';

function sites(distances, config, seed) {
  const world = new World({ balance: 'nearest', backends: Object.keys(distances), ...config }, seed);
  for (const [name, ms] of Object.entries(distances)) world.master(name).roundTripMs = ms;
  return world.run(12_000);
}
const used = (world, count = 20) => {
  const links = world.watches(count);
  world.run(500);
  return countBy(links, 'master');
};

t.test('nearest shares the load among the masters of about the least distance', async (t) => {
  t.same(used(sites({ m1: 40, m2: 1, m3: 2 })), { m2: 10, m3: 10 });
  t.same(used(sites({ m1: 30, m2: 36, m3: 90 })), { m1: 10, m2: 10 });
});

t.test('nearest fails over like any other method, to the next nearest, and comes back', async (t) => {
  for (const mode of ['killed', 'frozen']) {
    const world = sites({ m1: 1, m2: 90, m3: 20 });
    const [watch] = world.watches(1);
    world.master('m1').set(mode);
    const { links, failed } = world.traffic(4000);
    t.same([failed, countBy(links, 'master'), Boolean(watch.reason)], [0, { m3: 80 }, true]);
    world.master('m1').set('up');
    t.same(used(world.run(15_000)), { m1: 20 });
  }
});

t.test('jitter and spikes move nobody, even with rebalance, and a lasting change does', async (t) => {
  const distances = { m1: 10, m2: 17, m3: 60 };
  const world = sites(distances, { rebalance: '30s' });
  const watches = world.watches(20);
  const random = seededRandom(7);
  for (let second = 0; second < 1200; second++) {
    for (const [name, ms] of Object.entries(distances))
      world.master(name).roundTripMs = ms + random() * 10 + (random() < 0.05 ? 200 : 0);
    world.run(1000);
  }
  t.same([countBy(watches, 'reason'), used(world)], [{ undefined: 20 }, { m1: 10, m2: 10 }]);
  for (const [name, ms] of Object.entries({ m1: 60, m2: 60, m3: 5 })) world.master(name).roundTripMs = ms;
  t.same([used(world.run(120_000)), countBy(watches, 'reason')], [{ m3: 20 }, { rebalanced: 20 }]);
});

t.test('nearest leaves a near master that loses its clients', async (t) => {
  const world = sites({ m1: 1, m2: 40 });
  world.master('m1').meets = (link) => world.time.after(600, () => link.events.broke('backend'));
  world.arrivals(100);
  t.same(world.arrivals(100), []);
});

const CLIENTS = Array.from({ length: 300 }, (_, i) => `10.1.${i >> 8}.${i & 255}`);
function homes(world) {
  const links = CLIENTS.map((address) => world.connect(HELLO, address));
  world.run(100);
  return links.map(({ master }) => master);
}

t.test(
  'source keeps each client with one master, in any process, and a loss moves only its own',
  async (t) => {
    const world = new World({ balance: 'source' }).run(100);
    const before = homes(world);
    t.ok(['m1', 'm2', 'm3'].every((name) => before.filter((home) => home === name).length > 70));
    t.same(homes(new World({ balance: 'source', backends: ['m3', 'm1', 'm2'] }, 9).run(100)), before);
    world.master('m1').set('killed');
    const after = homes(world);
    t.ok(after.every((home, i) => (before[i] === 'm1' ? home !== 'm1' : home === before[i])));
    t.same(homes(world.run(3000)), after, 'a retry goes where later clients do');
  },
);

t.test('with source, rebalance returns clients to their own master and moves no other', async (t) => {
  const world = new World({ balance: 'source', rebalance: '30s' }).run(100);
  const own = homes(new World({ balance: 'source' }).run(100));
  world.master('m1').set('killed');
  homes(world.run(3000));
  world.master('m1').set('up');
  world.run(120_000);
  t.same(
    world.clients.map(({ reason }) => reason === 'rebalanced'),
    own.map((home) => home === 'm1'),
  );
});
