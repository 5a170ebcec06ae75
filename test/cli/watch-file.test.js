import { appendFileSync } from 'node:fs';
import t from 'tap';
import { fingerprint, watchFile } from '../../src/cli/watch-file.ts';
import { FakeClock } from '../support/fake-clock.js';
import { until } from '../support/wait.js';

t.test('a file that is still being written is left until it has stood still for a second', async (t) => {
  const file = `${t.testdir({ config: '' })}/config`;
  const clock = new FakeClock();
  let changes = 0;
  const watcher = watchFile(file, await fingerprint(file), clock, () => changes++);
  t.teardown(() => watcher.cancel());
  const pass = async (halfSeconds, each) => {
    for (let i = 0; i < halfSeconds; i++) {
      await until(() => clock.pending);
      each?.();
      clock.advance(500);
    }
    await until(() => clock.pending);
    return changes;
  };

  t.equal(await pass(4), 0);
  t.equal(await pass(6, () => appendFileSync(file, 'more\n')), 0);
  t.equal(await pass(1), 0);
  t.equal(await pass(1), 1);
  t.equal(await pass(6), 1);
});
