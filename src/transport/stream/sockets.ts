import { readSync } from 'node:fs';
import type { Server, Socket } from 'node:net';
import { errorCode } from '../../base/errors.ts';

const READ_BYTES = 32 * 1024;

const scratch = Buffer.alloc(1);

interface Handle {
  readonly fd?: number;
}

export function handleOf(socket: Socket | Server | undefined): Handle | undefined {
  return (socket as { _handle?: Handle | null } | undefined)?._handle ?? undefined;
}

/**
 * When last bytes and a reset arrive together, libuv reports a clean end and leaves the error on the
 * socket. One more read finds it. Windows has neither the descriptor nor the fault.
 */
export function errorBehindEnd(socket: Socket): string | undefined {
  const fd = handleOf(socket)?.fd ?? -1;
  if (fd < 0) return undefined;
  try {
    return readSync(fd, scratch) === 0 ? undefined : 'ECONNRESET';
  } catch (error) {
    return errorCode(error);
  }
}

export function resetSocket(socket: Socket): void {
  if (socket.destroyed) return;
  if (socket.connecting) socket.destroy();
  else if (socket.writableEnded && !socket.writableFinished && socket.writableLength === 0) {
    // libuv refuses a reset, and leaks the socket, while a shutdown is under way.
    socket.once('finish', () => socket.resetAndDestroy());
  } else socket.resetAndDestroy();
}

/** Every backend socket reads into this. A buffer for each read would leave tens of MiB for the collector. */
export const readBuffer = Buffer.allocUnsafeSlow(READ_BYTES);
let outgoing = Buffer.allocUnsafeSlow(READ_BYTES);

/** Writes bytes of `readBuffer`, which the next read will overwrite. Returns whether they have all left. */
export function writeCopy(socket: Socket, bytes: Buffer): boolean {
  socket.write(outgoing.subarray(0, bytes.copy(outgoing)));
  if (socket.writableLength === 0) return true;
  outgoing = Buffer.allocUnsafeSlow(READ_BYTES);
  return false;
}
