import type { Config } from '../config/types.ts';
import type { Backend, Connection } from './backend.ts';
import { LONG_PAUSE_MS } from './drain.ts';
import { homeOf } from './hashing.ts';
import { nearestOf } from './nearest.ts';

type Policy = Pick<Config, 'balance' | 'slowStart' | 'rebalance'>;

/** How long a client whose connection was closed may take to come back. */
const RECONNECT_MS = 5000;

/** The masters that new connections go to. */
function homesOf(best: readonly Backend[], { balance }: Policy): readonly Backend[] {
  if (balance === 'first') return best.slice(0, 1);
  return balance === 'nearest' ? nearestOf(best) : best;
}

/** How many of `total` connections each would have, had they all been opened now. */
function quotas(homes: readonly Backend[], total: number): Map<Backend, number> {
  const order = homes.toSorted((a, b) => b.affinity - a.affinity);
  const counts = new Map(order.map((backend) => [backend, 0]));
  const load = (backend: Backend): number => (counts.get(backend) ?? 0) / backend.member.weight;
  for (let i = 0; i < total; i++) {
    const emptiest = order.reduce((best, each) => (load(each) < load(best) ? each : best));
    counts.set(emptiest, (counts.get(emptiest) ?? 0) + 1);
  }
  return counts;
}

interface Move {
  readonly from: Backend;
  /** What `from` should be left with. */
  readonly quota: number;
  readonly dueAt: number;
}

/**
 * Closes the connections that sit on the wrong master, at random over `rebalance` and only between requests,
 * so that their clients reconnect to the right one. It plans once for each change in the set of masters.
 */
export class Rebalancer {
  readonly #random: () => number;
  readonly #moves = new Map<Connection, Move>();
  #plannedFor = '';
  #closedAt = -Infinity;

  constructor(random: () => number) {
    this.#random = random;
  }

  /** Whether a new connection may be one that it has just moved. */
  expectsReconnect(now: number): boolean {
    return now - this.#closedAt < RECONNECT_MS;
  }

  /** Returns whether a connection is due to move, so that it should be asked again soon. */
  review(backends: readonly Backend[], policy: Policy, now: number): boolean {
    if (policy.rebalance === Infinity) {
      this.#plannedFor = '';
      this.#moves.clear();
      return false;
    }
    const serving = backends.filter((each) => each.serving && each.standing === 'current');
    const primaries = serving.filter(({ member }) => !member.backup);
    const best = primaries.length > 0 ? primaries : serving;
    const homes = homesOf(best, policy);
    const isSteady = (each: Backend): boolean =>
      !each.silentElsewhere && each.health.isSteady(policy.slowStart, now);
    // A master that is usable but unsteady would get the reconnects too.
    if (homes.length === 0 || !homes.every(isSteady)) return false;

    const returns = homes.map(({ name, member, health }) => [name, member.weight, health.returnedAt]);
    const key = JSON.stringify([policy.balance, policy.rebalance, returns]);
    // With a single master to move to, planning again can't upset a spread, so connections elsewhere are always
    // moved.
    if (key !== this.#plannedFor || (homes.length === 1 && this.#moves.size === 0)) {
      this.#plannedFor = key;
      this.#moves.clear();
      if (policy.balance === 'source') this.#planBySource(serving, homes, policy.rebalance, now);
      else this.#planSpread(serving, homes, policy.rebalance, now);
    }
    return this.#move(now);
  }

  #planBySource(serving: readonly Backend[], homes: readonly Backend[], overMs: number, now: number): void {
    for (const from of serving) {
      for (const connection of from.connections) {
        if (homeOf(connection, homes) !== from)
          this.#moves.set(connection, { from, quota: 0, dueAt: now + overMs * this.#random() });
      }
    }
  }

  #planSpread(serving: readonly Backend[], homes: readonly Backend[], overMs: number, now: number): void {
    const total = serving.reduce((sum, { connections }) => sum + connections.size, 0);
    const wanted = homes.length > 1 ? quotas(homes, total) : new Map(homes.map((home) => [home, total]));
    for (const from of serving) {
      const quota = wanted.get(from) ?? 0;
      if (from.connections.size <= quota) continue;
      // Move the oldest, which are the long-lived watches. The others will end by themselves.
      for (const connection of [...from.connections].slice(0, from.connections.size - quota)) {
        this.#moves.set(connection, { from, quota, dueAt: now + overMs * this.#random() });
      }
    }
  }

  #move(now: number): boolean {
    let due = false;
    for (const [connection, { from, quota, dueAt }] of this.#moves) {
      if (!from.connections.has(connection)) this.#moves.delete(connection);
      else if (now < dueAt) continue;
      else if (from.connections.size <= quota) this.#moves.delete(connection);
      else if (connection.isBetweenRequests(LONG_PAUSE_MS, now)) {
        this.#moves.delete(connection);
        this.#closedAt = now;
        connection.cut('rebalanced');
      } else due = true;
    }
    return due;
  }
}
