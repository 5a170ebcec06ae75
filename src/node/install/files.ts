// Steps that change files and systemd units.
import {
  existsSync,
  mkdirSync,
  readlinkSync,
  realpathSync,
  renameSync,
  rmdirSync,
  rmSync,
  statSync,
  symlinkSync,
} from 'node:fs';
import { open, readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { listIfThere, readIfThere, run } from '../host.ts';
import type { Step } from './transaction.ts';

export const UNITS_DIR = '/etc/systemd/system';

/** The temporary name for a file that is being written. It starts with a dot, so the kubelet never runs it as a pod. */
export const draftOf = (path: string): string => join(dirname(path), `.${basename(path)}.apilb-draft`);

/** Replaces a file atomically, through any symlink, and keeps its mode and owner. No content removes it. */
export async function putFile(
  path: string,
  content: string | Buffer | undefined,
  newMode = 0o644,
): Promise<void> {
  if (content === undefined) return rmSync(path, { force: true });
  const old = statSync(path, { throwIfNoEntry: false });
  const target = old ? realpathSync(path) : path;
  const draft = await open(draftOf(target), 'w', 0o600);
  try {
    await draft.writeFile(content);
    if (old) await draft.chown(old.uid, old.gid);
    await draft.chmod(old?.mode ?? newMode);
    await draft.sync();
    renameSync(draftOf(target), target);
  } finally {
    await draft.close();
    rmSync(draftOf(target), { force: true });
  }
}

/**
 * Writes or removes a file, or gives no step if nothing would change. `after` runs after the change and after its
 * undo.
 */
export function fileStep(path: string, text: string | undefined, after?: () => unknown): Step[] {
  if (readIfThere(path) === text) return [];
  let before: Buffer | undefined;
  let changed = false;
  return [
    {
      title: `${text === undefined ? 'remove' : 'write'} ${path}`,
      text,
      async apply() {
        before = existsSync(path) ? await readFile(path) : undefined;
        await putFile(path, text);
        changed = true;
        await after?.();
      },
      async undo() {
        if (!changed) return;
        await putFile(path, before);
        await after?.();
      },
    },
  ];
}

/** Writes a unit and restarts it, or stops and removes it. */
export function unitStep(name: string, text: string | undefined): Step[] {
  const path = join(UNITS_DIR, name);
  const before = readIfThere(path);
  async function become(wanted: string | undefined): Promise<void> {
    if (wanted === undefined && existsSync(path)) await run('systemctl', 'disable', '--now', name);
    await putFile(path, wanted);
    await run('systemctl', 'daemon-reload');
    if (wanted !== undefined) for (const verb of ['enable', 'restart']) await run('systemctl', verb, name);
  }
  const title = text === undefined ? `stop and remove ${path}` : `write and start ${path}`;
  return before === text ? [] : [{ title, text, apply: () => become(text), undo: () => become(before) }];
}

export function linkTarget(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch {
    return undefined;
  }
}

export function linkStep(path: string, target: string | undefined): Step[] {
  const before = linkTarget(path);
  function become(wanted: string | undefined): void {
    if (linkTarget(path) === wanted) return;
    rmSync(wanted === undefined ? path : draftOf(path), { force: true });
    if (wanted === undefined) return;
    symlinkSync(wanted, draftOf(path));
    renameSync(draftOf(path), path);
  }
  const title = target === undefined ? `remove ${path}` : `link ${path} to ${target}`;
  return before === target ? [] : [{ title, apply: () => become(target), undo: () => become(before) }];
}

/** The folder and those above it that don't exist, outermost first. */
export function missingFolders(path: string): string[] {
  return existsSync(path) ? [] : [...missingFolders(dirname(path)), path];
}

export function removeIfEmpty(folder: string): void {
  if (existsSync(folder) && listIfThere(folder).length === 0) rmdirSync(folder);
}

export function folderStep(path: string): Step {
  return { title: `make ${path}`, apply: () => mkdirSync(path), undo: () => removeIfEmpty(path) };
}

/** Also removes a symlink's target, since with DynamicUser systemd makes the state directory a link to the real one. */
export function removeTree(path: string): void {
  for (const each of existsSync(path) ? [realpathSync(path), path] : [])
    rmSync(each, { recursive: true, force: true });
}
