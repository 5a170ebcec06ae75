// Addresses that clients are using, and that a config doesn't listen on.
import { covers, formatEndpoint, isLoopback, type Endpoint } from '../base/endpoint.ts';
import type { AbandonedAddress } from '../model/status.ts';
import type { SharedSocket } from './port.ts';
import { socketsOn } from './socket-table.ts';

/** Not the admin port, a monitor or the liveness port. */
const isForClients = (key = 'listen'): boolean => key === 'listen' || key.startsWith('services.');

/**
 * Where clients of `sockets` are connected, or were in the last minute, and `listens` wouldn't let them back in.
 * The kernel knows that for every process, and for connections that have changed hands.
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
    // The end that closed first is the one that stays listed, and on loopback that can be the client's.
    for (const address of isLoopback(remote.host) ? [local, remote] : [local]) {
      // A socket with no key may be an admin port, whose closed connections are only probes.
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
   * Call it once `listens` have replaced `sockets`. An earlier address is forgotten here if it is back, or has
   * no open connection left. Gives the new ones.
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
