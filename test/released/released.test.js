// Each folder in fixtures/ was written by the release that it is named after. Never edit one: additions
// pass these tests as they are, and a failure means that somebody's program or file would stop working.
import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import t from 'tap';
import { loadConfig } from '../../src/importers/load.ts';
import { startBalancer } from '../support/balancer.js';
import { surface } from './surface.js';

const ts = createRequire(import.meta.url)('typescript');
const FIXTURES = join(import.meta.dirname, 'fixtures');
/** CHANGELOG.md has the upgrade step for each. */
const REMOVED = ['flag manifest --cache-dir VALUE'];
const today = await surface();

for (const release of readdirSync(FIXTURES)) {
  const path = (name) => join(FIXTURES, release, name);
  const read = (name) => readFileSync(path(name), 'utf8');

  t.test(
    `every flag, key, route, status field, series and export of ${release} is still there`,
    async (t) => {
      const released = read('surface.txt').trim().split('\n');
      t.same(
        released.filter((fact) => !today.has(fact) && !REMOVED.includes(fact)),
        [],
      );
    },
  );

  t.test(`a program typed against ${release} still compiles`, async (t) => {
    const { config } = ts.readConfigFile(join(FIXTURES, '../../../tsconfig.json'), ts.sys.readFile);
    const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, '.');
    const program = ts.createProgram([path('library.ts')], options);
    const errors = program.getSemanticDiagnostics(program.getSourceFile(path('library.ts')));
    t.same(
      errors.map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, '\n')),
      [],
    );
  });

  t.test(`configs of ${release} mean what they meant`, async (t) => {
    const meanings = JSON.parse(read('configs.json'), (_key, value) => (value === 'off' ? Infinity : value));
    for (const [name, meaning] of Object.entries(meanings)) {
      t.hasStrict((await loadConfig({ config: path(name) })).config, meaning, name);
    }
  });

  t.test(`the discovery cache of ${release} opens whole`, async (t) => {
    const cacheFile = join(t.testdir({ 'cache.json': read('cache.json') }), 'cache.json');
    const discovery = { kubernetes: true, cacheFile };
    const { backends } = (await startBalancer(t, { backends: ['127.0.0.20:1'], discovery })).status();
    t.same(
      backends.filter(({ source }) => source === 'cache').map(({ address }) => address),
      ['127.0.0.21:1', '127.0.0.22:2', '[::1]:3'],
    );
  });
}
