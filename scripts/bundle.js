// How esbuild bundles the command and the library. One CommonJS file starts sooner than a tree of
// modules and idles in less memory.
import { fileURLToPath } from 'node:url';
import { tsImport } from 'tsx/esm/api';

/** Runs src/admin/page.ts now, and bundles the finished page in its place. */
const finishedPage = {
  name: 'page',
  setup(build) {
    build.onLoad({ filter: /[\\/]src[\\/]admin[\\/]page\.ts$/ }, async () => {
      const { PAGE } = await tsImport('../src/admin/page.ts', import.meta.url);
      return { contents: `export const PAGE = ${JSON.stringify(PAGE)};` };
    });
  },
};

/** prom-client's index also loads its push gateway, cluster support and OpenTelemetry, which cost idle memory. */
const smallPromClient = {
  name: 'prom-client',
  setup(build) {
    const parts = ['Registry', 'Counter', 'Gauge', 'Histogram'];
    const contents = parts
      .map((part) => `exports.${part} = require('./lib/${part.toLowerCase()}');`)
      .join('');
    build.onLoad({ filter: /[\\/]prom-client[\\/]index\.js$/ }, () => ({ contents }));
  },
};

export const bundleOptions = {
  absWorkingDir: fileURLToPath(new URL('..', import.meta.url)),
  entryPoints: {
    apilb: 'src/cli/launch.ts',
    'apilb-main': 'src/cli/main.ts',
    'apilb-fleet': 'src/cli/fleet.ts',
    index: 'src/index.ts',
  },
  outdir: 'dist',
  outExtension: { '.js': '.cjs' },
  bundle: true,
  platform: 'node',
  target: 'node20',
  format: 'cjs',
  // Names stay, for stack traces. With `keepNames` instead, every closure would be renamed each time it is made.
  minifyWhitespace: true,
  minifySyntax: true,
  // Node prints the whole line on which an uncaught error was thrown.
  lineLimit: 200,
  define: { 'import.meta.url': '__bundleUrl' },
  banner: {
    js: '"use strict";const __bundleUrl=require("node:url").pathToFileURL(__dirname+"/base/").href;',
  },
  plugins: [finishedPage, smallPromClient],
  write: false,
};
