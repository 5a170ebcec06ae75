import { stat } from 'node:fs/promises';
import type { Clock, Timer } from '../base/clock.ts';
import type { BeforeRead } from '../config/file.ts';
import { errorCode, isShortage } from '../base/errors.ts';
import { fileStamp } from '../base/followed-file.ts';

const POLL_MS = 500;
const STILL_MS = 1000;

/** Follows the path, not the file, so a rename or a swapped symlink counts as a change. */
async function fingerprint(path: string): Promise<string | undefined> {
  try {
    return fileStamp(await stat(path));
  } catch (error) {
    return isShortage(errorCode(error)) ? undefined : errorCode(error);
  }
}

/**
 * The files and folders that the config was last read from. It polls, because inotify misses changes
 * behind bind mounts and symlinks, and a node can run out of watches.
 */
export class ConfigFiles {
  #seen = new Map<string, string | undefined>();

  /** Runs `load` and notes which files it reads, even if it fails, so that an edit which fixes one causes a reload. */
  async track<Loaded>(load: (beforeRead: BeforeRead) => Promise<Loaded>): Promise<Loaded> {
    const seen = new Map<string, string | undefined>();
    try {
      return await load(async (path) => {
        if (!seen.has(path)) seen.set(path, await fingerprint(path));
      });
    } finally {
      this.#seen = seen;
    }
  }

  /** Calls `onChange` each time that a file has changed, once none has changed for a second. */
  watch(clock: Clock, onChange: () => void): Timer {
    let changedAt: number | undefined;
    let timer: Timer | undefined;
    let cancelled = false;

    const poll = async (): Promise<void> => {
      const changed = await this.#look();
      if (cancelled) return;
      timer = clock.after(POLL_MS, () => void poll());
      if (changed) changedAt = clock.now();
      else if (changedAt !== undefined && clock.now() - changedAt >= STILL_MS) {
        changedAt = undefined;
        onChange();
      }
    };

    void poll();
    return {
      cancel() {
        cancelled = true;
        timer?.cancel();
      },
    };
  }

  async #look(): Promise<boolean> {
    const seen = this.#seen;
    let changed = false;
    for (const [path, before] of seen) {
      const current = (await fingerprint(path)) ?? before;
      changed ||= current !== before;
      seen.set(path, current);
    }
    return changed;
  }
}
