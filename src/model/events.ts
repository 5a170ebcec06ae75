import type { BackendState } from './backend.ts';
import type { ReloadStatus } from './status.ts';

/** Why a client connection ended. Logs, metrics and the manual share this list. */
export const CLOSE_REASONS = {
  client_closed: 'Both sides finished cleanly, the client first.',
  backend_closed: 'Both sides finished cleanly, the master first.',
  client_reset: 'The client reset the connection, or vanished and keepalive noticed.',
  backend_reset: 'The master reset the connection, or vanished and keepalive noticed.',
  no_backend: 'No master could be dialled.',
  handshake_timeout:
    'The client sent nothing, or its master gave no sign of life, within `timeouts.handshake`.',
  half_close_timeout: 'One side had finished and nothing moved for `timeouts.halfClose`.',
  idle_timeout: 'Nothing moved for `timeouts.idle`.',
  evicted_silent: 'Its master gave no sign of life for `timeouts.evict`.',
  evicted_etcd: 'Its master alone had lost etcd.',
  drained: 'Its master was unready, drained or removed for most of `timeouts.drain`.',
  rebalanced: 'It was closed between requests, so that its client would move to another master.',
  shed: 'The balancer was at `maxConnections`, or out of descriptors or memory.',
  shed_memory: 'Buffers had used up the memory budget, and its reader had taken nothing for longest.',
  denied: 'Its client is not in `allow`.',
  client_limit: 'Its client was at `maxConnectionsPerClient`.',
  bad_proxy_header: 'It came from `acceptProxy`, and its PROXY header was missing, malformed or too long.',
  proxy_header_timeout:
    'It came from `acceptProxy`, and had no whole PROXY header within `timeouts.handshake`.',
  shutdown: 'The balancer stopped.',
} as const;

export type CloseReason = keyof typeof CLOSE_REASONS;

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
  evicted(backend: string, reason: CloseReason, connections: number, why: string): void;
  /** No backend has this name any more, so its series can go. */
  forgot(backend: string): void;
  reloaded(result: ReloadStatus): void;
}
