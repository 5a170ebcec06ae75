import type { Logger } from 'pino';
import type { AdminServer } from '../admin/server.ts';
import { prepareAll, type PreparedChange } from '../base/change.ts';
import type { Clock, Timer } from '../base/clock.ts';
import type { Disk } from '../base/disk.ts';
import { isOwnAddress, type Endpoint } from '../base/endpoint.ts';
import type { Config } from '../config/types.ts';
import type { UnresolvedName } from '../model/discovery.ts';
import type { Observer } from '../model/events.ts';
import type { DrainOrder } from '../pool/drain-orders.ts';
import type { Pool } from '../pool/pool.ts';
import { countBackends, descriptorLimit, fitConnections } from '../proxy/limits.ts';
import type { Listen } from './port.ts';
import { DEFAULT_SERVICE, Service } from './service.ts';
import type { Drains } from './state/shapes.ts';

/** What each service knows of its masters. */
export type Snapshot = Readonly<Record<string, ReturnType<Pool['snapshot']>>>;

/** Of the connections that the process can hold, the part that only the default service may use. */
const DEFAULT_SERVICE_SHARE = 0.1;

/** A drain's end is in wall-clock time, which can jump, so it is checked at least this often. */
const DRAIN_CHECK_MS = 10_000;

export interface ServicesOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly admin: Pick<AdminServer, 'observerFor' | 'forgetService' | 'note'>;
  /** Of the default service. */
  readonly observer: Observer;
  readonly stateDisk: Disk | undefined;
  readonly onChange: () => void;
}

export interface ServicesChange extends PreparedChange {
  readonly listens: readonly Listen[];
}

/** The default service and those of `services`, changed together or not at all. */
export class Services {
  readonly main: Service;
  /** How many connections the descriptor limit can hold, as of the last config. */
  descriptorCapacity = { limit: Infinity, descriptors: Infinity };
  readonly #options: ServicesOptions;
  /** Removed by a reload, and finishing their connections. */
  readonly #retiring = new Map<Service, Promise<void>>();
  #others: readonly Service[] = [];
  #config: Config;
  #drainTimer: Timer | undefined;

  constructor(config: Config, options: ServicesOptions) {
    this.#config = config;
    this.#options = options;
    this.main = new Service(DEFAULT_SERVICE, config, {
      ...options,
      isOwnAddress: this.#isOwnAddress,
      room: (capacity) => this.#room(capacity),
    });
  }

