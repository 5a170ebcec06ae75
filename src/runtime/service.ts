import type { Logger } from 'pino';
import type { PreparedChange } from '../base/change.ts';
import type { Clock } from '../base/clock.ts';
import type { Disk } from '../base/disk.ts';
import type { Endpoint } from '../base/endpoint.ts';
import type { Config, NamedService, ServiceConfig } from '../config/types.ts';
import { Credentials } from '../credentials/credentials.ts';
import { Discovery } from '../discovery/discovery.ts';
import type { Member } from '../discovery/member.ts';
import { SocketProbeConnection } from '../health/probe-connection.ts';
import type { DiscoveryStatus, UnresolvedName } from '../model/discovery.ts';
import type { Observer } from '../model/events.ts';
import type { ServiceStatus } from '../model/status.ts';
import { Pool } from '../pool/pool.ts';
import { countBackends, fitConnections, measureResources } from '../proxy/limits.ts';
import { Proxy } from '../proxy/proxy.ts';
import type { Listen, Port } from './port.ts';

/** The service that the top-level keys describe. */
export const DEFAULT_SERVICE = 'default';

export interface ServiceOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly observer: Observer;
  readonly stateDisk: Disk | undefined;
  readonly isOwnAddress: (target: Endpoint) => boolean;
  /** How many more connections it may take, if the whole process can hold `capacity`. */
  readonly room: (capacity: number) => number;
  /** A master's address, state or drain has changed. */
  readonly onChange: () => void;
  /** The default service, unless this is it. */
  readonly defaultService?: Service;
}

/** One port of the masters: where its clients connect, which masters there are, and their probes. */
export class Service {
  readonly name: string;
  readonly pool: Pool;
  readonly proxy: Proxy;
  readonly #options: ServiceOptions;
  readonly #credentials: Credentials;
  /** The services that inherit this one's masters, each with the `backendPort` that it reaches them on. */
  readonly #inheritingServices = new Map<Service, number>();
  #config: ServiceConfig;
  #discovery: Discovery | undefined;
  #members: readonly Member[] = [];
  /** The last warning that `maxConnections` was lowered, so that a reload doesn't repeat it. */
  #lowering = '';

  constructor(name: string, config: Config, options: ServiceOptions) {
    const { clock, logger, observer, defaultService } = options;
    this.name = name;
    this.#options = options;
    this.#config = this.#own(config) ?? config;
    const credentials = (this.#credentials = new Credentials({ clock, logger, usesNodeCa: !defaultService }));
    this.pool = new Pool(this.#config, {
      ...options,
      defaultPool: defaultService?.pool,
      newProbeConnection: () => new SocketProbeConnection(credentials),
      random: Math.random,
    });
    this.proxy = new Proxy(this.pool, observer, logger);
  }

  /** The config key of its addresses. */
  get key(): string {
    return this.#options.defaultService ? `services.${this.name}.listen` : 'listen';
  }

  /** Whether a current master is usable, or null while none is and some have yet to be probed. */
  get readiness(): boolean | null {
    const current = this.pool.backends.filter(({ standing, dialable }) => standing === 'current' && dialable);
    return (
      current.some(({ usable }) => usable) ||
      (current.some(({ state }) => state === 'unknown') ? null : false)
    );
  }

  get discovery(): DiscoveryStatus[] {
    return this.#discovery?.status() ?? [];
  }

  get members(): readonly Member[] {
    return this.#members;
  }

  /** Whether one of its masters' names is still waiting for its first answer. */
  get lookingUp(): boolean {
    return this.#discovery?.lookingUp ?? this.#options.defaultService?.lookingUp ?? false;
  }

  get unresolved(): UnresolvedName[] {
    return this.#discovery?.unresolved ?? [];
  }

  listens(config: Config): Listen[] {
    const { listen, freeBind, whenAllDown } = this.#own(config) ?? config;
    const refuses = whenAllDown === 'refuse' ? (): boolean => !this.pool.accepting : undefined;
    return listen.map((address) => ({ ...address, key: this.key, handler: this.proxy, freeBind, refuses }));
  }

