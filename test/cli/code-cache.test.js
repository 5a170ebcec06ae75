import { readFileSync, writeFileSync } from 'node:fs';
import t from 'tap';
import { cacheFileOf, makeCache, runBundle } from '../../src/cli/code-cache.ts';

t.test("a bundle runs as it is written, with no cache, a damaged one or another source's", async (t) => {
  const bundle = `${t.testdir({ 'apilb-main.cjs': "require('old');" })}/apilb-main.cjs`;
  const loaded = [];
  const run = () => runBundle(bundle, (name) => loaded.push(name));
  run();
  writeFileSync(cacheFileOf(bundle), makeCache(bundle));
  run();
  // V8 itself would take the cache, since the length is the same.
  writeFileSync(bundle, "require('new');");
  run();
  writeFileSync(cacheFileOf(bundle), makeCache(bundle));
  writeFileSync(cacheFileOf(bundle), readFileSync(cacheFileOf(bundle)).fill(0xff, 80));
  run();
  t.same(loaded, ['old', 'old', 'new', 'new']);
  t.notOk(
    makeCache(bundle).includes(t.testdirName),
    "the cache doesn't name the folder that it was built in",
  );
});
