/** Why a client connection ended. Logs, metrics and the manual share this list. */
export const CLOSE_REASONS = {
  client_closed: 'Both sides finished cleanly, the client first.',
  backend_closed: 'Both sides finished cleanly, the master first.',
  client_reset: 'The client reset the connection, or vanished and keepalive noticed.',
  backend_reset: 'The master reset the connection, or vanished and keepalive noticed.',
  no_backend: 'No master could be dialled.',
  handshake_timeout: 'No master answered, or neither side sent a byte, within `timeouts.handshake`.',
  half_close_timeout: 'One side had finished and nothing moved for `timeouts.halfClose`.',
  idle_timeout: 'Nothing moved for `timeouts.idle`.',
  evicted_silent: 'Its master gave no sign of life for `timeouts.evict`.',
  evicted_etcd: 'Its master alone had lost etcd.',
  drained: 'Its master was unready, drained or removed for most of `timeouts.drain`.',
  shed: 'The balancer was at `maxConnections`, or out of descriptors or memory.',
  shutdown: 'The balancer stopped.',
} as const;

export type CloseReason = keyof typeof CLOSE_REASONS;
