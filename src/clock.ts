export interface Timer {
  cancel(): void;
}

/** Monotonic time in milliseconds. Policy takes one of these, so tests can pass a fake. */
export interface Clock {
  now(): number;
  after(ms: number, callback: () => void): Timer;
}
