import { isIPv6 } from 'node:net';
import type { Logger } from 'pino';
import type { Timer } from '../base/clock.ts';
import { isOnThisHost, type Endpoint } from '../base/endpoint.ts';
import { errorCode, errorMessage } from '../base/errors.ts';
import { Throttle } from '../log/throttle.ts';
import { NOT_KEPT_REASONS, type ClientAddressStatus, type NotKeptReason } from '../model/client-address.ts';
import type { Backend } from '../pool/backend.ts';
import type { Proxy } from '../proxy/proxy.ts';
import type { AddressKeeping, KeptDial } from '../proxy/session.ts';
import {
  dialAddress,
  ensureReturnPath,
  removeReturnPaths,
  removeStaleNat,
} from '../transport/return-path.ts';
import { socketsOn } from './socket-table.ts';

const REVIEW_MS = 1000;
const WARNING_INTERVAL_MS = 60_000;
/**
 * Client addresses that can't be dialled from: unspecified, loopback, link-local IPv6 and multicast. A PROXY header
 * can name any of them.
 */
const UNUSABLE = /^(0\.|127\.|2(2[4-9]|[3-5]\d)\.|::1?$|fe[89ab].:|ff..:|$)/;

type Problem = NonNullable<ClientAddressStatus['problem']>;

/** The routes to this host's master for clients of one address family. `bound` is where the master listens. */
interface Path {
  readonly bound: Endpoint;
  /** Unset until it has first been tried. */
  state?: 'open' | Problem;
}

const problem = (reason: NotKeptReason, more?: string): Problem => ({
  reason,
  detail: NOT_KEPT_REASONS[reason] + (more === undefined ? '' : ` (${more})`),
});

/** Where the server at `target` listens, for each family that it takes. Nothing if it isn't running. */
async function bindsOf(target: Endpoint): Promise<Endpoint[] | undefined> {
  const { port } = target;
  const hosts = (await socketsOn([port], true)).map(({ local }) => local.host);
  if (hosts.includes(target.host)) return [target];
  const wildcards = hosts.includes('::') ? ['0.0.0.0', '::'] : hosts.filter((host) => host === '0.0.0.0');
  return wildcards.length > 0 ? wildcards.map((host) => ({ host, port })) : undefined;
}

