import type { CloseReason } from '../model/events.ts';

/** What a drain needs of a connection. */
export interface Drainable {
  /** It carries the output of `drain --wait`, so a drain closes it after the others. */
  closeLast: boolean;
  /** Takes it off its backend: to another if its client need never know, or else by closing it. */
  cut(reason: CloseReason): void;
  /** Whether the master spoke last, and both sides have been quiet for `pauseMs` since. Ask it repeatedly. */
  isBetweenRequests(pauseMs: number, now: number): boolean;
}

// Parts of `timeouts.drain`. The deadline is short of the whole, to allow for the time that it took to notice.
const FIRST_TURN = 0.5;
const LAST_TURN = 0.75;
/** This long after its turn, a connection that never pauses for long is closed in a short pause. */
const LONG_PAUSE_PART = 0.1;
const LAST_CHANCE = 0.9;
const DEADLINE = 0.95;

/** An HTTP/2 master acknowledges a request before it answers, so a long pause is the surer sign of none. */
export const LONG_PAUSE_MS = 300;
const SHORT_PAUSE_MS = 40;
/**
 * The extra time for a `closeLast` connection, in which `drain --wait` sees that the others have gone and prints so.
 */
const CLOSE_LAST_MS = 5000;

/** Closes one master's connections, each between two requests after its own random moment. */
export class Drain {
  readonly since: number;
  readonly #random: () => number;
  /** When each connection is due, as a fraction of `timeouts.drain`, so that a reload of that applies to this drain. */
  readonly #turns = new WeakMap<Drainable, { fromMs: number; turn: number }>();
  #seenAt: number;
  /** Leaves out the time for which it was paused. */
  #elapsedMs = 0;
  /** When it last had a connection that isn't to be closed last. */
  #othersAt: number;

  constructor(now: number, random: () => number) {
    this.since = this.#seenAt = this.#othersAt = now;
    this.#random = random;
  }

  pause(now: number): void {
    this.#seenAt = now;
  }

  advance(connections: Iterable<Drainable>, drainMs: number, now: number): void {
    this.#elapsedMs += now - this.#seenAt;
    this.#seenAt = now;
    const all = [...connections];
    if (all.some(({ closeLast }) => !closeLast)) this.#othersAt = now;
    for (const connection of all) {
      if (connection.closeLast && now - this.#othersAt < CLOSE_LAST_MS) continue;
      const known = this.#turns.get(connection);
      if (!known) {
        const turn = FIRST_TURN + (LAST_TURN - FIRST_TURN) * this.#random();
        this.#turns.set(connection, { fromMs: this.#elapsedMs, turn });
        continue;
      }
      const part = drainMs === 0 ? 1 : (this.#elapsedMs - known.fromMs) / drainMs;
      if (part < known.turn) continue;
      const pauseMs =
        part >= LAST_CHANCE ? 0 : part >= known.turn + LONG_PAUSE_PART ? SHORT_PAUSE_MS : LONG_PAUSE_MS;
      if (part >= DEADLINE || connection.isBetweenRequests(pauseMs, now)) connection.cut('drained');
    }
  }
}
