// Builds the Containerfile with no engine and no image registry: buildah, on a base made from local files.
// The result is kept by a hash of its sources, so all tests share one build. Run this file to build ahead.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { cp, mkdir, readdir, readFile, rename, rm, symlink, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { findProgram, LAB_ROOT } from './programs.js';
import { run } from './run.js';

export const APILB_IMAGE = 'localhost/apilb:lab';
export const PAUSE_IMAGE = 'localhost/pause:lab';

const CHECKOUT = fileURLToPath(new URL('../../..', import.meta.url));
const THIS_FILE = fileURLToPath(import.meta.url);
const CACHE = join(LAB_ROOT, 'images');
/** Older builds are removed. It is longer than any test that may still be reading one. */
const KEEP_MS = 3_600_000;
const NODE_PREFIX = join(LAB_ROOT, 'node24');
const BASE_IMAGE = 'localhost/base:lab';
const BUILD_DEADLINE_MS = 600_000;
const APPLETS = 'cat chmod chown cp du env find id ls mkdir sh sleep stat touch'.split(' ');
/** Lent to RUN steps in place of the compiler that they would install. None of it enters the image. */
const TOOLCHAIN = ['/usr/bin', '/usr/include', '/usr/lib', '/usr/libexec', '/usr/share', '/etc/alternatives'];

/** Gives the archives of both images, and what buildah says of apilb's. */
export async function buildImages() {
  await mkdir(CACHE, { recursive: true });
  const dir = join(CACHE, hashOfSources());
  if (!existsSync(dir)) {
    const command = [`${dir}.lock`, process.execPath, THIS_FILE, dir];
    await run('flock', command, { env: process.env, timeoutMs: 2 * BUILD_DEADLINE_MS });
  }
  await run('touch', [dir]);
  return {
    archives: [join(dir, 'pause.tar'), join(dir, 'apilb.tar')],
    config: JSON.parse(await readFile(join(dir, 'apilb.json'), 'utf8')).OCIv1.config,
  };
}

function hashOfSources() {
  const context = readFileSync(join(CHECKOUT, '.dockerignore'), 'utf8').match(/(?<=^!).+/gm);
  const hash = createHash('sha256').update(readFileSync(THIS_FILE));
  function add(path) {
    const full = join(CHECKOUT, path);
    if (statSync(full).isDirectory()) for (const name of readdirSync(full).sort()) add(join(path, name));
    else hash.update(`\0${path}\0`).update(readFileSync(full));
  }
  for (const path of ['Containerfile', ...context]) add(path);
  return hash.digest('hex').slice(0, 16);
}

/** Runs under the lock. `dir` appears only when it is complete. */
async function fillCache(dir) {
  if (existsSync(dir)) return;
  for (const name of await readdir(CACHE)) {
    const path = join(CACHE, name);
    const age = Date.now() - statSync(path, { throwIfNoEntry: false })?.mtimeMs;
    if (age > KEEP_MS && path !== `${dir}.lock`) await rm(path, { recursive: true, force: true });
  }
  const work = `${dir}.work`;
  await rm(work, { recursive: true, force: true });
  await mkdir(join(work, 'out'), { recursive: true });
  try {
    await build(work, join(work, 'out'));
    if (basename(dir) !== hashOfSources()) throw new Error('the sources changed during the build');
    await rename(join(work, 'out'), dir);
  } finally {
    await rm(work, { recursive: true, force: true });
  }
}

