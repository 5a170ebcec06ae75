import { hostname } from 'node:os';
import type { Logger } from 'pino';
import type { Clock, Timer } from '../base/clock.ts';
import type { Endpoint } from '../base/endpoint.ts';
import type { Config } from '../config/types.ts';
import type { Member } from '../discovery/member.ts';
import { probesApiserver } from '../health/fresh-prober.ts';
import type { ClientEvent } from '../health/health.ts';
import { Prober } from '../health/prober.ts';
import type { ProbeConnection } from '../health/result.ts';
import type { BackendStatus } from '../model/backend.ts';
import type { Observer } from '../model/events.ts';
import { Backend } from './backend.ts';
import { choose } from './choose.ts';
import { DrainOrders, findNamed, type DrainOrder } from './drain-orders.ts';
import { Drain } from './drain.ts';
import {
  allAreBusy,
  CLEAN_MS,
  decide,
  decideReplay,
  witnesses,
  type Action,
  type Situation,
} from './eviction-policy.ts';
import { LoopGuard } from './loop-guard.ts';
import { PoolLog } from './pool-log.ts';
import { affinity, Rebalancer } from './rebalancer.ts';
import { counterpart, isSameServer, keepFallbacks, nameRemoved, reconcile } from './reconcile.ts';
import { restore, snapshot, type BackendSnapshot } from './snapshot.ts';

/** How often the pool is reviewed while a connection may be about to be cut, and otherwise. */
const BUSY_REVIEW_MS = 50;
const IDLE_REVIEW_MS = 2000;

/** The part of the config that the pool works by. */
export type Policy = Pick<
  Config,
  'balance' | 'slowStart' | 'rebalance' | 'replay' | 'healthCheck' | 'timeouts'
>;

