// Turns what happens to clients' connections into evidence. Only a refused dial counts against a master directly. The
// rest only marks it as doubted until a fresh probe decides, since a port scanner can cause the same.
import { ABANDONED_RUN, extend, noteHandshake, slowMs, YOUNG_MS, type Evidence } from './evidence.ts';

const EARLY_CLOSES = 3;
/**
 * A close is early within this many round trips of the master's first byte: about until it answers the first request.
 */
const EARLY_ROUND_TRIPS = 2;
/**
 * After a fresh probe passes, clients' trouble is ignored for this long. That bounds the probes that a scanner can
 * cause.
 */
const TRUST_MS = 600;
/** A TLS client can finish its handshake and send close_notify in this many bytes, but can't make a request too. */
const HANDSHAKE_END_BYTES = 140;

/** An answered connection has ended. */
interface Ended {
  type: 'ended';
  /** The side that ended it. */
  by: 'client' | 'backend';
  /** The time since the master's first byte, and what the client has sent since then. */
  ms: number;
  sentBytes: number;
}

export type ClientEvent =
  | Ended
  | { type: 'dial-refused'; reason: string }
  /** It gave a client no answer. After `dial-failed` the client can try elsewhere, and after `lost` it can't. */
  | { type: 'dial-failed' | 'lost' }
  /** A client has waited this long for the answer to its ClientHello, or had it after this long. */
  | { type: 'hello-waited' | 'handshake'; ms: number }
  | { type: 'hello-unanswered'; since: number };

/** Returns whether the master keeps closing connections just after their handshake. */
function noteEnd(known: Evidence, { by, ms, sentBytes }: Ended, now: number): boolean {
  if (ms >= YOUNG_MS) return false;
  const abandoned = sentBytes <= HANDSHAKE_END_BYTES;
  extend(known.diedYoung, now);
  if (abandoned || by === 'backend') extend(known.lost, now);
  else known.lost.count = 0;
  if (abandoned) {
    known.finishedHandshakes = Math.max(known.finishedHandshakes - 1, 0);
    // Have a probe look at its certificate again, but only for the first few in a row, so that a scanner can't cause
    // more.
    if (extend(known.abandoned, now) <= ABANDONED_RUN) known.certificateDoubted = true;
  } else known.abandoned.count = 0;

  // Only a TLS probe of the same port can tell whether closing early is a fault.
  if (!known.probedAsClients || ms > slowMs(known, EARLY_ROUND_TRIPS)) return false;
  known.earlyCloses = by === 'backend' ? known.earlyCloses + 1 : 0;
  return known.earlyCloses >= EARLY_CLOSES;
}

/** Records the event. Returns whether it is a reason to doubt the master. */
function note(known: Evidence, event: ClientEvent, now: number): boolean {
  switch (event.type) {
    case 'handshake':
      // A slow handshake has completed, so the client whose wait raised the doubt was only in a queue.
      if (known.onlyWaitedSince !== undefined && event.ms > slowMs(known)) {
        known.doubted = false;
        known.onlyWaitedSince = undefined;
      }
      known.answeredClientAt = now;
      known.finishedHandshakes++;
      known.unanswered.count = 0;
      known.answersNewConnections ||= known.earlyCloses < EARLY_CLOSES;
      noteHandshake(known, event.ms, 1, now);
      return false;
    case 'hello-waited':
      if (event.ms > slowMs(known)) known.troubledAt = known.slowHandshakeAt = now;
      return false;
    case 'hello-unanswered':
      known.speaksTls = true;
      if (known.heardAt <= event.since) known.helloUnansweredSince ??= event.since;
      // A master that completes other handshakes, all of them slowly, is only busy.
      return known.handshakeAt < event.since || known.promptHandshakeAt >= event.since;
    case 'ended':
      return noteEnd(known, event, now);
    case 'lost':
      for (const run of [known.diedYoung, known.lost, known.unanswered]) extend(run, now);
      return false;
    default:
      extend(known.unanswered, now);
      return true;
  }
}

export function noteClient(known: Evidence, event: ClientEvent, now: number): void {
  if (!note(known, event, now)) return;
  known.answersNewConnections = false;
  if (event.type !== 'dial-refused' && now - known.freshPassedAt < TRUST_MS) return;
  if (event.type !== 'hello-unanswered') known.onlyWaitedSince = undefined;
  else if (!known.doubted) known.onlyWaitedSince = now;
  known.doubted = true;
}
