import { lchown, stat, utimes } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { ZodMiniType } from 'zod/mini';
import { Disk, type Warner } from '../../base/disk.ts';
import { checkShape } from '../../base/shape.ts';
import { StateFile } from '../../base/state-file.ts';

/** A folder of state files and sockets, none of which the balancer needs in order to serve. */
export class StateDir extends Disk {
  readonly #logger: Warner;

  constructor(folder: string, logger: Warner) {
    super(folder, logger);
    this.#logger = logger;
  }

  file<Content extends object>(name: string, shape: ZodMiniType<Content>): StateFile<Content> {
    const options = { disk: this, logger: this.#logger };
    return new StateFile(join(this.folder, name), (json) => checkShape(shape, json), options);
  }

  /**
   * Runs a job that makes or removes a Unix socket, and waits for it unless the disk hangs. Those system calls run on
   * the main thread, so the folder is first touched on the thread pool, where a hung disk blocks no traffic.
   */
  withSockets<Result>(job: () => Promise<Result>): Promise<Result | undefined> {
    const touch = (): Promise<void> => utimes(this.folder, new Date(), new Date()).catch(() => undefined);
    return this.waitFor(this.run(() => touch().then(job)));
  }
}

/** As root, gives a file to the owner of its folder, so that a balancer that runs as that user can still use it. */
export async function giveToOwner(path: string): Promise<void> {
  if (process.geteuid?.() !== 0) return;
  await stat(dirname(path))
    .then(({ uid, gid }) => lchown(path, uid, gid))
    .catch(() => undefined);
}
