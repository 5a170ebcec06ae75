// What probes add up to, after `rise` and `fall`.
import type { HealthCheckConfig } from '../config/types.ts';
import { isUsable } from '../model/backend.ts';
import { noteHandshake, slowMs, type Evidence, type Verdict } from './evidence.ts';
import { isAnswer, isRebuff, type ProbeResult } from './result.ts';

/** A starting apiserver answers 403 for a few seconds; one that keeps it up is denying us. */
const FORBIDDEN_MS = 10_000;
/** How long an evicted master must answer promptly before it is trusted again. */
const PROBATION_MS = 10_000;
/**
 * An apiserver asks etcd about once a second, waits 2 s, and meanwhile gives other probes its last
 * verdict. So a failure that we are told of promptly is at least this old.
 */
const ETCD_VERDICT_AGE_MS = 1000;

/** Others, such as `etcd-override-0`, may be about a store that holds only events. */
const ETCD_CHECKS = ['etcd', 'etcd-readiness'];
/** The usual time falls at once and rises by this share a probe, so that an overload doesn't become usual. */
const USUAL_RISE = 0.01;
/** Its distance is its quickest answer in the last one or two rounds of this many probes, so jitter doesn't show. */
const DISTANCE_PROBES = 15;
/** TCP, TLS and the request. */
const FRESH_ROUND_TRIPS = 3;

export interface Probed extends Pick<HealthCheckConfig, 'rise' | 'fall'> {
  type: 'probe-done';
  result: ProbeResult;
  /** How long it took, without any handshake before its request. */
  answerMs: number;
  /** Whether another master's readiness can be read with the same credential. */
  othersReadable: () => boolean;
}

export interface ProbedAfresh {
  type: 'fresh-probe-done';
  /** Absent if it passed. */
  failure: string | undefined;
  /** Whether a client would have had an answer, which it would even with a certificate that fails. */
  answered: boolean;
  /** How long it took, if it passed a TLS handshake. */
  ms: number | undefined;
  rise: number;
}

/** Trouble has to be met twice: by a client and then a fresh probe, or by two fresh probes. */
export function noteFreshProbe(
  known: Evidence,
  { failure, answered, ms, rise }: ProbedAfresh,
  now: number,
): void {
  known.answersNewConnections = answered;
  if (failure !== undefined) {
    if (known.doubted || known.freshFailure !== undefined) known.freshFailure = failure;
    known.doubted = known.freshFailure === undefined;
    known.freshPasses = 0;
    known.troubledAt = now;
    return;
  }
  if (ms !== undefined) noteHandshake(known, ms, FRESH_ROUND_TRIPS, now);
  known.doubted = false;
  known.earlyCloses = 0;
  known.freshPassedAt = now;
  if (known.freshFailure === undefined || ++known.freshPasses < rise) return;
  known.freshFailure = undefined;
  if (isUsable(known.verdict)) comeBack(known, now);
}

export function noteProbe(
  known: Evidence,
  { result, answerMs, rise, fall, othersReadable }: Probed,
  now: number,
): void {
  const askedAt = known.askedAt ?? now;
  known.askedAt = undefined;
  if (result.kind !== 'timeout' && result.kind !== 'unreachable') known.unansweredSince = undefined;
  if (result.kind === 'local') return;

  noteLostProbe(known, result, askedAt, now);
  const refused = known.probedOnOwnPort && result.kind === 'refused';
  known.refusingSince = refused ? (known.refusingSince ?? now) : undefined;
  if (known.probedOnOwnPort && isRebuff(result)) known.answersNewConnections = false;
  known.announcedShutdown ||= result.kind === 'failed' && result.checks.includes('shutdown');
  if (isAnswer(result)) noteAnswer(known, result, askedAt, answerMs, now);
  else {
    known.lastAnswer = undefined;
    known.isApiserver = false;
  }
  if (result.kind !== 'timeout') {
    const etcd = result.kind === 'failed' && result.checks.some((check) => ETCD_CHECKS.includes(check));
    const began = Math.min(askedAt, now - ETCD_VERDICT_AGE_MS);
    known.etcdFailingSince = etcd ? (known.etcdFailingSince ?? began) : undefined;
  }
  const forbidden = result.kind === 'denied' && result.status === 403;
  known.forbiddenSince = forbidden ? (known.forbiddenSince ?? now) : undefined;

  if (result.kind === 'good') pass(known, 'ready', 'probes pass', now, rise);
  else if (result.kind === 'denied') {
    const reason = `probes are answered with ${result.status}`;
    // Where the others let us in, a 403 is this master's own fault however long it lasts.
    const broken = forbidden && (othersReadable() || now - (known.forbiddenSince ?? now) <= FORBIDDEN_MS);
    if (broken) fail(known, reason, now, fall);
    else pass(known, 'unverified', `${reason}, so readiness can't be read`, now, rise);
  } else {
    const certain = result.kind === 'failed' ? result.checks.includes('shutdown') : result.kind === 'refused';
    fail(known, result.reason, now, certain ? 1 : fall, result.kind);
  }
}

