import { Sweeper } from '../base/clock.ts';
import type { Logger } from 'pino';
import type { Pool } from '../pool/pool.ts';
import { formatEndpoint, isLoopback, type Endpoint } from '../base/endpoint.ts';
import { LineBudget } from '../log/line-budget.ts';
import { Throttle } from '../log/throttle.ts';
import type { Observer, CloseReason } from '../model/events.ts';
import type { ConnectionStatus } from '../model/backend.ts';
import type { Meter } from '../model/meter.ts';
import type { Acceptor, Link, LinkEvents } from '../transport/transport.ts';
import { addressOf, Admission, type AdmissionRules, type Refusal } from './admission.ts';
import { HeaderReader, type HeaderOutcome } from './header-reader.ts';
import { Session, type AddressKeeping, type SessionHost, type SessionState } from './session.ts';

const HANDSHAKE_CHECK_MS = 50;
const WARNING_INTERVAL_MS = 10_000;

function describe({
  link,
  backend,
  target,
  source,
}: Session): Pick<ConnectionStatus, 'client' | 'via' | 'backend' | 'address' | 'source'> {
  const text = (endpoint: Endpoint | undefined): string | null =>
    endpoint ? formatEndpoint(endpoint) : null;
  return {
    client: text(link.clientAddress()),
    ...(link.via && { via: formatEndpoint(link.via) }),
    backend: backend?.name ?? null,
    address: text(target),
    source: text(source ?? link.sourceAddress()),
  };
}

/** Gives each admitted client a session, and runs the sessions' timeouts. */
export class Proxy implements Acceptor, SessionHost {
  readonly pool: Pool;
  readonly observer: Observer;
  logsConnections = false;
  keeping: AddressKeeping | undefined;
  /** When a client was last shed, on the pool's clock. */
  shedAt = -Infinity;
  readonly admission = new Admission();
  readonly #logger: Logger;
  readonly #warnings: Throttle;
  readonly #handshakes: Sweeper<Session>;
  readonly #quiet: Sweeper<Session>;
  readonly #lines: LineBudget;
  #logsClients = false;
  #headers: HeaderReader | undefined;
  #onEmpty: (() => void) | undefined;

