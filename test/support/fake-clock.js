/** A Clock that moves only when told to. */
export class FakeClock {
  #now = 0;
  #timers = new Set();

  now() {
    return this.#now;
  }

  after(ms, callback) {
    const timer = { at: this.#now + Math.max(ms, 0), callback, cancel: () => this.#timers.delete(timer) };
    this.#timers.add(timer);
    return timer;
  }

  get pending() {
    return this.#timers.size;
  }

  /** Lets time pass, running each timer at its own moment. */
  advance(ms) {
    const end = this.#now + ms;
    for (;;) {
      let next;
      for (const timer of this.#timers) if (timer.at <= end && (!next || timer.at < next.at)) next = timer;
      if (!next) break;
      this.#timers.delete(next);
      this.#now = Math.max(this.#now, next.at);
      next.callback();
    }
    this.#now = end;
  }

  /** Lets time pass as if the process were stopped: timers run late, afterwards. */
  jump(ms) {
    this.#now += ms;
    this.advance(0);
  }
}