/** One probe that is never answered, between two that are and while new connections are quick, was lost on the way. */
function noteLostProbe(known: Evidence, { kind }: ProbeResult, askedAt: number, now: number): void {
  const lost = known.lostProbe;
  if (kind === 'timeout' && known.lastAnswer !== undefined && known.probedAsClients) {
    const lives = known.heardAt > askedAt;
    known.lostProbe = lives ? { workedAt: known.answeredAskAt, sentAt: askedAt, replaced: false } : undefined;
  } else if (lost && !lost.replaced) {
    const passed = kind === 'good' || kind === 'denied';
    lost.replaced =
      passed && now - askedAt <= slowMs(known, FRESH_ROUND_TRIPS) && known.slowHandshakeAt < lost.sentAt;
    if (!lost.replaced) known.lostProbe = undefined;
  }
}

function noteAnswer(
  known: Evidence,
  { kind }: ProbeResult,
  askedAt: number,
  answerMs: number,
  now: number,
): void {
  const ms = now - askedAt;
  const usualMs = known.probeMs === undefined ? ms : known.usualMs;
  known.usualMs = Math.min(ms, usualMs + (ms - usualMs) * USUAL_RISE);
  const { quickest } = known;
  if (++quickest.probes % DISTANCE_PROBES === 0) [quickest.beforeMs, quickest.ms] = [quickest.ms, Infinity];
  quickest.ms = Math.min(quickest.ms, answerMs);
  // If the last probe got no answer, the trouble counts as lasting until now, however long probes were paused.
  if (known.lastAnswer === undefined && known.failures > 0) known.troubledAt = now;
  known.lastAnswer = kind === 'denied' ? kind : 'readable';
  known.answeredAskAt = askedAt;
  known.probeMs = ms;

  // One late but good answer is a pause, and is forgiven. A run of them is a master that is too slow.
  const late = ms >= known.overdueMs;
  known.overdue = late && (known.lastWasLate || kind === 'failed');
  known.lastWasLate = late;
  const slow = ms > slowMs(known);
  if (slow) known.troubledAt = now;
  known.promptSince = slow ? undefined : (known.promptSince ?? now);
}

function comeBack(known: Evidence, now: number): void {
  known.returnedBeforeAt = known.returnedAt;
  known.returnedAt = now;
  // The clients that it lost while going out no longer count against it.
  known.diedYoung.count = known.lost.count = known.unanswered.count = 0;
}

export function interrupt(known: Evidence, now: number): void {
  known.troubledAt = now;
  known.passes = 0;
  known.promptSince = undefined;
}

export function conclude(known: Evidence, verdict: Verdict, reason: string): void {
  known.verdict = verdict;
  known.reason = reason;
}

export function fail(
  known: Evidence,
  reason: string,
  now: number,
  fall: number,
  kind: ProbeResult['kind'] = 'failed',
): void {
  interrupt(known, now);
  known.failures++;
  if (known.verdict === 'unknown') known.reason = reason;
  const out = !isUsable(known.verdict) && known.verdict !== 'unknown';
  if (!out && known.failures < fall) return;
  if (known.verdict === 'silent' && (kind === 'timeout' || kind === 'unreachable')) return;
  conclude(known, kind === 'refused' || kind === 'unreachable' ? 'down' : 'unready', reason);
}

function pass(known: Evidence, verdict: Verdict, reason: string, now: number, rise: number): void {
  known.failures = 0;
  known.passes++;
  known.announcedShutdown = false;

  const returning = !isUsable(known.verdict) && known.hasPassed;
  if (known.onProbation && now - (known.promptSince ?? now) < PROBATION_MS) {
    conclude(known, 'unready', `evicted; it returns after ${PROBATION_MS / 1000} s of prompt probes`);
  } else if (returning && known.passes < rise) {
    conclude(known, 'unready', `recovering; it returns after ${rise} good probes in a row`);
  } else {
    if (returning) comeBack(known, now);
    known.onProbation = false;
    known.hasPassed = true;
    conclude(known, verdict, reason);
  }
}
