import type { Endpoint } from '../base/endpoint.ts';
import { isShortage } from '../base/errors.ts';
import type { Member } from '../discovery/member.ts';
import type { NotKeptReason } from '../model/client-address.ts';
import type { CloseReason, Observer, RetryCause } from '../model/events.ts';
import type { Backend, Connection } from '../pool/backend.ts';
import type { Pool } from '../pool/pool.ts';
import type { Link, LinkEvents, Progress, Side } from '../transport/transport.ts';
import { classifyFlight } from './client-hello.ts';
import { DialAttempts, type Destination, type Outcome } from './dial-attempts.ts';

/** How often a client's first bytes are checked for a whole ClientHello. */
const FLIGHT_CHECK_MS = 250;
/**
 * The last-resort replay comes after this part of `timeouts.handshake`, which leaves a distant master time to answer.
 */
const LAST_REPLAY = 0.75;
/** For a dial from the client's address. It stays within this host, so one that takes this long has lost its route. */
const KEPT_DIAL_MS = 250;

type Phase = 'dialling' | 'waiting' | 'established' | 'closed';

/**
 * A dial to this host's master for `clientAddress: keep`. It goes to the local address `through`, `from` the
 * client's.
 */
export interface KeptDial extends Destination {
  readonly through: Endpoint;
  readonly from: string;
}

/** What `clientAddress: keep` adds to a session. */
export interface AddressKeeping {
  dialFor(client: string, now: number): KeptDial | NotKeptReason;
  dialFailed(code: string): void;
  count(outcome: NotKeptReason | 'kept'): void;
}

export interface SessionHost {
  readonly pool: Pool;
  readonly observer: Observer;
  readonly logsConnections: boolean;
  readonly keeping: AddressKeeping | undefined;
  /** A master has sent its first byte to a client that isn't on loopback. */
  outsiderAnswered(session: Session): void;
  /** The session can no longer move to another backend, so `checkHandshake` need not be called again. */
  established(session: Session): void;
  halfClosed(session: Session): void;
  /** Called once, before the link is freed. There is no `reason` if the session is being handed to another process. */
  closed(session: Session, reason?: CloseReason): void;
}

/** A session on its way to another process. Other releases read this shape, so fields may only be added. */
export interface SessionState {
  readonly member: Member;
  readonly target: Endpoint;
  readonly phase: Phase;
  readonly firstFinished?: Side | undefined;
  readonly ageMs: number;
  readonly attempts: number;
  readonly kept?: boolean | undefined;
}

/** One client connection's life: pick, dial, retry, and close with a reason. */
export class Session implements LinkEvents, Connection {
  readonly link: Link;
  readonly startedAt: number;
  backend: Backend | undefined;
  target: Endpoint | undefined;
  /** Our end of the backend socket. It is read on connecting, because the kernel may forget it after a reset. */
  source: Endpoint | undefined;
  /** Whether its master sees the client's address, or why not. Unset where that isn't asked for. */
  keeping: NotKeptReason | 'kept' | undefined;
  attempts = 0;
  closeLast = false;
  readonly #host: SessionHost;
  #phase: Phase = 'dialling';
  #tried: DialAttempts | undefined;
  /** When the present wait began: for the dial, then for the client's ClientHello, then for the master's answer. */
  #phaseAt = 0;
  #lookedAt = 0;
  /** `#helloSent`: this master has been sent a whole ClientHello. `#hasHello`: this or an earlier one has. */
  #helloSent = false;
  #hasHello = false;
  #hadLastReplay = false;
  /** When the master's first byte came, and how much the client had sent by then. Unset if that wasn't seen. */
  #answer: { at: number; sent: number } | undefined;
  /** Why its last attempt failed, while it waits to try the masters again. */
  #failure: { code: string; dialling: boolean } | undefined;
  #firstFinished: Side | undefined;
  #bytesSeen: number | undefined;
  #activeAt = 0;

  constructor(link: Link, host: SessionHost, startedAt: number) {
    this.link = link;
    this.#host = host;
    this.startedAt = startedAt;
  }

  get clientHost(): string {
    return this.link.clientAddress()?.host ?? '';
  }

  start(): void {
    const now = this.startedAt;
    const kept = this.link.fromLoopback ? undefined : this.#host.keeping?.dialFor(this.clientHost, now);
    this.keeping = typeof kept === 'object' ? 'kept' : kept;
    if (typeof kept === 'object') this.#dial(kept, now, kept);
    else this.#dialBest(now);
  }

