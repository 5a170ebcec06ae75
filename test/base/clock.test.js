import t from 'tap';
import { SteadyClock, systemClock } from '../../src/base/clock.ts';

const HOUR = 3_600_000;

for (const [name, clock] of Object.entries({ system: systemClock, steady: new SteadyClock(systemClock) })) {
  await t.test(`on the ${name} clock, a timer within its slack runs along with another, once`, async (t) => {
    const ran = [];
    const start = (label, slackMs) => clock.after(HOUR, () => ran.push(label), slackMs);
    const timers = [start('within', HOUR), start('too early', HOUR / 2), start('exact')];
    t.teardown(() => timers.forEach((timer) => timer.cancel()));
    start('cancelled', HOUR).cancel();
    for (let i = 0; i < 2; i++) await new Promise((resolve) => clock.after(1, resolve));
    t.same(ran, ['within']);
  });
}

await t.test('a timer with slack runs by itself when no other comes', async (t) => {
  t.equal(await new Promise((resolve) => systemClock.after(20, () => resolve('ran'), 5)), 'ran');
});
