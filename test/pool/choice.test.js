import t from 'tap';
import { GOOD, World, countBy, failed } from '../support/world.js';

const start = (config, seed) => new World(config, seed).run(100);
const weighted = [{ address: 'm1', weight: 3 }, 'm2'];

t.test('least-connections fills the emptiest master, by weight', async (t) => {
  const world = start({ backends: weighted });
  const watches = world.watches(40);
  t.same(countBy(watches, 'master'), { m1: 30, m2: 10 });
  for (const watch of watches) if (watch.master === 'm2') watch.events.close('client_closed');
  t.same(countBy(world.watches(9), 'master'), { m2: 9 });
});

t.test('round-robin takes turns by weight', async (t) => {
  const { links } = start({ backends: weighted, balance: 'round-robin' }).traffic(2000);
  t.same(countBy(links, 'master'), { m1: 30, m2: 10 });
});

t.test('first uses the first usable master, and goes back to it', async (t) => {
  const world = start({ balance: 'first' });
  const used = () => Object.keys(countBy(world.run(3000).watches(5), 'master'));
  t.same(used(), ['m1']);
  world.master('m1').set('killed');
  t.same(used(), ['m2']);
  world.master('m1').set('up');
  t.same(used(), ['m1']);
});

t.test('nodes do not all start on the same master', async (t) => {
  for (const balance of ['least-connections', 'round-robin']) {
    const firsts = Array.from({ length: 90 }, (_, seed) => start({ balance }, seed * 7919).connect());
    t.ok(
      ['m1', 'm2', 'm3'].every((name) => countBy(firsts, 'master')[name] > 15),
      balance,
    );
  }
});

t.test('the order is usable primaries, backups, sick ones, then drained ones', async (t) => {
  const world = start({
    backends: [{ address: 'm1', drain: true }, 'm2', { address: 'm3', backup: true }, 'm4'],
  });
  world.master('m2').readyz = failed('x');
  world.run(3000);
  for (const name of ['m1', 'm2', 'm3', 'm4']) world.master(name).set('killed');
  const client = world.connect();
  world.run(20);
  t.same(client.dialled.map(world.nameAt), ['m4', 'm3', 'm2', 'm1']);
  t.equal(client.reason, 'no_backend');
});

t.test('a master that comes back after a long outage is used as the others leave', async (t) => {
  const world = start();
  world.master('m1').set('killed');
  world.run(3_600_000);
  world.master('m1').set('up');
  world.master('m2').set('killed');
  world.master('m3').set('killed');
  t.equal(world.traffic(3000).failed, 0);
  t.same(world.states, { m1: 'ready', m2: 'down', m3: 'down' });
});

t.test("slowStart grows a returning master's share, and leaves start-up alone", async (t) => {
  const world = start({ backends: ['m1', 'm2'], balance: 'round-robin', slowStart: '60s' });
  const share = () => countBy(world.traffic(10_000).links, 'master').m1 / 200;
  t.equal(share(), 0.5);
  world.master('m1').readyz = failed('x');
  world.run(3000).master('m1').readyz = GOOD;
  world.runUntil(() => world.states.m1 === 'ready');
  const [early, middle, late] = [share(), world.run(20_000) && share(), world.run(30_000) && share()];
  t.ok(early > 0 && early < 0.15 && middle > 0.3 && middle < 0.45 && late > 0.48, `${[early, middle, late]}`);
});

t.test(
  'a drain by command survives reloads, closes connections, and spares the last usable master',
  async (t) => {
    const world = start({ backends: ['m1', 'm2'] });
    const watches = world.watches(10);
    world.pool.drain('m1', false);
    world.reload({ backends: ['m2', 'm1'] });
    t.same(countBy(world.traffic(61_000).links, 'master'), { m2: 1220 });
    t.same(
      countBy(
        watches.filter((watch) => watch.reason === 'drained'),
        'master',
      ),
      { m1: 5 },
    );
    t.throws(() => world.pool.drain('m2', false), /last usable master.*--force/);
    t.throws(() => world.pool.drain('m9', false), /no backend is named m9; there are m2, m1/);
    world.pool.drain('m2', true);
    t.equal(world.traffic(1000).failed, 0, 'drained masters still serve when nothing else does');
    world.pool.undrain('m1');
    t.same(countBy(world.watches(3), 'master'), { m1: 3 });
  },
);

t.test('slowStart holds back a returning master although it is the emptiest', async (t) => {
  const world = start({ backends: ['m1', 'm2'], slowStart: '60s' });
  world.master('m1').set('killed');
  world.run(3000).watches(5);
  world.master('m1').set('up');
  world.runUntil(() => world.states.m1 === 'ready');
  t.ok(countBy(world.traffic(10_000).links, 'master').m1 < 40);
  t.same(countBy(world.run(60_000).watches(5), 'master'), { m1: 5 });
});

t.test('undrain says so when the drain is in the config', async (t) => {
  const { pool } = start({ backends: [{ address: 'm1', drain: true }, 'm2'] });
  t.throws(() => pool.undrain('m1'), /m1 has drain: true in the config/);
});
