import type { Endpoint } from '../base/endpoint.ts';
import type { Backend, Connection } from '../pool/backend.ts';
import type { Pool } from '../pool/pool.ts';

export interface Destination {
  readonly backend: Backend;
  readonly target: Endpoint;
}

export type Outcome = 'slow' | 'failed' | 'refused';

/** A master that has failed a client is tried again after this long, and each later round waits twice as long. */
const FIRST_PAUSE_MS = 250;

type Allow = (backend: Backend) => boolean;

/**
 * The addresses that one connection has tried, and where it can go next. It is made only when the first try goes
 * badly.
 */
export class DialAttempts {
  readonly #pool: Pool;
  readonly #connection: Connection;
  readonly #outcomes = new Map<Backend, Map<string, Outcome>>();
  /**
   * Masters that have been tried a second time. One that was only slow gets that second try in a round, but no third.
   */
  readonly #revisited = new Set<Backend>();
  #failedAt = -Infinity;

  constructor(pool: Pool, connection: Connection) {
    this.#pool = pool;
    this.#connection = connection;
  }

  note({ backend, target }: Destination, outcome: Outcome, now: number): void {
    const outcomes = this.#outcomes.get(backend) ?? new Map<string, Outcome>();
    this.#outcomes.set(backend, outcomes.set(target.host, outcome));
    if (outcome !== 'slow') this.#failedAt = now;
  }

  goTo({ backend, target }: Destination): void {
    if (this.#outcomes.get(backend)?.has(target.host)) this.#revisited.add(backend);
  }

  refusedEverywhere(backend: Backend): boolean {
    return backend.targets.every(({ host }) => this.#outcomes.get(backend)?.get(host) === 'refused');
  }

  /**
   * Starts a new round once the pause has passed: masters that failed this client and now look healthy can be tried
   * again.
   */
  forgetFailures(now: number): void {
    if (now - this.#failedAt < FIRST_PAUSE_MS + this.#failedAt - this.#connection.startedAt) return;
    for (const [backend, outcomes] of this.#outcomes) {
      if ([...outcomes.values()].includes('slow') || !backend.health.takesClients(now)) continue;
      this.#outcomes.delete(backend);
      this.#revisited.delete(backend);
    }
  }

  /** An untried address of a backend that `allow` accepts. Failing that, one that was tried and was only slow. */
  anywhere(now: number, allow: Allow = () => true): Destination | undefined {
    return this.#find(now, undefined, allow) ?? this.#find(now, 'slow', allow);
  }

  /** An untried address of a backend that is passing its probes, those on new connections included. */
  somewhereBetter(now: number, except?: Backend): Destination | undefined {
    return this.#find(now, undefined, (each) => each !== except && each.health.takesClients(now));
  }

  #find(now: number, outcome: Outcome | undefined, allow: Allow): Destination | undefined {
    const targetOf = (backend: Backend): Endpoint | undefined =>
      backend.targets.find(({ host }) => this.#outcomes.get(backend)?.get(host) === outcome);
    const backend = this.#pool.pick(
      this.#connection,
      now,
      (each) => !this.#revisited.has(each) && targetOf(each) !== undefined && allow(each),
    );
    const target = backend && targetOf(backend);
    return target && { backend, target };
  }
}
