// What all the nodes' probes cost one master, as under "What probing costs" in docs/failover.md.
export const DEFAULT_INTERVAL_MS = 1000;
export const BUDGET_CORES = 1;

/** An apiserver's CPU time for a probe on a kept connection, and on a new one. */
const [KEPT_MS, FRESH_MS] = [0.783, 5.16];
/** The mean time between a node's fresh probes, whatever its interval. */
const FRESH_GAP_MS = 52_500;
/** Jitter shortens the mean interval to this part. */
const JITTERED = 0.9;
/** An apiserver closes a connection that is idle for 90 s, which would make every probe a fresh one. */
const LONGEST_MS = 60_000;

/** The cores that one node's probes cost one master. */
export function coresAt(intervalMs: number): number {
  return KEPT_MS / (intervalMs * JITTERED) + FRESH_MS / FRESH_GAP_MS;
}

/** The shortest interval of the workers that keeps within the budget. Masters keep the default, for their schedulers. */
export function leastIntervalMs(workers: number, masters: number): number {
  const left = BUDGET_CORES - masters * coresAt(DEFAULT_INTERVAL_MS) - workers * coresAt(Infinity);
  return left > 0 ? Math.min((workers * KEPT_MS) / JITTERED / left, LONGEST_MS) : LONGEST_MS;
}

/** In whole seconds, so that it seldom changes as a cluster grows. */
export function roundedUp(intervalMs: number): number {
  return Math.max(Math.ceil(intervalMs / 1000), 1) * 1000;
}