  /** Ends the session in this process and gives its state for another. Its link must be frozen, and isn't closed. */
  suspend(): SessionState {
    const { backend, target, attempts } = this;
    if (!backend || !target || this.#phase === 'closed') throw new Error('the connection is closed');
    const ageMs = this.#now - this.startedAt;
    const state = {
      member: backend.member,
      target,
      attempts,
      ageMs,
      kept: this.keeping === 'kept' || undefined,
    };
    const progress = { phase: this.#phase, firstFinished: this.#firstFinished };
    this.#end();
    return { ...state, ...progress };
  }

  /** Carries on from `suspend`, in place of `start`. */
  resume(backend: Backend, { target, phase, firstFinished, attempts, kept }: SessionState): void {
    Object.assign(this, { backend, target, attempts, keeping: kept ? 'kept' : undefined });
    backend.connections.add(this);
    this.#phase = phase;
    this.#phaseAt = this.#now;
    this.#firstFinished = firstFinished;
    if (phase === 'established') this.#establish();
    if (firstFinished) this.#host.halfClosed(this);
  }

  connected(): void {
    const { backend } = this;
    if (!backend) return;
    const now = this.#now;
    this.#host.observer.dialled(backend.name, now - this.#phaseAt);
    if (this.#host.logsConnections || !this.link.fromLoopback) this.source = this.link.sourceAddress();
    backend.connectionsTotal++;
    backend.sampleTraffic(now);
    this.#phase = 'waiting';
    this.#phaseAt = now;
    this.#lookedAt = 0;
  }

  answered(): void {
    const now = this.#now;
    // If the client was slow to send its ClientHello, the time until now doesn't measure the master.
    if (this.backend && (this.#helloSent || this.#lookedAt === 0)) {
      this.#host.pool.report(this.backend, { type: 'handshake', ms: now - this.#phaseAt }, now);
    }
    this.#answer = { at: now, sent: this.link.traffic().sent };
    this.#establish();
    if (!this.link.fromLoopback) this.#host.outsiderAnswered(this);
  }

  lost(code: string): void {
    const { backend } = this;
    const dialling = this.#phase === 'dialling';
    if (dialling && isShortage(code)) return this.close('shed');
    if (!backend) return;
    const now = this.#now;
    if (dialling && this.keeping === 'kept') return this.#dialOrdinarily(code, now);
    const { pool } = this.#host;
    if (!dialling && !this.#replayable()) {
      if (this.#firstFinished === undefined) pool.report(backend, { type: 'lost' }, now);
      return this.#giveUp(code, dialling);
    }
    const tried = this.#leave(code === 'ECONNREFUSED' ? 'refused' : 'failed', now);
    const moved = this.#move(tried.anywhere(now), dialling ? 'dial_failed' : 'closed', now);
    // Only a failed dial or a lost ClientHello is retried later. A master may rightly close a silent connection.
    const hopeful = dialling || classifyFlight(this.link.firstFlight()) === 'hello';
    if (!moved && hopeful) {
      this.#phase = 'dialling';
      this.#helloSent = false;
      this.#failure = { code, dialling };
    } else if (!moved) this.#giveUp(code, dialling);
    const reason = `connection refused on port ${backend.member.port}`;
    pool.report(
      backend,
      tried.refusedEverywhere(backend) ? { type: 'dial-refused', reason } : { type: 'dial-failed' },
      now,
    );
    this.#tryAgain(now);
  }

  finished(side: Side): void {
    if (this.#firstFinished === undefined) {
      this.#firstFinished = side;
      this.#bytesSeen = undefined;
      this.#host.halfClosed(this);
      this.#reportEnd(side);
    } else if (this.#firstFinished !== side) {
      this.close(this.#firstFinished === 'client' ? 'client_closed' : 'backend_closed');
    }
  }

  broke(side: Side): void {
    if (this.#firstFinished === undefined) this.#reportEnd(side);
    this.close(side === 'client' ? 'client_reset' : 'backend_reset');
  }

  shed(): void {
    this.close('shed_memory');
  }

  cut(reason: CloseReason): void {
    const dialling = this.#phase === 'dialling';
    if (dialling || (this.#phase === 'waiting' && this.#host.pool.policy.replay && this.#replayable())) {
      const now = this.#now;
      const tried = this.#leave('slow', now);
      const next =
        tried.somewhereBetter(now, this.backend) ?? tried.anywhere(now, (each) => each !== this.backend);
      if (this.#move(next, dialling ? 'dial_slow' : 'quiet', now)) return;
    }
    this.close(reason);
  }

  quietMs(): Progress['quietMs'] | undefined {
    return this.#phase === 'established' ? this.link.progress().quietMs : undefined;
  }

  isBetweenRequests(pauseMs: number, now: number): boolean {
    // The rebalancer mustn't close it, since its client would be sent to this host's master again.
    if (this.keeping === 'kept') return false;
    if (this.#phase !== 'established') return true;
    const { delivered, pending, lastSpeaker } = this.link.progress();
    return this.#stillMs(delivered, now) >= pauseMs && pending === 0 && lastSpeaker === 'backend';
  }

  close(reason: CloseReason): void {
    if (this.#phase === 'closed') return;
    this.#end(reason);
    // Any other reason cuts a stream short. A reset keeps the peers from taking that for its proper end.
    const orderly =
      reason === 'client_closed' || reason === 'backend_closed' || reason === 'half_close_timeout';
    if (orderly) this.link.close();
    else this.link.reset();
  }

  /** Called every so often until it is established. */
  checkHandshake(now: number): void {
    const { backend } = this;
    if (!backend) return;
    if (this.#failure) return this.#tryAgain(now);
    if (this.keeping === 'kept' && this.#phase === 'dialling') {
      if (now - this.#phaseAt >= KEPT_DIAL_MS) this.#dialOrdinarily('ETIMEDOUT', now);
      return;
    }
    const { handshake } = this.#host.pool.policy.timeouts;
    const expired = now - this.startedAt >= handshake;
    const unseen = this.#phase === 'waiting' && !this.#helloSent;
    if (unseen && (expired || now - this.#lookedAt >= FLIGHT_CHECK_MS)) {
      const flight = classifyFlight(this.link.firstFlight());
      if (flight === 'other') return this.#commit();
      this.#helloSent = flight === 'hello';
      this.#hasHello ||= this.#helloSent;
      if (this.#lookedAt > 0) this.#phaseAt = now;
      this.#lookedAt = now;
    }

    backend.sampleTraffic(now);
    if (expired) {
      if (this.#helloSent && classifyFlight(this.link.firstFlight()) === 'other') return this.#commit();
      // Past the timeout, a client that has sent its ClientHello may go on waiting for a master that is slow but
      // alive.
      const alive = backend.health.isAlive(handshake, now);
      const waiting = (this.#hasHello || this.#hadLastReplay) && this.#firstFinished === undefined;
      if (!alive || !waiting) return this.close('handshake_timeout');
    }
    if (this.#helloSent) this.#checkHello(backend, now);
    else if (this.#phase === 'dialling') this.#checkDial(backend, now);
  }

  /** Called periodically while `timeouts.idle` or `timeouts.halfClose` applies to it. */
  checkQuiet(now: number): void {
    const { halfClose, idle } = this.#host.pool.policy.timeouts;
    const quietMs = this.#stillMs(this.link.progress().delivered, now);
    if (this.#firstFinished && quietMs >= halfClose) this.close('half_close_timeout');
    else if (quietMs >= idle) this.close('idle_timeout');
  }

  get #now(): number {
    return this.#host.pool.clock.now();
  }

  #stillMs(delivered: number, now: number): number {
    if (delivered !== this.#bytesSeen) this.#activeAt = now;
    this.#bytesSeen = delivered;
    return now - this.#activeAt;
  }

  /** Whether what the client sent can go to another master. Not after its FIN, since it could finish no handshake. */
  #replayable(): boolean {
    return this.#firstFinished !== 'client' && classifyFlight(this.link.firstFlight()) !== 'other';
  }

  #checkDial(backend: Backend, now: number): void {
    const { pool } = this.#host;
    const { timeouts, healthCheck } = pool.policy;
    const waitedMs = now - this.#phaseAt - backend.health.distanceMs;
    // An overdue dial is reported even if `timeouts.connect` lets this client wait longer, so that later clients go
    // elsewhere.
    if (waitedMs < Math.min(timeouts.connect, healthCheck.overdue)) return;
    if (waitedMs >= timeouts.connect) {
      const next = this.#leave('slow', now).somewhereBetter(now) ?? this.#lastReplay(backend, now);
      this.#move(next, 'dial_slow', now);
    }
    pool.report(backend, { type: 'dial-failed' }, now);
  }

  #checkHello(backend: Backend, now: number): void {
    const { pool } = this.#host;
    const since = this.#phaseAt;
    pool.report(backend, { type: 'hello-waited', ms: now - since }, now);
    if (now - since < pool.policy.healthCheck.overdue + backend.health.distanceMs) return;
    if (classifyFlight(this.link.firstFlight()) !== 'hello') return this.#commit();
    if (pool.policy.replay && this.#firstFinished === undefined) {
      const next = pool.considerReplay(backend, since)
        ? this.#leave('slow', now).somewhereBetter(now, backend)
        : undefined;
      this.#move(next ?? this.#lastReplay(backend, now), 'quiet', now);
    }
    pool.report(backend, { type: 'hello-unanswered', since }, now);
  }

  /** Where to replay when `timeouts.handshake` is nearly up, though nothing has shown that another master is faster. */
  #lastReplay(backend: Backend, now: number): Destination | undefined {
    const { pool } = this.#host;
    const { startedAt } = this;
    if (now - startedAt < pool.policy.timeouts.handshake * LAST_REPLAY) return undefined;
    const client = { startedAt, waitingSince: this.#phaseAt, hasMovedBefore: this.#hadLastReplay };
    const next = this.#leave('slow', now).anywhere(now, (other) => pool.isLastResort(backend, other, client));
    this.#hadLastReplay ||= next !== undefined;
    return next;
  }

  /**
   * After every master has failed this client, tries them again while it has time left and some master looks healthy.
   */
  #tryAgain(now: number): void {
    if (!this.#failure || !this.#tried) return;
    const { code, dialling } = this.#failure;
    const { policy, backends } = this.#host.pool;
    const hope = backends.some(({ dialable, health }) => dialable && health.takesClients(now));
    const late = now - this.startedAt >= policy.timeouts.handshake;
    if (!hope || late || (!dialling && !this.#replayable())) return this.#giveUp(code, dialling);
    this.#tried.forgetFailures(now);
    this.#move(this.#tried.somewhereBetter(now), dialling ? 'dial_failed' : 'closed', now);
  }

  #reportEnd(by: Side): void {
    const { backend } = this;
    if (!backend || !this.#answer) return;
    const now = this.#now;
    const { at, sent } = this.#answer;
    const sentBytes = this.link.traffic().sent - sent;
    this.#host.pool.report(backend, { type: 'ended', by, ms: now - at, sentBytes }, now);
  }

  #giveUp(code: string, dialling: boolean): void {
    this.#failure = undefined;
    if (code === 'EOF') this.#commit();
    else this.close(dialling ? 'no_backend' : 'backend_reset');
  }

  #leave(outcome: Outcome, now: number): DialAttempts {
    const { backend, target } = this;
    this.#tried ??= new DialAttempts(this.#host.pool, this);
    if (backend && target) this.#tried.note({ backend, target }, outcome, now);
    this.#tried.forgetFailures(now);
    return this.#tried;
  }

  #move(next: Destination | undefined, cause: RetryCause, now: number): boolean {
    if (!next || !this.backend) return false;
    this.#host.observer.retried(this.backend.name, cause);
    this.backend.connections.delete(this);
    this.#tried?.goTo(next);
    if (this.keeping === 'kept') this.keeping = 'moved';
    this.#dial(next, now);
    return true;
  }

  #dialBest(now: number): void {
    const backend = this.#host.pool.pick(this, now);
    const target = backend?.targets[0];
    if (backend && target) this.#dial({ backend, target }, now);
    else this.close('no_backend');
  }

  /** The dial from the client's address has failed. That may be the route's fault, so the master isn't blamed. */
  #dialOrdinarily(code: string, now: number): void {
    this.keeping = 'dial_failed';
    this.#host.keeping?.dialFailed(code);
    this.backend?.connections.delete(this);
    this.#dialBest(now);
  }

  #dial({ backend, target }: Destination, now: number, kept?: KeptDial): void {
    this.backend = backend;
    this.target = target;
    this.attempts++;
    this.#phase = 'dialling';
    this.#phaseAt = now;
    this.#helloSent = false;
    this.source = this.#failure = undefined;
    backend.connections.add(this);
    this.link.dial(kept?.through ?? target, backend.meter, kept?.from);
  }

  #commit(): void {
    this.link.commit();
    this.#establish();
  }

  #establish(): void {
    if (this.#phase === 'closed') return;
    this.#phase = 'established';
    this.#tried = undefined;
    this.#helloSent = false;
    this.#host.established(this);
  }

  #end(reason?: CloseReason): void {
    this.#phase = 'closed';
    this.#failure = undefined;
    this.backend?.connections.delete(this);
    this.#host.closed(this, reason);
  }
}
