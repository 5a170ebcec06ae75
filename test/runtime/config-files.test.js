import { appendFileSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { ConfigFiles } from '../../src/runtime/config-files.ts';
import { loadConfig } from '../../src/importers/load.ts';
import { FakeClock } from '../support/fake-clock.js';
import { until } from '../support/wait.js';

/** `pass` lets time go by, doing `each` before every look, and gives the number of changes so far. */
async function watching(t, config) {
  const clock = new FakeClock();
  const files = new ConfigFiles();
  const load = () => files.track((beforeRead) => loadConfig({ config }, beforeRead));
  await load();
  let changes = 0;
  const watcher = files.watch(clock, () => changes++);
  t.teardown(() => watcher.cancel());
  async function pass(halfSeconds, each) {
    for (let i = 0; i < halfSeconds; i++) {
      await until(() => clock.pending);
      each?.();
      clock.advance(500);
    }
    await until(() => clock.pending);
    return changes;
  }
  return { load, pass };
}

t.test('a file that is still being written is left until it has stood still for a second', async (t) => {
  const file = `${t.testdir({ config: 'backends: [m1]\n' })}/config`;
  const { pass } = await watching(t, file);

  t.equal(await pass(4), 0);
  t.equal(await pass(6, () => appendFileSync(file, '# more\n')), 0);
  t.equal(await pass(1), 0);
  t.equal(await pass(1), 1);
  t.equal(await pass(6), 1);
});

t.test("nginx's included files are watched too, as they come, break and go", async (t) => {
  const dir = t.testdir({
    main: 'stream { upstream api { include first; include more/*.conf; } server { listen 6444; proxy_pass api; } }',
    first: 'server m1:6443;',
  });
  const { load, pass } = await watching(t, `${dir}/main`);
  let changes = await pass(4);
  t.equal(changes, 0);
  async function after(edit) {
    edit();
    t.equal(await pass(4), ++changes);
    return (await load()).config.backends.map(({ host }) => host);
  }
  const write = (name, text) => () => writeFileSync(`${dir}/${name}`, text);

  t.same(await after(write('first', 'server m2:6443; # edited')), ['m2']);
  t.same(await after(() => mkdirSync(`${dir}/more`)), ['m2']);
  await t.rejects(after(write('more/new.conf', 'server m3:6443')), /new\.conf:1/);
  t.same(await after(write('more/new.conf', 'server m3:6443;')), ['m2', 'm3']);
  await t.rejects(
    after(() => rmSync(`${dir}/first`)),
    /no such file/,
  );
  t.same(await after(write('first', 'server m1:6443;')), ['m1', 'm3']);
  t.equal(await pass(6), changes);
});
