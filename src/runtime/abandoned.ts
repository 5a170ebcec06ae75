// Finds the addresses that clients are using and that a new config no longer listens on.
import { covers, formatEndpoint, isLoopback, type Endpoint } from '../base/endpoint.ts';
import type { AbandonedAddress } from '../model/status.ts';
import type { SharedSocket } from './port.ts';
import { socketsOn } from './socket-table.ts';

/** Whether a config key is for proxied clients, and not for the admin port, a monitor or the liveness port. */
const isForClients = (key = 'listen'): boolean => key === 'listen' || key.startsWith('services.');

/**
 * The addresses of `sockets` that have had clients in the last minute, and that `listens` doesn't cover. It reads the
 * kernel's socket table, which also has the connections of other apilb processes.
 */
export async function findUnserved(
  sockets: readonly Pick<SharedSocket, 'host' | 'port' | 'key' | 'anyPortFor'>[],
  listens: readonly Endpoint[],
): Promise<Endpoint[]> {
  const isKept = (address: Endpoint): boolean => listens.some((each) => covers(each, address));
  const dropped = sockets.filter((each) => !isKept(each) && !each.anyPortFor && isForClients(each.key));
  if (dropped.length === 0) return [];
  const unserved = new Map<string, Endpoint>();
  for (const { local, remote, state } of await socketsOn(dropped.map(({ port }) => port))) {
    if (state === 'listening') continue;
    // Only the end that closed first stays listed, in TIME_WAIT. On loopback that can be the client's, so check both.
    for (const address of isLoopback(remote.host) ? [local, remote] : [local]) {
      // The first release sends no `key`, so its socket may be an admin port, whose closed connections are only
      // health checks.
      const isUsed = dropped.some((each) => covers(each, address) && (state === 'open' || each.key));
      if (isUsed && !isKept(address)) unserved.set(formatEndpoint(address), address);
    }
  }
  return [...unserved.values()];
}

/** The addresses that this process has closed while clients were using them. */
export class Abandoned {
  #addresses: (Endpoint & { at: string })[] = [];

  get status(): AbandonedAddress[] {
    return this.#addresses.map((each) => ({ address: formatEndpoint(each), at: each.at }));
  }

  /**
   * Call it once `listens` have replaced `sockets`. It gives the newly abandoned addresses, and forgets earlier ones
   * that are listened on again or have no open connection left.
   */
  async review(sockets: readonly SharedSocket[], listens: readonly Endpoint[]): Promise<string[]> {
    const stillUsed = (await findUnserved(this.#addresses, listens)).map(formatEndpoint);
    const kept = this.#addresses.filter((each) => stillUsed.includes(formatEndpoint(each)));
    const added = await findUnserved(sockets, listens);
    const at = new Date().toISOString();
    this.#addresses = [...kept, ...added.map((each) => ({ ...each, at }))];
    return added.map(formatEndpoint);
  }
}
