// Private to this folder, and a lint rule holds that. Others ask `Health` and the rules beside it.
import { describeDates, type ServerCertificate } from '../credentials/certificate.ts';
import { isUsable, type BackendState } from '../model/backend.ts';

/** A probe or handshake that takes this much longer than usual shows a master under strain. */
const STRAIN_MS = 500;
/** A connection that ends within this time counts as short-lived. A `Run` is also forgotten after this long. */
export const YOUNG_MS = 30_000;
/** This many abandoned handshakes in a row are no accident. */
export const ABANDONED_RUN = 3;

/** The key under which `Health` keeps its evidence. */
export const EVIDENCE = Symbol('evidence');

/** How many times in a row something has happened, and when it last did. */
interface Run {
  count: number;
  at: number;
}

/** The run's count, or 0 if its last event is older than `YOUNG_MS`. */
export function recent({ count, at }: Readonly<Run>, now: number): number {
  return now - at < YOUNG_MS ? count : 0;
}

export function extend(run: Run, now: number): number {
  run.count = recent(run, now) + 1;
  run.at = now;
  return run.count;
}

export type Verdict = Exclude<BackendState, 'unresolved' | 'looping'>;

/** All that is known of one master. Only `Health` writes to it. Times are on the balancer's clock. */
export class Evidence {
  /** What its regular probes add up to, after `rise` and `fall`. */
  verdict: Verdict = 'unknown';
  reason = 'not probed yet';
  passes = 0;
  failures = 0;
  hasPassed = false;
  /** When it last came back from being out, and the time before that. */
  returnedAt = -Infinity;
  returnedBeforeAt = -Infinity;
  /** It was evicted, and must be prompt for a while before it returns. */
  onProbation = false;
  promptSince: number | undefined;
  forbiddenSince: number | undefined;
  /** When its etcd checks began an unbroken run of failures, at the latest. */
  etcdFailingSince: number | undefined;
  /** Its `shutdown` check has failed since it last passed a probe. */
  announcedShutdown = false;
  /** Since when the port that clients use has refused every probe. */
  refusingSince: number | undefined;
  /** A good https probe has shown that it is an apiserver, and not another balancer. */
  isApiserver = false;
  /** Whether regular probes go to the port that clients use, and whether they speak https there. */
  probedOnOwnPort = false;
  probedAsClients = false;

  /** When the regular probe now under way was sent, and how long it may take before it is overdue. */
  askedAt: number | undefined;
  overdueMs = Infinity;
  /** When the first of the probes that nothing has come back for was sent. */
  unansweredSince: number | undefined;
  /** When the last probe that got an answer was sent, and how long that took. */
  answeredAskAt = -Infinity;
  probeMs: number | undefined;
  /** What a probe takes when nothing is wrong: its distance, mostly. */
  usualMs = 0;
  /** The quickest answer of the probes in this round, and in the round before. Handshakes are left out. */
  readonly quickest = { probes: 0, ms: Infinity, beforeMs: Infinity };
  /** What came of the last probe. Only a `readable` answer says whether it is ready. */
  lastAnswer: 'readable' | 'denied' | undefined;
  overdue = false;
  lastWasLate = false;
  /** When it last failed or was slow. */
  troubledAt = -Infinity;
  /** A probe that vanished on the kept connection while the master lived, and whether a new one then worked. */
  lostProbe: { readonly workedAt: number; readonly sentAt: number; replaced: boolean } | undefined;

  /** When it last sent a byte on any connection. Traffic is sampled, so this can be late but never early. */
  heardAt = -Infinity;
  receivedBytes = 0;
  /**
   * Since when a ping has gone unanswered. That is the `OPTIONS *` sent on a second connection when a probe is
   * overdue.
   */
  pingedAt: number | undefined;
  pingsOpen = false;
  /** Since when a ClientHello has gone unanswered, with nothing else heard. */
  helloUnansweredSince: number | undefined;

