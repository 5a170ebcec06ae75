import type { Link } from '../transport/transport.ts';
import { Ranges } from './ranges.ts';

/** The part of the limit that only loopback clients may use, so that outsiders can't starve the kubelet. */
const LOOPBACK_SHARE = 0.1;

export type Refusal = 'denied' | 'client_limit' | 'shed';

export interface AdmissionRules {
  readonly limit: number;
  /** CIDRs. Absent: anyone may connect. */
  readonly allow?: readonly string[] | undefined;
  /** CIDRs of the outer balancers, whose connections begin with a PROXY header. */
  readonly acceptProxy?: readonly string[] | undefined;
  readonly maxConnectionsPerClient: number;
  /** How many more connections the whole process can hold for this service. */
  readonly room?: () => number;
}

/** Empty for a client that was gone before its address could be read. */
export function addressOf(link: Link): string {
  return link.clientAddress()?.host.split('%', 1)[0] ?? '';
}

/** Decides who gets in, and counts those that did. Loopback is subject only to the limit. */
export class Admission {
  #rules: AdmissionRules = { limit: 0, maxConnectionsPerClient: Infinity };
  #allowed: Ranges | undefined;
  #outerBalancers: Ranges | undefined;
  #open = 0;
  #outsiders = 0;
  readonly #openByClient = new Map<string, number>();

  get open(): number {
    return this.#open;
  }

  get limit(): number {
    return this.#rules.limit;
  }

  /** Whether the next client from another host would be turned away for lack of room. */
  get full(): boolean {
    return !this.#hasPlace(false);
  }

  /** Open connections stay, whatever the new rules say of them. */
  configure(rules: AdmissionRules): void {
    this.#rules = rules;
    this.#allowed = rules.allow && new Ranges(rules.allow);
    this.#outerBalancers = rules.acceptProxy?.length ? new Ranges(rules.acceptProxy) : undefined;
  }

  isOuterBalancer(link: Link): boolean {
    return this.#outerBalancers?.has(addressOf(link)) ?? false;
  }

  /** Why this client is turned away, if it is. An outer balancer's own connection is subject only to the limit. */
  refusal(link: Link, isOuterBalancer: boolean): Refusal | undefined {
    if (!link.fromLoopback && !isOuterBalancer) {
      const address = addressOf(link);
      if (this.#allowed?.has(address) === false) return 'denied';
      if ((this.#openByClient.get(address) ?? 0) >= this.#rules.maxConnectionsPerClient)
        return 'client_limit';
    }
    return this.#hasPlace(link.fromLoopback) ? undefined : 'shed';
  }

  enter(link: Link): void {
    this.#count(link, 1);
  }

  leave(link: Link): void {
    this.#count(link, -1);
  }

  #hasPlace(fromLoopback: boolean): boolean {
    const limit = Math.min(this.#rules.limit, this.#open + (this.#rules.room?.() ?? Infinity));
    const mostOutsiders = Math.max(Math.floor(limit * (1 - LOOPBACK_SHARE)), 1);
    return this.#open < limit && (fromLoopback || this.#outsiders < mostOutsiders);
  }

  #count(link: Link, step: 1 | -1): void {
    this.#open += step;
    if (link.fromLoopback) return;
    this.#outsiders += step;
    const address = addressOf(link);
    const open = (this.#openByClient.get(address) ?? 0) + step;
    if (open > 0) this.#openByClient.set(address, open);
    else this.#openByClient.delete(address);
  }
}
