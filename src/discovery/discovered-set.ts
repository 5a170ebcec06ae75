import type { Clock } from '../base/clock.ts';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { isUsable, type BackendStatus } from '../model/backend.ts';
import { DISCOVERY_SOURCES, type DiscoverySource } from '../model/discovery.ts';
import { addressesOf, discoveredMember, type Member } from './member.ts';

/** Longer than a reboot or an upgrade of a master. */
const FORGET_AFTER_MS = 10 * 60_000;
const MAX_DISCOVERED = 128;

/** A discovered master: an IP address, a port, and the lists that have named it. */
export interface Discovered extends Endpoint {
  readonly sources: readonly DiscoverySource[];
}

interface Entry extends Endpoint {
  /**
   * For each source that ever listed it, whether it still does. `cached` means that this is known only from the
   * cache.
   */
  readonly standing: Map<DiscoverySource, 'listed' | 'left' | 'cached'>;
  /** Since when it has been on no list and unusable. */
  lostAt?: number;
}

/** The masters that discovery has learnt. A listed master is added at once, and dropped only long after it left. */
export class DiscoveredSet {
  readonly #clock: Clock;
  readonly #backends: () => BackendStatus[];
  readonly #entries = new Map<string, Entry>();

  constructor(clock: Clock, backends: () => BackendStatus[]) {
    this.#clock = clock;
    this.#backends = backends;
  }

  get masters(): Discovered[] {
    return [...this.#entries.values()].map(({ host, port, standing }) => ({
      host,
      port,
      sources: [...standing.keys()].sort(),
    }));
  }

  get members(): Member[] {
    return [...this.#entries.values()].map((entry) => {
      const heard = DISCOVERY_SOURCES.find((source) => (entry.standing.get(source) ?? 'cached') !== 'cached');
      return discoveredMember(entry, heard ?? 'cache');
    });
  }

  /** Adds what an earlier run had learnt. */
  restore(masters: readonly Discovered[]): void {
    for (const master of masters) {
      for (const source of master.sources) {
        const standing = this.#admit(master)?.standing;
        if (standing && !standing.has(source)) standing.set(source, 'cached');
      }
    }
  }

  /** Takes a source's latest list, which isn't empty. Nothing else makes it forget a master. */
  update(source: DiscoverySource, list: readonly Endpoint[]): { added: Endpoint[]; forgotten: Endpoint[] } {
    const known = new Set(this.#entries.values());
    const named = [...known].filter(({ standing }) => standing.has(source));
    for (const { standing } of named) standing.set(source, 'left');
    for (const master of list) this.#admit(master)?.standing.set(source, 'listed');
    this.observe();
    const now = this.#clock.now();
    const forgotten = named.filter(({ lostAt = now }) => now - lostAt >= FORGET_AFTER_MS);
    for (const master of forgotten) this.#entries.delete(formatEndpoint(master));
    return { added: [...this.#entries.values()].filter((entry) => !known.has(entry)), forgotten };
  }

  /** Notes which of the masters that left their lists are unusable. Call it between lists too. */
  observe(): void {
    let usable: Set<string> | undefined;
    for (const [key, entry] of this.#entries) {
      let lost = [...entry.standing.values()].every((standing) => standing === 'left');
      if (lost) {
        usable ??= this.#usableAddresses();
        // With no usable master at all, the trouble may well be this node's.
        lost = usable.size > 0 && !usable.has(key);
      }
      entry.lostAt = lost ? (entry.lostAt ?? this.#clock.now()) : undefined;
    }
  }

  /** Drops what only `source` knew, because it was turned off or pointed elsewhere. */
  dropSource(source: DiscoverySource): void {
    for (const [key, { standing }] of this.#entries) {
      standing.delete(source);
      if (standing.size === 0) this.#entries.delete(key);
    }
  }

  #usableAddresses(): Set<string> {
    return new Set(
      this.#backends()
        .filter(({ state }) => isUsable(state))
        .flatMap(addressesOf)
        .map(({ address, port }) => formatEndpoint({ host: address, port })),
    );
  }

  #admit({ host, port }: Endpoint): Entry | undefined {
    const key = formatEndpoint({ host, port });
    if (!this.#entries.has(key) && this.#entries.size < MAX_DISCOVERED) {
      this.#entries.set(key, { host, port, standing: new Map() });
    }
    return this.#entries.get(key);
  }
}
