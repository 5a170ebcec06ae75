// Run by Node directly: tap's runner would load itself into every npm and apilb that starts here.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { tool } from '../../scripts/addon.js';
import { PAYLOAD, startOrigin } from './origin.js';
import { User } from './user.js';

const NO_COMPILER = { CC: '/nonexistent/cc', CXX: '/nonexistent/c++' };
const TEST_TOOLS =
  '@eslint/js autocannon eslint fast-check playwright-core prettier tap typescript-eslint'.split(' ');

t.setTimeout(1_800_000);
const user = new User();
t.teardown(() => user.remove());
const clone = await user.clone('clone');

const { config, balances } = await startOrigin(t);
const balancesOn = (t, bin, engine) => balances(t, engine, (args) => user.spawn(bin, args));

/** Installs into a new project, and gives its folder, the command and what npm said. */
async function install(name, args, env) {
  const folder = user.folder(name, { 'package.json': '{ "private": true }' });
  const { stderr } = await user.run(folder, 'npm', ['install', '--foreground-scripts', ...args], env);
  return { folder, stderr, bin: join(folder, 'node_modules/.bin/apilb') };
}

async function installGlobally(name, ...args) {
  const prefix = user.folder(name);
  await user.run(user.home, 'npm', ['install', '--global', '--prefix', prefix, ...args]);
  return join(prefix, 'bin/apilb');
}

async function pack(name, ...flags) {
  const folder = user.folder(name);
  const { stdout } = await user.run(clone, 'npm', ['pack', '--json', '--pack-destination', folder, ...flags]);
  const [{ filename, files }] = JSON.parse(stdout);
  return { tarball: join(folder, filename), files: files.map(({ path }) => path) };
}

const step = (title, body) => t.test(title, { timeout: 900_000 }, body);
const addonIn = (folder) => join(folder, 'build/Release', readdirSync(join(folder, 'build/Release'))[0]);
let tarball;

await step('npm ci alone builds the addon, the command and the types', async (t) => {
  await user.run(clone, 'npm', ['ci']);
  t.ok(existsSync(join(clone, 'dist/types/index.d.ts')));
  t.equal((await user.run(clone, 'git', ['status', '--porcelain'])).stdout, '', 'the clone stays clean');
  await balancesOn(t, join(clone, 'dist/apilb.cjs'), 'splice');
});

/** npm installs every devDependency to build from git, so this repository lists none that only tests use. */
async function installFromGit() {
  const repository = await user.clone('repository', TEST_TOOLS);
  const url = `git+file://${repository}`;
  const { bin } = await install('from-git', [url]);
  return [bin, await installGlobally('global-from-git', '--install-links', url)];
}

// The slowest step runs beside the others. The last one awaits it and reports any failure.
const fromGit = installFromGit();
fromGit.catch(() => {});

await step('packing adds the binaries and the licence notices, and leaves build/ alone', async (t) => {
  const before = statSync(addonIn(clone));
  const packed = await pack('packed');
  tarball = packed.tarball;
  t.match(statSync(addonIn(clone)), { ino: before.ino, mtimeMs: before.mtimeMs });
  const architectures = ['arm64', 'x64'].filter(
    (arch) => spawnSync(tool(arch, 'g++'), ['--version']).status === 0,
  );
  t.same(
    packed.files.filter((file) => /^prebuilds\/.*\.node$/.test(file)),
    architectures.map((arch) => `prebuilds/linux-${arch}/apilb.napi.glibc.node`),
  );
  const tar = (member) => spawnSync('tar', ['-xzOf', tarball, `package/${member}`]).stdout;
  for (const arch of architectures) {
    const machine = tar(`prebuilds/linux-${arch}/apilb.napi.glibc.node`).readUInt16LE(18);
    t.equal(machine, { arm64: 183, x64: 62 }[arch], `the ELF header says ${arch}`);
  }
  t.same(
    packed.files.filter((file) => /^(test|bench|build)\/|^src\/.*\.ts$/.test(file)),
    [],
  );
  for (const file of [
    'CHANGELOG.md',
    'LICENSE',
    'config.schema.json',
    'deploy/apilb.service',
    'dist/THIRD-PARTY-NOTICES.txt',
  ]) {
    t.ok(packed.files.includes(file), file);
  }
  const notices = readFileSync(join(clone, 'dist/THIRD-PARTY-NOTICES.txt'), 'utf8');
  for (const name of ['commander', 'pino', 'sonic-boom', 'yaml'])
    t.match(notices, RegExp(`^${name} \\d`, 'm'));
});

