import type { ServerCertificate } from '../credentials/certificate.ts';
import { isUsable } from '../model/backend.ts';
import { noteClient, type ClientEvent } from './clients.ts';
import { ABANDONED_RUN, EVIDENCE, Evidence, isAnswering, judgeProbes } from './evidence.ts';
import type { Judgement, Known } from './evidence.ts';
import { conclude, fail, interrupt, noteFreshProbe, noteProbe } from './verdict.ts';
import type { Probed, ProbedAfresh } from './verdict.ts';

/** A master is steady once it has been neither out, failing nor slow for this long. */
const STEADY_MS = 30_000;
/** One that came back twice within this time is flapping, and must stay in for as long. */
const FLAPPING_MS = 10 * 60_000;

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

  /** Its quickest recent answer to a probe, which stands for the network's round trip. Zero until it has answered. */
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
      fail(known, event.reason, now, 1, 'refused');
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
        return noteProbe(known, event, now);
      case 'fresh-probe-sent':
        known.onlyWaitedSince = undefined;
        known.certificateDoubted = false;
        return;
      case 'fresh-probe-done':
        return noteFreshProbe(known, event, now);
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
        interrupt(known, now);
        return conclude(known, event.verdict, event.reason);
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

  #inherit({ verdict, reason, onProbation, freshFailure }: Inheritance, now: number): void {
    const known = this.#known;
    known.freshFailure ??= freshFailure;
    if (verdict === 'unknown' || (isUsable(verdict) && known.verdict !== 'unknown')) return;
    if (!isUsable(verdict)) interrupt(known, now);
    known.hasPassed = true;
    known.onProbation ||= onProbation;
    conclude(known, verdict, reason);
  }

  #heard(now: number): void {
    this.#known.heardAt = now;
    this.#known.pingedAt = this.#known.helloUnansweredSince = undefined;
  }
}
