import type { Logger } from 'pino';
import type { Clock } from '../base/clock.ts';
import type { Disk } from '../base/disk.ts';
import type { ProbeIdentity } from '../credentials/credentials.ts';
import type { BackendStatus } from '../model/backend.ts';
import type { Member } from './member.ts';

export interface DiscoveryOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  /** The state directory's disk. */
  readonly stateDisk?: Disk | undefined;
  readonly credentials: { readonly current: ProbeIdentity };
  readonly backends: () => BackendStatus[];
  readonly onMembers: (members: Member[]) => void;
}
