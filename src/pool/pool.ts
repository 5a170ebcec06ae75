import { hostname } from 'node:os';
import type { Logger } from 'pino';
import { ROUTINE_SLACK, type Clock, type Timer } from '../base/clock.ts';
import type { Endpoint } from '../base/endpoint.ts';
import type { Config } from '../config/types.ts';
import type { Member } from '../discovery/member.ts';
import type { ClientEvent } from '../health/clients.ts';
import type { Situation } from '../health/master.ts';
import { decideReplay, isLastResort, type LastChance } from '../health/replay.ts';
import type { ProbeConnection } from '../health/result.ts';
import type { BackendStatus } from '../model/backend.ts';
import type { Observer } from '../model/events.ts';
import { Backend, type Connection } from './backend.ts';
import { choose } from './choose.ts';
import { DrainOrders, findNamed, type DrainOrder } from './drain-orders.ts';
import { affinity } from './hashing.ts';
import { LoopGuard } from './loop-guard.ts';
import { markNear } from './nearest.ts';
import { PoolLog } from './pool-log.ts';
import { Rebalancer } from './rebalancer.ts';
import { counterpart, isSameServer, keepFallbacks, nameRemoved, reconcile } from './reconcile.ts';
import { restore, snapshot, type BackendSnapshot } from './snapshot.ts';
import { Supervisor } from './supervisor.ts';

/** How often the pool is reviewed while a connection may be about to be cut, and otherwise. */
const BUSY_REVIEW_MS = 50;
const IDLE_REVIEW_MS = 2000;
/**
 * The limit on all other services' routine probes together. Each opens a connection, and masters times services can
 * run to thousands. A silent master is still found at once by the API's probes, and a dead port by its next client.
 */
const SERVICE_PROBES_PER_SECOND = 150;

/** The part of the config that the pool works by. */
export type Policy = Pick<
  Config,
  'balance' | 'slowStart' | 'rebalance' | 'replay' | 'healthCheck' | 'timeouts'
>;

export interface PoolOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly observer: Observer;
  readonly newProbeConnection: () => ProbeConnection;
  readonly random: () => number;
  /** The default service's pool, if this one is for another port. Its drains and its silent masters count here too. */
  readonly defaultPool?: Pool | undefined;
  /** Seeds this node's order of masters. By default, the host's name. */
  readonly nodeName?: string;
  /** A state, a drain or `accepting` has changed. */
  readonly onChange?: () => void;
}

/** A backend's facts as text, to detect a change that other services and `onChange` must be told of. */
function factsOf({ name, state, drained, silentSince }: Backend): string {
  return `${name} ${state} ${String(drained)} ${String(silentSince !== undefined)}`;
}

/** The backends: whom to try next, and whose connections to cut. It opens no socket itself. */
export class Pool {
  readonly clock: Clock;
  policy: Policy;
  readonly #options: PoolOptions;
  readonly #log: PoolLog;
  readonly #rebalancer: Rebalancer;
  readonly #orders = new DrainOrders();
  readonly #loops = new LoopGuard();
  readonly #supervisor: Supervisor;
  readonly #servicePools = new Set<Pool>();
  /** Each backend's counterpart in the default service, once it has been looked for. */
  readonly #twins = new Map<Backend, Backend | undefined>();
  #backends: Backend[] = [];
  /** What `onChange` last told of. */
  #told = { accepting: false, facts: '' };
  #nextReview: { at: number; timer: Timer } | undefined;
  #closed = false;

