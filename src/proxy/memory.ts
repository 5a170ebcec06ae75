import type { Logger } from 'pino';
import type { Clock, Timer } from '../base/clock.ts';
import { Throttle } from '../log/throttle.ts';
import type { MemoryStatus } from '../model/meter.ts';
import { STALLED_MS, type Flow, type Gauge } from '../transport/transport.ts';
import { memoryLimit, residentBytes } from './limits.ts';
import { LEAST_HELD_BYTES, decide, isStalled, thresholds } from './memory-policy.ts';
import type { Holding, Thresholds } from './memory-policy.ts';

const MIB = 1024 * 1024;
/** Between measurements: while buffers are short, while any flow moves, while all are stalled, and otherwise. */
const URGENT_MS = 20;
const BUSY_MS = 100;
const STILL_MS = 250;
const IDLE_MS = 1000;
/** Measuring takes no more than one part in this many of the time, however many sockets the host has. */
const REST = 10;
const URGENT_REST = 2;
/** Under a smaller limit, the stream engine's downloads wait for measurements. */
const AMPLE_LIMIT_BYTES = 4 * MIB;
/** This often, the limit is read again and even the smallest writes are looked at. */
const THOROUGH_MS = 4000;
/** The next measurement comes at the latest when buffers have grown by this part of the free room. */
const ALARM_SHARE = 1 / 4;
const LEAST_ALARM_BYTES = MIB;
/** With the two thorough measurements that it takes to notice and to act, this makes keepalive's 50 s. */
const UNANSWERED_MS = 40_000;
/** Pauses are forgotten after this long without one. */
const PAUSE_MEMORY_MS = 30_000;
/** A client's kernel takes nearly this much, in several steps, though the client never reads. */
const UNREAD_BYTES = 192 * 1024;
const WARNING_INTERVAL_MS = 10_000;

export interface ProcessMemory {
  limitBytes(): number;
  residentBytes(): number;
}

const THIS_PROCESS: ProcessMemory = {
  limitBytes: memoryLimit,
  residentBytes,
};

/** A flow's measurements over time. */
class History implements Holding {
  readonly flow: Flow;
  bytes = 0;
  sending = 0;
  receiveBuffer = 0;
  sendBuffer = 0;
  waitedMs = 0;
  pauseMs = 0;
  seenAt: number;
  /** The last time that its reader's host was known to be there. */
  answeredAt: number;
  #delivered: number;
  #movedAt: number;
  #pausedAt = 0;

  constructor(flow: Flow, now: number) {
    this.flow = flow;
    this.#delivered = flow.delivered;
    this.seenAt = this.answeredAt = this.#movedAt = now;
  }

  get hasRead(): boolean {
    return this.#delivered > UNREAD_BYTES;
  }

  update(now: number): void {
    const { bytes, sending, receiveBuffer, sendBuffer, blocked, delivered, unanswered } = this.flow;
    const moved = delivered !== this.#delivered;
    this.#delivered = delivered;
    if (moved && this.hasRead && this.waitedMs > 0) {
      this.pauseMs = this.waitedMs + (now - this.#pausedAt > PAUSE_MEMORY_MS ? 0 : this.pauseMs);
      this.#pausedAt = now;
    }
    if (moved || !blocked) this.#movedAt = now;
    if (moved || !unanswered) this.answeredAt = now;
    this.bytes = bytes;
    this.sending = sending;
    this.receiveBuffer = receiveBuffer;
    this.sendBuffer = sendBuffer;
    this.waitedMs = now - this.#movedAt;
    this.seenAt = now;
  }
}

/**
 * Measures what an engine's connections hold in the kernel, and carries out the policy's decisions. It
 * also ends those whose reader has vanished, which keepalive doesn't notice while bytes are queued.
 */
export class MemoryBudget {
  readonly #gauge: Gauge;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #process: ProcessMemory;
  readonly #warnings: Throttle;
  readonly #histories = new Map<Flow, History>();
  #limitBytes = Infinity;
  #residentBytes = 0;
  #thresholds: Thresholds = thresholds(Infinity, 0, 0);
  #usedBytes = 0;
  #thoroughAt = -Infinity;
  #shed = 0;
  #reported = 0;
  #lastShedAt: string | null = null;
  #timer: Timer | undefined;
  #closed = false;