  get all(): Service[] {
    return [this.main, ...this.#others];
  }

  get withRetiring(): Service[] {
    return [...this.all, ...this.#retiring.keys()];
  }

  get connections(): number {
    return this.withRetiring.reduce((sum, { proxy }) => sum + proxy.connections, 0);
  }

  get unresolved(): UnresolvedName[] {
    return [
      ...new Map(this.all.flatMap(({ unresolved }) => unresolved).map((each) => [each.name, each])).values(),
    ];
  }

  named(name: string | undefined): Service | undefined {
    return this.all.find((service) => service.name === name);
  }

  /** A new service gets its masters now, before its port opens. After committing, call `configure`. */
  async prepare(config: Config): Promise<ServicesChange> {
    const others = config.services.map(({ name }) => this.named(name) ?? this.#create(name, config));
    const added = others.filter((service) => !this.#others.includes(service));
    const discard = (): Promise<unknown> => Promise.all(added.map((service) => this.#retire(service, 0)));
    const staying = [this.main, ...others].filter((service) => !added.includes(service));
    let change: PreparedChange;
    try {
      for (const service of added) {
        (await service.prepare(config)).commit();
        await service.configure(config);
      }
      change = await prepareAll(staying.map((service) => () => service.prepare(config)));
    } catch (error) {
      await discard();
      throw error;
    }
    return {
      listens: [this.main, ...others].flatMap((service) => service.listens(config)),
      commit: () => {
        change.commit();
        const removed = this.#others.filter((service) => !others.includes(service));
        this.#others = others;
        this.#config = config;
        for (const service of removed) void this.#retire(service, service.pool.policy.timeouts.drain);
      },
      abort: async () => {
        await change.abort();
        await discard();
      },
    };
  }

  async configure(): Promise<void> {
    const descriptors = descriptorLimit();
    const { limit } = fitConnections(Infinity, countBackends(this.#config), {
      descriptors,
      memoryBytes: Infinity,
    });
    this.descriptorCapacity = { limit, descriptors };
    for (const service of this.all) await service.configure(this.#config);
  }

  /** The pool that `drain` acts on. The other services follow the default one's drains. */
  poolsOf(backend: string): Pool[] {
    const pools = this.#others.map(({ pool }) => pool).filter((pool) => pool.has(backend));
    return this.main.pool.has(backend) || pools.length === 0 ? [this.main.pool] : pools;
  }

  get drains(): Drains {
    return Object.fromEntries(
      this.all.flatMap(({ name, pool }) => (pool.drains.length > 0 ? [[name, pool.drains]] : [])),
    );
  }

  set drains(drains: Drains) {
    if (JSON.stringify(drains) === JSON.stringify(this.drains)) return;
    const lists = new Map(Object.entries(drains));
    for (const { name, pool } of this.all) pool.restoreDrains(lists.get(name) ?? []);
    this.#options.onChange();
  }

  /** Ends the drains whose time is up, and sets a timer for the next. Call it whenever a drain may have changed. */
  endDrains(): void {
    const { clock, logger, admin, onChange } = this.#options;
    const now = Date.now();
    const leftMs = ({ until }: DrainOrder): number =>
      until === undefined ? Infinity : Date.parse(until) - now;
    for (const { pool } of this.all) {
      const ended = pool.drains.filter((order) => leftMs(order) <= 0);
      if (ended.length === 0) continue;
      pool.restoreDrains(pool.drains.filter((order) => !ended.includes(order)));
      for (const { name } of ended) {
        logger.info({ backend: name }, `no longer draining ${name}: its time is up`);
        admin.note('info', name, 'undrained, as its time is up');
      }
    }
    const nextMs = Math.min(...this.all.flatMap(({ pool }) => pool.drains.map(leftMs)));
    this.#drainTimer?.cancel();
    if (nextMs < Infinity) this.#drainTimer = clock.after(Math.min(nextMs, DRAIN_CHECK_MS), onChange);
  }

  snapshot(): Snapshot {
    return Object.fromEntries(this.all.map(({ name, pool }) => [name, pool.snapshot()]));
  }

  restore(snapshot: Snapshot): void {
    for (const [name, evidence] of Object.entries(snapshot)) this.named(name)?.pool.restore(evidence);
  }

  /** Resets every open connection. */
  destroy(): void {
    for (const { proxy } of this.withRetiring) proxy.destroy();
  }

  async close(graceMs: number): Promise<void> {
    this.#drainTimer?.cancel();
    const deadline = this.#options.clock.after(graceMs, () => this.destroy());
    await Promise.all([...this.all.map((service) => service.close(graceMs)), ...this.#retiring.values()]);
    deadline.cancel();
  }

  readonly #isOwnAddress = (target: Endpoint): boolean =>
    [this.#config, ...this.#config.services].some(({ listen }) => isOwnAddress(target, listen));

  #room(capacity: number): number {
    let room = capacity - this.main.proxy.connections;
    for (const { proxy } of this.#others) room -= proxy.connections;
    return room;
  }

  #create(name: string, config: Config): Service {
    const { admin, logger } = this.#options;
    return new Service(name, config, {
      ...this.#options,
      logger: labelled(logger, name),
      observer: admin.observerFor(name),
      isOwnAddress: this.#isOwnAddress,
      room: (capacity) => this.#room(Math.ceil(capacity * (1 - DEFAULT_SERVICE_SHARE))),
      defaultService: this.main,
    });
  }

  #retire(service: Service, graceMs: number): Promise<void> {
    const closed = service.close(graceMs).then(() => {
      this.#retiring.delete(service);
      if (!this.withRetiring.some(({ name }) => name === service.name))
        this.#options.admin.forgetService(service.name);
    });
    this.#retiring.set(service, closed);
    return closed;
  }
}

/** Adds `service` to each line. The library's logger need not have pino's `child`. */
function labelled(logger: Logger, service: string): Logger {
  const methods = (['debug', 'info', 'warn', 'error'] as const).map((level) => [
    level,
    (fields: object | string, message?: string) =>
      typeof fields === 'string'
        ? logger[level]({ service }, fields)
        : logger[level]({ service, ...fields }, message),
  ]);
  return Object.fromEntries(methods) as Logger;
}
