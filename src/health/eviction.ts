// When open connections are moved off a master. Everything here is a pure function of the evidence.
import { EVIDENCE, failsOnlyNewConnections } from './evidence.ts';
import type { Master, OpenConnection, Situation } from './master.ts';
import { tier } from './rank.ts';
import { answeringSince, witnesses } from './witness.ts';

/** A ping gets this long beyond its round trips, whatever `timeouts.evict` is. */
const PING_GRACE_MS = 1000;
const PING_ROUND_TRIPS = 2;
/** With no witness, a master is evicted after this much silence, and pinged for the second half of it. */
const LONG_SILENCE_MS = 10_000;
const ETCD_FAILING_MS = 5000;
/**
 * After a probe was lost, how long a client on an equally old connection must wait unanswered before those are reset.
 */
const VANISHED_MS = 5000;
/** A master that fails only new connections keeps its open ones while it is heard from this often. */
const WORKING_MS = 10_000;
/** The part of `timeouts.drain` that a stopping master gets. It may be answering every request with an error. */
const STOPPING_SHARE = 0.3;

export type Action =
  | { type: 'ping' | 'stop-pings' }
  /** Probe it now, unless it has been since `since`. */
  | { type: 'probe'; since: number }
  /** Probe the others now, since none has shown that it was well after `since`. */
  | { type: 'seek-witness'; since: number }
  /** Probe these afresh, to learn whether handshakes are quick elsewhere. */
  | { type: 'shake-hands'; with: readonly Master[] }
  /** Reset all its connections and keep it out, or with `only`, reset just those. */
  | {
      type: 'evict';
      reason: 'evicted_silent' | 'evicted_etcd';
      why: string;
      only?: ReadonlySet<OpenConnection>;
    }
  /** Stop watching the connections that are as old as the lost probe's: they work, or are gone. */
  | { type: 'flows-settled' }
  /** Its drain may go on, and takes this long in all. */
  | { type: 'drain'; ms: number };

const SILENT: Action = { type: 'evict', reason: 'evicted_silent', why: 'it gives no sign of life' };

/**
 * A master that leaves a probe unanswered is asked a second time, and evicted if it gives no sign of life. For
 * an apiserver that is a ping. Another service may not understand one, so there the apiserver's silence stands in.
 */
function silence(situation: Situation): Action[] {
  const { master, settings, apiservers, now } = situation;
  const { healthCheck, timeouts } = settings;
  const known = master.health[EVIDENCE];
  const { unansweredSince = now, helloUnansweredSince = now, heardAt, pingedAt = now, usualMs } = known;
  const since = Math.min(unansweredSince, helloUnansweredSince);
  if (!apiservers && !master.silentElsewhere) return [];
  if (now - since < healthCheck.overdue - 1) {
    if (!apiservers) return master.connections.size > 0 ? [{ type: 'probe', since: now }] : [];
    return known.pingsOpen ? [{ type: 'stop-pings' }] : [];
  }
  const quietSince = Math.max(since, heardAt);
  const quietMs = now - quietSince;
  if (quietMs < Math.min(healthCheck.overdue, PING_GRACE_MS) - 1 || master.connections.size === 0) return [];

  const pingedMs = apiservers ? now - pingedAt : Infinity;
  const anotherAnswers = answeringSince(situation, quietSince).length > 0;
  const silent =
    witnesses(situation, quietSince).length > 0
      ? pingedMs >= PING_GRACE_MS + usualMs * PING_ROUND_TRIPS
      : anotherAnswers && quietMs >= LONG_SILENCE_MS && pingedMs >= LONG_SILENCE_MS / 2;
  if (silent && quietMs >= timeouts.evict) return [SILENT];
  const worthAsking =
    witnesses(situation, since).length > 0 || (anotherAnswers && quietMs >= LONG_SILENCE_MS / 2);
  const seek: Action = { type: 'seek-witness', since: quietSince };
  return apiservers && worthAsking ? [{ type: 'ping' }, seek] : [seek];
}

