import type { Clock, Timer } from '../base/clock.ts';
import type { Config } from '../config/types.ts';
import { FreshProber, probesApiserver } from './fresh-prober.ts';
import type { HealthEvent } from './health.ts';
import { pingOf, Probe, type ProbeOptions, type ProbeTarget } from './probe.ts';
import type { ProbeConnection, ProbeResult } from './result.ts';

const JITTER = 0.2;
/** However much is at stake, no master is probed more often than this outside its interval. */
const HURRIED_GAP_MS = 1000;
/** In an overload, a master that is well is probed only after this much quiet, or this long after its last probe. */
const OVERLOAD_QUIET_MS = 4000;
const OVERLOAD_GAP_MS = 10_000;
const OVERLOAD_CHECK_MS = 250;

/** The master that a prober looks after. */
export interface Probed extends ProbeTarget {
  /** It may be another balancer, and no https probe has shown otherwise yet. */
  readonly mayLoop: boolean;
  readonly usable: boolean;
  sampleTraffic(now: number): void;
}

export interface ProberOptions {
  readonly clock: Clock;
  readonly settings: () => Pick<Config, 'healthCheck' | 'timeouts'>;
  readonly random: () => number;
  readonly openLine: () => ProbeConnection;
  /** Whether another master has been well since then. */
  readonly hasWitness: (since: number) => boolean;
  /** Whether every master has lately been slow to shake hands, so that none can be a witness. */
  readonly overloaded: () => boolean;
  /** Whether another master's readiness can be read. */
  readonly othersReadable: () => boolean;
  /** The evidence has changed. `result` and `ms` are given when a regular probe has ended. */
  readonly observed: (result?: ProbeResult, ms?: number) => void;
}

/** Probes one master on a schedule, pings it when told to, and tells its health what came of that. */
export class Prober {
  readonly fresh: FreshProber;
  readonly #master: Probed;
  readonly #options: ProberOptions;
  readonly #connection: ProbeConnection;
  readonly #pingConnection: ProbeConnection;
  #probe: Probe | undefined;
  #ping: Probe | undefined;
  #lastPingAt = -Infinity;
  #lastProbeAt = -Infinity;
  #restUntil = -Infinity;
  /** Until the next probe, or until the present one is overdue. */
  #timer: Timer | undefined;

  constructor(master: Probed, options: ProberOptions) {
    this.#master = master;
    this.#options = options;
    this.fresh = new FreshProber(master, options);
    this.#connection = options.openLine();
    this.#pingConnection = options.openLine();
  }

