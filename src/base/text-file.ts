import { constants } from 'node:fs';
import { open, type FileHandle } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode } from './errors.ts';

const CHUNK_BYTES = 16 * 1024;
const PIPE_DEADLINE_MS = 3000;
const PIPE_POLL_MS = 20;

function failure(code: string, message: string): Error {
  return Object.assign(new Error(message), { code });
}

function formatSize(bytes: number): string {
  if (bytes % 2 ** 20 === 0) return `${bytes / 2 ** 20} MiB`;
  return bytes % 1024 === 0 ? `${bytes / 1024} KiB` : `${bytes} bytes`;
}

async function readBounded(file: FileHandle, path: string, maxBytes: number): Promise<Buffer> {
  const deadline = performance.now() + PIPE_DEADLINE_MS;
  const chunks: Buffer[] = [];
  let total = 0;
  for (;;) {
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES);
    try {
      const { bytesRead } = await file.read(chunk, 0, CHUNK_BYTES, null);
      if (bytesRead === 0) return Buffer.concat(chunks);
      chunks.push(chunk.subarray(0, bytesRead));
      total += bytesRead;
    } catch (error) {
      if (errorCode(error) !== 'EAGAIN') throw error;
      if (performance.now() > deadline) {
        throw failure(
          'ETIMEDOUT',
          `${path} is a pipe or device that did not end within ${PIPE_DEADLINE_MS / 1000} s`,
        );
      }
      await sleep(PIPE_POLL_MS);
    }
    if (total > maxBytes)
      throw failure('EFBIG', `${path} is larger than the limit of ${formatSize(maxBytes)}`);
  }
}

const ENCODING_BY_MARK: Record<string, string> = { fffe: 'utf-16le', feff: 'utf-16be' };

/**
 * A text file in UTF-8, or in the UTF-16 that its byte-order mark names, with `\n` ending its lines. Errors
 * have a `code`: the system's, `EFBIG` past `maxBytes`, or `ETIMEDOUT` for a pipe that doesn't end.
 */
export async function readText(path: string, maxBytes: number): Promise<string> {
  // Opening a FIFO that has no writer would otherwise hold one of libuv's threads for ever.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const bytes = await readBounded(file, path, maxBytes);
    return (
      new TextDecoder(ENCODING_BY_MARK[bytes.toString('hex', 0, 2)])
        .decode(bytes)
        .replace(/^\ufeff+/, '')
        // split and join, because replace() would need 32 bytes of heap for each match.
        .split(/\r{1,2}\n|\r/)
        .join('\n')
    );
  } finally {
    await file.close();
  }
}
