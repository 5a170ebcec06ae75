import { build } from 'esbuild';
import t from 'tap';

t.test('a running balancer loads none of the code of the other commands', async (t) => {
  const { metafile } = await build({
    entryPoints: ['src/cli/main.ts'],
    bundle: true,
    platform: 'node',
    format: 'esm',
    packages: 'external',
    metafile: true,
    write: false,
  });
  const loaded = new Set(['src/cli/main.ts', 'src/cli/commands.ts', 'src/cli/run.ts']);
  for (const file of loaded) {
    for (const { path, kind, external } of metafile.inputs[file].imports) {
      // What cli/ imports later is the other commands. What the balancer imports later, it may need.
      const isCommand = kind === 'dynamic-import' && /^src\/cli\/.*commands\.ts$/.test(file);
      if (!external && !isCommand) loaded.add(path);
    }
  }
  t.ok(loaded.has('src/proxy/session.ts'));
  t.same(
    [...loaded].filter((file) => /^src\/(remote|node|doctor|fleet)\//.test(file)),
    [],
  );
});
