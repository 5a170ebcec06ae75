import { array, object, record, string } from 'zod/mini';
import type { Member } from '../../discovery/member.ts';
import type { Service } from '../service.ts';
import { MEMBER } from './shapes.ts';

export const LAST_MASTERS = object({ services: record(string(), array(MEMBER)) });

/** Whether a current master is the one that was stored, or may be, as its name has no address just now. */
function mayBe({ host, port, addresses }: Member, stored: Member): boolean {
  if (host !== stored.host || port !== stored.port) return false;
  return addresses.length === 0 || addresses.some((address) => stored.addresses.includes(address));
}

/**
 * The masters of one service that last worked, with their addresses. They are its last resort, for when a
 * mistake in the config or a dead name server leaves it with no usable master.
 */
export class LastMasters {
  #masters: readonly Member[];
  /** Those that the pool has been given since a current master was last usable. */
  readonly #offered = new Set<Member>();

  constructor(masters: readonly Member[]) {
    this.#masters = masters;
  }

  /**
   * While a current master is usable, remembers it. Otherwise gives the pool the stored ones. Gives the list to
   * store.
   */
  review({ pool, readiness, lookingUp }: Service): readonly Member[] {
    const current = pool.backends.filter(({ standing }) => standing === 'current');
    if (readiness) {
      this.#offered.clear();
      this.#masters = current.flatMap(({ member, usable }) =>
        usable ? member : this.#masters.filter((stored) => mayBe(member, stored)),
      );
      this.#masters = [...new Set(this.#masters)];
    } else if (readiness === false) {
      // A master that the config has dropped waits until every name has had its chance to resolve.
      const isDue = (stored: Member): boolean =>
        !lookingUp || current.some(({ member }) => mayBe(member, stored));
      const due = this.#masters.filter((stored) => !this.#offered.has(stored) && isDue(stored));
      for (const stored of due) this.#offered.add(stored);
      if (due.length > 0) pool.fallBackOn(due.map((stored) => ({ ...stored, source: 'cache' })));
    }
    return this.#masters;
  }
}
