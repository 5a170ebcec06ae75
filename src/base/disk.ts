import { SerialQueue } from './change.ts';

/**
 * A job that outlasts this many ticks means that the disk has hung. It counts timer ticks and not elapsed time, so
 * that a process that is only short of CPU doesn't blame its disk.
 */
const HUNG_TICKS = 30;
const TICK_MS = 50;

export interface Warner {
  warn(message: string): void;
}

/**
 * Runs the file operations on one folder, one at a time. If its disk hangs, that costs one of Node's four
 * file threads and no more, and nobody has to wait for it.
 */
export class Disk {
  readonly folder: string;
  readonly #logger: Warner;
  readonly #queue = new SerialQueue();
  readonly #waiters = new Set<() => void>();
  #hung = false;

  constructor(folder: string, logger: Warner) {
    this.folder = folder;
    this.#logger = logger;
  }

  get hung(): boolean {
    return this.#hung;
  }

  run<Result>(job: () => Promise<Result>): Promise<Result> {
    return this.#queue.run(async () => {
      let ticks = 0;
      const timer = setInterval(() => ++ticks === HUNG_TICKS && this.#giveUp(), TICK_MS);
      try {
        return await job();
      } finally {
        clearInterval(timer);
        this.#hung = false;
      }
    });
  }

  /** The outcome of `work`, or nothing as soon as the disk hangs. The work goes on either way. */
  waitFor<Result>(work: Promise<Result>): Promise<Result | undefined> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => resolve(undefined);
      if (this.#hung) giveUp();
      else this.#waiters.add(giveUp);
      void work.then(resolve, reject).finally(() => this.#waiters.delete(giveUp));
    });
  }

  /** Waits for the jobs so far, unless the disk hangs. */
  flush(): Promise<void> {
    return this.waitFor(this.run(() => Promise.resolve()));
  }

  #giveUp(): void {
    this.#hung = true;
    this.#logger.warn(`the disk of ${this.folder} isn't answering; carrying on without it until it does`);
    for (const giveUp of this.#waiters) giveUp();
  }
}