/** A stopping apiserver closes its port and then finishes its requests. One that sends nothing more is stuck. */
function stuck(situation: Situation): Action[] {
  const { master, settings, now } = situation;
  const { refusingSince = now, heardAt } = master.health[EVIDENCE];
  const since = Math.max(refusingSince, heardAt);
  if (now - since < Math.max(LONG_SILENCE_MS, settings.timeouts.evict)) return [];
  return answeringSince(situation, since).length > 0 ? [SILENT] : [{ type: 'seek-witness', since }];
}

/** A master that alone has lost etcd answers probes while its clients' writes hang. */
function lostEtcd(situation: Situation): Action[] {
  const { master, now } = situation;
  const { etcdFailingSince: since = now } = master.health[EVIDENCE];
  if (now - since < ETCD_FAILING_MS) return [];
  return witnesses(situation, since).some(({ health }) => health[EVIDENCE].troubledAt < since)
    ? [{ type: 'evict', reason: 'evicted_etcd', why: 'it alone has lost etcd' }]
    : [{ type: 'seek-witness', since }];
}

/**
 * When an address moves to another host, or a firewall forgets its flows, open connections vanish with no reset
 * while new ones work. The probes' own connection shows that first. A client that waits in vain confirms it.
 */
function vanished({ master, settings, now }: Situation): Action[] {
  const lost = master.health[EVIDENCE].lostProbe;
  if (!lost?.replaced || settings.timeouts.evict === Infinity) return [];
  const old = new Set<OpenConnection>();
  let [unheard, waiting] = [0, 0];
  for (const connection of master.connections) {
    const quiet = connection.startedAt < lost.sentAt ? connection.quietMs() : undefined;
    if (!quiet) continue;
    // One that began after the last good probe may be unaffected, so it proves nothing about the others.
    const surelyOld = connection.startedAt < lost.workedAt;
    if (now - quiet.backend > lost.sentAt) {
      if (surelyOld) return [{ type: 'flows-settled' }];
      continue;
    }
    const asked = quiet.client < quiet.backend && now - quiet.client >= lost.workedAt;
    const waits = asked && quiet.client >= Math.max(VANISHED_MS, settings.timeouts.evict);
    if (surelyOld || waits) old.add(connection);
    unheard++;
    if (waits) waiting++;
  }
  if (unheard === 0) return [{ type: 'flows-settled' }];
  const why = 'its older connections have vanished, though new ones work';
  return waiting > 0 ? [{ type: 'evict', reason: 'evicted_silent', why, only: old }] : [];
}

/** A sick, drained or removed master is drained, but only while its clients have somewhere better to go. */
function leaving(situation: Situation): Action[] {
  const { master, settings, apiservers, now } = situation;
  if (!master.drain) return [];
  const { since } = master.drain;
  const { announcedShutdown, refusingSince } = master.health[EVIDENCE];
  const stopping = apiservers && (announcedShutdown || refusingSince !== undefined);
  return witnesses(situation, since).some((other) => tier(other, now) < tier(master, now))
    ? [{ type: 'drain', ms: settings.timeouts.drain * (stopping ? STOPPING_SHARE : 1) }]
    : [{ type: 'seek-witness', since }];
}

/** Whether its open connections should move elsewhere. */
export function isLeaving({ master, settings, now }: Situation): boolean {
  if (master.drained || master.standing === 'removed') return true;
  if (master.usable || master.state === 'unknown') return false;
  // Its open connections work, and may be the only ones that do.
  const known = master.health[EVIDENCE];
  const working = now - known.heardAt <= settings.healthCheck.interval + WORKING_MS;
  return !(master.dialable && failsOnlyNewConnections(known) && working);
}

/** Whether a rule may soon apply though no probe has ended, so that `decide` should be asked often. */
export function isPending({ master, apiservers }: Situation): boolean {
  if (master.connections.size === 0) return false;
  const { doubted, helloUnansweredSince, overdue } = master.health[EVIDENCE];
  const troubled = doubted || overdue || helloUnansweredSince !== undefined;
  return troubled || master.drain !== undefined || (!apiservers && master.silentElsewhere);
}

export function decide(situation: Situation): Action[] {
  if (situation.master.connections.size === 0) return silence(situation);
  const rules = situation.apiservers ? [silence, stuck, lostEtcd, vanished, leaving] : [silence, leaving];
  return rules.flatMap((rule) => rule(situation));
}
