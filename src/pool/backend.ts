import type { Member } from '../discovery/member.ts';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { Health } from '../health/health.ts';
import type { Master, OpenConnection, Situation } from '../health/master.ts';
import { report } from '../health/report.ts';
import { isUsable, type BackendState, type BackendStatus } from '../model/backend.ts';
import { FRESH, RECEIVED, SENT, SPLICED, createMeter, type Meter } from '../model/meter.ts';
import type { Drain, Drainable } from './drain.ts';

/** A client's connection, as the pool sees it. */
export interface Connection extends OpenConnection, Drainable {
  readonly clientHost: string;
}

const LOOPING =
  "it is this balancer's own address; set backendPort to the port that the apiservers listen on";
const SUSPECT =
  'it may be another balancer, so it gets clients only after a good https probe; check backendPort';

const GAIN_MS = 3000;

function iso(unixMs: number | undefined): string | null {
  return unixMs === undefined ? null : new Date(unixMs).toISOString();
}

/** One master in the pool: its place in the config, its health and its connections. */
export class Backend implements Master {
  readonly health = new Health();
  readonly meter: Meter = createMeter();
  readonly connections = new Set<Connection>();
  member: Member;
  name: string;
  /** Where it can be dialled, the address that last answered first. */
  targets: readonly Endpoint[] = [];
  /** `fallback` is removed, and still dialled until a current backend has been usable. */
  standing: 'current' | 'fallback' | 'removed' = 'current';
  /** In ISO 8601, while the config or a command has it drained. */
  drainedSince: string | undefined;
  /** The same master is silent in the default service. */
  silentElsewhere = false;
  /** Another backend on the same port leads back to this balancer, so this one may be a balancer too. */
  suspect = false;
  drain: Drain | undefined;

  /** `health`'s verdict and the facts above, as last settled by the pool. */
  state: BackendState = 'unknown';
  reason = '';
  /** These four are in Unix milliseconds. */
  since = Date.now();
  outSince: number | undefined;
  silentSince: number | undefined;
  removedSince: number | undefined;
  /** Whether this process, or one that it took over from, has seen it usable. */
  wasUsable = false;
  connectionsTotal = 0;
  /** Its running credit in the smooth weighted round robin. */
  credit = 0;
  /** Its place in this node's own order of masters, for `rebalance`. */
  affinity = 0;
  /** It is about as near as the nearest, for `balance: nearest`. */
  near = false;

  #mark = { period: -1, connections: 0 };

  constructor(member: Member) {
    this.member = member;
    this.name = member.name;
  }

  get usable(): boolean {
    return isUsable(this.state);
  }

  /** What the config calls it, and then what discovery does. They differ for one of a name's several addresses. */
  get names(): readonly [string, string] {
    return [this.member.configuredName ?? this.member.name, this.member.name];
  }

  get drained(): boolean {
    return this.drainedSince !== undefined;
  }

  get serving(): boolean {
    return this.usable && this.dialable && !this.drained;
  }

  get mayLoop(): boolean {
    return this.suspect && !this.health.isApiserver;
  }

  get dialable(): boolean {
    return this.targets.length > 0 && this.standing !== 'removed' && !this.mayLoop;
  }

  /** How many connections it has gained in the last few seconds, for each unit of its weight. */
  recentGain(now: number): number {
    const period = Math.floor(now / GAIN_MS);
    if (period !== this.#mark.period) this.#mark = { period, connections: this.connections.size };
    return (this.connections.size - this.#mark.connections) / this.member.weight;
  }

  /** Tells its health of bytes that it has sent to clients. The engines only count them. */
  sampleTraffic(now: number): void {
    this.health.observe({ type: 'traffic', bytes: this.meter[FRESH] ?? 0 }, now);
  }

  /** Takes the addresses that it has now, keeping the order of those it had. */
  setTargets(targets: readonly Endpoint[]): void {
    const kept = this.targets.filter((old) => targets.some(({ host }) => host === old.host));
    this.targets = [...kept, ...targets.filter(({ host }) => !kept.some((old) => old.host === host))];
  }

  prefer(address: string): void {
    this.targets = this.targets.toSorted((a, b) => Number(b.host === address) - Number(a.host === address));
  }

  /** Takes the state that the facts now add up to. */
  settle(now: number): void {
    const { state, reason } = this.#assess();
    this.reason = reason;
    if (state !== this.state) {
      this.state = state;
      this.since = Date.now();
      if (isUsable(state)) this.outSince = undefined;
      else if (state !== 'unknown') this.outSince ??= this.since;
    }
    this.wasUsable ||= this.usable;
    this.removedSince = this.standing === 'current' ? undefined : (this.removedSince ?? Date.now());
    const silentSince = this.health.silentSince(now);
    this.silentSince =
      silentSince === undefined ? undefined : (this.silentSince ?? Date.now() - (now - silentSince));
  }

  #assess(): { state: BackendState; reason: string } {
    const { addresses, problem = 'its name has no address' } = this.member;
    if (addresses.length === 0) return { state: 'unresolved', reason: problem };
    if (this.targets.length === 0) return { state: 'looping', reason: LOOPING };
    const { state, reason } = this.health.judge();
    if (!this.mayLoop) return { state, reason };
    return { state: isUsable(state) ? 'unknown' : state, reason: `${SUSPECT} (${reason})` };
  }

  status(situation: Situation): BackendStatus {
    const { member, meter } = this;
    return {
      name: this.name,
      address: formatEndpoint(member),
      resolved: this.targets.length > 0 ? this.targets.map(({ host }) => host) : [...member.addresses],
      source: member.source,
      state: this.state,
      reason: this.reason,
      since: new Date(this.since).toISOString(),
      outSince: iso(this.outSince),
      outSinceAtLeast: this.outSince !== undefined && !this.wasUsable,
      silentSince: iso(this.silentSince),
      drainedSince: this.drainedSince ?? null,
      removedSince: iso(this.removedSince),
      ...report(situation),
      connections: this.connections.size,
      connectionsTotal: this.connectionsTotal,
      weight: member.weight,
      backup: member.backup,
      drained: this.drained,
      removed: this.standing !== 'current',
      bytes: { sent: meter[SENT] ?? 0, received: meter[RECEIVED] ?? 0, spliced: meter[SPLICED] ?? 0 },
    };
  }
}
