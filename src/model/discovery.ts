export const DISCOVERY_SOURCES = ['kubernetes', 'dns'] as const;
export type DiscoverySource = (typeof DISCOVERY_SOURCES)[number];

/** How one source of masters is doing. It is `ok` until an attempt to read its list fails. */
export interface DiscoveryStatus {
  source: DiscoverySource;
  ok: boolean;
  /** Why the latest attempt failed. */
  error: string | null;
  /** When `ok` last changed, in ISO 8601. */
  since: string;
}

/** A master's name whose latest look-up failed. */
export interface UnresolvedName {
  name: string;
  error: string;
  /** The addresses that it had before, which stay in use. Empty if it has had none since the start. */
  addresses: string[];
}
