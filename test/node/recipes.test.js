import { join } from 'node:path';
import t from 'tap';
import { loadConfig } from '../../src/importers/load.ts';
import { codeBlocks } from '../support/manual.js';

t.test("the manual's recipes are accepted", async (t) => {
  const recipes = codeBlocks('cluster.md', 'yaml').filter((text) => text.startsWith('backends:'));
  t.ok(recipes.length > 0);
  const folder = t.testdir({ ...recipes });
  for (const name of recipes.keys()) await t.resolves(loadConfig({ config: join(folder, String(name)) }));
});
