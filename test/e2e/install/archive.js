// The unpacked archive, variants of it, and images made from this machine's programs.
import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createHash } from 'node:crypto';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { findProgram } from '../lab/programs.js';
import { run } from '../lab/run.js';

export const CHECKOUT = fileURLToPath(new URL('../../..', import.meta.url));

let packed;

async function pack() {
  const out = mkdtempSync(join(tmpdir(), 'apilb-packed-'));
  process.once('exit', () => rmSync(out, { recursive: true }));
  const args = ['run', '--silent', 'archive', '--', '--out', out];
  return (await promisify(execFile)('npm', args, { cwd: CHECKOUT })).stdout.trim();
}

/** APILB_ARCHIVE names an archive to use in place of a new build. */
export async function unpackArchive(folder) {
  mkdirSync(folder, { recursive: true });
  packed ??= process.env.APILB_ARCHIVE ?? pack();
  await run('tar', ['-xf', await packed, '-C', folder, '--strip-components=1']);
}

/** Another build, whose command runs `code` first. */
export async function variantOf(archive, folder, code) {
  await run('cp', ['-al', archive, folder]);
  const command = join(folder, 'dist/apilb.cjs');
  writeFileSync(`${command}.new`, readFileSync(command, 'utf8').replace('\n', `\n${code};\n`));
  renameSync(`${command}.new`, command);
}

/** Writes an image that has these programs in /bin, with their libraries. */
export async function writeImage(file, names, programs, config = {}) {
  const work = mkdtempSync(`${file}-`);
  for (const path of programs.map(findProgram)) {
    cpSync(path, join(work, 'root/bin', basename(path)), { dereference: true });
    const libraries = (await run('ldd', [path]).catch(() => '')).match(/\/\S+/g) ?? [];
    for (const each of libraries) cpSync(each, join(work, 'root', each), { dereference: true });
  }
  await run('tar', ['-cf', join(work, 'layer.tar'), '-C', join(work, 'root'), '.']);
  const digest = createHash('sha256')
    .update(readFileSync(join(work, 'layer.tar')))
    .digest('hex');
  const image = {
    architecture: process.arch === 'x64' ? 'amd64' : process.arch,
    os: 'linux',
    config: { Env: ['PATH=/bin'], ...config },
    rootfs: { type: 'layers', diff_ids: [`sha256:${digest}`] },
  };
  writeFileSync(join(work, 'config.json'), JSON.stringify(image));
  writeFileSync(
    join(work, 'manifest.json'),
    JSON.stringify([{ Config: 'config.json', RepoTags: names, Layers: ['layer.tar'] }]),
  );
  await run('tar', ['-cf', file, '-C', work, 'config.json', 'manifest.json', 'layer.tar']);
  rmSync(work, { recursive: true });
}
