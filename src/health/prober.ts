import type { Timer } from '../base/clock.ts';
import { isUsable } from '../model/backend.ts';
import type { Meter } from '../model/meter.ts';
import { EVIDENCE } from './evidence.ts';
import { FreshProber, probesApiserver } from './fresh-prober.ts';
import type { HealthEvent } from './health.ts';
import { pingOf, Probe, type ProbeOptions, type ProbeTarget } from './probe.ts';
import type { ProberOptions } from './prober-options.ts';
import type { ProbeConnection } from './result.ts';
import { UNANSWERED_CHECK_MS, UnansweredClients } from './unanswered.ts';
import { allAreBusy, CLEAN_MS, othersAreReadable, witnesses } from './witness.ts';

const JITTER = 0.2;
/** The least time between probes or pings that are sent ahead of the interval. */
const HURRIED_GAP_MS = 1000;
/** In an overload, a master that is well is probed only after this much quiet, or this long after its last probe. */
const OVERLOAD_QUIET_MS = 4000;
const OVERLOAD_GAP_MS = 10_000;
const OVERLOAD_CHECK_MS = 250;
/** With an interval up to this, the next probe comes about as soon as a waiting client could prompt one. */
const SHORT_INTERVAL_MS = 1500;

/** The master that a prober looks after. */
export interface Probed extends ProbeTarget {
  /** It may be another balancer, and no https probe has shown otherwise yet. */
  readonly mayLoop: boolean;
  readonly usable: boolean;
  readonly meter: Meter;
  sampleTraffic(now: number): void;
}

/** Probes one master on a schedule, pings it when told to, and tells its health what came of that. */
export class Prober {
  readonly fresh: FreshProber;
  readonly #master: Probed;
  readonly #options: ProberOptions;
  readonly #connection: ProbeConnection;
  readonly #pingConnection: ProbeConnection;
  readonly #clients: UnansweredClients;
  #probe: Probe | undefined;
  #ping: Probe | undefined;
  #lastPingAt = -Infinity;
  #lastProbeAt = -Infinity;
  #restUntil = -Infinity;
  /** Until the next probe. */
  #timer: Timer | undefined;
  #clientsTimer: Timer | undefined;

  constructor(master: Probed, options: ProberOptions) {
    this.#master = master;
    this.#options = options;
    this.fresh = new FreshProber(master, options);
    this.#connection = options.newProbeConnection();
    this.#pingConnection = options.newProbeConnection();
    this.#clients = new UnansweredClients(master.meter);
  }

