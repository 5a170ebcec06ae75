// HAProxy's way of managing processes: `-p FILE`, and `-sf` or `-st` with the pids to stop.
import { existsSync } from 'node:fs';
import { readFile, rm } from 'node:fs/promises';
import type { Logger } from 'pino';
import { errorCode, errorMessage } from '../base/errors.ts';
import { replaceFile } from '../base/replace-file.ts';

export interface PidFlags {
  pidFile?: string;
  /** `-sf` */
  finish?: number[];
  /** `-st` */
  terminate?: number[];
}

export class Pids {
  readonly #file: string | undefined;
  readonly #logger: Logger;
  /** The processes to stop. They get HAProxy's own stop signals, because they may be HAProxy. */
  readonly #predecessors: (readonly [number, string])[];

  constructor({ pidFile, finish = [], terminate = [] }: PidFlags, logger: Logger) {
    this.#file = pidFile;
    this.#logger = logger;
    // kind's command line has `-sf 7`, and in its container 7 is one of this process's own threads.
    const isOurs = (pid: number): boolean => pid === process.pid || existsSync(`/proc/self/task/${pid}`);
    this.#predecessors = [
      ...finish.map((pid) => [pid, 'SIGUSR1'] as const),
      ...terminate.map((pid) => [pid, 'SIGTERM'] as const),
    ].filter(([pid]) => pid > 0 && !isOurs(pid));
  }

  get replaces(): boolean {
    return this.#predecessors.length > 0;
  }

  stopPredecessors(): void {
    for (const [pid, signal] of this.#predecessors.splice(0)) {
      try {
        process.kill(pid, signal);
      } catch (error) {
        if (errorCode(error) !== 'ESRCH')
          this.#logger.warn(`can't stop process ${pid}: ${errorMessage(error)}`);
      }
    }
  }

  async write(): Promise<void> {
    try {
      if (this.#file !== undefined) await replaceFile(this.#file, `${process.pid}\n`, { shared: true });
    } catch (error) {
      this.#logger.warn(`can't write the pid file ${this.#file ?? ''}: ${errorMessage(error)}`);
    }
  }

  /** Removes the pid file, unless a successor has written its own pid there. */
  async remove(): Promise<void> {
    try {
      if (this.#file !== undefined && Number(await readFile(this.#file, 'utf8')) === process.pid)
        await rm(this.#file);
    } catch {
      // It was never written, or is gone already.
    }
  }
}
