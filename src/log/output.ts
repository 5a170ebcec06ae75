import { constants, fstatSync, openSync, write, writeSync } from 'node:fs';
import { Socket } from 'node:net';
import { isatty } from 'node:tty';
import { promisify } from 'node:util';

/**
 * Writes some of `bytes` and gives the count, without ever blocking the event loop. It fails with EAGAIN if the
 * reader is only slow.
 */
export type Output = (bytes: Buffer) => number | Promise<number>;

const writeOnThreadPool = promisify(write);

/** Opens the same pipe or terminal again. O_NONBLOCK on `fd` itself would be shared with every process that has it. */
function reopen(fd: number): number | undefined {
  try {
    return openSync(`/proc/self/fd/${fd}`, constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  } catch {
    // Not Linux, or the pipe or terminal belongs to another user, as it may in a container.
    return undefined;
  }
}

function nonBlocking(fd: number): number | undefined {
  try {
    if (isatty(fd)) return reopen(fd);
    const stats = fstatSync(fd);
    if (process.platform === 'win32' || !(stats.isFIFO() || stats.isSocket())) return undefined;
    const own = stats.isFIFO() ? reopen(fd) : undefined;
    if (own !== undefined) return own;
    // Node has no fcntl, but wrapping a descriptor sets O_NONBLOCK on it until the process ends.
    new Socket({ fd, readable: false }).unref();
    return fd;
  } catch {
    return undefined;
  }
}

/** Writes without blocking where it can. O_NONBLOCK has no effect on a file, so that is written on the thread pool. */
export function openOutput(fd: number): Output {
  const direct = nonBlocking(fd);
  if (direct !== undefined) return (bytes) => writeSync(direct, bytes);
  return async (bytes) => (await writeOnThreadPool(fd, bytes)).bytesWritten;
}
