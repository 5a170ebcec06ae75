import type { Endpoint } from '../base/endpoint.ts';
import { isShortage } from '../base/errors.ts';
import type { Member } from '../discovery/member.ts';
import { slowMs } from '../health/evidence.ts';
import type { CloseReason, Observer, RetryCause } from '../model/events.ts';
import type { Backend, Connection } from '../pool/backend.ts';
import type { Pool } from '../pool/pool.ts';
import type { Link, LinkEvents, Side } from '../transport/transport.ts';
import { classifyFlight } from './client-hello.ts';
import { DialAttempts, type Destination, type Outcome } from './dial-attempts.ts';

/** How often a client that hasn't finished its ClientHello is looked at. */
const FLIGHT_CHECK_MS = 250;
/** The last replay comes at this part of `timeouts.handshake`, which leaves a far master time to answer. */
const LAST_REPLAY = 0.75;
/** From the master's first byte to its answer to the first request. */
const EARLY_ROUND_TRIPS = 2;

type Phase = 'dialling' | 'waiting' | 'established' | 'closed';

export interface SessionHost {
  readonly pool: Pool;
  readonly observer: Observer;
  readonly logsConnections: boolean;
  /** It has its backend for good, and needs no more of `checkHandshake`. */
  established(session: Session): void;
  halfClosed(session: Session): void;
  /** Called once, while its link can still be asked. Without a reason, it lives on in another process. */
  closed(session: Session, reason?: CloseReason): void;
}

/** A session on its way to another process. The takeover exchange's version covers this shape. */
export interface SessionState {
  readonly member: Member;
  readonly target: Endpoint;
  readonly phase: Phase;
  readonly firstFinished?: Side | undefined;
  readonly ageMs: number;
  readonly attempts: number;
}

/** One client connection's life: pick, dial, retry, and close with a reason. */
export class Session implements LinkEvents, Connection {
  readonly link: Link;
  readonly startedAt: number;
  backend: Backend | undefined;
  target: Endpoint | undefined;
  /** Taken early for the log, because a reset can erase it. */
  source: Endpoint | undefined;
  attempts = 0;
  closeLast = false;
  readonly #host: SessionHost;
  #phase: Phase = 'dialling';
  #tried: DialAttempts | undefined;
  /** When the dial began; then when it connected; then the earliest that its ClientHello can have gone. */
  #phaseAt = 0;
  #lookedAt = 0;
  /** Whether this master has been sent a whole ClientHello, and whether any has. */
  #helloSent = false;
  #hasHello = false;
  #hadLastReplay = false;
  #answeredAt = -Infinity;
  #firstFinished: Side | undefined;
  #bytesSeen: number | undefined;
  #activeAt = 0;

  constructor(link: Link, host: SessionHost, startedAt: number) {
    this.link = link;
    this.#host = host;
    this.startedAt = startedAt;
  }

  start(): void {
    const backend = this.#host.pool.pick(this.startedAt);
    const target = backend?.targets[0];
    if (backend && target) this.#dial({ backend, target }, this.startedAt);
    else this.close('no_backend');
  }

