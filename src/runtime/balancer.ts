import { dirname } from 'node:path';
import type { Logger } from 'pino';
import { AdminServer } from '../admin/server.ts';
import { prepareAll, SerialQueue } from '../base/change.ts';
import { SteadyClock, systemClock } from '../base/clock.ts';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { errorMessage } from '../base/errors.ts';
import { VERSION } from '../base/package.ts';
import { describeChanges } from '../config/diff.ts';
import type { Observer } from '../model/events.ts';
import type { ReloadStatus, Status } from '../model/status.ts';
import { MemoryBudget } from '../proxy/memory.ts';
import { openEngine } from '../transport/select.ts';
import { Abandoned } from './abandoned.ts';
import type { AddressKeeper } from './address-keeper.ts';
import { ControlPath } from './control-path.ts';
import { adminListens, createControl, livenessListen } from './control.ts';
import { Coordinator, type Replace } from './coordinator.ts';
import type { Level } from './lifecycle.ts';
import { Listeners } from './listeners.ts';
import { PortClashes } from './port-clashes.ts';
import type { SharedSocket } from './port.ts';
import { checkReload, type Revision } from './revision.ts';
import { Services } from './services.ts';
import { shortcomings } from './shortcomings.ts';
import { StateDir } from './state/directory.ts';
import { SavedState } from './state/saved-state.ts';

/** The part of `timeouts.shutdown` that open connections get. The rest is for closing everything else. */
const SHUTDOWN_GRACE_SHARE = 0.85;
const TONES = { info: 'info', warn: 'warn', error: 'bad' } as const;

export interface BalancerOptions {
  readonly logger: Logger;
  readonly lostLogLines: () => number;
  /** Gives the config that `apilb reload` should apply. */
  readonly reread: () => Revision | Promise<Revision>;
  /** Called with each config as it comes into force. */
  readonly onConfig?: (revision: Revision) => void;
  /** Called each time that this process starts to serve. */
  readonly onServing?: () => void;
  /** Called as each of the default service's connections ends or is refused, so it must be cheap. */
  readonly onClosed?: () => void;
  /** For `Status.flags`. */
  readonly flags?: Record<string, unknown>;
  /** The listening sockets that systemd passed in. */
  readonly activated?: SharedSocket[];
  /** The config's state directory, if the caller has used it already. */
  readonly stateDir?: StateDir | undefined;
  /** The path prefix of the Unix sockets through which apilb processes find each other for a takeover. */
  readonly takeoverPrefix?: string | undefined;
  readonly replace?: Replace | undefined;
  readonly liveness?: Endpoint | undefined;
}

/** Wires the parts together, and applies each config to all of them or to none. */
export class Balancer {
  readonly #options: BalancerOptions;
  readonly #transport: ReturnType<typeof openEngine>;
  readonly #clock = new SteadyClock(systemClock);
  readonly #memory: MemoryBudget;
  readonly #admin: AdminServer;
  readonly #control: ControlPath;
  readonly #services: Services;
  readonly #clashes: PortClashes;
  readonly #listeners: Listeners;
  readonly #abandoned = new Abandoned();
  readonly #coordinator: Coordinator;
  readonly #dir: StateDir | undefined;
  readonly #saved: SavedState | undefined;
  /** Runs the start, reloads, changes of phase and the close one at a time. */
  readonly #queue = new SerialQueue();
  /** Unset until a config has asked for `clientAddress: keep`. */
  #keeper: AddressKeeper | undefined;
  #revision: Revision;
  #lastReload: ReloadStatus | null = null;
  #reportedPhase: Status['phase'] | undefined;
  #review: NodeJS.Immediate | undefined;
  #leaving: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  /** Resolves once it is listening, waiting for a port or standing by. If it rejects, nothing is left open. */
  static async start(revision: Revision, options: BalancerOptions): Promise<Balancer> {
    const transport = openEngine(revision.config.engine, (message) => options.logger.warn(message));
    const balancer = new Balancer(revision, transport, options);
    try {
      await balancer.#queue.run(() => balancer.#open());
    } catch (error) {
      await balancer.close();
      throw error;
    }
    return balancer;
  }