  constructor(pool: Pool, observer: Observer, logger: Logger) {
    this.pool = pool;
    this.observer = observer;
    this.#logger = logger;
    this.#warnings = new Throttle(pool.clock, WARNING_INTERVAL_MS);
    this.#lines = new LineBudget(pool.clock);
    this.#handshakes = new Sweeper(
      pool.clock,
      () => HANDSHAKE_CHECK_MS,
      (session, now) => session.checkHandshake(now),
    );
    this.#quiet = new Sweeper(
      pool.clock,
      () => Math.min(pool.policy.timeouts.idle / 10, pool.policy.timeouts.halfClose / 10, 1000),
      (session, now) => session.checkQuiet(now),
    );
  }

  get connections(): number {
    return this.admission.open;
  }

  get limit(): number {
    return this.admission.limit;
  }

  get linesLeftOut(): number {
    return this.#lines.leftOut;
  }

  get sessions(): Session[] {
    return this.pool.backends.flatMap(({ connections }) => [...connections] as Session[]);
  }

  list(): ConnectionStatus[] {
    const now = this.pool.clock.now();
    return this.sessions.map((session) => ({
      ...describe(session),
      ageMs: Math.round(now - session.startedAt),
      ...session.link.traffic(),
      stalled: session.link.progress().stalled,
    }));
  }

  /** Call after the pool has its new policy, which applies to open connections too. */
  configure(rules: AdmissionRules, log: { connections?: boolean; clients?: boolean }): void {
    this.admission.configure(rules);
    this.logsConnections = log.connections ?? false;
    this.#logsClients = log.clients ?? false;
    if (this.pool.policy.timeouts.idle !== Infinity)
      for (const session of this.sessions) this.#quiet.add(session);
  }

  /** Takes on a session that another process suspended. It is counted, but no rule turns it away. */
  adopt(link: Link, state: SessionState): { events: LinkEvents; meter: Meter } {
    const backend = this.pool.adopt(state.member, state.target);
    const session = new Session(link, this, this.pool.clock.now() - state.ageMs);
    this.admission.enter(link);
    this.#handshakes.add(session);
    session.resume(backend, state);
    return { events: session, meter: backend.meter };
  }

  accepted(link: Link): LinkEvents | undefined {
    const isOuterBalancer = this.admission.isOuterBalancer(link);
    if (!this.#admit(link, isOuterBalancer)) return undefined;
    if (!isOuterBalancer) return this.#start(link);
    this.#headers ??= new HeaderReader(this.pool.clock, (each, outcome) => this.#headerRead(each, outcome));
    this.#headers.read(link, this.pool.policy.timeouts.handshake);
    return undefined;
  }

  dropped(): void {
    this.observer.closed('', 'shed');
    this.#warn('shed');
  }

  outsiderAnswered(session: Session): void {
    const { keeping } = session;
    if (keeping) this.keeping?.count(keeping);
    if (this.#mayLog(session))
      this.#logger.info({ ...describe(session), clientAddress: keeping }, 'client connected');
  }

  established(session: Session): void {
    this.#handshakes.delete(session);
    if (this.pool.policy.timeouts.idle !== Infinity) this.#quiet.add(session);
  }

  halfClosed(session: Session): void {
    this.#quiet.add(session);
  }

  closed(session: Session, reason?: CloseReason): void {
    this.#handshakes.delete(session);
    this.#quiet.delete(session);
    this.admission.leave(session.link);
    if (this.connections === 0) this.#onEmpty?.();
    if (reason === undefined) return;
    this.observer.closed(session.backend?.name ?? '', reason);
    if (reason === 'shed' || reason === 'no_backend') this.#warn(reason);
    if (this.logsConnections || (!session.link.fromLoopback && this.#mayLog(session)))
      this.#log(session, reason);
  }

  /** Lets open connections finish for up to `graceMs`, and resets the rest. */
  async close(graceMs: number): Promise<void> {
    if (this.connections > 0) {
      await new Promise<void>((resolve) => {
        const timer = this.pool.clock.after(graceMs, () => this.destroy());
        this.#onEmpty = () => {
          timer.cancel();
          resolve();
        };
      });
    }
    this.#handshakes.close();
    this.#quiet.close();
  }

  destroy(): void {
    for (const session of this.sessions) session.close('shutdown');
    this.#headers?.destroy();
  }

  #admit(link: Link, isOuterBalancer: boolean): boolean {
    const refusal = this.admission.refusal(link, isOuterBalancer);
    if (refusal) {
      this.#warn(refusal, link);
      this.#turnAway(link, refusal);
    } else this.admission.enter(link);
    return !refusal;
  }

  #start(link: Link): Session {
    const session = new Session(link, this, this.pool.clock.now());
    this.#handshakes.add(session);
    session.start();
    return session;
  }

  /** The link has been counted as the outer balancer's. It is now admitted again, as the client's. */
  #headerRead(link: Link, outcome: HeaderOutcome): void {
    const outer = addressOf(link);
    this.admission.leave(link);
    if (outcome.failure) {
      const { failure: reason, why } = outcome;
      const held = why === undefined ? undefined : this.#warnings.pass(reason);
      if (held !== undefined)
        this.#logger.warn(
          { reason, clients: held + 1 },
          `no valid PROXY header from ${outer}, which is in acceptProxy: ${why ?? ''}`,
        );
      this.#turnAway(link, reason);
    } else {
      link.skipHeader(outcome.size, outcome.client);
      // An outer balancer's own health check names no client, or in version 1 names the balancer itself.
      const isOwn = !outcome.client || (outcome.client.host === outer && !isLoopback(outer));
      if (this.#admit(link, isOwn)) link.events = this.#start(link);
    }
    if (this.connections === 0) this.#onEmpty?.();
  }

  #mayLog({ link }: Session): boolean {
    const { sent, received } = link.traffic();
    // A connection on which nothing passed, such as a TCP health check, can't be in an audit log.
    if (!this.#logsClients || sent + received === 0) return false;
    if (this.#lines.take(addressOf(link))) return true;
    if (this.#warnings.pass('lines') !== undefined)
      this.#logger.warn(
        { leftOutTotal: this.#lines.leftOut },
        'too many clients to log each; some lines are left out',
      );
    return false;
  }

  /** This must be cheap: during a flood of refused clients, the node's own clients wait in the same accept queue. */
  #turnAway(link: Link, reason: CloseReason): void {
    this.observer.closed('', reason);
    if (this.logsConnections) this.#log(new Session(link, this, this.pool.clock.now()), reason);
    link.reset();
  }

  #warn(reason: Refusal | 'no_backend', link?: Link): void {
    if (reason === 'shed') this.shedAt = this.pool.clock.now();
    const held = this.#warnings.pass(reason);
    if (held === undefined) return;
    const client = link?.clientAddress()?.host ?? 'a client';
    const message = {
      shed: `shedding new clients: ${this.connections} connections are open, and the limit is ${this.limit}`,
      no_backend: 'resetting new clients: no master can be dialled',
      denied: `refused ${client}, which is not in allow`,
      client_limit: `refused ${client}, which is at maxConnectionsPerClient`,
    }[reason];
    this.#logger.warn({ reason, clients: held + 1 }, message);
  }

  #log(session: Session, reason: CloseReason): void {
    const { link, startedAt, attempts } = session;
    const durationMs = Math.round(this.pool.clock.now() - startedAt);
    this.#logger.info(
      { ...describe(session), ...link.traffic(), durationMs, attempts, reason },
      'connection',
    );
  }
}
