import type { HealthCheckConfig } from '../config/types.ts';
import type { ServerCertificate } from '../credentials/certificate.ts';
import { isUsable } from '../model/backend.ts';
import { noteClient, type ClientEvent } from './clients.ts';
import {
  ABANDONED_RUN,
  EVIDENCE,
  Evidence,
  isAnswering,
  judgeProbes,
  noteHandshake,
  slowMs,
} from './evidence.ts';
import type { Judgement, Known, Verdict } from './evidence.ts';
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
/** A master is steady once it has been neither out, failing nor slow for this long. */
const STEADY_MS = 30_000;
/** One that came back twice within this time is flapping, and must stay in for as long. */
const FLAPPING_MS = 10 * 60_000;
/** TCP, TLS and the request. */
const FRESH_ROUND_TRIPS = 3;

interface Probed extends Pick<HealthCheckConfig, 'rise' | 'fall'> {
  type: 'probe-done';
  result: ProbeResult;
  /** How long it took, without any handshake before its request. */
  answerMs: number;
  /** Whether another master's readiness can be read with the same credential. */
  othersReadable: () => boolean;
}

interface ProbedAfresh {
  type: 'fresh-probe-done';
  /** Absent if it passed. */
  failure: string | undefined;
  /** Whether a client would have had an answer, which it would even with a certificate that fails. */
  answered: boolean;
  /** How long it took, if it passed a TLS handshake. */
  ms: number | undefined;
  rise: number;
}

/** What a process that is handing over knows, and its successor's first probe can't show. */
export type Inheritance = Pick<Evidence, 'verdict' | 'reason' | 'onProbation' | 'freshFailure'>;

export type HealthEvent =
  | Probed
  | ProbedAfresh
  | { type: 'probe-sent'; overdueMs: number; ownPort: boolean; asClients: boolean }
  | { type: 'probe-overdue' | 'probe-dropped' | 'ping-sent' | 'ping-dropped' | 'fresh-probe-sent' }
  /** It sent bytes to a probe, or passed an https probe of the port that clients use. */
  | { type: 'heard' | 'is-apiserver' }
  /** A probe did or didn't get a TCP connection to the port that clients use. */
  | { type: 'tcp'; accepted: boolean }
  | { type: 'certificate'; certificate: ServerCertificate; unixMs: number }
  /** What came of comparing its certificate with the others'. */
  | { type: 'certificate-refused'; reason: string }
  | { type: 'certificate-compared'; objection: string | undefined }
  | { type: 'flows-settled' }
  /** How many bytes have arrived from it for clients so far. */
  | { type: 'traffic'; bytes: number }
  | { type: 'evicted'; verdict: 'silent' | 'unready'; reason: string }
  | ({ type: 'inherited' } & Inheritance);

/** One master's health: a state machine fed one event at a time. It keeps no timer. */
export class Health {
  readonly #known = new Evidence();
  readonly [EVIDENCE]: Known = this.#known;

