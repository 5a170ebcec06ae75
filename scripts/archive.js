// Packs apilb, a Node runtime and every library that they load into one archive, for nodes that have no Node.
// Run it in a clone, after `npm ci`:  npm run archive -- [--node PROGRAM] [--out FOLDER]
// PROGRAM is the Node to pack, by default the running one. Its architecture becomes the archive's.
import { execFileSync } from 'node:child_process';
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { compile, root, tool, TOOLCHAINS } from './addon.js';

const ARCH_OF_MACHINE = { 'Advanced Micro Devices X86-64': 'x64', AArch64: 'arm64' };
const FILES = [
  'CHANGELOG.md',
  'LICENSE',
  'package.json',
  'config.example.yaml',
  'config.schema.json',
  'deploy',
  'docs',
];
const BUILT_FILE = /^(apilb.*\.(cjs|cache)|THIRD-PARTY-NOTICES\.txt)$/;
/** Nothing depends on the builder's clock, account or umask. Root owns the files, and anyone can read them. */
const SAME_EVERYWHERE = [
  '--sort=name',
  '--mtime=2000-01-01 00:00Z',
  '--owner=root:0',
  '--group=root:0',
  '--mode=u+w,a+rX,go-w',
];

// The loader is called "apilb" because the kernel names the process after it. A link to the launcher that is
// called haproxy or nginx takes that program's flags, and kubectl runs the copy called kubectl-apilb as a plugin.
const LAUNCHER = `#!/bin/sh
root=$(readlink -f -- "$0") || exit
root=\${root%/bin/*}
case \${0##*/} in
  haproxy | nginx) set -- "\${0##*/}" "$@" ;;
  kubectl-apilb) set -- fleet "$@" ;;
esac
exec "$root/runtime/apilb" --library-path "$root/runtime" "$root/runtime/node" "$root/dist/apilb.cjs" "$@"
`;

function output(command, ...args) {
  return execFileSync(command, args, {
    encoding: 'utf8',
    env: { ...process.env, LC_ALL: 'C' },
    stdio: 'pipe',
  });
}

function readElf(file) {
  const text = output('readelf', '--wide', '--file-header', '--program-headers', '--dynamic', file);
  return {
    arch: ARCH_OF_MACHINE[/Machine: +(.*)/.exec(text)[1]],
    loader: /interpreter: .*\/(.*)\]/.exec(text)?.[1],
    needed: [...text.matchAll(/\(NEEDED\).*\[(.*)\]/g)].map(([, name]) => name),
  };
}

/** Prefers the libraries that came with this Node to the compiler's. */
function findLibrary(name, prefix, arch) {
  const own = [join(prefix, 'lib', name), join(prefix, 'lib', TOOLCHAINS[arch].slice(0, -1), name)];
  const path = own.find(existsSync) ?? output(tool(arch, 'g++'), `-print-file-name=${name}`).trim();
  if (path === name) throw new Error(`${name} is needed, but is neither in ${prefix}/lib nor the compiler's`);
  return path;
}

function fill(folder, node, { arch, loader, needed }) {
  const copy = (from, to) => cpSync(from, join(folder, to), { recursive: true, dereference: true });
  const prefix = dirname(dirname(node));
  const built = readdirSync(join(root, 'dist')).filter((name) => BUILT_FILE.test(name));
  for (const file of [...FILES, ...built.map((name) => `dist/${name}`)]) copy(join(root, file), file);
  const addon = compile((name) => join(folder, 'build/Release', name), arch);

  copy(node, 'runtime/node');
  copy(findLibrary(loader, prefix, arch), 'runtime/apilb');
  const libraries = new Set([...needed, ...readElf(addon).needed]);
  // The loop also visits the names that it adds.
  for (const name of libraries) {
    if (name === loader) continue;
    const path = findLibrary(name, prefix, arch);
    copy(path, `runtime/${name}`);
    for (const next of readElf(path).needed) libraries.add(next);
  }
  const licence = ['LICENSE', 'share/doc/nodejs/copyright']
    .map((file) => join(prefix, file))
    .find(existsSync);
  if (licence) copy(licence, 'runtime/NODE-LICENSE');

  mkdirSync(join(folder, 'bin'));
  for (const name of ['apilb', 'kubectl-apilb'])
    writeFileSync(join(folder, 'bin', name), LAUNCHER, { mode: 0o755 });
}

const stage = mkdtempSync(join(tmpdir(), 'apilb-archive-'));
try {
  const options = { node: { type: 'string' }, out: { type: 'string' } };
  const { values } = parseArgs({ options });
  const node = realpathSync(values.node ?? process.execPath);
  const elf = readElf(node);
  if (!elf.arch || !elf.loader) throw new Error(`${node} is not a dynamically linked x64 or arm64 program`);
  await import('./build.js');
  await import('./notices.js');

  const name = `apilb-${JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')).version}`;
  fill(join(stage, name), node, elf);
  const archive = resolve(values.out ?? '.', `${name}-linux-${elf.arch}.tgz`);
  mkdirSync(dirname(archive), { recursive: true });
  output('tar', '-czf', archive, ...SAME_EVERYWHERE, '-C', stage, name);
  console.log(archive);
} catch (error) {
  console.error(`apilb: no archive was made: ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(stage, { recursive: true, force: true });
}
