import type { Logger } from 'pino';
import { ROUTINE_SLACK, type Clock, type Timer } from '../base/clock.ts';
import { Throttle } from '../log/throttle.ts';
import type { MemoryStatus } from '../model/meter.ts';
import {
  KERNEL_BYTES_PER_LINK,
  STALLED_MS,
  type Engine,
  type Flow,
  type GrantPool,
} from '../transport/transport.ts';
import { memoryUse, type MemoryUse } from './cgroup.ts';

const KIB = 1024;
const MIB = 1024 * KIB;
/** The budget for buffers that count against no limit. */
const DEFAULT_BUDGET_BYTES = 512 * MIB;
/** Of the limit. It covers page tables, and what changes between two checks. */
const HEADROOM_SHARE = 1 / 8;
export const LEAST_BUDGET_BYTES = 8 * MIB;
/** Of the budget. The rest is for a crowd that arrives while paused readers hold the pool. */
const POOL_SHARE = 0.8;

/** Between checks: while buffers hold more than the pool, while much of it is granted, and while any is. */
const FULL_MS = 20;
const BUSY_MS = 100;
const CALM_MS = 1000;
const BUSY_SHARE = 1 / 4;
/** Between looks for readers that have vanished, and between checks while nothing is granted. */
const SURVEY_MS = 4000;
/**
 * With the two surveys that it takes to notice and to act, a vanished reader is reset after about 50 s, as by
 * keepalive.
 */
const UNANSWERED_MS = 40_000;
/** A slow reader's socket asks for more only in large steps, so it may be reading all through a wait this long. */
const READING_MS = 2000;
const WARNING_INTERVAL_MS = 10_000;

function budgetFor(use: MemoryUse | undefined, links: number): number {
  if (!use) return DEFAULT_BUDGET_BYTES;
  const bytes = use.leftBytes - use.limitBytes * HEADROOM_SHARE - links * KERNEL_BYTES_PER_LINK;
  return Math.max(Math.round(bytes), LEAST_BUDGET_BYTES);
}

const idleMs = ({ waitedMs, hasRead }: Flow): number => waitedMs - (hasRead ? READING_MS : 0);

const totalBytes = (flows: readonly Flow[]): number => flows.reduce((sum, { bytes }) => sum + bytes, 0);

/**
 * Keeps an engine's pool of grants within what the memory limit leaves, and resets connections if their
 * buffers pass that all the same. It also ends those whose reader has vanished, which keepalive doesn't
 * notice while bytes are queued.
 */
export class MemoryBudget {
  readonly #grants: GrantPool | undefined;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #readUse: () => MemoryUse | undefined;
  readonly #warnings: Throttle;
  #use: MemoryUse | undefined;
  #held = { usedBytes: 0, stalled: 0 };
  #heldAt = -Infinity;
  #unansweredSince = new Map<Flow['link'], number>();
  #surveyedAt = -Infinity;
  #shed = 0;
  #reported = 0;
  #lastShedAt: string | null = null;
  #timer: Timer | undefined;
  #closed = false;

  constructor({ grants }: Pick<Engine, 'grants'>, clock: Clock, logger: Logger, readUse = memoryUse) {
    this.#grants = grants;
    this.#clock = clock;
    this.#logger = logger;
    this.#readUse = readUse;
    this.#warnings = new Throttle(clock, WARNING_INTERVAL_MS);
    this.#updateUse();
    this.#check();
  }

