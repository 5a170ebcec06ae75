import t from 'tap';
import { onChurn } from '../../src/cli/v8.ts';
import { FakeClock } from '../support/fake-clock.js';

await t.test('only a flood of connections is churn, however long the ordinary ones go on', async (t) => {
  const clock = new FakeClock();
  let churned = false;
  const closed = onChurn(clock, () => (churned = true));
  const run = (seconds, each) => {
    for (let second = 0; second < seconds; second++, clock.advance(1000))
      for (let i = 0; i < each; i++) closed();
    return churned;
  };
  t.notOk(run(600, 200));
  t.ok(run(4, 2000));
});
