import { dirname } from 'node:path';
import type { Logger } from 'pino';
import { ControlSocket } from '../admin/control-socket.ts';
import { AdminServer } from '../admin/server.ts';
import { prepareAll, Turns, type PreparedChange } from '../base/change.ts';
import { SteadyClock, systemClock } from '../base/clock.ts';
import { formatEndpoint, overlap } from '../base/endpoint.ts';
import { errorMessage } from '../base/errors.ts';
import { VERSION } from '../base/package.ts';
import { describeChanges } from '../config/diff.ts';
import { ConfigError } from '../config/error.ts';
import type { Config } from '../config/types.ts';
import type { Observer } from '../model/events.ts';
import type { ReloadStatus, Status } from '../model/status.ts';
import { MemoryBudget } from '../proxy/memory.ts';
import { openEngine } from '../transport/select.ts';
import type { Engine } from '../transport/transport.ts';
import { BindSet, type Patience } from './bind-set.ts';
import { adminListens, createControl, prepareControlSocket } from './control.ts';
import type { SharedSocket } from './port.ts';
import { Services } from './services.ts';
import { DrainsFile, type LastGood } from './state-dir.ts';
import type { Takeover } from './takeover/takeover.ts';

/** The rest of `timeouts.shutdown` is for closing everything else. */
const SHUTDOWN_GRACE_SHARE = 0.85;
const NO_EXCHANGE = "ports are taken as they are released, and open connections don't move";

export interface BalancerOptions {
  readonly logger: Logger;
  readonly lostLogLines: () => number;
  /** Gives the config that `apilb reload` should apply. */
  readonly reread: () => Config | Promise<Config>;
  /** Called with each config as it comes into force. */
  readonly onConfig?: (config: Config) => void;
  /** Called once for each config, when it is serving and a probe has found one of its masters usable. */
  readonly onProven?: (config: Config) => void;
  /** Called each time that this process starts to serve. */
  readonly onServing?: () => void;
  /** Called as each of the default service's connections ends or is refused, so it must be cheap. */
  readonly onClosed?: () => void;
  /** For `Status.flags`. */
  readonly flags?: Record<string, unknown>;
  /** From systemd. */
  readonly activated?: SharedSocket[];
  /** How the paths start of the sockets on which it meets its predecessors and successors. */
  readonly takeoverPrefix?: string | undefined;
  /** Take over from a running apilb. Without an exchange, this says which of its ports to wait for. */
  readonly replace?: Patience | undefined;
  /** Set if the config is the last good one, in place of one that was refused with this error. */
  readonly fallback?: LastGood & { readonly error: unknown };
}

/** Wires the parts together, and applies each config to all of them or to none. */
export class Balancer {
  readonly #options: BalancerOptions;
  readonly #engine: Engine;
  readonly #engineFallback: string | undefined;
  readonly #clock = new SteadyClock(systemClock);
  readonly #memory: MemoryBudget;
  readonly #admin: AdminServer;
  readonly #controlSocket: ControlSocket;
  readonly #binds: BindSet;
  readonly #services: Services;
  readonly #drainsFile: DrainsFile | undefined;
  readonly #startedAt = new Date().toISOString();
  /** Reloads take turns, and closing waits for them. */
  readonly #turns = new Turns();
  #takeover: Takeover | undefined;
  #config: Config;
  #fallback: BalancerOptions['fallback'];
  #lastReload: ReloadStatus | null = null;
  /** A config that is in force and has yet to have a usable master. */
  #unproven: Config | undefined;
  /** Absent until it has started. */
  #reportedPhase: Status['phase'] | undefined;
  /** Another process may have taken the control socket meanwhile. */
  #rolesChanged = false;
  #review: NodeJS.Immediate | undefined;
  #leaving: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  /** Resolves once it is listening, waiting for a port or standing by. If it rejects, nothing is left open. */
  static async start(config: Config, options: BalancerOptions): Promise<Balancer> {
    const balancer = new Balancer(
      config,
      openEngine(config.engine, (message) => options.logger.warn(message)),
      options,
    );
    try {
      await balancer.#turns.take(() => balancer.#open(config));
    } catch (error) {
      await balancer.close();
      throw error;
    }
    return balancer;
  }

