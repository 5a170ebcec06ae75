// The masters, as the rules in this folder see them. The pool's backends and connections fit these.
import type { Config } from '../config/types.ts';
import type { BackendState } from '../model/backend.ts';
import type { Health } from './health.ts';

export interface OpenConnection {
  readonly startedAt: number;
  /** How long ago each side last spoke. Nothing until the master has answered. */
  quietMs(): { readonly client: number; readonly backend: number } | undefined;
}

export interface Master {
  readonly health: Health;
  readonly state: BackendState;
  readonly usable: boolean;
  readonly dialable: boolean;
  readonly drained: boolean;
  readonly standing: 'current' | 'fallback' | 'removed';
  readonly member: { readonly backup: boolean };
  /** The same master answers nothing in the default service. */
  readonly silentElsewhere: boolean;
  readonly connections: ReadonlySet<OpenConnection>;
  /** Set while its open connections should move elsewhere. */
  readonly drain: { readonly since: number } | undefined;
}

/** One master among the others, at one moment. */
export interface Situation {
  readonly master: Master;
  readonly masters: readonly Master[];
  readonly settings: Pick<Config, 'healthCheck' | 'timeouts'>;
  /** Whether the masters are apiservers, and not another port of theirs. */
  readonly apiservers: boolean;
  readonly now: number;
}
