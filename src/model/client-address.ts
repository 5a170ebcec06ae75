/** Why a master saw the balancer's address in spite of `clientAddress: keep`. Logs, metrics and the manual share this list. */
export const NOT_KEPT_REASONS = {
  no_local_master: 'no master is on this host',
  unhealthy: "this host's master is not healthy",
  drained: "this host's master is drained",
  no_privilege: 'the balancer lacks CAP_NET_ADMIN',
  no_route: "the routes for the master's replies could not be added",
  engine: 'the stream engine cannot dial from another address',
  address:
    "the client's address is a loopback or link-local one, or of a family that the master doesn't listen on",
  dial_failed: "the dial from the client's address failed or got no answer",
  moved: "this host's master failed the client, which was moved to another",
} as const;

export type NotKeptReason = keyof typeof NOT_KEPT_REASONS;

export interface ClientAddressStatus {
  /** The master on this host. */
  backend: string | null;
  /** Why no client's address can be kept now. `detail` is in words. */
  problem: { reason: NotKeptReason; detail: string } | null;
  /** Connections from other hosts that a master has answered, by whether it saw the client's address. */
  kept: number;
  notKept: Record<NotKeptReason, number>;
  /** How often routes or rules were found deleted, and put back. */
  repairs: number;
}

/** A line for each reason that has applied, with how often. */
export function describeNotKept({ notKept }: ClientAddressStatus): string[] {
  const reasons = Object.keys(NOT_KEPT_REASONS) as NotKeptReason[];
  return reasons
    .filter((reason) => notKept[reason] > 0)
    .map((reason) => `${notKept[reason]} not kept: ${NOT_KEPT_REASONS[reason]}`);
}