/** Implements `clientAddress: keep`: finds this host's master, maintains the routes to it, and counts outcomes. */
export class AddressKeeper implements AddressKeeping {
  readonly #proxy: Proxy;
  readonly #logger: Logger;
  readonly #canDial: boolean;
  readonly #warnings: Throttle;
  readonly #counts = Object.fromEntries(
    ['kept', ...Object.keys(NOT_KEPT_REASONS)].map((key) => [key, 0]),
  ) as Record<NotKeptReason | 'kept', number>;
  #repairs = 0;
  #on = false;
  #local: { backend: Backend; target: Endpoint } | undefined;
  #paths: Path[] = [];
  /**
   * The masters and their states when `#local` was found. The search is slow, so it is repeated only when they
   * change.
   */
  #foundFor: string | undefined;
  #reviews = Promise.resolve();
  #timer: Timer | undefined;
  #closed = false;

  constructor(proxy: Proxy, logger: Logger, canDial: boolean) {
    this.#proxy = proxy;
    this.#logger = logger;
    this.#canDial = canDial;
    this.#warnings = new Throttle(proxy.pool.clock, WARNING_INTERVAL_MS);
  }

  get status(): ClientAddressStatus | null {
    if (!this.#on) return null;
    const { kept, ...notKept } = this.#counts;
    const backend = this.#local?.backend.name ?? null;
    const now = this.#proxy.pool.clock.now();
    return { backend, problem: this.#problem(now) ?? null, kept, notKept, repairs: this.#repairs };
  }

  /** Once it is off, the routes stay until the last connection that needs them has ended. */
  configure(on: boolean): Promise<void> {
    this.#on = on;
    this.#proxy.keeping = on ? this : undefined;
    this.#foundFor = undefined;
    return this.review();
  }

  dialFor(client: string, now: number): KeptDial | NotKeptReason {
    const { reason } = this.#problem(now) ?? {};
    if (reason || !this.#local) return reason ?? 'no_local_master';
    const path = this.#paths.find(({ bound }) => isIPv6(bound.host) === client.includes(':'));
    if (!path || UNUSABLE.test(client)) return 'address';
    if (path.state !== 'open') return 'no_route';
    return { ...this.#local, through: { host: dialAddress(client), port: path.bound.port }, from: client };
  }

  dialFailed(code: string): void {
    this.#foundFor = undefined;
    this.#warn('dial', `a client's address was not kept: ${problem('dial_failed', code).detail}`);
  }

  count(outcome: NotKeptReason | 'kept'): void {
    this.#counts[outcome]++;
  }

  /** Call it when a master's state may have changed. It also runs by itself. */
  review(): Promise<void> {
    return (this.#reviews = this.#reviews.then(async () => {
      if (this.#on) await this.#find();
      const isNeeded = this.#on || (await this.#isInUse());
      this.#timer?.cancel();
      if (this.#closed) return;
      if (!isNeeded && !this.#on) return this.#removePaths();
      for (const path of this.#paths) this.#ensure(path);
      this.#timer = this.#proxy.pool.clock.after(REVIEW_MS, () => void this.review());
      // Other problems are about the master's health, which the pool logs.
      const { reason, detail } = this.status?.problem ?? {};
      if (reason === 'no_privilege' || reason === 'no_route' || reason === 'engine')
        this.#warn(reason, `clients' addresses are not kept: ${detail ?? ''}`);
    }));
  }

  /** The routes are left in place, since a successor that has taken the connections needs them. */
  close(): Promise<void> {
    this.#closed = true;
    return this.review();
  }

  #problem(now: number): Problem | undefined {
    if (!this.#canDial) return problem('engine');
    if (!this.#local) return problem('no_local_master');
    const [first] = this.#paths;
    if (typeof first?.state === 'object' && !this.#paths.some(({ state }) => state === 'open'))
      return first.state;
    const { backend } = this.#local;
    if (backend.drained) return problem('drained');
    return backend.serving && backend.health.takesClients(now)
      ? undefined
      : problem('unhealthy', backend.reason);
  }

  async #find(): Promise<void> {
    const backends = this.#proxy.pool.backends.filter(({ standing }) => standing === 'current');
    const facts = JSON.stringify(backends.map(({ targets, since, serving }) => [targets, since, serving]));
    const isSame = facts === this.#foundFor && (!this.#local || backends.includes(this.#local.backend));
    if (isSame || !this.#canDial || this.#closed) return;
    this.#foundFor = facts;
    const locals = backends.flatMap((backend) =>
      backend.targets.filter(({ host }) => isOnThisHost(host)).map((target) => ({ backend, target })),
    );
    const local = locals.find(({ backend }) => backend.serving) ?? locals[0];
    const binds = local && (await bindsOf(local.target));
    for (const bound of binds ?? []) removeStaleNat(bound);
    this.#local = local;
    // If the master isn't running, assume a wildcard bind, so that a missing CAP_NET_ADMIN is still reported at once.
    const wanted =
      binds ??
      (local && this.#paths.length === 0
        ? [{ ...local.target, host: isIPv6(local.target.host) ? '::' : '0.0.0.0' }]
        : undefined);
    const known = (bound: Endpoint): Path | undefined =>
      this.#paths.find((path) => path.bound.host === bound.host && path.bound.port === bound.port);
    if (wanted) this.#paths = wanted.map((bound) => known(bound) ?? { bound });
  }

  #ensure(path: Path): void {
    // Retrying is useless, since a running process can't gain a capability.
    if (typeof path.state === 'object' && path.state.reason === 'no_privilege') return;
    try {
      if (ensureReturnPath(path.bound) && path.state === 'open') {
        this.#repairs++;
        this.#warn('repair', 'a route or rule of clientAddress: keep was deleted, and has been put back');
      }
      path.state = 'open';
    } catch (error) {
      path.state =
        errorCode(error) === 'EPERM' ? problem('no_privilege') : problem('no_route', errorMessage(error));
    }
  }

  /**
   * Whether a connection still needs the routes. It reads the socket table too, as another process may now hold one.
   */
  async #isInUse(): Promise<boolean> {
    if (this.#paths.length === 0 || this.#closed) return false;
    if (this.#proxy.sessions.some(({ keeping }) => keeping === 'kept')) return true;
    const sockets = await socketsOn(this.#paths.map(({ bound }) => bound.port));
    return sockets.some(({ remote, state }) => state === 'open' && remote.host === dialAddress(remote.host));
  }

  #removePaths(): void {
    try {
      if (this.#paths.splice(0).some(({ state }) => state === 'open')) removeReturnPaths();
    } catch (error) {
      this.#warn('remove', `the routes of clientAddress: keep are left in place: ${errorMessage(error)}`);
    }
  }

  #warn(key: string, message: string): void {
    if (this.#warnings.pass(key) !== undefined) this.#logger.warn(message);
  }
}