  /** Forgets it without closing its link, which must be frozen. */
  suspend(): SessionState {
    const { backend, target, attempts } = this;
    if (!backend || !target || this.#phase === 'closed') throw new Error('the connection is closed');
    const ageMs = this.#now - this.startedAt;
    const state = { member: backend.member, target, attempts, ageMs };
    const progress = { phase: this.#phase, firstFinished: this.#firstFinished };
    this.#end();
    return { ...state, ...progress };
  }

  /** Carries on from `suspend`, in place of `start`. */
  resume(backend: Backend, { target, phase, firstFinished, attempts }: SessionState): void {
    Object.assign(this, { backend, target, attempts });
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
    if (this.#host.logsConnections) this.source = this.link.sourceAddress();
    backend.connectionsTotal++;
    backend.sampleTraffic(now);
    this.#phase = 'waiting';
    this.#phaseAt = now;
    this.#lookedAt = 0;
  }

  answered(): void {
    const now = (this.#answeredAt = this.#now);
    // A client that was late in speaking says nothing of the master's speed.
    if (this.backend && (this.#helloSent || this.#lookedAt === 0)) {
      this.#host.pool.report(this.backend, { type: 'handshake', ms: now - this.#phaseAt }, now);
    }
    this.#establish();
  }

  lost(code: string): void {
    const { backend } = this;
    const dialling = this.#phase === 'dialling';
    if (dialling && isShortage(code)) return this.close('shed');
    if (backend && (dialling || this.#replayable())) {
      const now = this.#now;
      const tried = this.#leave(code === 'ECONNREFUSED' ? 'refused' : 'failed');
      const reason = `connection refused on port ${backend.member.port}`;
      const event = tried.refusedEverywhere(backend)
        ? ({ type: 'dial-refused', reason } as const)
        : undefined;
      const moved = this.#move(tried.anywhere(now), dialling ? 'dial_failed' : 'closed', now);
      if (!moved) this.#giveUp(code, dialling);
      this.#host.pool.report(backend, event ?? { type: 'dial-failed' }, now);
    } else this.#giveUp(code, dialling);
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
    this.close(side === 'client' ? 'client_reset' : 'backend_reset');
    if (this.#firstFinished === undefined) this.#reportEnd(side);
  }

  shed(): void {
    this.close('shed_memory');
  }

  cut(reason: CloseReason): void {
    const dialling = this.#phase === 'dialling';
    if (dialling || (this.#phase === 'waiting' && this.#host.pool.policy.replay && this.#replayable())) {
      const now = this.#now;
      const tried = this.#leave('slow');
      const next = tried.somewhereBetter(now, this.backend) ?? tried.anywhere(now, this.backend);
      if (this.#move(next, dialling ? 'dial_slow' : 'quiet', now)) return;
    }
    this.close(reason);
  }

  isBetweenRequests(pauseMs: number, now: number): boolean {
    if (this.#phase !== 'established') return true;
    const { delivered, pending, lastSpeaker } = this.link.progress();
    return this.#quietMs(delivered, now) >= pauseMs && pending === 0 && lastSpeaker === 'backend';
  }

  close(reason: CloseReason): void {
    if (this.#phase === 'closed') return;
    this.#end(reason);
    // Anything else cuts a stream short, and must not pass for its end.
    const orderly =
      reason === 'client_closed' || reason === 'backend_closed' || reason === 'half_close_timeout';
    if (orderly) this.link.close();
    else this.link.reset();
  }

  /** Called every so often until it is established. */
  checkHandshake(now: number): void {
    const { backend } = this;
    if (!backend) return;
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
      // On a master that is slow but alive, a client may wait for as long as it likes.
      const alive = now - backend.health.evidence.heardAt < handshake;
      const waiting = (this.#hasHello || this.#hadLastReplay) && this.#firstFinished === undefined;
      if (!alive || !waiting) return this.close('handshake_timeout');
    }
    if (this.#helloSent) this.#checkHello(backend, now);
    else if (this.#phase === 'dialling') this.#checkDial(backend, now);
  }

  /** Called every so often while a limit on quiet applies to it. */
  checkQuiet(now: number): void {
    const { halfClose, idle } = this.#host.pool.policy.timeouts;
    const quietMs = this.#quietMs(this.link.progress().delivered, now);
    if (this.#firstFinished && quietMs >= halfClose) this.close('half_close_timeout');
    else if (quietMs >= idle) this.close('idle_timeout');
  }

  get #now(): number {
    return this.#host.pool.clock.now();
  }

  #quietMs(delivered: number, now: number): number {
    if (delivered !== this.#bytesSeen) this.#activeAt = now;
    this.#bytesSeen = delivered;
    return now - this.#activeAt;
  }

  /** A client that has finished can't complete a handshake anywhere. */
  #replayable(): boolean {
    return this.#firstFinished !== 'client' && classifyFlight(this.link.firstFlight()) !== 'other';
  }

  #checkDial(backend: Backend, now: number): void {
    const { pool } = this.#host;
    if (now - this.#phaseAt < pool.policy.timeouts.connect + backend.health.evidence.usualMs) return;
    const next = this.#leave('slow').somewhereBetter(now) ?? this.#lastReplay(backend, now);
    this.#move(next, 'dial_slow', now);
    pool.report(backend, { type: 'dial-failed' }, now);
  }

  #checkHello(backend: Backend, now: number): void {
    const { pool } = this.#host;
    const since = this.#phaseAt;
    pool.report(backend, { type: 'hello-waited', ms: now - since }, now);
    if (now - since < pool.policy.timeouts.connect + backend.health.evidence.usualMs) return;
    if (classifyFlight(this.link.firstFlight()) !== 'hello') return this.#commit();
    if (pool.policy.replay && this.#firstFinished === undefined) {
      const next = pool.considerReplay(backend, since)
        ? this.#leave('slow').somewhereBetter(now, backend)
        : undefined;
      this.#move(next ?? this.#lastReplay(backend, now), 'quiet', now);
    }
    pool.report(backend, { type: 'hello-unanswered', since }, now);
  }

  /** Where to go when time is nearly up and no witness has come. */
  #lastReplay(backend: Backend, now: number): Destination | undefined {
    const { connect, handshake } = this.#host.pool.policy.timeouts;
    const { handshakeAt, heardAt, promptHandshakeAt, freshFailure } = backend.health.evidence;
    // It stays where that took it, unless new connections are then found to fail there.
    if (this.#hadLastReplay && freshFailure === undefined) return undefined;
    if (now - this.startedAt < handshake * LAST_REPLAY) return undefined;
    const next = this.#leave('slow').lastResort(now, backend, this.startedAt);
    // Among masters that are all working through a queue, moving would only lose the client its place.
    const alive = freshFailure === undefined && now - heardAt < connect * 3;
    const shakesHands = now - handshakeAt < connect * 2 || (alive && handshakeAt > this.#phaseAt);
    const working = shakesHands && promptHandshakeAt < this.#phaseAt;
    if (!next || (working && next.backend.health.evidence.slowHandshakeAt > this.startedAt)) return undefined;
    this.#hadLastReplay = true;
    return next;
  }

  #reportEnd(by: Side): void {
    const { backend } = this;
    const now = this.#now;
    if (!backend || now - this.#answeredAt > slowMs(backend.health.evidence, EARLY_ROUND_TRIPS)) return;
    this.#host.pool.report(backend, { type: 'closed-early', by }, now);
  }

  #giveUp(code: string, dialling: boolean): void {
    if (code === 'EOF') this.#commit();
    else this.close(dialling ? 'no_backend' : 'backend_reset');
  }

  #leave(outcome: Outcome): DialAttempts {
    const { backend, target } = this;
    this.#tried ??= new DialAttempts(this.#host.pool);
    if (backend && target) this.#tried.note({ backend, target }, outcome);
    return this.#tried;
  }

  #move(next: Destination | undefined, cause: RetryCause, now: number): boolean {
    if (!next || !this.backend) return false;
    this.#host.observer.retried(this.backend.name, cause);
    this.backend.connections.delete(this);
    this.#tried?.goTo(next);
    this.#dial(next, now);
    return true;
  }

  #dial({ backend, target }: Destination, now: number): void {
    this.backend = backend;
    this.target = target;
    this.attempts++;
    this.#phase = 'dialling';
    this.#phaseAt = now;
    this.#helloSent = false;
    this.source = undefined;
    backend.connections.add(this);
    this.link.dial(target, backend.meter);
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
    this.backend?.connections.delete(this);
    this.#host.closed(this, reason);
  }
}
