import type { CloseReason } from './proxy/close-reasons.ts';
import type { BackendState, ReloadStatus } from './status.ts';

/** Why a connection left one backend for another. The last two send a ClientHello again. */
export type RetryCause = 'dial_failed' | 'dial_slow' | 'closed' | 'quiet';

/** What the balancer tells its metrics and its page. `backend` is always a backend's name. */
export interface Observer {
  /** Called for every connection, so it must be cheap. */
  dialled(backend: string, ms: number): void;
  /** Called for every connection, so it must be cheap. `backend` is '' if it never had one. */
  closed(backend: string, reason: CloseReason): void;
  retried(backend: string, cause: RetryCause): void;
  probed(backend: string, ms: number, ok: boolean): void;
  stateChanged(backend: string, from: BackendState, to: BackendState, reason: string): void;
  /** Its open connections were reset. */
  evicted(backend: string, reason: CloseReason, connections: number): void;
  /** No backend has this name any more, so its series can go. */
  forgot(backend: string): void;
  reloaded(result: ReloadStatus): void;
}
