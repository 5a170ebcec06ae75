import type { Clock } from '../base/clock.ts';

const MAX_KEYS = 1024;

/** Lets a message through at most once in a period, for each key. It keeps no timer. */
export class Throttle {
  readonly #clock: Clock;
  readonly #periodMs: number;
  /** The key that passed longest ago comes first. */
  readonly #keys = new Map<string, { passedAt: number; held: number }>();

  constructor(clock: Clock, periodMs: number) {
    this.#clock = clock;
    this.#periodMs = periodMs;
  }

  /** Gives undefined if the message must be suppressed. Otherwise gives how many were suppressed since the last one. */
  pass(key: string): number | undefined {
    const now = this.#clock.now();
    const last = this.#keys.get(key);
    if (last && now - last.passedAt < this.#periodMs) {
      last.held++;
      return undefined;
    }
    this.#keys.delete(key);
    for (const oldest of this.#keys.keys()) {
      if (this.#keys.size < MAX_KEYS) break;
      this.#keys.delete(oldest);
    }
    this.#keys.set(key, { passedAt: now, held: 0 });
    return last?.held ?? 0;
  }
}
