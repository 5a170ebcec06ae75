// Loading src through tsx costs each test file about a second of CPU, most of which a bundle saves.
import { readFile } from 'node:fs/promises';
import { dirname, extname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { build, transform } from 'esbuild';

/** Modules find their neighbours from where their source is. */
const sourcePaths = {
  name: 'source-paths',
  setup({ onLoad }) {
    onLoad({ filter: /\.[jt]s$/ }, async ({ path }) => {
      const source = await readFile(path, 'utf8');
      if (!source.includes('import.meta')) return undefined;
      const meta = { url: pathToFileURL(path).href, filename: path, dirname: dirname(path) };
      const { code } = await transform(source, {
        loader: extname(path).slice(1),
        sourcefile: path,
        sourcemap: 'inline',
        define: { 'import.meta': JSON.stringify(meta) },
      });
      return { contents: code };
    });
  },
};

/** Bundles a test file with the project's own modules, under `folder`, and resolves with the bundle's path. */
export async function bundleTest(file, folder) {
  const outfile = join(folder, file);
  await build({
    entryPoints: [file],
    outfile,
    bundle: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    sourcemap: true,
    sourcesContent: false,
    plugins: [sourcePaths],
  });
  return outfile;
}