  /** The state that the evidence adds up to. */
  judge(): Judgement {
    const { objection } = this.#known;
    const judgement = judgeProbes(this.#known);
    return objection !== undefined && isUsable(judgement.state)
      ? { state: 'unready', reason: objection }
      : judgement;
  }

  /** Whether a new client can expect to get through. */
  takesClients(now: number): boolean {
    const { freshFailure, freshPasses, objection } = this.#known;
    const opens = freshFailure === undefined || freshPasses > 0;
    return opens && objection === undefined && isAnswering(this.#known, now);
  }

  /** When it last gave a sign of life, if it now leaves its probes unanswered. */
  silentSince(now: number): number | undefined {
    const { verdict, unansweredSince = now, heardAt, overdueMs } = this.#known;
    const ignored = heardAt <= unansweredSince && now - unansweredSince >= overdueMs - 1;
    if (verdict !== 'silent' && (!ignored || isAnswering(this.#known, now))) return undefined;
    return heardAt === -Infinity ? unansweredSince : heardAt;
  }

  isAlive(withinMs: number, now: number): boolean {
    return now - this.#known.heardAt < withinMs;
  }

  /** Whether it has been well for long enough to have connections moved to it, and at least `leastMs`. */
  isSteady(leastMs: number, now: number): boolean {
    const { doubted, returnedAt, returnedBeforeAt, troubledAt } = this.#known;
    const provingMs =
      returnedAt - returnedBeforeAt < FLAPPING_MS ? FLAPPING_MS : Math.max(STEADY_MS, leastMs);
    return !doubted && now - troubledAt >= STEADY_MS && now - returnedAt >= provingMs;
  }

  get acceptsTcp(): boolean {
    return this.#known.acceptsTcp;
  }

  get isApiserver(): boolean {
    return this.#known.isApiserver;
  }

  /** When it last came back from being out. */
  get returnedAt(): number {
    return this.#known.returnedAt;
  }

  /** How soon it can answer. Zero until it has. */
  get distanceMs(): number {
    const { ms, beforeMs } = this.#known.quickest;
    return ms === Infinity ? 0 : Math.min(ms, beforeMs);
  }

  get inheritance(): Inheritance {
    const { verdict, reason, onProbation, freshFailure } = this.#known;
    return { verdict, reason, onProbation, freshFailure };
  }

  /** Takes note of what a client has met. Returns whether the rules should look at the master again now. */
  clientMet(event: ClientEvent, now: number): boolean {
    const known = this.#known;
    const { doubted, verdict } = known;
    const abandonedAt = known.abandoned.at;
    noteClient(known, event, now);
    if (event.type === 'dial-refused') {
      known.lastAnswer = undefined;
      known.acceptsTcp = false;
      this.#fail(event.reason, now, 1, 'refused');
    }
    const abandoned = known.abandoned.at !== abandonedAt && known.abandoned.count <= ABANDONED_RUN;
    return abandoned || doubted !== known.doubted || verdict !== known.verdict;
  }

  observe(event: HealthEvent, now: number): void {
    const known = this.#known;
    switch (event.type) {
      case 'probe-sent':
        known.askedAt = now;
        known.unansweredSince ??= now;
        known.overdueMs = event.overdueMs;
        known.probedOnOwnPort = event.ownPort;
        known.probedAsClients = event.asClients;
        return;
      case 'probe-overdue':
        known.overdue = true;
        if (known.probedOnOwnPort && known.heardAt <= (known.askedAt ?? now))
          known.answersNewConnections = false;
        return;
      case 'probe-dropped':
        known.askedAt = known.unansweredSince = undefined;
        return;
      case 'probe-done':
        return this.#probed(event, now);
      case 'fresh-probe-sent':
        known.onlyWaitedSince = undefined;
        known.certificateDoubted = false;
        return;
      case 'fresh-probe-done':
        return this.#probedAfresh(event, now);
      case 'ping-sent':
        known.pingedAt ??= now;
        known.pingsOpen = true;
        return;
      case 'ping-dropped':
        known.pingedAt = undefined;
        known.pingsOpen = false;
        return;
      case 'is-apiserver':
        known.isApiserver = true;
        return;
      case 'tcp':
        known.acceptsTcp = event.accepted;
        return;
      case 'certificate':
        return this.#sawCertificate(event.certificate, event.unixMs, now);
      case 'certificate-refused':
        known.refusal = { reason: event.reason, at: now };
        return;
      case 'certificate-compared':
        known.objection = event.objection;
        return;
      case 'flows-settled':
        known.lostProbe = undefined;
        return;
      case 'traffic':
        if (event.bytes !== known.receivedBytes) this.#heard(now);
        known.receivedBytes = event.bytes;
        return;
      case 'heard':
        return this.#heard(now);
      case 'evicted':
        known.onProbation = true;
        this.#interrupt(now);
        return this.#conclude(event.verdict, event.reason);
      case 'inherited':
        return this.#inherit(event, now);
    }
  }

  #sawCertificate(certificate: ServerCertificate, unixMs: number, now: number): void {
    const known = this.#known;
    if (known.certificate && certificate.fingerprint !== known.certificate.fingerprint) {
      known.refusal = undefined;
      known.finishedHandshakes = 0;
      // Clients that left just now may have been shown the new one already.
      known.abandoned.count = Math.min(known.abandoned.count, 1);
    }
    known.certificate = certificate;
    known.certificateSeenAt = now;
    known.expiresAt = now + certificate.validTo - unixMs;
    known.answersNewConnections = true;
  }

  /** Trouble has to be met twice: by a client and then a fresh probe, or by two fresh probes. */
  #probedAfresh({ failure, answered, ms, rise }: ProbedAfresh, now: number): void {
    const known = this.#known;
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
    if (isUsable(known.verdict)) this.#return(now);
  }

  #inherit({ verdict, reason, onProbation, freshFailure }: Inheritance, now: number): void {
    const known = this.#known;
    known.freshFailure ??= freshFailure;
    if (verdict === 'unknown' || (isUsable(verdict) && known.verdict !== 'unknown')) return;
    if (!isUsable(verdict)) this.#interrupt(now);
    known.hasPassed = true;
    known.onProbation ||= onProbation;
    this.#conclude(verdict, reason);
  }

  #heard(now: number): void {
    this.#known.heardAt = now;
    this.#known.pingedAt = this.#known.helloUnansweredSince = undefined;
  }

  #probed({ result, answerMs, rise, fall, othersReadable }: Probed, now: number): void {
    const known = this.#known;
    const askedAt = known.askedAt ?? now;
    known.askedAt = undefined;
    if (result.kind !== 'timeout' && result.kind !== 'unreachable') known.unansweredSince = undefined;
    if (result.kind === 'local') return;

    this.#noteLostProbe(result, askedAt, now);
    const refused = known.probedOnOwnPort && result.kind === 'refused';
    known.refusingSince = refused ? (known.refusingSince ?? now) : undefined;
    if (known.probedOnOwnPort && isRebuff(result)) known.answersNewConnections = false;
    known.announcedShutdown ||= result.kind === 'failed' && result.checks.includes('shutdown');
    if (isAnswer(result)) this.#answered(result, askedAt, answerMs, now);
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

    if (result.kind === 'good') this.#pass('ready', 'probes pass', now, rise);
    else if (result.kind === 'denied') {
      const reason = `probes are answered with ${result.status}`;
      // Where the others let us in, a 403 is this master's own fault however long it lasts.
      const broken = forbidden && (othersReadable() || now - (known.forbiddenSince ?? now) <= FORBIDDEN_MS);
      if (broken) this.#fail(reason, now, fall);
      else this.#pass('unverified', `${reason}, so readiness can't be read`, now, rise);
    } else {
      const certain =
        result.kind === 'failed' ? result.checks.includes('shutdown') : result.kind === 'refused';
      this.#fail(result.reason, now, certain ? 1 : fall, result.kind);
    }
  }

