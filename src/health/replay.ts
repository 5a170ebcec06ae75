// Whether a client that has had no answer yet should be moved to another master, and to which.
import type { Action } from './eviction.ts';
import { EVIDENCE } from './evidence.ts';
import type { Master, Situation } from './master.ts';
import { CLEAN_MS, RECENT_MS, witnesses } from './witness.ts';

/**
 * A ClientHello that has waited since `since` is replayed if its master has gone quiet while another is well,
 * or completes no handshake while another does so promptly. When all are slow, it waits.
 */
export function decideReplay(situation: Situation, since: number): 'replay' | Action[] {
  const { master, masters, settings, now } = situation;
  const { overdue } = settings.healthCheck;
  const { heardAt, handshakeAt, freshFailure } = master.health[EVIDENCE];
  const quietSince = Math.max(since, heardAt);
  const quiet = now - quietSince >= overdue;
  if (quiet && witnesses(situation, quietSince).length > 0) return 'replay';
  const actions: Action[] = quiet ? [{ type: 'seek-witness', since: quietSince }] : [];

  if (freshFailure === undefined && now - handshakeAt < overdue) return actions;
  const quick = masters.filter(
    (other) =>
      other !== master &&
      other.usable &&
      other.dialable &&
      now - other.health[EVIDENCE].slowHandshakeAt > CLEAN_MS,
  );
  const shown = ({ health }: Master): boolean =>
    health[EVIDENCE].promptHandshakeAt >= Math.max(since, now - RECENT_MS);
  return quick.some(shown) ? 'replay' : [...actions, { type: 'shake-hands', with: quick }];
}

/** A client whose time is nearly up, and for which no witness has come. */
export interface LastChance {
  readonly startedAt: number;
  /** When it came to its present master. */
  readonly waitingSince: number;
  readonly hasMovedBefore: boolean;
}

/** Whether `other` is better than waiting on: it has shown life in the later half of the wait, however slow it is. */
export function isLastResort(situation: Situation, other: Master, client: LastChance): boolean {
  const { master, settings, now } = situation;
  const { overdue } = settings.healthCheck;
  const { startedAt, waitingSince, hasMovedBefore } = client;
  const [own, others] = [master.health[EVIDENCE], other.health[EVIDENCE]];
  // It stays where its last move took it, unless new connections are then found to fail there.
  if (other === master || (hasMovedBefore && own.freshFailure === undefined)) return false;

  // Among masters that are all working through a queue, moving would only lose the client its place.
  const alive = own.freshFailure === undefined && now - own.heardAt < overdue * 3;
  const shakesHands = now - own.handshakeAt < overdue * 2 || (alive && own.handshakeAt > waitingSince);
  const working = shakesHands && own.promptHandshakeAt < waitingSince;
  if (working && others.slowHandshakeAt > startedAt) return false;

  // One whose fresh probes fail may only be slow, which still beats a master that has gone silent.
  const halfway = (startedAt + now) / 2;
  const heard = others.heardAt > halfway && (others.freshFailure === undefined || own.heardAt <= halfway);
  return heard || other.health.takesClients(now);
}