await step('without a compiler, neither installing nor packing keeps quiet', async (t) => {
  const { stderr } = await user.run(clone, 'npm', ['run', 'install'], NO_COMPILER);
  t.match(stderr, /nonexistent\/cc[^]*splice addon could not be built[^]*stream engine/);
  await t.rejects(user.run(clone, 'npm', ['pack', '--dry-run'], NO_COMPILER), { stderr: /must carry it/ });
});

await step('the tarball, installed globally with --ignore-scripts, balances on splice', async (t) => {
  await balancesOn(t, await installGlobally('global', '--ignore-scripts', tarball), 'splice');
});

await step('the tarball needs no compiler, and compiles only if its binary does not load', async (t) => {
  const { folder, bin, stderr } = await install('no-compiler', [tarball], NO_COMPILER);
  t.notMatch(stderr, /could not be built/);
  await balancesOn(t, bin, 'splice');

  const prebuilds = join(folder, 'node_modules/apilb/prebuilds', `${process.platform}-${process.arch}`);
  writeFileSync(join(prebuilds, readdirSync(prebuilds)[0]), 'built for another system');
  await balancesOn(t, bin, 'stream');
  await user.run(folder, 'npm', ['rebuild', 'apilb']);
  await balancesOn(t, bin, 'splice');
});

await step('with no binary and no compiler, it installs and balances on stream', async (t) => {
  const bare = await pack('bare', '--ignore-scripts');
  t.notOk(bare.files.some((file) => file.endsWith('.node')));
  const { bin, stderr } = await install('neither', [bare.tarball], NO_COMPILER);
  t.match(stderr, /splice addon could not be built/);
  await balancesOn(t, bin, 'stream');
});

await step('the library works by require, by import and from TypeScript', async (t) => {
  const { devDependencies } = JSON.parse(readFileSync(join(clone, 'package.json'), 'utf8'));
  const nodeTypes = `@types/node@${devDependencies['@types/node']}`;
  const { folder } = await install('library', ['--ignore-scripts', tarball, nodeTypes]);
  const input = { ...config, listen: '127.0.0.1:0', admin: { listen: 'off' } };
  const program = `
    async function main() {
      const balancer = createBalancer(${JSON.stringify(input)});
      await balancer.start();
      const { listen, engine } = balancer.status();
      const response = await fetch('http://' + listen[0], { headers: { connection: 'close' } });
      console.log(engine, (await response.arrayBuffer()).byteLength);
      await balancer.close();
    }
    void main();`;
  const imported = `import { createBalancer } from 'apilb';${program}`;
  const typed = `${imported}
    // @ts-expect-error The config has a type.
    void (() => createBalancer({ backends: ['m1'], balance: 'no such mode' }));`;
  const sources = {
    'required.cjs': `const { createBalancer } = require('apilb');${program}`,
    'imported.mjs': imported,
    'typed.cts': typed,
    'typed.mts': typed,
  };
  for (const [file, text] of Object.entries(sources)) writeFileSync(join(folder, file), text);

  // The strictest module rules, and the package's own declarations checked too.
  const flags = ['--strict', '--module', 'node16', '--types', 'node', '--skipDefaultLibCheck'];
  await user.run(folder, join(clone, 'node_modules/.bin/tsc'), [...flags, 'typed.cts', 'typed.mts']);
  for (const file of ['required.cjs', 'imported.mjs', 'typed.cjs', 'typed.mjs']) {
    const { stdout } = await user.run(folder, process.execPath, [file]);
    t.equal(stdout, `splice ${PAYLOAD.length}\n`, file);
  }
});

await step('installed from a local git URL, it balances on splice', async (t) => {
  for (const bin of await fromGit) await balancesOn(t, bin, 'splice');
});
