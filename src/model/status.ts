import type { BackendStatus } from './backend.ts';
import type { ClientAddressStatus } from './client-address.ts';
import type { CredentialsStatus } from './credentials.ts';
import type { DiscoveryStatus, UnresolvedName } from './discovery.ts';
import type { MemoryStatus } from './meter.ts';

export interface ReloadStatus {
  ok: boolean;
  /** ISO 8601. */
  at: string;
  /** One line for each setting that changed. */
  changes: string[];
  /** Why it failed. The previous config then stays wholly in force. */
  error: string | null;
}

/** What `apilb drain` has ordered. */
export interface DrainStatus {
  name: string;
  /** ISO 8601. */
  since: string;
  /** When it ends by itself, if it does. */
  until: string | null;
}

export interface ServiceStatus {
  name: string;
  /** Whether it is listening and some backend is usable. */
  ready: boolean;
  /** The addresses that are bound, with their real ports. */
  listen: string[];
  connections: number;
  /** The limit in force, which may be below the configured one. */
  maxConnections: number;
  /** Why new clients are being turned away, if they are. */
  turningAway: string | null;
  backends: BackendStatus[];
  drains: DrainStatus[];
  credentials: CredentialsStatus;
}

/** Another process on the same state directory, which takes over if this one stops. */
export interface StandbyStatus {
  /** In its own PID namespace. */
  pid: number;
  version: string;
  /** ISO 8601. */
  startedAt: string;
  reason: string | null;
}

/** Another process, which has yet to pass all its connections to this one. */
export interface HandoverStatus extends Omit<StandbyStatus, 'reason'> {
  /** How many it still holds. Null if its version doesn't say. */
  connections: number | null;
}

/** An address that clients were using when a reload or a takeover closed it. */
export interface AbandonedAddress {
  address: string;
  /** ISO 8601. */
  at: string;
}

/** The fields of `ServiceStatus` are those of the default service alone. */
export interface Status extends Omit<ServiceStatus, 'name'> {
  version: string;
  engine: 'splice' | 'stream';
  /** Why the splice engine isn't in use although `engine` is `auto`. */
  engineFallback: string | null;
  /** Why the splice engine has had to copy downloads lately. */
  spliceDegraded: string | null;
  /** ISO 8601. */
  startedAt: string;
  pid: number;
  /**
   * `waiting`: an address of `listen` is another program's. `handing-over`: another apilb serves, and this
   * one still holds connections. `standby`: the same, with none left.
   */
  phase: 'serving' | 'waiting' | 'handing-over' | 'standby' | 'stopping';
  /** Why it is waiting, handing over or standing by. */
  phaseReason: string | null;
  /** The configured addresses that it couldn't bind yet. */
  waitingFor: string[];
  /** The other processes that stand by and hold no connection. */
  standbys: StandbyStatus[];
  handingOver: HandoverStatus[];
  abandoned: AbandonedAddress[];
  admin: string | null;
  /** The entries of `services`. */
  services: ServiceStatus[];
  /** Null unless `clientAddress` is `keep`. */
  clientAddress: ClientAddressStatus | null;
  /** Lines of `log.clients` that were not written, because there were too many. */
  clientLinesLeftOut: number;
  memory: MemoryStatus;
  discovery: DiscoveryStatus[];
  /** The names that fail to resolve, in all services. */
  unresolved: UnresolvedName[];
  /** Equal for config files that mean the same, whatever the flags. Null without a file. */
  configHash: string | null;
  /** The `healthCheck.interval` in force. */
  probeIntervalMs: number;
  lastReload: ReloadStatus | null;
  /** Set while it runs on the stored config because its own was refused. `lastReload` has the error. */
  lastGoodConfig: { savedAt: string } | null;
  stateDir: string | null;
  /** Its disk isn't answering, so nothing is saved and no takeover can begin. */
  stateDirHung: boolean;
  controlSocket: string | null;
  /** The config flags that `apilb run` was given, with absolute paths. Null in the library. */
  flags: Record<string, unknown> | null;
}