  /** Whether the last attempt at a TCP connection got through. */
  acceptsTcp = true;
  /** Whether the last new connection, a probe's or a client's, got as far as an answer to its handshake. */
  answersNewConnections = false;
  /** A client has sent it a ClientHello, so fresh probes can use TLS whatever the check is. */
  speaksTls = false;
  /** When it last completed a handshake; when a prompt one last began; when one last was slow. */
  handshakeAt = -Infinity;
  promptHandshakeAt = -Infinity;
  slowHandshakeAt = -Infinity;
  /** Connections in a row that it has ended just after their handshake. */
  earlyCloses = 0;
  /** New connections have met trouble, and a fresh probe has yet to give its verdict. */
  doubted = false;
  /** When the doubt began, if all that it rests on is a ClientHello that has waited. */
  onlyWaitedSince: number | undefined;
  /** Why fresh probes fail, while they do. */
  freshFailure: string | undefined;
  freshPasses = 0;
  freshPassedAt = -Infinity;

  /**
   * Runs of connections: `diedYoung` ended within `YOUNG_MS`; `abandoned` are those on which the client made no
   * request; `lost` are those and the ones that the master ended.
   */
  readonly diedYoung: Run = { count: 0, at: -Infinity };
  readonly lost: Run = { count: 0, at: -Infinity };
  readonly abandoned: Run = { count: 0, at: -Infinity };
  /** Clients that it never answered. */
  readonly unanswered: Run = { count: 0, at: -Infinity };
  answeredClientAt = -Infinity;
  /** Clients' handshakes with its present certificate, less those that were abandoned. */
  finishedHandshakes = 0;

  /** The certificate that it last showed a probe, when that was, and when it expires. */
  certificate: ServerCertificate | undefined;
  certificateSeenAt = -Infinity;
  expiresAt = Infinity;
  /** A client has abandoned a handshake since a probe last looked at the certificate. */
  certificateDoubted = false;
  /** Clients were found to refuse this certificate. */
  refusal: { readonly reason: string; readonly at: number } | undefined;
  /** What is wrong with its certificate, while another master's is right. */
  objection: string | undefined;
}

export type Known = Readonly<Evidence>;

export interface Judgement {
  readonly state: Verdict;
  readonly reason: string;
}

/** The state that its own probes add up to, without comparing certificates. */
export function judgeProbes({ verdict, reason, overdue, freshFailure }: Known): Judgement {
  if (!isUsable(verdict) && verdict !== 'unknown') return { state: verdict, reason };
  if (overdue) return { state: 'unready', reason: 'a probe is overdue' };
  if (freshFailure !== undefined)
    return { state: 'unready', reason: `new connections fail: ${freshFailure}` };
  return { state: verdict, reason };
}

export function failsOnlyNewConnections({ freshFailure, objection, verdict, overdue }: Known): boolean {
  return (freshFailure ?? objection) !== undefined && isUsable(verdict) && !overdue;
}

/** Whether clients keep giving up on its handshakes. */
export function isAbandoned({ abandoned }: Known, now: number): boolean {
  return recent(abandoned, now) >= ABANDONED_RUN;
}

/** What is wrong with its certificate's dates, at a time on the balancer's clock. */
export function certificateDates({ certificate, expiresAt }: Known, at: number): string | undefined {
  return certificate && describeDates(certificate, certificate.validTo - (expiresAt - at));
}

/** Regular probes ride a kept connection, and can stay quick on a master that is too busy to shake hands. */
export function noteHandshake(known: Evidence, ms: number, roundTrips: number, now: number): void {
  known.handshakeAt = now;
  if (ms > slowMs(known, roundTrips)) known.troubledAt = known.slowHandshakeAt = now;
  else known.promptHandshakeAt = now - ms;
}

/** Whether it is answering its probes, be the answer good or bad, early or late. */
export function isAnswering(
  { lastAnswer, askedAt = Infinity, overdueMs, probeMs = 0 }: Known,
  now: number,
): boolean {
  return lastAnswer !== undefined && now - askedAt < Math.max(overdueMs, probeMs * 1.5);
}

/** Past this, an exchange of so many round trips is slow for this master. */
export function slowMs({ usualMs }: Known, roundTrips = 1): number {
  return STRAIN_MS + usualMs * roundTrips;
}
