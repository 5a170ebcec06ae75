import { setTimeout as sleep } from 'node:timers/promises';
import { errorCode } from '../base/errors.ts';
import type { Output } from './output.ts';

/** Room for the lines of several thousand connections that end at once, as in an eviction. */
const MAX_BACKLOG_BYTES = 2 * 1024 * 1024;
/** PIPE_BUF. A write of up to this size to a pipe is atomic, so lines don't mix with another process's. */
const ATOMIC_BYTES = 4096;
/** Each write on the thread pool costs a turn of the event loop, so those batches are larger. */
const THREADED_BYTES = 256 * 1024;
const FIRST_RETRY_MS = 2;
const LAST_RETRY_MS = 250;
const CLOSE_POLL_MS = 5;
const CLOSE_STALLED_MS = 300;
const CLOSE_MS = 1000;
const NEWLINE = 0x0a;

function countLines(bytes: Buffer): number {
  let lines = 0;
  for (let at = bytes.indexOf(NEWLINE); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) lines++;
  return lines;
}

/**
 * Passes whole lines to an output in order, and drops whole lines when it can't keep up. pino's own destination can't
 * do this: on a pipe that nobody reads, its sync mode blocks the event loop, and its async mode keeps the process
 * from exiting.
 */
export class Sink {
  readonly #output: Output;
  readonly #onRecovery: (lost: number) => void;
  #backlog: string[] = [];
  #backlogBytes = 0;
  /** What is left of the batch that is being written. */
  #batch: Buffer = Buffer.alloc(0);
  #batchBytes = ATOMIC_BYTES;
  #midLine = false;
  #writing = false;
  #retry: NodeJS.Timeout | undefined;
  #retryMs = FIRST_RETRY_MS;
  #written = 0;
  #lost = 0;
  #reported = 0;

  constructor(output: Output, onRecovery: (lost: number) => void) {
    this.#output = output;
    this.#onRecovery = onRecovery;
  }

  get lost(): number {
    return this.#lost;
  }

  /** Whether a write has begun and not returned. */
  get writing(): boolean {
    return this.#writing;
  }

  /** `line` ends in its only newline. */
  write(line: string): void {
    const bytes = Buffer.byteLength(line);
    if (this.#backlogBytes + bytes > MAX_BACKLOG_BYTES) {
      this.#lost++;
      return;
    }
    this.#backlog.push(line);
    this.#backlogBytes += bytes;
    if (!this.#retry) void this.#pump();
  }

  /** Gives the backlog a bounded time to get out. */
  async drain(withinMs = CLOSE_MS): Promise<void> {
    const start = performance.now();
    let progressAt = start;
    let written = this.#written;
    for (;;) {
      void this.#pump();
      if (!this.#writing && !this.#retry) return;
      const now = performance.now();
      if (this.#written > written) [written, progressAt] = [this.#written, now];
      const stalled = !this.#writing && now - progressAt > CLOSE_STALLED_MS;
      if (stalled || now - start > Math.min(withinMs, CLOSE_MS)) return;
      await sleep(CLOSE_POLL_MS);
    }
  }

  /**
   * Writes until the backlog is empty or the output is full. It is synchronous unless the output uses the thread
   * pool.
   */
  async #pump(): Promise<void> {
    if (this.#writing) return;
    this.#writing = true;
    clearTimeout(this.#retry);
    this.#retry = undefined;
    try {
      while (this.#batch.length > 0 || this.#takeBatch()) {
        const result = this.#output(this.#batch);
        if (typeof result !== 'number') this.#batchBytes = THREADED_BYTES;
        const taken = typeof result === 'number' ? result : await result;
        if (taken === 0) return this.#retryLater();
        this.#advance(taken);
      }
    } catch (error) {
      if (errorCode(error) === 'EAGAIN') this.#retryLater();
      else this.#discard();
    } finally {
      this.#writing = false;
    }
  }

  #takeBatch(): boolean {
    let count = 0;
    let total = 0;
    for (const line of this.#backlog) {
      const bytes = Buffer.byteLength(line);
      if (count > 0 && total + bytes > this.#batchBytes) break;
      count++;
      total += bytes;
    }
    if (count === 0) return false;
    this.#batch = Buffer.from(this.#backlog.splice(0, count).join(''));
    this.#backlogBytes -= total;
    return true;
  }

  #advance(taken: number): void {
    this.#midLine = this.#batch[taken - 1] !== NEWLINE;
    this.#batch = this.#batch.subarray(taken);
    this.#written += taken;
    this.#retryMs = FIRST_RETRY_MS;
    if (this.#lost === this.#reported || this.#backlogBytes > MAX_BACKLOG_BYTES / 2) return;
    const lost = this.#lost - this.#reported;
    this.#reported = this.#lost;
    this.#onRecovery(lost);
  }

  #retryLater(): void {
    this.#retry = setTimeout(() => void this.#pump(), this.#retryMs).unref();
    this.#retryMs = Math.min(this.#retryMs * 2, LAST_RETRY_MS);
  }

  /**
   * Drops the backlog after a write error. The rest of a half-written line is kept, and goes out before the next
   * line.
   */
  #discard(): void {
    const kept = this.#midLine ? this.#batch.indexOf(NEWLINE) + 1 : 0;
    this.#lost += countLines(this.#batch.subarray(kept)) + this.#backlog.length;
    this.#batch = this.#batch.subarray(0, kept);
    this.#backlog = [];
    this.#backlogBytes = 0;
  }
}
