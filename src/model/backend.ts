/** Best first. The first two are usable; the last two are never dialled. */
export const BACKEND_STATES = [
  'ready',
  'unverified',
  'unknown',
  'unready',
  'silent',
  'down',
  'unresolved',
  'looping',
] as const;
export type BackendState = (typeof BACKEND_STATES)[number];

export function isUsable(state: BackendState): boolean {
  return state === 'ready' || state === 'unverified';
}

/** Where a backend came from. */
export type BackendSource = 'config' | 'dns' | 'kubernetes' | 'cache';

export interface BackendStatus {
  /** Unique within one status. */
  name: string;
  /** `host:port`, as configured or discovered. */
  address: string;
  /** The IP addresses behind `address`, the one in use first. */
  resolved: string[];
  source: BackendSource;
  state: BackendState;
  /** Why it is in that state, in words. */
  reason: string;
  /** When it entered that state, in ISO 8601. */
  since: string;
  /** When it stopped being usable, through every state since. Null while it is usable or has no verdict yet. */
  outSince: string | null;
  /** It was already out when the balancer started, so it may have been for longer. */
  outSinceAtLeast: boolean;
  /** When it last gave a sign of life, while it answers nothing. Its state is then `silent` or `unready`. */
  silentSince: string | null;
  drainedSince: string | null;
  removedSince: string | null;
  /** Whether a new client would get through, as far as probes and recent clients show. Null before any verdict. */
  reachable: boolean | null;
  /** Its recent connections all ended early, while another master's last. It is given fewer clients for that. */
  losesClients: boolean;
  /** New connections fail, while its regular probes and perhaps its open connections still work. */
  refusesNewConnections: boolean;
  /** What is wrong with its certificate. That puts it out only while another master's is right. */
  certificateProblem: string | null;
  /** When the certificate that it last showed a probe expires. */
  certificateExpiresAt: string | null;
  /** The host names and IP addresses in that certificate. */
  certificateNames: string[] | null;
  connections: number;
  connectionsTotal: number;
  weight: number;
  backup: boolean;
  /** By `drain: true` or `apilb drain`. */
  drained: boolean;
  /** No longer configured or discovered; kept for its open connections or as a last resort. */
  removed: boolean;
  /** Bytes sent to it and received from it, and how many of those were never copied. */
  bytes: { sent: number; received: number; spliced: number };
  /** How long its last answered probe took. */
  probeMs: number | null;
}

/** An open client connection. */
export interface ConnectionStatus {
  client: string | null;
  /** The outer balancer whose PROXY header named the client. */
  via?: string;
  backend: string | null;
  /**
   * `address` is the master's end of the backend connection. `source` is apilb's end, which the master's audit log
   * shows.
   */
  address: string | null;
  source: string | null;
  ageMs: number;
  sent: number;
  received: number;
  /** Bytes are waiting for a side that has stopped reading. */
  stalled: boolean;
}
