// When clients are moved off a master. Everything here is a pure function of the evidence.
import type { Timeouts } from '../config/types.ts';
import { slowMs, takesClients } from '../health/evidence.ts';
import type { Backend } from './backend.ts';
import { tier } from './choose.ts';

/** A witness has been neither failing nor slow for this long. */
export const CLEAN_MS = 10_000;
/** A ping gets this long beyond its round trips, whatever `timeouts.evict` is. */
const PING_GRACE_MS = 1000;
const PING_ROUND_TRIPS = 2;
/** With no witness, a master is evicted after this much silence, and pinged for the second half of it. */
const LONG_SILENCE_MS = 10_000;
const ETCD_FAILING_MS = 5000;
/** An older handshake says too little of how a master is now. */
const RECENT_MS = 3000;

type Master = Readonly<Backend>;

export type Action =
  | { type: 'ping' | 'stop-pings' }
  /** Probe the others now, since none has shown that it was well after `since`. */
  | { type: 'seek-witness'; since: number }
  /** Probe these afresh, to learn whether handshakes are quick elsewhere. */
  | { type: 'shake-hands'; with: readonly Master[] }
  | { type: 'evict'; reason: 'evicted_silent' | 'evicted_etcd'; why: string }
  /** Its drain may go on. */
  | { type: 'drain' };

/** One master among the others, at one moment. */
export interface Situation {
  readonly backend: Master;
  readonly backends: readonly Master[];
  readonly timeouts: Timeouts;
  /** Whether the masters are apiservers, and not another port of theirs. */
  readonly apiservers: boolean;
  readonly now: number;
}

/** The others that take clients and have answered a probe sent after `since`. */
function answeringSince({ backend, backends, now }: Situation, since: number): Master[] {
  return backends.filter((other) => {
    const { evidence } = other.health;
    return (
      other !== backend && other.dialable && takesClients(evidence, now) && evidence.answeredAskAt >= since
    );
  });
}

/**
 * The masters that show trouble since `since` to be this one's own: they are usable, have answered a probe sent
 * after that, and have been neither failing nor slow, by their own usual times, for 10 s.
 */
export function witnesses(situation: Situation, since: number): Master[] {
  const { now } = situation;
  return answeringSince(situation, since).filter(({ usable, health: { evidence } }) => {
    const { troubledAt, askedAt = now } = evidence;
    return usable && now - askedAt <= slowMs(evidence) && now - troubledAt > CLEAN_MS;
  });
}

/** Whether handshakes are slow on every master that clients could go to, which must be several. */
export function allAreBusy(backends: readonly Master[], now: number, withinMs = RECENT_MS): boolean {
  const current = backends.filter(({ dialable, health }) => dialable && health.evidence.acceptsTcp);
  return (
    current.length > 1 && current.every(({ health }) => now - health.evidence.slowHandshakeAt < withinMs)
  );
}

/** A master that leaves a probe unanswered is pinged, and evicted if it then gives no sign of life. */
function silence(situation: Situation): Action[] {
  const { backend, timeouts, now } = situation;
  const {
    unansweredSince = now,
    helloUnansweredSince = now,
    heardAt,
    pingedAt = now,
    usualMs,
  } = backend.health.evidence;
  const since = Math.min(unansweredSince, helloUnansweredSince);
  if (now - since < timeouts.connect - 1) return [{ type: 'stop-pings' }];
  const quietSince = Math.max(since, heardAt);
  const quietMs = now - quietSince;
  if (quietMs < Math.min(timeouts.connect, PING_GRACE_MS) - 1 || backend.connections.size === 0) return [];

  const pingedMs = now - pingedAt;
  const anotherAnswers = answeringSince(situation, quietSince).length > 0;
  const silent =
    witnesses(situation, quietSince).length > 0
      ? pingedMs >= PING_GRACE_MS + usualMs * PING_ROUND_TRIPS
      : anotherAnswers && quietMs >= LONG_SILENCE_MS && pingedMs >= LONG_SILENCE_MS / 2;
  if (silent && quietMs >= timeouts.evict) {
    return [{ type: 'evict', reason: 'evicted_silent', why: 'it gives no sign of life' }];
  }
  const worthAsking =
    witnesses(situation, since).length > 0 || (anotherAnswers && quietMs >= LONG_SILENCE_MS / 2);
  const seek: Action = { type: 'seek-witness', since: quietSince };
  return worthAsking ? [{ type: 'ping' }, seek] : [seek];
}

/** A master that alone has lost etcd answers probes while its clients' writes hang. */
function lostEtcd(situation: Situation): Action[] {
  const { backend, now } = situation;
  const { etcdFailingSince: since = now } = backend.health.evidence;
  if (now - since < ETCD_FAILING_MS || backend.connections.size === 0) return [];
  return witnesses(situation, since).some(({ health }) => health.evidence.troubledAt < since)
    ? [{ type: 'evict', reason: 'evicted_etcd', why: 'it alone has lost etcd' }]
    : [{ type: 'seek-witness', since }];
}

/** A sick, drained or removed master is drained, but only while its clients have somewhere better to go. */
function leaving(situation: Situation): Action[] {
  const { backend, now } = situation;
  if (!backend.drain || backend.connections.size === 0) return [];
  const { since } = backend.drain;
  return witnesses(situation, since).some((other) => tier(other, now) < tier(backend, now))
    ? [{ type: 'drain' }]
    : [{ type: 'seek-witness', since }];
}

export function decide(situation: Situation): Action[] {
  if (!situation.apiservers) return leaving(situation);
  return [...silence(situation), ...lostEtcd(situation), ...leaving(situation)];
}

/**
 * A ClientHello that has waited since `since` is replayed if its master has gone quiet while another is well,
 * or completes no handshake while another does so promptly. When all are slow, it waits.
 */
export function decideReplay(situation: Situation, since: number): 'replay' | Action[] {
  const { backend, backends, timeouts, now } = situation;
  const { heardAt, handshakeAt, freshFailure } = backend.health.evidence;
  const quietSince = Math.max(since, heardAt);
  const quiet = now - quietSince >= timeouts.connect;
  if (quiet && witnesses(situation, quietSince).length > 0) return 'replay';
  const actions: Action[] = quiet ? [{ type: 'seek-witness', since: quietSince }] : [];

  if (freshFailure === undefined && now - handshakeAt < timeouts.connect) return actions;
  const quick = backends.filter(
    (other) =>
      other !== backend &&
      other.usable &&
      other.dialable &&
      now - other.health.evidence.slowHandshakeAt > CLEAN_MS,
  );
  const shown = ({ health: { evidence } }: Master): boolean =>
    evidence.promptHandshakeAt >= Math.max(since, now - RECENT_MS);
  return quick.some(shown) ? 'replay' : [...actions, { type: 'shake-hands', with: quick }];
}