  /** After committing the change, call `configure`. */
  prepare(config: Config): Promise<PreparedChange> {
    const own = this.#own(config);
    // The node's CA is also looked for in the state directory.
    const stateDir = this.#options.stateDisk?.hung ? undefined : config.stateDir;
    return this.#credentials.prepare({ ...config, stateDir, ...(own && { ...own, kubeconfig: undefined }) });
  }

  /** Resolves once the pool has its masters. */
  async configure(config: Config): Promise<void> {
    const { clock, logger, defaultService } = this.#options;
    const own = this.#own(config);
    this.#config = this.pool.policy = own ?? config;
    this.#setLimits(config);
    if (defaultService) defaultService.#inheritingServices.delete(this);

    if (defaultService && own?.inheritsBackends) {
      await this.#discovery?.close();
      this.#discovery = undefined;
      defaultService.#inheritingServices.set(this, own.backendPort);
      return this.#inherit(defaultService.#members, own.backendPort);
    }
    this.#discovery ??= new Discovery({
      clock,
      logger,
      stateDisk: this.#options.stateDisk,
      credentials: this.#credentials,
      backends: () => this.pool.statuses(),
      onMembers: (members) => {
        this.pool.reconcile((this.#members = members), this.#options.isOwnAddress);
        for (const [service, port] of this.#inheritingServices) service.#inherit(members, port);
        this.#options.onChange();
      },
    });
    const none = { kubernetes: false, interval: config.discovery.interval };
    await this.#discovery.configure(own ? { ...config, ...own, discovery: none } : config);
  }

  status(allPorts: readonly Port[], stopping: boolean): Omit<ServiceStatus, 'name'> {
    const ports = allPorts.filter(({ bind }) => bind.key === this.key);
    const { connections, limit, admission } = this.proxy;
    const full = admission.full ? `it is at maxConnections (${limit}), or out of descriptors` : null;
    return {
      ready: !stopping && ports.length > 0 && this.pool.ready,
      listen: ports.map(({ address }) => address),
      connections,
      maxConnections: limit,
      turningAway: ports.some(({ refusing }) => refusing) ? 'no master accepts connections' : full,
      backends: this.pool.statuses(),
      credentials: this.#credentials.status,
      drains: this.pool.drains.map(({ name, since, until = null }) => ({ name, since, until })),
    };
  }

  /** Gives open connections `graceMs` to finish, and frees everything. Close its ports first. */
  async close(graceMs: number): Promise<void> {
    const { defaultService } = this.#options;
    if (defaultService) defaultService.#inheritingServices.delete(this);
    await this.proxy.close(graceMs);
    await this.#discovery?.close();
    this.pool.close();
    this.#credentials.close();
  }

  /** Its entry of `services`. The default service has none. */
  #own(config: Config): NamedService | undefined {
    return config.services.find(({ name }) => name === this.name);
  }

  /**
   * Takes the default service's masters, on `port`. Two that share an address become one, as only their ports
   * differed.
   */
  #inherit(members: readonly Member[], port: number): void {
    const seen = new Set<string>();
    const distinct = members.filter(({ addresses }) => {
      const isNew = !addresses.some((each) => seen.has(each));
      for (const each of addresses) seen.add(each);
      return isNew;
    });
    this.pool.reconcile(
      distinct.map((member) => ({ ...member, port })),
      this.#options.isOwnAddress,
    );
  }

  #setLimits(config: Config): void {
    const { maxConnections, maxConnectionsIsDefault, allow, acceptProxy, maxConnectionsPerClient } =
      this.#config;
    const probed = countBackends(config);
    const resources = measureResources();
    const { limit, why } = fitConnections(maxConnections, probed, resources);
    const lowering = `from ${maxConnections} to ${limit}`;
    if (why !== undefined && !maxConnectionsIsDefault && lowering !== this.#lowering) {
      this.#options.logger.warn(`maxConnections is lowered ${lowering} to fit ${why}`);
    }
    this.#lowering = maxConnectionsIsDefault ? '' : lowering;
    const capacity = fitConnections(Infinity, probed, resources).limit;
    const room = (): number => this.#options.room(capacity);
    this.proxy.configure({ limit, allow, acceptProxy, maxConnectionsPerClient, room }, config.log);
  }
}
