import type { Stats } from 'node:fs';

/** Differs once a file has been written, or its path leads to another. */
export function fileStamp({ dev, ino, size, mtimeMs, ctimeMs }: Stats): string {
  return [dev, ino, size, mtimeMs, ctimeMs].join();
}
