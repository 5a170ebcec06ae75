import { once } from 'node:events';
import { lstatSync, renameSync, unlinkSync } from 'node:fs';
import { chmod, link, lstat, mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { connect, createServer, type ListenOptions, type Server, type Socket } from 'node:net';
import { dirname, join } from 'node:path';
import type { PreparedChange } from '../base/change.ts';
import { errorCode, errorMessage } from '../base/errors.ts';

/** What fits in a Unix socket's `sun_path`. Node would silently truncate a longer path. */
const MAX_PATH_BYTES = process.platform === 'linux' ? 107 : 103;

const CAUSES: Record<string, string> = {
  ENOENT: "its folder doesn't exist",
  ENOTDIR: "its folder isn't a folder",
  EACCES: "this user may not write to its folder, or the socket is another user's",
  EROFS: 'its folder is on a read-only file system',
};

interface SocketFile {
  readonly path: string;
  readonly inode: number;
}

interface Bound extends SocketFile {
  readonly server: Server;
}

/** Resolves once bound. Closing the server leaves the sockets that it accepted open. */
export async function listen(
  options: ListenOptions | { fd: number },
  accept: (socket: Socket) => void,
): Promise<Server> {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, accept);
  await once(server.listen({ ...options, exclusive: true }), 'listening');
  // An accept can fail, as when descriptors run out. Without a handler, that error would end the process.
  return server.on('error', () => undefined);
}

async function removeStaleSocket(path: string, replace: boolean): Promise<void> {
  const stats = await lstat(path).catch(() => undefined);
  if (!stats) return;
  if (!stats.isSocket()) throw new Error("something that isn't a socket is there already");
  if (replace) return;
  const socket = connect(path);
  try {
    await once(socket, 'connect');
  } catch (error) {
    if (errorCode(error) !== 'ECONNREFUSED') throw error;
    return remove({ path, inode: stats.ino });
  } finally {
    socket.destroy();
  }
  throw new Error('another program, perhaps another apilb, is listening on it');
}

/**
 * A new socket's mode comes from the umask, which belongs to the whole process. So the socket is made
 * in a private folder, and is linked to its path once its mode is 0600.
 */
async function bind(path: string, replace: boolean, accept: (socket: Socket) => void): Promise<Bound> {
  const parent = dirname(path);
  if ([path, `${parent}/.XXXXXX/s`].some((name) => Buffer.byteLength(name) > MAX_PATH_BYTES)) {
    throw new Error(`the path is too long for a Unix socket (${MAX_PATH_BYTES} bytes at most)`);
  }
  await mkdir(parent, { mode: 0o700 }).catch(() => undefined);
  await removeStaleSocket(path, replace);
  const folder = await mkdtemp(`${parent}/.`);
  const hidden = join(folder, 's');
  let server: Server | undefined;
  try {
    server = await listen({ path: hidden }, accept);
    await chmod(hidden, 0o600);
    const inode = (await lstat(hidden)).ino;
    await (replace ? rename : link)(hidden, path);
    return { path, inode, server };
  } catch (error) {
    server?.close();
    throw error;
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** Whether the path still leads to this socket, and not to a successor's or to nothing. */
function isInPlace({ path, inode }: SocketFile): boolean {
  try {
    return lstatSync(path).ino === inode;
  } catch {
    return false;
  }
}

/**
 * Removes this socket and no other. A successor may take the path just after the first look, so the file is moved
 * aside and looked at again there.
 */
function remove({ path, inode }: SocketFile): void {
  if (!isInPlace({ path, inode })) return;
  const aside = `${path}.${inode}`;
  renameSync(path, aside);
  if (isInPlace({ path: aside, inode })) unlinkSync(aside);
  else renameSync(aside, path);
}

function unbind(bound: Bound | undefined): void {
  if (!bound) return;
  try {
    remove(bound);
  } catch {
    // The stale socket file is removed at the next start.
  }
  bound.server.close();
}

/** The Unix socket that only its owner can use. */
export class ControlSocket {
  readonly #accept: (socket: Socket) => void;
  #bound: Bound | undefined;

  constructor(accept: (socket: Socket) => void) {
    this.#accept = accept;
  }

  get path(): string | null {
    return this.#bound?.path ?? null;
  }

  /** With `replace`, it takes the path from a process that is listening there. */
  async prepare(path: string | undefined, replace = false): Promise<PreparedChange> {
    const old = this.#bound;
    const next = old && old.path === path && isInPlace(old) ? old : await this.#bind(path, replace);
    return {
      commit: () => {
        if (next !== old) unbind(old);
        this.#bound = next;
      },
      abort: () => {
        if (next !== old) unbind(next);
        return Promise.resolve();
      },
    };
  }

  close(): void {
    unbind(this.#bound);
    this.#bound = undefined;
  }

  async #bind(path: string | undefined, replace: boolean): Promise<Bound | undefined> {
    if (path === undefined) return undefined;
    try {
      return await bind(path, replace, this.#accept);
    } catch (error) {
      const cause = CAUSES[errorCode(error)] ?? errorMessage(error);
      throw new Error(`cannot open the control socket ${path} (admin.socket): ${cause}`, { cause: error });
    }
  }
}