  private constructor(
    revision: Revision,
    transport: ReturnType<typeof openEngine>,
    options: BalancerOptions,
  ) {
    const { logger, lostLogLines, replace, activated = [] } = (this.#options = options);
    const { config } = (this.#revision = revision);
    const { engine } = (this.#transport = transport);
    const clock = this.#clock;
    const onChange = (): void => this.#changed();
    const dir =
      options.stateDir ?? (config.stateDir === undefined ? undefined : new StateDir(config.stateDir, logger));
    this.#dir = dir;
    this.#memory = new MemoryBudget(engine, clock, logger);
    const control = createControl({
      logger,
      onChange,
      reload: () => this.reload(options.reread).catch(failure),
      services: () => this.#services,
      isStandby: () => this.#isStandby(),
    });
    const admin = new AdminServer({
      clock,
      lostLogLines,
      status: () => this.status(),
      backends: () => this.#services.main.pool.statuses(),
      control,
    });
    this.#admin = admin;
    this.#control = new ControlPath((socket) => admin.serveControl(socket), dir, logger);
    const observer: Observer = {
      ...admin.observer,
      closed(backend, reason) {
        admin.observer.closed(backend, reason);
        options.onClosed?.();
      },
      probed: (backend, ms, ok) => {
        admin.observer.probed(backend, ms, ok);
        if (this.#saved?.probed(backend, ok)) onChange();
      },
    };
    const services = new Services(config, { clock, logger, admin, observer, onChange, stateDisk: dir });
    this.#services = services;
    this.#saved = dir && new SavedState(dir, services);
    this.#clashes = new PortClashes(clock, () => services.main.members, dir);
    const guard = this.#clashes.guard.bind(this.#clashes);
    this.#listeners = new Listeners({ engine, clock, logger, activated, guard, onOpened: onChange });
    this.#coordinator = new Coordinator({
      clock,
      services,
      listeners: this.#listeners,
      replace,
      report: (level, text) => this.#report(level, text),
      tookOver: (sockets) => this.#noteAbandoned(sockets),
      onChange: () => {
        admin.statusChanged();
        onChange();
        void this.#queue.run(() => this.#settle());
      },
    });
  }

  /** Applies the config that `read` gives. If it rejects, the old config is wholly in force. */
  reload(read: () => Revision | Promise<Revision>): Promise<ReloadStatus> {
    return this.#queue.run(async () => {
      if (this.#leaving) throw new Error('the balancer is closed');
      const { logger } = this.#options;
      try {
        const next = await read();
        checkReload(this.#revision.config, next.config, this.#transport.engine.name);
        const changes = describeChanges(this.#revision.config, next.config);
        const sockets = this.#listeners.ports.map(({ socket }) => socket);
        this.#clashes.forget();
        await this.#apply(next, this.#coordinator.phase === 'serving');
        await this.#noteAbandoned(sockets);
        await this.#settle();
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
    const { config, hash, fallback } = this.#revision;
    const { engine } = this.#transport;
    const { ports, missing } = this.#listeners;
    const { main, all } = this.#services;
    const stopping = this.#coordinator.phase === 'stopping';
    return {
      version: VERSION,
      engine: engine.name,
      engineFallback: this.#transport.fallback ?? null,
      spliceDegraded: engine.degraded(),
      startedAt: this.#coordinator.startedAt,
      pid: process.pid,
      ...this.#coordinator.status,
      waitingFor: missing.map(formatEndpoint),
      abandoned: this.#abandoned.status,
      admin: ports.find(({ bind }) => bind.key === 'admin.listen')?.address ?? null,
      ...main.status(ports, stopping),
      services: all.slice(1).map((service) => ({ name: service.name, ...service.status(ports, stopping) })),
      clientAddress: this.#keeper?.status ?? null,
      clientLinesLeftOut: all.reduce((sum, { proxy }) => sum + proxy.linesLeftOut, 0),
      memory: this.#memory.status(),
      discovery: main.discovery,
      unresolved: this.#services.unresolved,
      configHash: hash,
      probeIntervalMs: config.healthCheck.interval,
      lastReload: this.#lastReload,
      lastGoodConfig: fallback ? { savedAt: fallback.savedAt } : null,
      stateDir: config.stateDir ?? null,
      stateDirHung: this.#dir?.hung ?? false,
      controlSocket: this.#isStandby() ? null : this.#control.path,
      flags: this.#options.flags ?? null,
    };
  }

  /** The first half of `close`: hands what it can to a standby, and closes every port. */
  leave(): Promise<void> {
    this.#keepState();
    return (this.#leaving ??= this.#coordinator.leave());
  }

  /** Stops listening, gives open connections `timeouts.shutdown` to finish, and frees everything. */
  close(): Promise<void> {
    const left = this.leave();
    return (this.#closing ??= this.#queue.run(async () => {
      await left;
      await this.#services.close(this.#revision.config.timeouts.shutdown * SHUTDOWN_GRACE_SHARE);
      await this.#keeper?.close();
      clearImmediate(this.#review);
      await this.#control.close();
      this.#admin.close();
      this.#memory.close();
      this.#transport.engine.close();
      await this.#dir?.flush();
    }));
  }

  /** Like `close`, but resets open connections now. */
  async destroy(): Promise<void> {
    const closed = this.close();
    this.#coordinator.notify({ type: 'give-up' });
    await this.#leaving;
    this.#services.destroy();
    return closed;
  }

  /** Listens last, so that no client finds the port open before the backends are known. */
  async #open(): Promise<void> {
    const { logger, replace, takeoverPrefix: prefix } = this.#options;
    const { handover } = this.#transport.engine;
    const { config, fallback } = this.#revision;
    await this.#apply(this.#revision, false);
    await this.#dir?.waitFor(
      Promise.all([this.#clashes.load(), this.#saved?.load()]).then(() => this.#changed()),
    );
    if (fallback) this.#record(failure(fallback.error));
    if (handover && prefix !== undefined)
      await this.#coordinator.meetPeers(handover, this.#dir ?? new StateDir(dirname(prefix), logger), prefix);
    await this.#coordinator.start();
    if (!replace) (await this.#control.prepare(config.admin.socket, true)).commit();
    for (const warning of shortcomings(config, this.#listeners.listens, this.#transport, this.#options))
      logger.warn(warning);
    await this.#settle();
  }

  async #apply(revision: Revision, needsControlSocket: boolean): Promise<void> {
    const { config } = revision;
    const { liveness } = this.#options;
    const services = await this.#services.prepare(config);
    const change = await prepareAll([
      () => Promise.resolve(services),
      () => this.#control.prepare(config.admin.socket, needsControlSocket),
    ]);
    try {
      await this.#listeners.configure([
        ...services.listens,
        ...adminListens(config.admin, this.#admin),
        ...(liveness ? [livenessListen(liveness, this.#admin)] : []),
      ]);
    } catch (error) {
      await change.abort();
      throw error;
    } finally {
      this.#changed();
    }
    change.commit();
    this.#revision = revision;
    this.#saved?.configure(undefined);
    this.#options.onConfig?.(revision);
    await this.#services.configure();
    await this.#keepAddresses(config.clientAddress === 'keep');
    this.#saved?.configure(revision);
    this.#coordinator.configure(revision);
    this.#changed();
  }

  async #keepAddresses(on: boolean): Promise<void> {
    if (on && !this.#keeper) {
      const { AddressKeeper } = await import('./address-keeper.ts');
      const canDial = this.#transport.engine.name === 'splice';
      this.#keeper = new AddressKeeper(this.#services.main.proxy, this.#options.logger, canDial);
    }
    await this.#keeper?.configure(on);
  }

  /** Something has changed: a master's state, a drain, a port or this process's phase. */
  #changed(): void {
    this.#review ??= setImmediate(() => {
      this.#review = undefined;
      this.#keepState();
      void this.#keeper?.review();
      this.#coordinator.notify();
    });
  }

  /** Ends expired drains and saves state. A process that is stopping leaves the state directory to its successor. */
  #keepState(): void {
    const { accepting, phase } = this.#coordinator;
    if (phase === 'stopping') return;
    this.#services.endDrains();
    this.#saved?.review({ accepts: accepting, allPorts: phase === 'serving' });
  }

  /** After a change of phase, claims the control socket and, if it now serves, says so. */
  async #settle(): Promise<void> {
    const { phase } = this.#coordinator;
    if (phase === 'stopping') return;
    // A process that has taken over gets the control socket even while it still waits for another program's port.
    const { standbys, handingOver } = this.#coordinator.status;
    const hasTakenOver = phase === 'waiting' && standbys.length + handingOver.length > 0;
    await this.#control.claim(phase === 'serving' || hasTakenOver);
    const isNews = phase !== this.#reportedPhase;
    this.#reportedPhase = phase;
    if (!isNews || phase !== 'serving') return;
    const { version, engine, listen, admin } = this.status();
    this.#options.logger.info({ version, engine, listen, admin }, `listening on ${listen.join(', ')}`);
    this.#options.onServing?.();
  }

  #isStandby(): boolean {
    return ['standby', 'handing-over'].includes(this.#coordinator.phase);
  }

  async #noteAbandoned(sockets: readonly SharedSocket[]): Promise<void> {
    for (const address of await this.#abandoned.review(sockets, this.#listeners.listens))
      this.#report('warn', `no longer listening on ${address}, which clients were using`);
  }

  #report(level: Level, text: string): void {
    this.#options.logger[level](text);
    this.#admin.note(TONES[level], 'apilb', text);
  }

  #record(result: ReloadStatus): ReloadStatus {
    this.#admin.observer.reloaded(result);
    return (this.#lastReload = result);
  }
}

function failure(error: unknown): ReloadStatus {
  return { ok: false, at: new Date().toISOString(), changes: [], error: errorMessage(error) };
}
