import { setFlagsFromString } from 'node:v8';
import type { Clock } from '../base/clock.ts';

/**
 * Above this rate of closed connections, unoptimized JavaScript takes a quarter of the CPU, so the optimizer is
 * turned on.
 */
const CHURN = { closes: 4000, ms: 4000 };

/** Trades speed that the splice engine doesn't need for memory. Call it before other code loads. */
export function favourMemory(): void {
  // Under load, the young generation would grow by tens of MiB.
  setFlagsFromString('--semi-space-growth-factor=1');
  // In one so small, waking other threads to help costs more than the collection.
  setFlagsFromString('--no-parallel-scavenge');
  // The optimizing compilers' own code and arenas come to about 10 MiB.
  setFlagsFromString('--no-turbofan');
  setFlagsFromString('--no-maglev');
}

export function allowOptimizing(): void {
  setFlagsFromString('--turbofan');
  setFlagsFromString('--no-optimize-for-size');
}

/** Call it once start-up is over. */
export function tuneForEngine(engine: 'splice' | 'stream'): void {
  // The stream engine runs JavaScript at every read, so it needs the optimizer. The splice engine
  // collects the old generation early instead, which would otherwise gather 8 MiB of garbage.
  if (engine === 'stream') allowOptimizing();
  else setFlagsFromString('--optimize-for-size');
}

/** Returns a function to call as each connection ends. It calls `act` when they end far faster than is usual. */
export function onChurn(clock: Clock, act: () => void): () => void {
  let closes = 0;
  let since = clock.now();
  return () => {
    if (++closes < CHURN.closes) return;
    if (clock.now() - since <= CHURN.ms) act();
    closes = 0;
    since = clock.now();
  };
}
