import { stat } from 'node:fs/promises';
import type { Clock, Timer } from '../clock.ts';
import { errorCode, isShortage } from '../errors.ts';

const POLL_MS = 500;
const STILL_MS = 1000;

/** Follows the path, not the file, so a rename or a swapped symlink counts as a change. */
export async function fingerprint(path: string): Promise<string> {
  try {
    const { dev, ino, size, mtimeMs, ctimeMs } = await stat(path);
    return [dev, ino, size, mtimeMs, ctimeMs].join();
  } catch (error) {
    return isShortage(errorCode(error)) ? '' : errorCode(error);
  }
}

/**
 * Calls `onChange` once the file has differed from `seen` and then stood still for a second. It
 * polls, because inotify misses changes behind bind mounts and symlinks, and a node can run out of watches.
 */
export function watchFile(path: string, seen: string, clock: Clock, onChange: () => void): Timer {
  let changedAt: number | undefined;
  let timer: Timer | undefined;
  let cancelled = false;

  async function poll(): Promise<void> {
    const current = (await fingerprint(path)) || seen;
    if (cancelled) return;
    timer = clock.after(POLL_MS, () => void poll());
    if (current !== seen) {
      seen = current;
      changedAt = clock.now();
    } else if (changedAt !== undefined && clock.now() - changedAt >= STILL_MS) {
      changedAt = undefined;
      onChange();
    }
  }

  void poll();
  return {
    cancel() {
      cancelled = true;
      timer?.cancel();
    },
  };
}
