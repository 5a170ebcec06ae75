import { readSync } from 'node:fs';
import type { Server, Socket } from 'node:net';
import { errorCode } from '../../base/errors.ts';

const SHARED_BYTES = 32 * 1024;
export const LARGE_BYTES = 512 * 1024;
const LARGE_BUFFERS = 16;

const scratch = Buffer.alloc(1);

interface Handle {
  readonly fd?: number;
  /** What libuv has yet to give the kernel. Unlike `writableLength`, it falls during a partial write. */
  readonly writeQueueSize?: number;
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

/**
 * Where backend sockets read into. All share one buffer, whose bytes must be copied out at once. A
 * download borrows a large one and writes straight from it.
 */
export class ReadBuffers {
  readonly shared: Buffer = Buffer.allocUnsafeSlow(SHARED_BYTES);
  readonly #spare: Buffer[] = [];
  #lent = 0;
  #outgoing = Buffer.allocUnsafeSlow(SHARED_BYTES);

  /**
   * Writes a copy of bytes that the next read will overwrite. The copy's buffer is used again unless the
   * socket still needs it, since a download would otherwise leave tens of MiB for the collector.
   */
  writeCopy(socket: Socket, bytes: Buffer): void {
    socket.write(this.#outgoing.subarray(0, bytes.copy(this.#outgoing)));
    if (socket.writableLength > 0) this.#outgoing = Buffer.allocUnsafeSlow(SHARED_BYTES);
  }

  borrow(): Buffer | undefined {
    if (this.#lent === LARGE_BUFFERS) return undefined;
    this.#lent++;
    return this.#spare.pop() ?? Buffer.allocUnsafeSlow(LARGE_BYTES);
  }

  /** Nothing may still be reading into it or writing from it. */
  giveBack(buffer: Buffer): void {
    this.#lent--;
    this.#spare.push(buffer);
  }
}
