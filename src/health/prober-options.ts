import type { Clock } from '../base/clock.ts';
import type { Config } from '../config/types.ts';
import type { Situation } from './master.ts';
import type { ProbeConnection, ProbeResult } from './result.ts';
import type { Rounds } from './rounds.ts';

export interface ProberOptions {
  readonly clock: Clock;
  readonly settings: () => Pick<Config, 'healthCheck' | 'timeouts'>;
  readonly random: () => number;
  readonly newProbeConnection: () => ProbeConnection;
  /** The master among the others, now. */
  readonly situation: () => Situation;
  readonly rounds: Rounds;
  /** While its state is settled, its probes are on average at least this far apart. */
  readonly leastIntervalMs: () => number;
  /** The evidence has changed. `result` and `ms` are given when a regular probe has ended. */
  readonly observed: (result?: ProbeResult, ms?: number) => void;
}