  /** One probe that is never answered, between two that are and while new connections are quick, was lost on the way. */
  #noteLostProbe({ kind }: ProbeResult, askedAt: number, now: number): void {
    const known = this.#known;
    const lost = known.lostProbe;
    if (kind === 'timeout' && known.lastAnswer !== undefined && known.probedAsClients) {
      const lives = known.heardAt > askedAt;
      known.lostProbe = lives
        ? { workedAt: known.answeredAskAt, sentAt: askedAt, replaced: false }
        : undefined;
    } else if (lost && !lost.replaced) {
      const passed = kind === 'good' || kind === 'denied';
      lost.replaced =
        passed && now - askedAt <= slowMs(known, FRESH_ROUND_TRIPS) && known.slowHandshakeAt < lost.sentAt;
      if (!lost.replaced) known.lostProbe = undefined;
    }
  }

  #answered({ kind }: ProbeResult, askedAt: number, answerMs: number, now: number): void {
    const known = this.#known;
    const ms = now - askedAt;
    const usualMs = known.probeMs === undefined ? ms : known.usualMs;
    known.usualMs = Math.min(ms, usualMs + (ms - usualMs) * USUAL_RISE);
    const { quickest } = known;
    if (++quickest.probes % DISTANCE_PROBES === 0) [quickest.beforeMs, quickest.ms] = [quickest.ms, Infinity];
    quickest.ms = Math.min(quickest.ms, answerMs);
    // Trouble lasts until it is seen to be over, however long the probes rested.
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

  #return(now: number): void {
    this.#known.returnedBeforeAt = this.#known.returnedAt;
    this.#known.returnedAt = now;
    // What it lost by going out says nothing of it now.
    this.#known.diedYoung.count = this.#known.lost.count = this.#known.unanswered.count = 0;
  }

  #interrupt(now: number): void {
    this.#known.troubledAt = now;
    this.#known.passes = 0;
    this.#known.promptSince = undefined;
  }

  #conclude(verdict: Verdict, reason: string): void {
    this.#known.verdict = verdict;
    this.#known.reason = reason;
  }

  #fail(reason: string, now: number, fall: number, kind: ProbeResult['kind'] = 'failed'): void {
    const known = this.#known;
    this.#interrupt(now);
    known.failures++;
    if (known.verdict === 'unknown') known.reason = reason;
    const out = !isUsable(known.verdict) && known.verdict !== 'unknown';
    if (!out && known.failures < fall) return;
    if (known.verdict === 'silent' && (kind === 'timeout' || kind === 'unreachable')) return;
    this.#conclude(kind === 'refused' || kind === 'unreachable' ? 'down' : 'unready', reason);
  }

  #pass(verdict: Verdict, reason: string, now: number, rise: number): void {
    const known = this.#known;
    known.failures = 0;
    known.passes++;
    known.announcedShutdown = false;

    const returning = !isUsable(known.verdict) && known.hasPassed;
    if (known.onProbation && now - (known.promptSince ?? now) < PROBATION_MS) {
      this.#conclude('unready', `evicted; it returns after ${PROBATION_MS / 1000} s of prompt probes`);
    } else if (returning && known.passes < rise) {
      this.#conclude('unready', `recovering; it returns after ${rise} good probes in a row`);
    } else {
      if (returning) this.#return(now);
      known.onProbation = false;
      known.hasPassed = true;
      this.#conclude(verdict, reason);
    }
  }
}