  /** Starts probing, or takes up a new interval. A probe under way is left to finish. */
  schedule(): void {
    if (this.#probe) return;
    const { clock, random, rounds } = this.#options;
    this.#timer?.cancel();
    if (this.#master.targets.length === 0) return;
    const at = (draw: number): number => Math.max(this.#lastProbeAt + this.#gapMs(draw), this.#restUntil);
    const dueAt = rounds.join(at(1), at(random()), at(0));
    this.#timer = clock.after(Math.max(dueAt - clock.now(), 0), () => this.#sendDue());
    if (!this.#clientsTimer) this.#watchClients();
  }

  /** Probes now, if it hasn't been since `since`. With a long interval, a witness would come too late. */
  hurry(since: number, forClients = false): void {
    if (this.#probe || this.#lastProbeAt >= since || this.#master.targets.length === 0) return;
    const now = this.#options.clock.now();
    if (now - this.#lastProbeAt < HURRIED_GAP_MS) return;
    if (now - since >= OVERLOAD_QUIET_MS || !this.#yieldsToClients(now)) this.#send(forClients);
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
    this.#clientsTimer?.cancel();
    this.#probe?.cancel();
    this.#probe = this.#clientsTimer = undefined;
    this.#connection.hangUp();
    this.#observe({ type: 'probe-dropped' });
  }

  /** The time until the next probe. `draw` picks the jitter: 0 gives the longest, and 1 the shortest. */
  #gapMs(draw: number): number {
    const { lostProbe, verdict, passes, failures } = this.#master.health[EVIDENCE];
    // If a probe has vanished, the next one shows whether new connections work, and clients may be waiting on that.
    if (lostProbe?.replaced === false) return HURRIED_GAP_MS;
    const settled = isUsable(verdict) ? failures === 0 : verdict !== 'unknown' && passes === 0;
    const { settings, leastIntervalMs } = this.#options;
    // A wide jitter spreads out the many probes that all began together.
    const leastMs = settled ? leastIntervalMs() * (1.5 - draw) : 0;
    return Math.max(settings().healthCheck.interval * (1 - JITTER * draw), leastMs);
  }

  #observe(event: HealthEvent): void {
    this.#master.health.observe(event, this.#options.clock.now());
  }

  /** A client that has spoken and had no answer brings the next probe forward, which lets a large fleet probe seldom. */
  #watchClients(): void {
    const { clock, settings, situation } = this.#options;
    this.#clientsTimer = undefined;
    if (settings().healthCheck.interval <= SHORT_INTERVAL_MS || !situation().apiservers) return;
    this.#clientsTimer = clock.after(UNANSWERED_CHECK_MS, () => {
      const since = this.#clients.poll(clock.now(), this.#master.health.distanceMs);
      if (since !== undefined) this.hurry(since, true);
      this.#watchClients();
    });
  }

  /**
   * Whether to put a probe off because all masters are overloaded. Probes from every node would take much of their
   * CPU, and their traffic already shows that they are alive.
   */
  #yieldsToClients(now: number): boolean {
    const master = this.#master;
    if (!master.usable || !allAreBusy(this.#options.situation().masters, now, CLEAN_MS)) return false;
    master.sampleTraffic(now);
    const { failures, heardAt } = master.health[EVIDENCE];
    return failures === 0 && now - heardAt < OVERLOAD_QUIET_MS && now - this.#lastProbeAt < OVERLOAD_GAP_MS;
  }

  #sendDue(): void {
    const { clock } = this.#options;
    if (this.#yieldsToClients(clock.now()))
      this.#timer = clock.after(OVERLOAD_CHECK_MS, () => this.#sendDue());
    else this.#send();
  }

  #send(forClients = false): void {
    const master = this.#master;
    const { clock, settings, situation, observed } = this.#options;
    const { healthCheck } = settings();
    const { type, path, port = master.member.port, headers, expectStatus, expectBody, overdue } = healthCheck;
    const seesApiserver = probesApiserver(healthCheck, master);
    // Only an https probe of the clients' port can tell an apiserver from another balancer.
    const loopCheck = master.mayLoop && !seesApiserver;
    const request = loopCheck ? pingOf(master) : { type, path, port, headers, expectStatus, expectBody };
    const ownPort = request.port === master.member.port;

    const sentAt = (this.#lastProbeAt = clock.now());
    master.sampleTraffic(sentAt);
    this.#clients.probeSent(forClients);
    this.#observe({ type: 'probe-sent', overdueMs: overdue, ownPort, asClients: seesApiserver });
    this.#timer?.cancel();
    const reached = (): void => {
      this.#observe({ type: 'probe-overdue' });
      observed();
    };
    const done: ProbeOptions['done'] = (result, connected) => {
      const answerMs = clock.now() - (this.#probe?.askedAt ?? sentAt);
      this.#probe = undefined;
      const passed = result.kind === 'good' || (result.kind === 'denied' && result.status === 401);
      if (passed && (seesApiserver || loopCheck)) this.#observe({ type: 'is-apiserver' });
      if (passed && loopCheck) {
        // That was not the configured check, which follows at once.
        this.#observe({ type: 'probe-dropped' });
        this.#send();
        return observed();
      }
      const { rise, fall, interval } = settings().healthCheck;
      const othersReadable = (): boolean => othersAreReadable(situation());
      this.#observe({ type: 'probe-done', result, answerMs, rise, fall, othersReadable });
      // While fresh probes fail, a kept connection proves nothing about new ones.
      const telling = ownPort && master.health[EVIDENCE].freshFailure === undefined;
      if (telling && result.kind !== 'local') this.#observe({ type: 'tcp', accepted: connected });
      const ms = clock.now() - sentAt;
      if (passed && ms < overdue) this.#clients.probeAnswered(clock.now(), interval);
      if (result.kind === 'timeout') this.#restIfAllAreBusy(sentAt, ms);
      this.schedule();
      observed(result, ms);
    };
    this.#probe = this.#ask(this.#connection, request, done, { ms: overdue, reached });
  }

  /**
   * After a timeout on a master that still serves, pauses its probes if no other master is well. The next would cost
   * it a handshake from every node, and clients would have nowhere better to go.
   */
  #restIfAllAreBusy(since: number, ms: number): void {
    const now = this.#options.clock.now();
    this.#master.sampleTraffic(now);
    const serving = this.#master.health[EVIDENCE].heardAt > since;
    if (serving && witnesses(this.#options.situation(), since).length === 0) this.#restUntil = now + ms;
  }

  #ask(
    connection: ProbeConnection,
    request: ProbeOptions['request'],
    done: ProbeOptions['done'],
    overdue?: ProbeOptions['overdue'],
  ): Probe {
    const { clock, settings } = this.#options;
    const timeoutMs = settings().healthCheck.timeout;
    return new Probe({ clock, master: this.#master, connection, request, timeoutMs, overdue, done });
  }
}
