// The last release, built from the repository's history. All tests share one build.
import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { LAB_ROOT } from './programs.js';
import { run } from './run.js';

export const RELEASE = 'e764fdb';

const CHECKOUT = fileURLToPath(new URL('../../..', import.meta.url));
const BUILD = `[ ! -d "$0" ] || exit 0
  rm -rf "$0.work"; mkdir "$0.work"; cd "$0.work"
  git -C "$1" archive ${RELEASE} | tar -x
  ln -s "$1/node_modules" .; npm run install; npm run build; rm node_modules
  mv "$0.work" "$0"`;

/** Gives the folder of its sources, with `dist` and `build`. */
export async function buildRelease() {
  const folder = join(LAB_ROOT, `release-${RELEASE}`);
  mkdirSync(LAB_ROOT, { recursive: true });
  if (!existsSync(folder)) {
    const command = [`${folder}.lock`, 'sh', '-ec', BUILD, folder, CHECKOUT];
    await run('flock', command, { env: process.env, timeoutMs: 600_000 });
  }
  return folder;
}

/** Makes `folder` an unpacked archive of it, with the Node of today's `archive`. */
export async function releasedArchive(archive, folder) {
  const script =
    'cp -al "$0" "$1"; cd "$1"; rm -r dist build deploy; cp -r "$2"/dist "$2"/build "$2"/deploy .';
  await run('sh', ['-ec', script, archive, folder, await buildRelease()]);
}
