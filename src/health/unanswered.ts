import { FRESH, UNANSWERED, type Meter } from '../model/meter.ts';

/** How often the meter should be read. */
export const UNANSWERED_CHECK_MS = 250;
const WAIT_MS = 500;
/** An HTTP/2 client acknowledges what it gets, in a small frame or two and at once, and expects no answer. */
const ACK_BYTES = 80;
const ACK_MS = 400;
/**
 * If a probe shows that the master was fine, unanswered messages of that size or less are ignored for this many
 * intervals.
 */
const FALSE_ALARM_INTERVALS = 10;

/** Tells from a master's byte counters that a client has spoken and had no answer. */
export class UnansweredClients {
  readonly #meter: Meter;
  #received = 0;
  #receivedAt = -Infinity;
  /** Of the unanswered bytes, those seen so far, and those that a probe has been sent for. */
  #seen = 0;
  #probedFor = 0;
  #since: number | undefined;
  #alarmBytes = 0;
  #falseAlarm = { bytes: 0, until: -Infinity };

  constructor(meter: Meter) {
    this.#meter = meter;
  }

  /** Since when a client has waited, once that is too long. */
  poll(now: number, roundTripMs: number): number | undefined {
    const [received = 0, unanswered = 0] = [this.#meter[FRESH], this.#meter[UNANSWERED]];
    if (received !== this.#received) {
      this.#received = received;
      this.#receivedAt = now;
      this.#seen = this.#probedFor = 0;
      this.#since = undefined;
    }
    if (unanswered > this.#seen) {
      this.#seen = unanswered;
      const bytes = unanswered - this.#probedFor;
      const acknowledges = bytes <= ACK_BYTES && now - this.#receivedAt < ACK_MS;
      const harmless = bytes <= this.#falseAlarm.bytes && now < this.#falseAlarm.until;
      if (!acknowledges && !harmless) this.#since ??= now;
    }
    return now - (this.#since ?? now) >= WAIT_MS + roundTripMs ? this.#since : undefined;
  }

  /** `alarmed` is whether the probe was sent because `poll` found a waiting client. */
  probeSent(alarmed: boolean): void {
    this.#alarmBytes = alarmed ? this.#seen - this.#probedFor : 0;
    this.#probedFor = this.#seen;
    this.#since = undefined;
  }

  probeAnswered(now: number, intervalMs: number): void {
    if (this.#alarmBytes > 0)
      this.#falseAlarm = { bytes: this.#alarmBytes, until: now + intervalMs * FALSE_ALARM_INTERVALS };
  }
}