  constructor(policy: Policy, options: PoolOptions) {
    this.policy = policy;
    this.clock = options.clock;
    this.#options = options;
    this.#log = new PoolLog(options.clock, options.logger);
    this.#rebalancer = new Rebalancer(options.random);
    this.#supervisor = new Supervisor({
      ...options,
      log: this.#log,
      settings: () => this.policy,
      leastIntervalMs: () => this.#leastIntervalMs(),
      situation: (backend, now) => this.#situation(backend, now),
      observed: (backend) => this.#reviewOne(backend),
    });
    if (options.defaultPool) options.defaultPool.#servicePools.add(this);
  }

  get backends(): readonly Backend[] {
    return this.#backends;
  }

  get ready(): boolean {
    return this.#backends.some(({ usable, dialable }) => usable && dialable);
  }

  /** False while no master accepts connections. */
  get accepting(): boolean {
    return this.#backends.some(({ dialable, health }) => dialable && health.acceptsTcp);
  }

  get drains(): DrainOrder[] {
    return this.#orders.list;
  }

  statuses(): BackendStatus[] {
    const now = this.clock.now();
    return this.#backends.map((backend) => backend.status(this.#situation(backend, now)));
  }

  /** Serves start-up, reload and discovery alike. */
  reconcile(members: readonly Member[], isOwnAddress: (target: Endpoint) => boolean): void {
    const { random, nodeName = hostname() } = this.#options;
    const known = this.#backends;
    this.#loops.isOwnAddress = isOwnAddress;
    this.#replace(() => this.#orders.followRenames(known, () => reconcile(known, members, random)));
    for (const backend of this.#backends) backend.affinity = affinity(nodeName, backend.member);
    this.#startProbing();
  }

  /** The backend for a connection that another process has handed over. One that we lack counts as removed. */
  adopt(member: Member, { host, port }: Endpoint): Backend {
    const known = this.#backends.find(
      (each) => each.member.port === port && each.member.addresses.includes(host),
    );
    if (known) return known;
    const backend = this.#addRemoved({ ...member, addresses: [host] });
    this.#checkLoops();
    return backend;
  }

  /** Adds masters that worked before. They are dialled until a current one is usable. */
  fallBackOn(members: readonly Member[]): void {
    for (const member of members) {
      const backend = this.#backends.find((each) => isSameServer(each, member)) ?? this.#addRemoved(member);
      if (backend.standing === 'removed') backend.standing = 'fallback';
    }
    this.#startProbing();
  }

  snapshot(): BackendSnapshot[] {
    return this.#backends.map(snapshot);
  }

  restore(snapshots: readonly BackendSnapshot[]): void {
    for (const backend of this.#backends) restore(backend, snapshots, this.clock.now());
    this.#review();
  }

  pick(connection: Connection, now: number, eligible?: (backend: Backend) => boolean): Backend | undefined {
    if (this.#loops.suspects(this.#backends) && this.#checkLoops()) {
      for (const backend of this.#backends) this.#settle(backend, now);
    }
    const { policy } = this;
    const rebalancing = this.#rebalancer.expectsReconnect(now);
    return choose(this.#backends, eligible, {
      policy,
      connection,
      rebalancing,
      now,
      random: this.#options.random,
    });
  }

  /** Takes note of what a client has met. */
  report(backend: Backend, event: ClientEvent, now: number): void {
    if (backend.health.clientMet(event, now)) this.#review();
  }

  /**
   * Whether a ClientHello that has waited on `backend` since `since` should be replayed. If that takes a
   * witness and there is none yet, the others are probed for one.
   */
  considerReplay(backend: Backend, since: number): boolean {
    const situation = this.#situation(backend);
    const actions = decideReplay(situation, since);
    if (actions === 'replay') return true;
    for (const action of actions) this.#supervisor.act(action, backend, situation.now);
    return false;
  }

  isLastResort(backend: Backend, other: Backend, client: LastChance): boolean {
    return isLastResort(this.#situation(backend), other, client);
  }

  has(name: string): boolean {
    return findNamed(this.#backends, name).length > 0;
  }

  drain(name: string, force: boolean, until?: string): void {
    this.#orders.drain(this.#backends, name, force, until);
    this.#review();
  }

  undrain(name: string): void {
    this.#orders.undrain(this.#backends, name);
    this.#review();
  }

  /** Replaces the drains by command. A name that no backend has yet applies once one does. */
  restoreDrains(orders: readonly DrainOrder[]): void {
    this.#orders.list = orders;
    this.#review();
  }

  close(): void {
    const { defaultPool } = this.#options;
    if (defaultPool) defaultPool.#servicePools.delete(this);
    this.#closed = true;
    this.#nextReview?.timer.cancel();
    this.#supervisor.watch([]);
  }

  /** Takes the list that `next` gives, which may rename backends. Each has a prober for as long as it is listed. */
  #replace(next: () => Backend[]): void {
    const namesBefore = this.#backends.map(({ name }) => name);
    this.#backends = next();
    for (const pool of [this, ...this.#servicePools]) pool.#twins.clear();
    this.#supervisor.watch(this.#backends);
    const names = new Set(this.#backends.map(({ name }) => name));
    for (const name of namesBefore) if (!names.has(name)) this.#options.observer.forgot(name);
  }

  #addRemoved(member: Member): Backend {
    const backend = new Backend(member);
    backend.standing = 'removed';
    backend.name = nameRemoved(backend, new Set(this.#backends.map(({ name }) => name)));
    this.#replace(() => [...this.#backends, backend]);
    return backend;
  }

  #startProbing(): void {
    this.#checkLoops();
    this.#supervisor.schedule();
    this.#review();
  }

  #leastIntervalMs(): number {
    const { defaultPool } = this.#options;
    let probed = 0;
    for (const { backends } of defaultPool ? defaultPool.#servicePools : []) probed += backends.length;
    return (probed * 1000) / SERVICE_PROBES_PER_SECOND;
  }

  /** Returns whether a backend has gained or lost all its addresses. */
  #checkLoops(): boolean {
    const changed = this.#loops.check(this.#backends, this.clock.now());
    for (const backend of changed) this.#supervisor.restart(backend);
    return changed.length > 0;
  }

  #situation(master: Backend, now = this.clock.now()): Situation {
    return {
      master,
      masters: this.#backends,
      settings: this.policy,
      apiservers: !this.#options.defaultPool,
      now,
    };
  }

  /** Brings every state up to date with the evidence, and does what the rules then decide. */
  #review(): void {
    if (this.#closed) return;
    const now = this.clock.now();
    this.#nextReview?.timer.cancel();
    this.#nextReview = undefined;
    if (now - this.#loops.checkedAt >= IDLE_REVIEW_MS * (1 - ROUTINE_SLACK)) this.#checkLoops();
    for (const backend of this.#backends) this.#settle(backend, now);
    this.#retire();
    if (this.policy.balance === 'nearest') markNear(this.#backends);
    const moving = this.#rebalancer.review(this.#backends, this.policy, now);
    this.#reviewWithin(moving ? BUSY_REVIEW_MS : Math.max(IDLE_REVIEW_MS, this.#leastIntervalMs()), now);
    for (const backend of this.#backends) this.#applyRules(backend, now);
    this.#tell();
  }

  /** The same for one backend. Most probes change nothing, and must cost the same however many masters there are. */
  #reviewOne(backend: Backend): void {
    if (this.#closed) return;
    const now = this.clock.now();
    const before = factsOf(backend);
    this.#settle(backend, now);
    this.#applyRules(backend, now);
    if (factsOf(backend) !== before || this.accepting !== this.#told.accepting) this.#reviewWithin(0, now);
  }

  #reviewWithin(ms: number, now: number): void {
    if (this.#nextReview && this.#nextReview.at <= now + ms) return;
    this.#nextReview?.timer.cancel();
    const slackMs = ms > BUSY_REVIEW_MS ? ms * ROUTINE_SLACK : 0;
    this.#nextReview = { at: now + ms, timer: this.clock.after(ms, () => this.#review(), slackMs) };
  }

  #applyRules(backend: Backend, now: number): void {
    if (this.#supervisor.applyRules(backend, now)) this.#reviewWithin(BUSY_REVIEW_MS, now);
  }

  #tell(): void {
    const { accepting } = this;
    const facts = this.#backends.map(factsOf).join();
    if (facts === this.#told.facts && accepting === this.#told.accepting) return;
    this.#told = { accepting, facts };
    for (const pool of this.#servicePools) pool.#review();
    this.#options.onChange?.();
  }

  #twinOf(backend: Backend): Backend | undefined {
    const { defaultPool } = this.#options;
    if (defaultPool && !this.#twins.has(backend))
      this.#twins.set(backend, counterpart(backend, defaultPool.backends));
    return this.#twins.get(backend);
  }

  #settle(backend: Backend, now: number): void {
    const twin = this.#twinOf(backend);
    const configured = backend.member.drain ? (backend.drainedSince ?? new Date().toISOString()) : undefined;
    backend.drainedSince = this.#orders.since(backend) ?? twin?.drainedSince ?? configured;
    backend.silentElsewhere = twin?.silentSince !== undefined;
    this.#supervisor.settle(backend, now);
  }

  /** Forgets removed backends, and their drains, once they are neither needed nor in use. */
  #retire(): void {
    if (this.#backends.at(-1)?.standing === 'current') return;
    const kept = keepFallbacks(this.#backends);
    const judged = this.#backends.every(
      ({ standing, state }) => standing !== 'current' || state !== 'unknown',
    );
    if (kept.length > 0 && judged) this.#log.fallingBack(kept);
    const gone = this.#backends.filter(
      ({ standing, connections }) => standing === 'removed' && connections.size === 0,
    );
    if (gone.length === 0) return;
    this.#replace(() => this.#backends.filter((backend) => !gone.includes(backend)));
    const unlisted = gone.filter(({ names }) => !this.has(names[0]));
    this.#orders.lift(unlisted, this.#backends);
  }
}
