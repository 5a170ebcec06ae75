import type { Clock } from '../base/clock.ts';
import { Throttle } from './throttle.ts';

const BURST_LINES = 1000;
const LINES_PER_SECOND = 10;
const CLIENT_PERIOD_MS = 10_000;

/**
 * Bounds how many lines clients can cause. Once half the budget is spent, each address gets one line in a period,
 * so that a flood from a few addresses doesn't hide everyone else.
 */
export class LineBudget {
  leftOut = 0;
  readonly #clock: Clock;
  readonly #clients: Throttle;
  #lines = BURST_LINES;
  #filledAt: number;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#clients = new Throttle(clock, CLIENT_PERIOD_MS);
    this.#filledAt = clock.now();
  }

  /** Whether a line about `client` may be written. If not, it is counted. */
  take(client: string): boolean {
    const now = this.#clock.now();
    this.#lines = Math.min(this.#lines + ((now - this.#filledAt) * LINES_PER_SECOND) / 1000, BURST_LINES);
    this.#filledAt = now;
    const may =
      this.#lines > BURST_LINES / 2 || (this.#lines >= 1 && this.#clients.pass(client) !== undefined);
    if (may) this.#lines--;
    else this.leftOut++;
    return may;
  }
}
