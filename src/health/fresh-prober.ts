import type { HealthCheckConfig } from '../config/types.ts';
import { EVIDENCE, isAnswering } from './evidence.ts';
import { pingOf, Probe, type ProbeTarget } from './probe.ts';
import type { ProberOptions } from './prober-options.ts';
import { isAnswer, isRebuff, type ProbeConnection, type ProbeResult } from './result.ts';

/** With nothing wrong, the time between fresh probes is within this range. */
const LEAST_GAP_MS = 45_000;
const MOST_GAP_MS = 60_000;
/** The time between them for a master that is out for its certificate, or for a check on another port. */
const OUT_GAP_MS = 10_000;
/** A fresh probe gets this many times `healthCheck.overdue`, on top of its round trips. */
const TIMEOUT_IN_OVERDUES = 2.5;
const ROUND_TRIPS = 4;
/**
 * When clients are waiting on every master, fresh probes from all nodes would only lengthen the queues. So one is put
 * off for this part of `timeouts.handshake`, which still leaves time for a verdict before the last replay.
 */
const QUEUE_SHARE = 0.35;
/** `hurry` sends a probe at most this often. */
const HURRIED_GAP_MS = 1000;

/** Whether regular probes speak to the very server that clients use, and so can see it freeze. */
export function probesApiserver({ type, port }: HealthCheckConfig, { member }: ProbeTarget): boolean {
  return type === 'https' && (port ?? member.port) === member.port;
}

/** Probes one master on a new connection, as a client meets it. A kept connection says nothing of that. */
export class FreshProber {
  readonly #master: ProbeTarget;
  readonly #options: ProberOptions;
  readonly #connection: ProbeConnection;
  #probe: Probe | undefined;
  #sentAt = -Infinity;
  #routineAt: number;
  #restUntil = -Infinity;

  constructor(master: ProbeTarget, options: ProberOptions) {
    this.#master = master;
    this.#options = options;
    this.#connection = options.newProbeConnection();
    this.#routineAt = this.#nextRoutine();
  }

  /** Probes if one is due: at once in a doubt, every interval while they fail, and otherwise about once a minute. */
  poll(now: number, allAreBusy: boolean): void {
    const { healthCheck, timeouts } = this.#options.settings();
    const known = this.#master.health[EVIDENCE];
    const waitedMs = now - (known.onlyWaitedSince ?? -Infinity);
    if (allAreBusy && waitedMs < timeouts.handshake * QUEUE_SHARE) return;
    const strict = probesApiserver(healthCheck, this.#master);
    // Regular probes that get no answer are opening new connections already.
    if (strict && !isAnswering(known, now)) return;
    const out =
      known.objection !== undefined || (!known.probedOnOwnPort && known.failures >= healthCheck.fall);
    const routine = strict && (now >= this.#routineAt || (known.certificateDoubted && !allAreBusy));
    const due =
      known.freshFailure === undefined
        ? known.doubted || routine || (out && now - this.#sentAt >= OUT_GAP_MS)
        : now - this.#sentAt >= healthCheck.interval * 0.8;
    if (due) this.#send(strict || known.speaksTls, now);
  }

  /** Shakes hands now, so that a client that waits on another master can know whether this one is better. */
  hurry(now: number): void {
    if (now - this.#sentAt >= HURRIED_GAP_MS) this.#send(true, now);
  }

  close(): void {
    this.#probe?.cancel();
    this.#probe = undefined;
  }

  #nextRoutine(): number {
    const { clock, random } = this.#options;
    return clock.now() + LEAST_GAP_MS + (MOST_GAP_MS - LEAST_GAP_MS) * random();
  }

  #send(tls: boolean, now: number): void {
    const master = this.#master;
    if (this.#probe || now < this.#restUntil || master.targets.length === 0) return;
    const { clock, settings } = this.#options;
    const { healthCheck } = settings();
    const timeoutMs =
      healthCheck.overdue * TIMEOUT_IN_OVERDUES + (master.health[EVIDENCE].probeMs ?? 0) * ROUND_TRIPS;
    this.#sentAt = now;
    master.health.observe({ type: 'fresh-probe-sent' }, now);
    this.#routineAt = this.#nextRoutine();
    this.#probe = new Probe({
      clock,
      master,
      connection: this.#connection,
      request: { ...pingOf(master), type: healthCheck.type === 'tls' ? 'tls' : tls ? 'https' : 'tcp' },
      timeoutMs: Math.min(timeoutMs, healthCheck.timeout),
      done: (result, connected) => this.#done(result, connected, tls),
    });
  }

  #done(result: ProbeResult, connected: boolean, tls: boolean): void {
    const { clock, settings, observed } = this.#options;
    const { healthCheck } = settings();
    const { health } = this.#master;
    const now = clock.now();
    const ms = now - this.#sentAt;
    this.#probe = undefined;
    this.#connection.hangUp();
    if (result.kind === 'local') {
      this.#restUntil = now + healthCheck.interval;
      return;
    }
    // Where regular probes don't use TLS, ours may lack a CA or a certificate that clients have. Any reply will do.
    const replied = result.kind === 'broken' && !probesApiserver(healthCheck, this.#master);
    const failure = isAnswer(result) || replied || !('reason' in result) ? undefined : result.reason;
    if (tls && replied) health.observe({ type: 'heard' }, now);
    health.observe({ type: 'tcp', accepted: connected }, now);
    const answered = result.kind !== 'timeout' && !isRebuff(result);
    health.observe(
      { type: 'fresh-probe-done', failure, answered, ms: tls ? ms : undefined, rise: healthCheck.rise },
      now,
    );
    // Pause for as long as the probe took, since handshakes are what costs an overloaded master most.
    this.#restUntil = now + ms;
    observed();
  }
}
