export interface Timer {
  cancel(): void;
}

/** Monotonic time in milliseconds. Policy takes one of these, so tests can pass a fake. */
export interface Clock {
  now(): number;
  /** With `slackMs`, it may run up to that much early, along with another timer. */
  after(ms: number, callback: () => void, slackMs?: number): Timer;
}

/** The part of a routine check's period that is slack. At rest, waking up costs more CPU than the check does. */
export const ROUTINE_SLACK = 1 / 4;

/** Node's timers overflow beyond this. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** The timers with slack, and the time from which each may run. */
const flexible = new Map<() => void, number>();

export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, callback, slackMs = 0) {
    const cancel = (): void => {
      clearTimeout(timeout);
      flexible.delete(run);
    };
    const run = (): void => {
      cancel();
      callback();
    };
    const wake = (): void => {
      run();
      const now = performance.now();
      flexible.forEach((from, other) => from <= now && other());
    };
    const timeout = setTimeout(wake, Math.min(Math.ceil(ms), LONGEST_TIMER_MS));
    if (slackMs > 0) flexible.set(run, performance.now() + ms - slackMs);
    return { cancel };
  },
};

/** A timer that is later than this shows that the process has stood still. */
const LATE_MS = 50;
/** A stall's start is unknown, so this much of the gap still counts as elapsed, and only the rest is skipped. */
const LONGEST_STEP_MS = 350;

/**
 * A clock that stands still while this process does. When the balancer is stopped, swapped out or
 * starved, the masters' answers wait unread, and that time must not count against them.
 */
export class SteadyClock implements Clock {
  readonly #inner: Clock;
  /** When each pending timer is due, on the inner clock. */
  readonly #due = new Map<Timer, number>();
  #lostMs = 0;
  #seenAt: number;

  constructor(inner: Clock) {
    this.#inner = inner;
    this.#seenAt = inner.now();
  }

  now(): number {
    const now = this.#inner.now();
    const stepMs = now - this.#seenAt;
    if (stepMs > LONGEST_STEP_MS && this.#isLate(now)) this.#lostMs += stepMs - LONGEST_STEP_MS;
    this.#seenAt = now;
    return now - this.#lostMs;
  }

  after(ms: number, callback: () => void, slackMs = 0): Timer {
    const dueAt = this.now() + ms;
    const wait = (leftMs: number): Timer => {
      const inner = this.#inner.after(leftMs, fire, slackMs);
      this.#due.set(inner, this.#seenAt + leftMs);
      return inner;
    };
    const fire = (): void => {
      const leftMs = dueAt - this.now();
      this.#due.delete(timer);
      if (leftMs > slackMs + 1) timer = wait(leftMs);
      else callback();
    };
    let timer = wait(ms);
    return {
      cancel: () => {
        this.#due.delete(timer);
        timer.cancel();
      },
    };
  }

  #isLate(now: number): boolean {
    for (const dueAt of this.#due.values()) if (now - dueAt > LATE_MS) return true;
    return false;
  }
}

/** Visits each of its items once a period, on one timer that runs only while it has any. */
export class Sweeper<Item> {
  readonly #clock: Clock;
  readonly #periodMs: () => number;
  readonly #visit: (item: Item, now: number) => void;
  readonly #items = new Set<Item>();
  #timer: Timer | undefined;

  constructor(clock: Clock, periodMs: () => number, visit: (item: Item, now: number) => void) {
    this.#clock = clock;
    this.#periodMs = periodMs;
    this.#visit = visit;
  }

  add(item: Item): void {
    this.#items.add(item);
    this.#schedule();
  }

  delete(item: Item): void {
    this.#items.delete(item);
  }

  close(): void {
    this.#timer?.cancel();
  }

  #schedule(): void {
    this.#timer ??= this.#clock.after(this.#periodMs(), () => {
      const now = this.#clock.now();
      for (const item of this.#items) this.#visit(item, now);
      this.#timer = undefined;
      if (this.#items.size > 0) this.#schedule();
    });
  }
}
