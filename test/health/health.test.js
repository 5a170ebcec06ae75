import t from 'tap';
import { GOOD, World, denied, failed } from '../support/world.js';

function lone(config) {
  const world = new World({ backends: ['m1'], ...config });
  const m1 = world.master('m1');
  /** Has the next probes answered so, and gives the state after each. */
  const answer = (...results) =>
    results.map((result) => {
      m1.readyz = result;
      const { length } = world.answers;
      world.runUntil(() => world.answers.length > length);
      return world.states.m1;
    });
  return { world, m1, answer };
}
const BAD = failed('x');

t.test(
  'the first good probe makes a master ready; leaving takes fall, and returning takes rise',
  async (t) => {
    const { answer } = lone({ healthCheck: { rise: 3 } });
    t.same(answer(BAD, BAD, GOOD), ['unknown', 'unready', 'ready']);
    t.same(answer(BAD, GOOD, BAD, BAD), ['ready', 'ready', 'ready', 'unready']);
    t.same(answer(GOOD, GOOD, BAD, GOOD, GOOD, GOOD), [...Array(5).fill('unready'), 'ready']);
  },
);

t.test('a master that alternates stays out, and the log stays quiet', async (t) => {
  const { world, answer } = lone();
  answer(GOOD, BAD, BAD);
  for (let i = 0; i < 50; i++) t.same(answer(GOOD, BAD), ['unready', 'unready']);
  t.equal(world.logs.length, 2);
});

t.test('a master that flaps gets a few lines a minute, and its last state is logged', async (t) => {
  const { world, answer } = lone({ healthCheck: { rise: 1, fall: 1, interval: '100ms' } });
  for (let i = 0; i < 100; i++) answer(GOOD, BAD);
  t.equal(world.logs.length, 11);
  answer(GOOD);
  t.match(world.run(60_000).logs.at(-1).msg, 'm1 is ready');
});

t.test('403 is a master starting, until it has lasted 10 s', async (t) => {
  const { world, m1 } = lone();
  m1.readyz = denied(403);
  t.equal(world.run(9000).states.m1, 'unready');
  t.equal(world.run(3000).states.m1, 'unverified');
});

t.test('probes are sent at once and then every interval, less up to a fifth', async (t) => {
  const { world } = lone();
  const times = world.run(100_000).answers.map(({ askedAt }) => askedAt);
  const gaps = times.slice(1).map((at, i) => at - times[i]);
  t.equal(times[0], 0);
  t.ok(gaps.every((ms) => ms >= 799 && ms <= 1001));
  t.ok(Math.max(...gaps) - Math.min(...gaps) > 100);
});

t.test('a shorter interval applies at the reload', async (t) => {
  const { world, m1 } = lone({ healthCheck: { interval: '1h' } });
  world.run(5000).reload({ backends: ['m1'] });
  world.run(3000);
  t.ok(m1.probes >= 4);
});

t.test('an only master that answers probes too slowly loses no connection and no client', async (t) => {
  const { world, m1 } = lone();
  const [watch] = world.run(100).watches(1);
  m1.probeMs = 7000;
  t.same([world.traffic(120_000).failed, watch.reason, world.states.m1], [0, undefined, 'unready']);
});

t.test('a master that is always late stays out, without flapping', async (t) => {
  const { world, m1 } = lone();
  world.run(100);
  m1.probeMs = 1500;
  t.equal(world.run(60_000).flips.length, 4);
  m1.probeMs = 2;
  t.equal(world.run(3000).states.m1, 'ready');
});