  private constructor(
    config: Config,
    { engine, fallback }: ReturnType<typeof openEngine>,
    options: BalancerOptions,
  ) {
    const { logger, lostLogLines, activated = [] } = options;
    const clock = this.#clock;
    const onChange = (): void => this.#changed();
    this.#engine = engine;
    this.#engineFallback = fallback;
    this.#config = config;
    this.#options = options;
    this.#fallback = options.fallback;
    this.#memory = new MemoryBudget(engine, clock, logger);
    const control = createControl({
      logger,
      reload: () => this.reload(options.reread).catch(failure),
      services: () => this.#services,
      isStandby: () => this.#phase() === 'standby',
    });
    const admin = new AdminServer({ clock, lostLogLines, status: () => this.status(), control });
    this.#admin = admin;
    this.#controlSocket = new ControlSocket((socket) => admin.serveControl(socket));
    const peerSockets = (): SharedSocket[] => this.#takeover?.peerSockets ?? [];
    this.#binds = new BindSet({ engine, clock, logger, activated, peerSockets, onOpened: onChange });
    const observer: Observer = {
      ...admin.observer,
      closed(backend, reason) {
        admin.observer.closed(backend, reason);
        options.onClosed?.();
      },
      probed: (backend, ms, ok) => {
        admin.observer.probed(backend, ms, ok);
        if (this.#unproven) queueMicrotask(() => this.#prove(backend, ok));
      },
    };
    this.#services = new Services(config, { clock, logger, admin, observer, onChange });
    this.#drainsFile = config.stateDir === undefined ? undefined : new DrainsFile(config.stateDir, logger);
  }

  /** Applies the config that `read` gives. If it rejects, the old config is wholly in force. */
  reload(read: () => Config | Promise<Config>): Promise<ReloadStatus> {
    return this.#turns.take(async () => {
      if (this.#leaving) throw new Error('the balancer is closed');
      const { logger } = this.#options;
      try {
        const config = await read();
        checkReload(this.#config, config, this.#engine);
        const changes = describeChanges(this.#config, config);
        await this.#apply(config, [() => this.#prepareControlSocket(config, true)]);
        logger.info({ changes }, changes.length > 0 ? 'reloaded' : 'reloaded; nothing changed');
        return this.#record({ ok: true, at: new Date().toISOString(), changes, error: null });
      } catch (error) {
        const result = this.#record(failure(error));
        logger.error({ error: result.error }, 'reload failed; the previous config stays in force');
        throw error;
      }
    });
  }

  status(): Status {
    const phase = this.#phase();
    const { ports, missing } = this.#binds;
    const { main, all } = this.#services;
    const { ready, listen, connections, maxConnections, turningAway, backends } = main.status(
      ports,
      phase === 'stopping',
    );
    const waiting = phase === 'waiting' ? 'another program still holds its port' : null;
    return {
      version: VERSION,
      engine: this.#engine.name,
      engineFallback: this.#engineFallback ?? null,
      spliceDegraded: this.#engine.degraded(),
      startedAt: this.#startedAt,
      pid: process.pid,
      phase,
      phaseReason: phase === 'standby' ? (this.#takeover?.reason ?? null) : waiting,
      waitingFor: missing.map(formatEndpoint),
      standbys: this.#takeover?.standbys ?? [],
      ready,
      listen,
      admin: ports.find(({ bind }) => bind.key === 'admin.listen')?.address ?? null,
      connections,
      maxConnections,
      turningAway,
      backends,
      services: all.slice(1).map((service) => service.status(ports, phase === 'stopping')),
      memory: this.#memory.status(),
      discovery: main.discovery,
      lastReload: this.#lastReload,
      lastGoodConfig: this.#fallback ? { savedAt: this.#fallback.savedAt } : null,
      stateDir: this.#config.stateDir ?? null,
      controlSocket: this.#controlSocket.path,
      flags: this.#options.flags ?? null,
    };
  }

  /** The first half of `close`: hands what it can to a standby, and closes every port. */
  leave(): Promise<void> {
    return (this.#leaving ??= (async () => {
      this.#admin.statusChanged();
      await this.#takeover?.leave();
      await this.#binds.close(this.#takeover?.serving ?? true);
      await this.#takeover?.sayGoodbye();
    })());
  }

  /** Stops listening, gives open connections `timeouts.shutdown` to finish, and frees everything. */
  close(): Promise<void> {
    const left = this.leave();
    return (this.#closing ??= this.#turns.take(async () => {
      await left;
      await this.#services.close(this.#config.timeouts.shutdown * SHUTDOWN_GRACE_SHARE);
      clearImmediate(this.#review);
      this.#controlSocket.close();
      this.#admin.close();
      this.#memory.close();
      this.#engine.close();
      this.#clock.close();
      await Promise.all([this.#takeover?.close(), this.#drainsFile?.flushed()]);
    }));
  }

  /** Like `close`, but resets open connections now. */
  async destroy(): Promise<void> {
    const closed = this.close();
    this.#takeover?.hurry();
    await this.#leaving;
    this.#services.destroy();
    return closed;
  }

  #phase(): Status['phase'] {
    if (this.#leaving) return 'stopping';
    if (this.#takeover?.serving === false) return 'standby';
    return this.#binds.taken.some(({ key }) => key === 'listen') ? 'waiting' : 'serving';
  }

  #record(result: ReloadStatus): ReloadStatus {
    this.#admin.observer.reloaded(result);
    return (this.#lastReload = result);
  }

  /** Listens last, so that no client finds the port open before the backends are known. */
  async #open(config: Config): Promise<void> {
    const { logger, replace, fallback } = this.#options;
    await this.#apply(config, []);
    this.#services.drains = (await this.#drainsFile?.load()) ?? {};
    if (fallback) this.#record(failure(fallback.error));

    this.#takeover = await this.#meetPeers();
    await (this.#takeover?.join(replace) ?? this.#binds.serve(replace));
    const phase = this.#phase();
    this.#rolesChanged = false;
    (await this.#prepareControlSocket(config, replace === undefined)).commit();
    // A port that it was waiting for may have come free meanwhile.
    if (phase !== this.#phase()) this.#rolesChanged = true;
    for (const warning of this.#shortcomings()) logger.warn(warning);
    this.#report();
    this.#changed();
  }

  /** What the engine or the start line keeps the config from having. */
  *#shortcomings(): Iterable<string> {
    const { replace, takeoverPrefix, activated = [] } = this.#options;
    if (this.#engineFallback !== undefined)
      yield `falling back to the stream engine: ${this.#engineFallback}`;
    const refuses = [this.#config, ...this.#config.services].some(
      ({ whenAllDown }) => whenAllDown === 'refuse',
    );
    const lacks = [
      ...(replace || this.#config.stateDir !== undefined
        ? [`has no takeover or standby, so ${NO_EXCHANGE}`]
        : []),
      ...(refuses ? ["can't keep a port from other programs while it refuses clients"] : []),
    ];
    if (!this.#engine.handover && lacks.length > 0) yield `the stream engine ${lacks.join('; and it ')}`;
    else if (replace && takeoverPrefix === undefined)
      yield `a takeover needs --state-dir; without one, ${NO_EXCHANGE}`;
    for (const socket of activated) {
      if (this.#phase() === 'standby' || this.#binds.ports.some((port) => overlap(port.socket, socket)))
        continue;
      yield `systemd passed in ${formatEndpoint(socket)}, which the config doesn't list, so its clients get no answer`;
    }
  }

  async #meetPeers(): Promise<Takeover | undefined> {
    const { logger, takeoverPrefix } = this.#options;
    const { handover } = this.#engine;
    if (!handover || takeoverPrefix === undefined) return undefined;
    const takeover = new (await import('./takeover/takeover.ts')).Takeover({
      clock: this.#clock,
      logger,
      handover,
      startedAt: this.#startedAt,
      services: this.#services,
      binds: this.#binds,
      onChange: () => {
        this.#admin.statusChanged();
        this.#rolesChanged = true;
        this.#changed();
      },
    });
    takeover.configure(
      this.#config,
      this.#fallback && `its config was refused: ${errorMessage(this.#fallback.error)}`,
    );
    try {
      await takeover.open(takeoverPrefix);
      return takeover;
    } catch (error) {
      logger.warn(
        `no takeover is possible, because ${dirname(takeoverPrefix)} can't hold its socket: ${errorMessage(error)}`,
      );
      return undefined;
    }
  }

  async #apply(config: Config, steps: (() => Promise<PreparedChange>)[]): Promise<void> {
    const services = await this.#services.prepare(config);
    const change = await prepareAll([() => Promise.resolve(services), ...steps]);
    try {
      await this.#binds.configure([...services.listens, ...adminListens(config.admin, this.#admin)]);
    } catch (error) {
      await change.abort();
      throw error;
    } finally {
      this.#changed();
    }
    change.commit();
    this.#config = config;
    this.#unproven = undefined;
    if (config !== this.#fallback?.config) this.#fallback = undefined;
    this.#options.onConfig?.(config);
    await this.#services.configure();
    if (this.#options.onProven && !this.#fallback) this.#unproven = config;
    this.#takeover?.configure(config);
    this.#changed();
  }

  #prepareControlSocket(config: Config, required: boolean): Promise<PreparedChange> {
    const serving = this.#phase() === 'serving';
    return prepareControlSocket(this.#controlSocket, config, {
      serving,
      required,
      logger: this.#options.logger,
    });
  }

  /** A state kept from before a reload proves nothing about the new config, so only a probe counts. */
  #prove(backend: string, ok: boolean): void {
    const config = this.#unproven;
    const found = this.#services.main.pool
      .statuses()
      .find(({ name, removed }) => name === backend && !removed);
    if (!config || this.#phase() !== 'serving' || found?.state !== (ok ? 'ready' : 'unverified')) return;
    this.#unproven = undefined;
    this.#options.onProven?.(config);
  }

  /** Something has changed: a master's state, a drain, a port or this process's role. */
  #changed(): void {
    this.#review ??= setImmediate(() => {
      this.#review = undefined;
      this.#takeover?.review();
      if (this.#reportedPhase === undefined || this.#leaving) return;
      void this.#binds.refresh();
      if (this.#phase() !== 'standby') this.#drainsFile?.save(this.#services.drains);
      if (this.#phase() !== this.#reportedPhase) this.#report();
      else if (!this.#rolesChanged) return;
      this.#rolesChanged = false;
      void this.#turns.take(async () => {
        if (!this.#leaving) (await this.#prepareControlSocket(this.#config, false)).commit();
      });
    });
  }

  #report(): void {
    const { version, engine, listen, admin, phase } = this.status();
    this.#reportedPhase = phase;
    if (phase !== 'serving') return;
    this.#options.logger.info({ version, engine, listen, admin }, `listening on ${listen.join(', ')}`);
    this.#options.onServing?.();
  }
}

function checkReload(old: Config, next: Config, engine: Engine): void {
  if (next.engine !== 'auto' && next.engine !== engine.name) {
    throw new ConfigError(
      `engine can't change while running: it is ${engine.name}; restart to use ${next.engine}`,
    );
  }
  if (next.stateDir !== old.stateDir) {
    throw new ConfigError(
      `stateDir can't change while running: it is ${old.stateDir ?? 'unset'}; restart to change it`,
    );
  }
  if (old.backends.length > 0 && next.backends.length === 0 && !next.discovery.dns) {
    throw new ConfigError('the new config has no masters');
  }
  for (const { name, backends, inheritsBackends } of next.services) {
    const had = old.services.some((each) => each.name === name && each.backends.length > 0);
    if (had && backends.length === 0 && !inheritsBackends)
      throw new ConfigError(`the new config has no masters for ${name}`);
  }
}

function failure(error: unknown): ReloadStatus {
  return { ok: false, at: new Date().toISOString(), changes: [], error: errorMessage(error) };
}