  /** Starts probing, or takes up a new interval. A probe under way is left to finish. */
  schedule(): void {
    if (this.#probe) return;
    const { clock, settings, random } = this.#options;
    this.#timer?.cancel();
    if (this.#master.targets.length === 0) return;
    const intervalMs = settings().healthCheck.interval * (1 - JITTER * random());
    const dueAt = Math.max(this.#lastProbeAt + intervalMs, this.#restUntil);
    this.#timer = clock.after(Math.max(dueAt - clock.now(), 0), () => this.#sendDue());
  }

  /** Probes now, if it hasn't been since `since`. With a long interval, a witness would come too late. */
  hurry(since: number): void {
    if (this.#probe || this.#lastProbeAt >= since || this.#master.targets.length === 0) return;
    const now = this.#options.clock.now();
    if (now - this.#lastProbeAt < HURRIED_GAP_MS) return;
    if (now - since >= OVERLOAD_QUIET_MS || !this.#yieldsToClients(now)) this.#send();
  }

  /** Asks on a second connection whether it lives at all. */
  ping(): void {
    const now = this.#options.clock.now();
    if (!this.#ping && now - this.#lastPingAt < HURRIED_GAP_MS) return;
    this.#observe({ type: 'ping-sent' });
    if (this.#ping) return;
    this.#lastPingAt = now;
    this.#ping = this.#ask(this.#pingConnection, pingOf(this.#master), ({ kind }) => {
      this.#ping = undefined;
      if (kind === 'local') this.#observe({ type: 'ping-dropped' });
      else if (kind !== 'timeout' && kind !== 'unreachable') this.#observe({ type: 'heard' });
      this.#options.observed();
    });
  }

  stopPings(): void {
    this.#ping?.cancel();
    this.#ping = undefined;
    this.#pingConnection.hangUp();
    this.#observe({ type: 'ping-dropped' });
  }

  close(): void {
    this.fresh.close();
    this.stopPings();
    this.#timer?.cancel();
    this.#probe?.cancel();
    this.#probe = undefined;
    this.#connection.hangUp();
    this.#observe({ type: 'probe-dropped' });
  }

  #observe(event: HealthEvent): void {
    this.#master.health.observe(event, this.#options.clock.now());
  }

  /** Probes from every node would take much of the CPU that overloaded masters have. Their traffic shows that they live. */
  #yieldsToClients(now: number): boolean {
    const master = this.#master;
    if (!master.usable || !this.#options.overloaded()) return false;
    master.sampleTraffic(now);
    const { failures, heardAt } = master.health.evidence;
    return failures === 0 && now - heardAt < OVERLOAD_QUIET_MS && now - this.#lastProbeAt < OVERLOAD_GAP_MS;
  }

  #sendDue(): void {
    const { clock } = this.#options;
    if (this.#yieldsToClients(clock.now()))
      this.#timer = clock.after(OVERLOAD_CHECK_MS, () => this.#sendDue());
    else this.#send();
  }

  #send(): void {
    const master = this.#master;
    const { clock, settings, othersReadable, observed } = this.#options;
    const { type, path, port = master.member.port, expectBody } = settings().healthCheck;
    const seesApiserver = probesApiserver(settings().healthCheck, master);
    // Only an https probe of the clients' port can tell an apiserver from another balancer.
    const loopCheck = master.mayLoop && !seesApiserver;
    const request = loopCheck ? pingOf(master) : { type, path, port, expectBody };

    const sentAt = (this.#lastProbeAt = clock.now());
    master.sampleTraffic(sentAt);
    this.#observe({ type: 'probe-sent', overdueMs: settings().timeouts.connect });
    this.#timer?.cancel();
    this.#timer = clock.after(settings().timeouts.connect, () => {
      this.#observe({ type: 'probe-overdue' });
      observed();
    });
    this.#probe = this.#ask(this.#connection, request, (result, connected) => {
      this.#probe = undefined;
      const passed = result.kind === 'good' || (result.kind === 'denied' && result.status === 401);
      if (passed && (seesApiserver || loopCheck)) this.#observe({ type: 'is-apiserver' });
      if (passed && loopCheck) {
        // That was not the configured check, which follows at once.
        this.#observe({ type: 'probe-dropped' });
        this.#send();
        return observed();
      }
      const { rise, fall } = settings().healthCheck;
      this.#observe({ type: 'probe-done', result, rise, fall, othersReadable: othersReadable() });
      // While fresh probes fail, a kept connection proves nothing about new ones.
      const telling =
        request.port === master.member.port && master.health.evidence.freshFailure === undefined;
      if (telling && result.kind !== 'local') this.#observe({ type: 'tcp', accepted: connected });
      const ms = clock.now() - sentAt;
      if (result.kind === 'timeout') this.#restIfAllAreBusy(sentAt, ms);
      this.schedule();
      observed(result, ms);
    });
  }

  /** The next probe would cost a busy master a handshake, from every node at once, and could move no client. */
  #restIfAllAreBusy(since: number, ms: number): void {
    const now = this.#options.clock.now();
    this.#master.sampleTraffic(now);
    const serving = this.#master.health.evidence.heardAt > since;
    if (serving && !this.#options.hasWitness(since)) this.#restUntil = now + ms;
  }

  #ask(connection: ProbeConnection, request: ProbeOptions['request'], done: ProbeOptions['done']): Probe {
    const { clock, settings } = this.#options;
    const timeoutMs = settings().healthCheck.timeout;
    return new Probe({ clock, master: this.#master, connection, request, timeoutMs, done });
  }
}
