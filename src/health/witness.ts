// Whether trouble is one master's own. In an overload or an etcd outage, moving clients would only add to it.
import { EVIDENCE, slowMs } from './evidence.ts';
import type { Master, Situation } from './master.ts';

/** A witness has been neither failing nor slow for this long. */
export const CLEAN_MS = 10_000;
/** An older handshake says too little of how a master is now. */
export const RECENT_MS = 3000;

/** The others that take clients and have answered a probe sent after `since`. */
export function answeringSince({ master, masters, now }: Situation, since: number): Master[] {
  return masters.filter(
    (other) =>
      other !== master &&
      other.dialable &&
      other.health.takesClients(now) &&
      other.health[EVIDENCE].answeredAskAt >= since,
  );
}

/**
 * The masters that show trouble since `since` to be this one's own: they are usable, have answered a probe sent
 * after that, and have been neither failing nor slow, by their own usual times, for 10 s.
 */
export function witnesses(situation: Situation, since: number): Master[] {
  const { now } = situation;
  return answeringSince(situation, since).filter(({ usable, health: { [EVIDENCE]: known } }) => {
    const { troubledAt, askedAt = now } = known;
    return usable && now - askedAt <= slowMs(known) && now - troubledAt > CLEAN_MS;
  });
}

/** Whether handshakes are slow on every master that clients could go to, which must be several. */
export function allAreBusy(masters: readonly Master[], now: number, withinMs = RECENT_MS): boolean {
  let busy = 0;
  for (const { dialable, health } of masters) {
    if (!dialable || !health.acceptsTcp) continue;
    if (now - health[EVIDENCE].slowHandshakeAt >= withinMs) return false;
    busy++;
  }
  return busy > 1;
}

/** Whether another master lets probes read its readiness. */
export function othersAreReadable({ master, masters }: Situation): boolean {
  return masters.some((other) => other !== master && other.health[EVIDENCE].lastAnswer === 'readable');
}