  constructor(gauge: Gauge, clock: Clock, logger: Logger, memory: ProcessMemory = THIS_PROCESS) {
    this.#gauge = gauge;
    this.#clock = clock;
    this.#logger = logger;
    this.#process = memory;
    this.#warnings = new Throttle(clock, WARNING_INTERVAL_MS);
    this.#check();
  }

  status(): MemoryStatus {
    const stalled = [...this.#histories.values()]
      .filter((each) => isStalled(each))
      .map(({ flow }) => flow.owner);
    return {
      limitBytes: this.#limitBytes === Infinity ? null : this.#limitBytes,
      budgetBytes: this.#thresholds.budgetBytes,
      usedBytes: this.#usedBytes,
      stalled: new Set(stalled.filter(Boolean)).size,
      shed: this.#shed,
      lastShedAt: this.#lastShedAt,
    };
  }

  close(): void {
    this.#closed = true;
    this.#timer?.cancel();
  }

  readonly #check = (): void => {
    if (this.#closed) return;
    this.#timer?.cancel();
    const now = this.#clock.now();
    const thorough = now - this.#thoroughAt >= THOROUGH_MS;
    if (thorough) this.#thoroughAt = now;
    const histories = this.#measure(now, thorough);
    if (thorough || histories.length > 0) this.#updateThresholds(thorough);

    const { shed, usedBytes, limitBytes, promisedBytes } = decide(histories, this.#thresholds);
    this.#usedBytes = usedBytes;
    for (const { flow } of shed) this.#reclaim(flow);
    for (const { flow, seenAt, answeredAt } of histories)
      if (seenAt - answeredAt >= UNANSWERED_MS) flow.owner?.broke(flow.reader);
    this.#gauge.limit(limitBytes);

    // With no limit there is no kill to forestall, so measuring needn't hurry as the room runs out.
    const { budgetBytes, brinkBytes } = this.#thresholds;
    const alarmBytes =
      this.#limitBytes === Infinity ? budgetBytes : (brinkBytes - promisedBytes) * ALARM_SHARE;
    this.#gauge.setAlarm(Math.max(alarmBytes, LEAST_ALARM_BYTES), this.#check);
    const busy = histories.some((history) => !isStalled(history));
    const tookMs = this.#clock.now() - now;
    const restMs =
      busy && limitBytes < AMPLE_LIMIT_BYTES
        ? Math.max(URGENT_MS, tookMs * URGENT_REST)
        : Math.max(busy ? BUSY_MS : histories.length > 0 ? STILL_MS : IDLE_MS, tookMs * REST);
    this.#timer = this.#clock.after(Math.min(restMs, IDLE_MS), this.#check);
  };

  /** A download that is found empty still counts for a moment, as it may be between two bursts. */
  #measure(now: number, thorough: boolean): History[] {
    const measured = new Set(this.#gauge.measure(thorough ? 1 : LEAST_HELD_BYTES));
    for (const flow of measured)
      if (!this.#histories.has(flow)) this.#histories.set(flow, new History(flow, now));
    const current: History[] = [];
    for (const [flow, history] of this.#histories) {
      if (measured.has(flow)) history.update(now);
      else history.bytes = history.sending = history.waitedMs = 0;
      const recent = flow.owner !== undefined && now - history.seenAt < STALLED_MS;
      if (recent && (history.hasRead || measured.has(flow))) current.push(history);
      else if (!recent && (thorough || !flow.owner)) this.#histories.delete(flow);
    }
    return current;
  }

  #updateThresholds(thorough: boolean): void {
    try {
      // With no descriptor free the first throws, where the second would say that there is no limit.
      if (this.#limitBytes !== Infinity) this.#residentBytes = this.#process.residentBytes();
      if (thorough) this.#limitBytes = this.#process.limitBytes();
      if (this.#limitBytes !== Infinity) this.#residentBytes ||= this.#process.residentBytes();
    } catch {
      return;
    }
    this.#thresholds = thresholds(this.#limitBytes, this.#residentBytes, this.#gauge.links);
  }

  #reclaim({ owner }: Flow): void {
    if (!owner) return;
    owner.shed();
    this.#shed++;
    this.#lastShedAt = new Date().toISOString();
    if (this.#warnings.pass('shed') === undefined) return;
    const budget = Math.round(this.#thresholds.budgetBytes / MIB);
    this.#logger.warn(
      { reason: 'shed_memory', connections: this.#shed - this.#reported },
      `resetting stalled connections: buffers have used up the memory budget of ${budget} MiB`,
    );
    this.#reported = this.#shed;
  }
}