export interface PoolOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly observer: Observer;
  readonly openLine: () => ProbeConnection;
  readonly random: () => number;
  /** The default service's pool, if this one is for another port. Its drains and its silent masters count here too. */
  readonly leader?: Pool | undefined;
  /** Seeds this node's order of masters. By default, the host's name. */
  readonly nodeName?: string;
  /** A state, a drain or `accepting` has changed. */
  readonly onChange?: () => void;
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
  readonly #probers = new Map<Backend, Prober>();
  readonly #followers = new Set<Pool>();
  #backends: Backend[] = [];
  /** What `onChange` last told of. */
  #told = '';
  #timer: Timer | undefined;
  #closed = false;

  constructor(policy: Policy, options: PoolOptions) {
    this.policy = policy;
    this.clock = options.clock;
    this.#options = options;
    this.#log = new PoolLog(options.clock, options.logger);
    this.#rebalancer = new Rebalancer(options.random);
    if (options.leader) options.leader.#followers.add(this);
  }

  get backends(): readonly Backend[] {
    return this.#backends;
  }

  get ready(): boolean {
    return this.#backends.some(({ usable, dialable }) => usable && dialable);
  }

  /** False while no master accepts connections. */
  get accepting(): boolean {
    return this.#backends.some(({ dialable, health }) => dialable && health.evidence.acceptsTcp);
  }

  get drains(): DrainOrder[] {
    return this.#orders.list;
  }

  statuses(): BackendStatus[] {
    return this.#backends.map((backend) => backend.status());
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

  pick(now: number, eligible?: (backend: Backend) => boolean): Backend | undefined {
    if (this.#loops.suspects(this.#backends) && this.#checkLoops()) {
      for (const backend of this.#backends) this.#settle(backend, now);
    }
    // A connection that was moved must land on the emptiest master, not on whichever has its turn.
    const steered = this.policy.balance === 'round-robin' && this.#rebalancer.expectsReconnect(now);
    const policy = steered ? { ...this.policy, balance: 'least-connections' as const } : this.policy;
    return choose(this.#backends, eligible, policy, now, this.#options.random);
  }

  /** Takes note of what a client has met. */
  report(backend: Backend, event: ClientEvent, now: number): void {
    // Only a TLS probe of the same port can tell whether closing early is a fault.
    if (event.type === 'closed-early' && !probesApiserver(this.policy.healthCheck, backend)) return;
    const { doubted } = backend.health.evidence;
    backend.health.observe(event, now);
    const refused = event.type === 'dial-refused' && backend.state !== 'down';
    if (refused || doubted !== backend.health.evidence.doubted) this.#review();
  }

  /**
   * Whether a ClientHello that has waited on `backend` since `since` should be replayed. If that takes a
   * witness and there is none yet, the others are probed for one.
   */
  considerReplay(backend: Backend, since: number): boolean {
    const situation = this.#situation(backend);
    const actions = decideReplay(situation, since);
    if (actions === 'replay') return true;
    for (const action of actions) this.#act(action, backend, situation.now);
    return false;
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
    const { leader } = this.#options;
    if (leader) leader.#followers.delete(this);
    this.#closed = true;
    this.#timer?.cancel();
    for (const prober of this.#probers.values()) prober.close();
    this.#probers.clear();
  }

  /** Takes the list that `next` gives, which may rename backends. Each has a prober for as long as it is listed. */
  #replace(next: () => Backend[]): void {
    const namesBefore = this.#backends.map(({ name }) => name);
    this.#backends = next();
    for (const [backend, prober] of this.#probers) {
      if (this.#backends.includes(backend)) continue;
      prober.close();
      this.#probers.delete(backend);
    }
    for (const backend of this.#backends) if (!this.#probers.has(backend)) this.#addProber(backend);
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
    for (const prober of this.#probers.values()) prober.schedule();
    this.#review();
  }

  #addProber(backend: Backend): void {
    const prober = new Prober(backend, {
      ...this.#options,
      settings: () => this.policy,
      hasWitness: (since) => witnesses(this.#situation(backend), since).length > 0,
      overloaded: () => allAreBusy(this.#backends, this.clock.now(), CLEAN_MS),
      othersReadable: () =>
        this.#backends.some((other) => other !== backend && other.health.evidence.lastAnswer === 'readable'),
      observed: (result, ms = 0) => {
        if (result?.kind === 'local') this.#log.shortage(result.reason);
        else if (result) this.#options.observer.probed(backend.name, ms, result.kind === 'good');
        this.#review();
      },
    });
    this.#probers.set(backend, prober);
  }

  /** Returns whether a backend has gained or lost all its addresses. */
  #checkLoops(): boolean {
    const changed = this.#loops.check(this.#backends, this.clock.now());
    for (const backend of changed) {
      this.#probers.get(backend)?.close();
      this.#probers.get(backend)?.schedule();
    }
    return changed.length > 0;
  }

  #situation(backend: Backend): Situation {
    const { timeouts } = this.policy;
    return {
      backend,
      backends: this.#backends,
      timeouts,
      apiservers: !this.#options.leader,
      now: this.clock.now(),
    };
  }

  /** Brings every state up to date with the evidence, and does what the policies then decide. */
  #review(): void {
    if (this.#closed) return;
    const now = this.clock.now();
    if (now - this.#loops.checkedAt >= IDLE_REVIEW_MS - 1) this.#checkLoops();
    for (const backend of this.#backends) this.#settle(backend, now);
    this.#retire();
    let busy = this.#rebalancer.review(this.#backends, this.policy, now);
    const queued = allAreBusy(this.#backends, now);
    for (const [backend, prober] of this.#probers) {
      const leaving = backend.isLeaving(this.policy.healthCheck.interval, now);
      backend.drain = leaving ? (backend.drain ?? new Drain(now, this.#options.random)) : undefined;
      for (const action of decide(this.#situation(backend))) this.#act(action, backend, now);
      backend.drain?.pause(now);
      prober.fresh.poll(now, queued);
      const { doubted, helloUnansweredSince } = backend.health.evidence;
      busy ||= (leaving || doubted || helloUnansweredSince !== undefined) && backend.connections.size > 0;
    }
    this.#timer?.cancel();
    this.#timer = this.clock.after(busy ? BUSY_REVIEW_MS : IDLE_REVIEW_MS, () => this.#review());
    this.#tell(now);
  }

  #tell(now: number): void {
    const facts = [
      this.accepting,
      ...this.#backends.map((each) => [each.name, each.state, each.drained, each.isMute(now)]),
    ].join();
    if (facts === this.#told) return;
    this.#told = facts;
    for (const follower of this.#followers) follower.#review();
    this.#options.onChange?.();
  }

  #settle(backend: Backend, now: number): void {
    const { leader, observer } = this.#options;
    const twin = leader && counterpart(backend, leader.backends);
    const configured = backend.member.drain ? (backend.drainedSince ?? new Date().toISOString()) : undefined;
    backend.drainedSince = this.#orders.since(backend) ?? twin?.drainedSince ?? configured;
    backend.silentElsewhere = twin?.isMute(now) ?? false;

    const from = backend.state;
    backend.sampleTraffic(now);
    backend.settle(now);
    if (backend.state !== from) observer.stateChanged(backend.name, from, backend.state, backend.reason);
    this.#log.state(backend);
  }

  #act(action: Action, backend: Backend, now: number): void {
    switch (action.type) {
      case 'ping':
        return this.#probers.get(backend)?.ping();
      case 'stop-pings':
        return this.#probers.get(backend)?.stopPings();
      case 'seek-witness':
        for (const [other, prober] of this.#probers)
          if (other !== backend && other.usable) prober.hurry(action.since);
        return;
      case 'shake-hands':
        for (const [other, { fresh }] of this.#probers) if (action.with.includes(other)) fresh.hurry(now);
        return;
      case 'drain':
        return backend.drain?.advance(backend.connections, this.policy.timeouts.drain, now);
      case 'evict': {
        const { reason, why } = action;
        const verdict = reason === 'evicted_silent' ? 'silent' : 'unready';
        backend.health.observe({ type: 'evicted', verdict, reason: why }, now);
        this.#settle(backend, now);
        this.#log.evicted(backend, reason, why, backend.connections.size);
        this.#options.observer.evicted(backend.name, reason, backend.connections.size);
        for (const connection of [...backend.connections]) connection.cut(reason);
      }
    }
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
