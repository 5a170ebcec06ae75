import { setFlagsFromString } from 'node:v8';

const OPTIMIZERS = ['turbofan', 'maglev'];

/** Trades speed that the splice engine doesn't need for memory. Call it before other code loads. */
export function favourMemory(): void {
  // Under load, the young generation would grow by tens of MiB.
  setFlagsFromString('--semi-space-growth-factor=1');
  // The optimizing compilers' own code and arenas come to over 10 MiB.
  for (const optimizer of OPTIMIZERS) setFlagsFromString(`--no-${optimizer}`);
}

/** For the stream engine, which runs JavaScript for every read. */
export function allowOptimizing(): void {
  setFlagsFromString('--turbofan');
}
