import { setFlagsFromString } from 'node:v8';

const OPTIMIZERS = ['turbofan', 'maglev'];

/** Trades speed that the splice engine seldom needs for memory. Call it before other code loads. */
export function favourMemory(): void {
  // Under load, the young generation would grow by tens of MiB.
  setFlagsFromString('--semi-space-growth-factor=1');
  // The optimizing compilers' own code and arenas come to about 10 MiB.
  for (const optimizer of OPTIMIZERS) setFlagsFromString(`--no-${optimizer}`);
}

/** The old generation would gather 8 MiB of garbage between collections. Left until start-up is over. */
export function collectEarly(): void {
  setFlagsFromString('--optimize-for-size');
}

/** For when JavaScript is on the hot path: at every read on the stream engine, or under churn. */
export function allowOptimizing(): void {
  setFlagsFromString('--no-optimize-for-size');
  setFlagsFromString('--turbofan');
}
