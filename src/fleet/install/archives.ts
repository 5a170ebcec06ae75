// The archives that `fleet install` can send: the files that it was given, or the one that it runs from.
import { existsSync, mkdtempSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { errorMessage } from '../../base/errors.ts';
import { ConfigError } from '../../config/error.ts';
import { run } from '../../node/host.ts';
import { ARCHIVE_PARTS, imageOf, ownArchive } from '../../node/image.ts';

export interface Archive {
  readonly tag: string;
  readonly platform: string;
  /** The path of the .tgz, whose files are one folder down. */
  readonly file: () => Promise<string>;
}

async function archiveIn(folder: string, file: Archive['file']): Promise<Archive> {
  const { tag, architecture } = await imageOf(folder);
  return { tag, platform: architecture === undefined ? '' : `linux/${architecture}`, file };
}

async function fromFile(path: string, scratch: string): Promise<Archive> {
  if (!existsSync(path)) throw new ConfigError(`--archive: ${path}: no such file`);
  const [file, folder] = [resolve(path), mkdtempSync(`${scratch}/`)];
  try {
    await run('tar', '-xzf', file, '-C', folder, '--strip-components=1');
    return await archiveIn(folder, () => Promise.resolve(file));
  } catch (error) {
    const why = errorMessage(error).replaceAll(`${folder}/`, '').split('\n')[0] ?? '';
    throw new ConfigError(
      `--archive: ${path} isn't apilb's archive, like apilb-VERSION-linux-x64.tgz: ${why}`,
    );
  }
}

function fromOwn(scratch: string): Promise<Archive> {
  let folder: string;
  try {
    folder = ownArchive();
  } catch {
    throw new ConfigError(
      "this apilb doesn't run from the unpacked archive, so name the .tgz with --archive",
    );
  }
  const file = join(scratch, 'own.tgz');
  const parts = ARCHIVE_PARTS.map((part) => `./${part}`);
  // Packed only when first needed, since a node that has this version isn't sent it.
  let packed: Promise<string> | undefined;
  return archiveIn(
    folder,
    () => (packed ??= run('tar', '-czf', file, '-C', folder, ...parts).then(() => file)),
  );
}

/** Gives the archives by platform, such as linux/amd64. */
export async function openArchives(paths: readonly string[], scratch: string): Promise<Map<string, Archive>> {
  const opening = paths.length > 0 ? paths.map((path) => fromFile(path, scratch)) : [fromOwn(scratch)];
  const archives = new Map<string, Archive>();
  for (const archive of await Promise.all(opening)) {
    if (archives.has(archive.platform)) throw new ConfigError(`--archive: two are for ${archive.platform}`);
    archives.set(archive.platform, archive);
  }
  return archives;
}