async function build(dir, out) {
  if (!findProgram('buildah') || !findProgram('busybox') || !existsSync(NODE_PREFIX)) {
    throw new Error('The image needs buildah, a static busybox and Node 24. Run "bash .ci/install".');
  }
  const storage = ['--root', join(dir, 'storage'), '--runroot', join(dir, 'run'), '--storage-driver', 'vfs'];
  const buildah = (...args) =>
    run('buildah', [...storage, ...args], {
      env: { BUILDAH_ISOLATION: 'chroot', HOME: dir },
      timeoutMs: BUILD_DEADLINE_MS,
    });
  async function fromFiles(image, fill, ...config) {
    const container = (await buildah('from', 'scratch')).trim();
    await fill((await buildah('mount', container)).trim());
    await buildah('config', '--env', 'PATH=/usr/local/bin:/usr/bin', ...config, container);
    await buildah('commit', '--quiet', '--rm', container, image);
  }

  await fromFiles(PAUSE_IMAGE, addBusybox, '--entrypoint', '["sleep", "2147483647"]');
  await fromFiles(BASE_IMAGE, async (root) => {
    await addBusybox(root);
    await addNode(root);
    await addCapabilityTools(root);
  });
  const volumes = [...TOOLCHAIN.map((path) => `${path}:${path}:ro`), ...(await npmVolumes(dir))];
  await buildah(
    ...['build', '--pull-never', '--build-arg', `BASE=${BASE_IMAGE}`, '--tag', APILB_IMAGE],
    ...volumes.flatMap((volume) => ['--volume', volume]),
    CHECKOUT,
  );
  for (const [name, image] of Object.entries({ pause: PAUSE_IMAGE, apilb: APILB_IMAGE })) {
    await buildah('push', '--quiet', image, `docker-archive:${join(out, name)}.tar:${image}`);
  }
  await writeFile(join(out, 'apilb.json'), await buildah('inspect', '--type', 'image', APILB_IMAGE));
}

async function addBusybox(root) {
  for (const folder of ['bin', 'lib', 'lib64']) {
    await mkdir(join(root, 'usr', folder), { recursive: true });
    await symlink(`usr/${folder}`, join(root, folder));
  }
  await mkdir(join(root, 'tmp'));
  await cp(findProgram('busybox'), join(root, 'usr/bin/busybox'), { dereference: true });
  for (const applet of APPLETS) {
    await symlink('busybox', join(root, 'usr/bin', applet));
  }
}

/** Lays Node out as its official images do, with npm and the headers. */
async function addNode(root) {
  const local = join(root, 'usr/local');
  for (const path of [
    'bin/node',
    'bin/npm',
    'include/node',
    'include/uv',
    'include/uv.h',
    'lib/node_modules/npm',
  ]) {
    await cp(join(NODE_PREFIX, path), join(local, path), { recursive: true, verbatimSymlinks: true });
  }
  await addLibrariesOf(root, join(NODE_PREFIX, 'bin/node'));
}

/** With these in the base, the Containerfile has no package to install. */
async function addCapabilityTools(root) {
  for (const name of ['setcap', 'setpriv']) {
    await cp(findProgram(name), join(root, 'usr/local/bin', name), { dereference: true });
    await addLibrariesOf(root, findProgram(name));
  }
}

async function addLibrariesOf(root, program) {
  for (const library of (await run('ldd', [program])).match(/\/\S+/g)) {
    const folder = library.startsWith(NODE_PREFIX) ? 'local/lib' : dirname(library).replace(/^\/usr/, '');
    await cp(library, join(root, 'usr', folder, basename(library)), { dereference: true });
  }
}

/** The build's npm shares this machine's cache, and its registry for what the cache lacks. */
async function npmVolumes(dir) {
  const setting = (name) => execFileSync('npm', ['config', 'get', name], { encoding: 'utf8' }).trim();
  const cache = setting('cache');
  const cafile = [setting('cafile'), process.env.NODE_EXTRA_CA_CERTS].find(
    (file) => file && existsSync(file),
  );
  const lines = [`registry=${setting('registry')}`, 'cache=/npm/cache', 'prefer-offline=true'];
  const volumes = [`${join(dir, 'npmrc')}:/usr/local/etc/npmrc:ro`, `${cache}:/npm/cache`];
  if (cafile) {
    lines.push('cafile=/npm/ca.pem');
    volumes.push(`${cafile}:/npm/ca.pem:ro`);
  }
  await mkdir(cache, { recursive: true });
  await writeFile(join(dir, 'npmrc'), `${lines.join('\n')}\nupdate-notifier=false\n`);
  return volumes;
}

if (process.argv[1] === THIS_FILE) {
  await (process.argv[2] ? fillCache(process.argv[2]) : buildImages()).catch(({ message }) => {
    console.error(message);
    process.exitCode = 1;
  });
}