  get #budgetBytes(): number {
    return this.#grants ? budgetFor(this.#use, this.#grants.links) : 0;
  }

  status(): MemoryStatus {
    // Every /readyz asks, and measuring a crowd takes milliseconds.
    const now = this.#clock.now();
    if (this.#grants && !this.#closed && now - this.#heldAt >= CALM_MS) {
      const flows = this.#grants.measure();
      const stalled = new Set(flows.filter(({ waitedMs }) => waitedMs >= STALLED_MS).map(({ link }) => link));
      this.#held = { usedBytes: totalBytes(flows), stalled: stalled.size };
      this.#heldAt = now;
      this.#updateUse();
    }
    return {
      limitBytes: this.#use?.limitBytes ?? null,
      budgetBytes: this.#budgetBytes,
      ...this.#held,
      shed: this.#shed,
      lastShedAt: this.#lastShedAt,
    };
  }

  close(): void {
    this.#closed = true;
    this.#timer?.cancel();
  }

  readonly #check = (): void => {
    const grants = this.#grants;
    if (this.#closed || !grants) return;
    this.#timer?.cancel();
    const now = this.#clock.now();
    const fresh = this.#updateUse();
    const use = this.#use;
    if (fresh && use && use.socketBytes > this.#budgetBytes)
      this.#shedBytes(grants.measure(), use.socketBytes - this.#budgetBytes);

    // A socket that has gone to a successor stays charged to this cgroup, so it frees nothing for the others.
    const poolBytes = budgetFor(use, grants.links + grants.handedOver) * POOL_SHARE;
    // After the resets, so that growth is counted from what they leave.
    const grantedBytes = grants.resize(poolBytes, this.#check);
    if (grantedBytes === 0 || now - this.#surveyedAt >= SURVEY_MS) this.#survey(grants.measure(), now);
    const restMs = grantedBytes > poolBytes * BUSY_SHARE ? BUSY_MS : grantedBytes > 0 ? CALM_MS : SURVEY_MS;
    const nextMs = (use?.socketBytes ?? 0) > poolBytes ? FULL_MS : restMs;
    const next = nextMs === SURVEY_MS ? this.#rest : this.#check;
    this.#timer = this.#clock.after(nextMs, next, nextMs * ROUTINE_SLACK);
  };

  /** Reading the cgroup is the costly part of a check, and can wait while no buffer holds anything. */
  readonly #rest = (): void => {
    if (this.#grants?.measure().length) return this.#check();
    this.#unansweredSince.clear();
    this.#timer = this.#clock.after(SURVEY_MS, this.#rest, SURVEY_MS * ROUTINE_SLACK);
  };

  /** Returns false if the cgroup can't be read, as when no descriptor is free. The last reading then stays in use. */
  #updateUse(): boolean {
    try {
      this.#use = this.#readUse();
      return true;
    } catch {
      return false;
    }
  }

  #survey(flows: Flow[], now: number): void {
    this.#surveyedAt = now;
    const earlier = this.#unansweredSince;
    this.#unansweredSince = new Map();
    for (const { link, reader, unanswered, waitedMs } of flows) {
      if (!unanswered) continue;
      const since = Math.max(earlier.get(link) ?? now, now - waitedMs);
      if (now - since >= UNANSWERED_MS) link.events?.broke(reader);
      else this.#unansweredSince.set(link, since);
    }
    // Buffers that no limit counts still take the node's memory.
    this.#shedBytes(flows, totalBytes(flows) - Math.max(this.#budgetBytes, DEFAULT_BUDGET_BYTES));
  }

  /**
   * Resets connections to free `excessBytes`, as a last resort. The one whose reader has been idle longest goes
   * first.
   */
  #shedBytes(flows: Flow[], excessBytes: number): void {
    if (excessBytes <= 0) return;
    const waiting = flows.filter(({ waitedMs }) => waitedMs > 0);
    for (const { link, bytes } of waiting.sort((a, b) => idleMs(b) - idleMs(a))) {
      if (excessBytes <= 0) break;
      excessBytes -= bytes;
      if (!link.events) continue;
      link.events.shed();
      this.#shed++;
      this.#lastShedAt = new Date().toISOString();
    }
    if (this.#shed === this.#reported || this.#warnings.pass('shed') === undefined) return;
    this.#logger.warn(
      { reason: 'shed_memory', connections: this.#shed - this.#reported },
      `resetting stalled connections: buffers have used up the memory budget of ${Math.round(this.#budgetBytes / MIB)} MiB`,
    );
    this.#reported = this.#shed;
  }
}
