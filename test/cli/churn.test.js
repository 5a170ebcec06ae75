import t from 'tap';
import { watchChurn } from '../../src/cli/churn.ts';
import { FakeClock } from '../support/fake-clock.js';

t.test('a steady trickle of closes is never churn, and a flood is reported once', async (t) => {
  const clock = new FakeClock();
  let [closed, reports] = [0, 0];
  const watcher = watchChurn(
    () => closed,
    clock,
    () => reports++,
  );
  t.teardown(() => watcher.cancel());
  const pass = (seconds, rate) => {
    for (let i = 0; i < seconds; i++) {
      closed += rate;
      clock.advance(1000);
    }
    return reports;
  };

  t.equal(pass(3600, 100), 0);
  t.equal(pass(2, 1000), 0, 'nor is one burst');
  t.equal(pass(60, 0), 0);
  t.equal(pass(2, 1000), 0, 'which is forgotten');
  t.equal(pass(20, 1000), 1);
});
