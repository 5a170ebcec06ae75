/** Byte counters that an engine adds to as bytes move. Many links share one. */
export type Meter = Float64Array;
export const SENT = 0;
export const RECEIVED = 1;
export const SPLICED = 2;
/** `RECEIVED`, less the bytes that had waited behind a slow client, which say nothing of the master now. */
export const FRESH = 3;
/** Bytes sent since the last fresh one was received. */
export const UNANSWERED = 4;
export const createMeter = (): Meter => new Float64Array(5);

export interface MemoryStatus {
  /** The cgroup's limit. */
  readonly limitBytes: number | null;
  /** What socket buffers and pipes may hold. 0 with the stream engine, which has no budget. */
  readonly budgetBytes: number;
  readonly usedBytes: number;
  /** Connections that hold buffers for a reader that isn't taking them. */
  readonly stalled: number;
  /** Connections reset for memory since the start. */
  readonly shed: number;
  readonly lastShedAt: string | null;
}
