import { STALLED_MS } from '../transport/transport.ts';

const KIB = 1024;
const MIB = 1024 * KIB;

/** The budget where no cgroup sets a limit. */
const DEFAULT_BUDGET_BYTES = 256 * MIB;
/** Of the limit, leaving the rest for page tables and other kernel memory that isn't measured. */
const USABLE_SHARE = 15 / 16;
/** Two sockets and their epoll entries. */
const KERNEL_BYTES_PER_LINK = 6 * KIB;
const LEAST_ROOM_BYTES = 8 * MIB;
/** Of the room. What is above the last leaves time to measure and act. */
const BUDGET_SHARE = 0.45;
const CEILING_SHARE = 0.7;
const BRINK_SHARE = 0.85;

/** A flow that holds less is never worth shedding. */
export const LEAST_HELD_BYTES = 16 * KIB;
/** Linux's first size for a receive buffer. It fits two of loopback's segments. */
const LEAST_LIMIT_BYTES = 128 * KIB;
const LARGEST_LIMIT_BYTES = 1024 * MIB;
/** Of the ceiling. A slow reader keeps its buffer full, so one that is alone mustn't take it all. */
const LARGEST_SHARE = 1 / 3;
/** Room is kept for a moving flow's buffers to grow this many times over. */
const GROWTH = 2;
/** A slow reader takes bytes in steps. It counts as moving for this many times its pauses so far. */
const PATIENCE = 3;
const LONGEST_PATIENCE_MS = 20_000;
/** Under the ceiling, a busy client has at least this long to begin reading. */
const FIRST_READ_MS = 125;

export interface Thresholds {
  /** Above it, stalled flows are shed. */
  readonly budgetBytes: number;
  /** Buffers are limited so that they would hold this much if all of them filled. */
  readonly ceilingBytes: number;
  /** From the ceiling to here, the wait for a blocked flow to count as stalled falls to nothing. */
  readonly brinkBytes: number;
}

export function thresholds(limitBytes: number, residentBytes: number, links: number): Thresholds {
  const leftBytes = limitBytes * USABLE_SHARE - residentBytes - links * KERNEL_BYTES_PER_LINK;
  const roomBytes =
    limitBytes === Infinity ? DEFAULT_BUDGET_BYTES / BUDGET_SHARE : Math.max(leftBytes, LEAST_ROOM_BYTES);
  return {
    budgetBytes: Math.round(roomBytes * BUDGET_SHARE),
    ceilingBytes: roomBytes * CEILING_SHARE,
    brinkBytes: roomBytes * BRINK_SHARE,
  };
}

/** What is known of one direction of a connection. */
export interface Holding {
  readonly bytes: number;
  readonly sending: number;
  readonly receiveBuffer: number;
  readonly sendBuffer: number;
  /** How long it has been blocked, with its reader taking nothing. */
  readonly waitedMs: number;
  /** Its recent waits that ended with the reader taking more, added up. */
  readonly pauseMs: number;
  /** Whether its reader has taken more than a new socket holds by itself. */
  readonly hasRead: boolean;
}

export interface Decision<Flow> {
  readonly shed: Flow[];
  /** After the shedding. */
  readonly usedBytes: number;
  /** For each receive buffer and each send queue. */
  readonly limitBytes: number;
  /** What the flows could come to hold under that limit. */
  readonly promisedBytes: number;
}

export function isStalled({ bytes, waitedMs, pauseMs }: Holding, afterMs = STALLED_MS): boolean {
  return bytes >= LEAST_HELD_BYTES && waitedMs > afterMs + Math.min(pauseMs * PATIENCE, LONGEST_PATIENCE_MS);
}

function promised(flows: readonly Holding[], limitBytes: number): number {
  let total = 0;
  for (const flow of flows) {
    const growth = isStalled(flow) ? 0 : flow.waitedMs > 0 ? 1 : GROWTH;
    total += Math.max(flow.bytes - flow.sending, Math.min(flow.receiveBuffer * growth, limitBytes));
    total += Math.max(flow.sending, Math.min(flow.sendBuffer * growth, limitBytes));
  }
  return total;
}

/** Which flows to shed, and how large the others' buffers may be. */
export function decide<Flow extends Holding>(
  flows: readonly Flow[],
  { budgetBytes, ceilingBytes, brinkBytes }: Thresholds,
): Decision<Flow> {
  let usedBytes = flows.reduce((sum, { bytes }) => sum + bytes, 0);
  const shed = new Set<Flow>();
  const largestFirst = usedBytes > budgetBytes ? flows.toSorted((a, b) => b.bytes - a.bytes) : [];
  const shedDownTo = (allowedBytes: number, afterMs: number, candidates: readonly Flow[]): void => {
    for (const flow of candidates) {
      if (usedBytes <= allowedBytes) break;
      if (shed.has(flow) || !isStalled(flow, afterMs)) continue;
      shed.add(flow);
      usedBytes -= flow.bytes;
    }
  };
  // Those that have waited the longest go first, so a wait is cut no shorter than it must be.
  shedDownTo(budgetBytes, STALLED_MS, largestFirst);
  const unread = largestFirst.filter(({ hasRead }) => !hasRead);
  for (let afterMs = STALLED_MS / 2; afterMs >= FIRST_READ_MS; afterMs /= 2)
    shedDownTo(ceilingBytes - ((ceilingBytes - budgetBytes) * afterMs) / STALLED_MS, afterMs, unread);
  for (let afterMs = STALLED_MS / 2; afterMs >= 1; afterMs /= 2)
    shedDownTo(brinkBytes - ((brinkBytes - ceilingBytes) * afterMs) / STALLED_MS, afterMs, largestFirst);

  // The limit moves in steps, since each change costs system calls for every flow.
  const stopped = flows.filter((flow) => !shed.has(flow) && isStalled(flow, 0));
  const moving = flows.filter((flow) => !isStalled(flow, 0));
  const reserveBytes = (brinkBytes - ceilingBytes) / 2;
  const largest = Math.min(ceilingBytes * LARGEST_SHARE, LARGEST_LIMIT_BYTES);
  let step = Math.floor(2 * Math.log2(largest / LEAST_LIMIT_BYTES));
  for (; ; step--) {
    const limitBytes = Math.round(LEAST_LIMIT_BYTES * Math.SQRT2 ** step);
    const [stoppedBytes, movingBytes] = [promised(stopped, limitBytes), promised(moving, limitBytes)];
    if (step <= 0 || movingBytes <= Math.max(ceilingBytes - stoppedBytes, reserveBytes))
      return { shed: [...shed], usedBytes, limitBytes, promisedBytes: stoppedBytes + movingBytes };
  }
}
