import { isIP } from 'node:net';
import type { BackendConfig } from '../config/types.ts';
import { formatEndpoint, isOwnAddress, type Endpoint } from '../base/endpoint.ts';
import type { BackendSource, BackendStatus } from '../model/backend.ts';

/** One master as discovery knows it. In a list of members, names are unique. */
export interface Member extends BackendConfig {
  readonly source: BackendSource;
  /** Its name in the config, which the members made from one name's addresses share. Absent if discovered. */
  readonly configuredName?: string;
  /** Canonical IP addresses, the last good ones if the name has stopped resolving. */
  readonly addresses: readonly string[];
  /** Why `addresses` is empty: names the host and the likely cause. */
  readonly problem?: string;
}

/** A master that is known only by its IP address, which is then its name too. */
export function discoveredMember({ host, port }: Endpoint, source: BackendSource): Member {
  const name = formatEndpoint({ host, port });
  return { name, host, port, addresses: [host], source, weight: 1, backup: false, drain: false };
}

/**
 * Health belongs to an address, so a name with several becomes a member for each, such as `m1@10.0.0.1`.
 * One IPv4 and one IPv6 address are taken to be one dual-stack master.
 */
export function splitByAddress(member: Member): Member[] {
  const { name, addresses } = member;
  if (new Set(addresses.map(isIP)).size === addresses.length) return [member];
  return addresses.map((address) => ({ ...member, name: `${name}@${address}`, addresses: [address] }));
}

/**
 * Gives each address and port to the first candidate that has it, and drops candidates that are left
 * with none. The balancer's own addresses stay with everyone, so that each such name shows as looping.
 * `twins` maps the name of a dropped candidate to the member that took its place.
 */
export function mergeMembers(
  candidates: readonly Member[],
  listen: readonly Endpoint[],
): { members: Member[]; twins: Map<string, string> } {
  const owners = new Map<string, string>();
  const members = new Map<string, Member>();
  const twins = new Map<string, string>();
  for (const candidate of candidates) {
    const { port } = candidate;
    const ownerOf = (host: string): string | undefined => {
      const owner = owners.get(formatEndpoint({ host, port }));
      // A configured name that leads back to the balancer is kept even if another has its address, so each shows as
      // looping.
      return owner !== undefined && candidate.source === 'config' && isOwnAddress({ host, port }, listen)
        ? undefined
        : owner;
    };
    const addresses = candidate.addresses.filter((host) => ownerOf(host) === undefined);
    const [twin] = addresses.length === 0 ? candidate.addresses.map(ownerOf) : [];
    if (twin !== undefined) {
      if (candidate.source === 'config') twins.set(candidate.name, twin);
      continue;
    }
    let { name } = candidate;
    while (members.has(name)) name += '+';
    for (const host of addresses) owners.set(formatEndpoint({ host, port }), name);
    members.set(name, { ...candidate, name, addresses });
  }
  return { members: [...members.values()], twins };
}

/** One IP address of a master, with the name that it was found under. */
export interface MasterAddress extends Endpoint {
  readonly address: string;
}

/** A backend's addresses, the one in use first. */
export function addressesOf({ address: hostAndPort, resolved }: BackendStatus): MasterAddress[] {
  const colon = hostAndPort.lastIndexOf(':');
  const host = hostAndPort.slice(0, colon).replace(/^\[|\]$/g, '');
  const port = Number(hostAndPort.slice(colon + 1));
  return resolved.map((address) => ({ host, port, address }));
}
