import type { Logger } from 'pino';
import { SerialQueue } from '../base/change.ts';
import { ROUTINE_SLACK, type Clock, type Timer } from '../base/clock.ts';
import { formatEndpoint, overlap, type Endpoint } from '../base/endpoint.ts';
import { errorCode, errorMessage } from '../base/errors.ts';
import type { Engine } from '../transport/transport.ts';
import {
  closeAll,
  fits,
  Port,
  revoke,
  toBinds,
  type Address,
  type Bind,
  type Listen,
  type SharedSocket,
} from './port.ts';

/** How often a port that another process is about to release is tried. */
const RETRY_MS = 10;
/** How often a listener that has stopped is restarted, and other missing ports are tried. */
const CHECK_MS = 500;
/** The same while no port is expected to change. Each check wakes an idle process. */
const IDLE_CHECK_MS = 4000;
const DISPLACE_TRIES = 5;

/** Whether to wait for an address whose bind failed with this code, and not give up. */
export type MayWait = (address: Endpoint, code: string) => boolean;

export interface ListenersOptions {
  readonly engine: Engine;
  readonly clock: Clock;
  readonly logger: Pick<Logger, 'info' | 'warn'>;
  /** From systemd. The stream engine can't copy a descriptor, so those that it uses are removed from this. */
  readonly activated: SharedSocket[];
  /** Wraps each bind of a port for clients, and may refuse it. */
  readonly guard: (bind: Bind, open: () => Promise<Port>) => Promise<Port>;
  /** A port that was waited for is now open. */
  readonly onOpened: () => void;
}

/**
 * `idle` opens nothing. A list means a standby: it is the serving process's sockets, whose addresses it doesn't bind.
 */
type Role = 'idle' | 'serving' | readonly SharedSocket[];

const isClash = (error: unknown): boolean => error instanceof Error && 'isClash' in error;
const isSame = (a: SharedSocket, b: SharedSocket): boolean => a.host === b.host && a.port === b.port;

/**
 * Owns every listening socket of the process: the ports that it accepts on, and its copies of other processes'
 * ports, which keep those open if they die. Its ports change together or not at all.
 */
export class Listeners {
  /** Increases whenever the ports or `#orphans` change, so that peers are sent the sockets again. */
  revision = 0;
  readonly #options: ListenersOptions;
  readonly #queue = new SerialQueue();
  readonly #ports = new Set<Port>();
  /** Copies of other processes' listening sockets, by the peer that sent them. */
  readonly #copies = new Map<object, readonly SharedSocket[]>();
  /**
   * Copies whose peer has closed them or died. They keep the port open, and are passed on, until some process serves.
   */
  #orphans: SharedSocket[] = [];
  #listens: readonly Listen[] = [];
  #role: Role = 'idle';
  /** The binds that are being retried, each with its last error. */
  #missing = new Map<Bind, unknown>();
  #closed = false;
  #timer: Timer | undefined;

  constructor(options: ListenersOptions) {
    this.#options = options;
  }

  get listens(): readonly Listen[] {
    return this.#listens;
  }

  get ports(): Port[] {
    return [...this.#ports];
  }

  get copies(): SharedSocket[] {
    return [...[...this.#copies.values()].flat(), ...this.#orphans];
  }

  /** The addresses that it should serve and couldn't bind yet. */
  get missing(): Bind[] {
    return this.#role === 'serving' ? [...this.#missing.keys()] : [];
  }

  /** Those of `missing` that another process holds and may release. The control plane's ports don't count. */
  get taken(): Bind[] {
    const isTaken = (error: unknown): boolean => errorCode(error) === 'EADDRINUSE' && !isClash(error);
    return this.missing.filter((bind) => !bind.private && isTaken(this.#missing.get(bind)));
  }

  /** Why an address of `listen` isn't open, if that is because it is another program's. */
  get blocked(): string | undefined {
    const errors = this.missing.filter(({ key }) => key === 'listen').map((bind) => this.#missing.get(bind));
    if (errors.some(isClash)) return errorMessage(errors.find(isClash));
    return this.taken.some(({ key }) => key === 'listen')
      ? 'another program still holds its port'
      : undefined;
  }

  /**
   * The sockets to send a peer: this process's own, its orphans, and its copy of any port that the peer is waiting
   * for, whose owner may have hung.
   */
  offeredTo(waitingFor: readonly Address[]): SharedSocket[] {
    const own = this.ports.filter(({ bind }) => !bind.private).map(({ socket }) => socket);
    const isWanted = (copy: SharedSocket): boolean => waitingFor.some((address) => fits(address, copy));
    return [...own, ...this.copies.filter((copy) => this.#orphans.includes(copy) || isWanted(copy))];
  }

  /** Takes ownership of a peer's sockets, in place of those that it sent before. It has none once it has gone. */
  keepCopies(peer: object, sockets?: readonly SharedSocket[]): void {
    for (const old of this.#copies.get(peer) ?? []) {
      if ([...(sockets ?? []), ...this.#orphans].some((each) => isSame(each, old))) closeAll([old.fd]);
      else this.#setOrphans([...this.#orphans, old]);
    }
    if (sockets) this.#copies.set(peer, sockets);
    else this.#copies.delete(peer);
  }

  /** Opens the new addresses and closes the old, leaving alone those that stay. If it rejects, nothing has changed. */
  configure(listens: readonly Listen[]): Promise<void> {
    return this.#queue.run(() => this.#change(listens, this.#role));
  }

  /** Opens every address, or rejects and changes nothing. */
  serve(mayWait?: MayWait): Promise<void> {
    return this.#take(() => 'serving', mayWait);
  }

  /** Leaves the clients to a peer, and keeps only the HTTP ports that the peer doesn't have. */
  standBy(peer: object): Promise<void> {
    return this.#take(() => this.#copies.get(peer));
  }

  /** Makes each port refuse or accept as its service asks, and tries the missing ones. */
  refresh(): Promise<void> {
    return this.#queue.run(() => this.#refresh());
  }

  /** Closes this process's sockets for good. A port stays open while another process has a copy. */
  close(): Promise<void> {
    this.#closed = true;
    return this.#queue.run(() => {
      this.#timer?.cancel();
      this.#missing.clear();
      for (const port of this.#ports) this.#close(port, false);
      closeAll(this.copies.map(({ fd }) => fd));
      this.#copies.clear();
      this.#setOrphans([]);
      return Promise.resolve();
    });
  }

  /** Queues a change of role. `roleNow` gives undefined if the peer to stand by for has gone meanwhile. */
  #take(roleNow: () => Role | undefined, mayWait?: MayWait): Promise<void> {
    return this.#queue.run(async () => {
      const [role, spent] = [roleNow(), this.#orphans];
      if (!role || this.#closed) return;
      await (role === this.#role ? this.#refresh() : this.#change(this.#listens, role, mayWait));
      if (spent.length === 0) return;
      closeAll(spent.map(({ fd }) => fd));
      this.#setOrphans(this.#orphans.filter((each) => !spent.includes(each)));
    });
  }

  async #change(listens: readonly Listen[], role: Role, mayWait?: MayWait): Promise<void> {
    if (role !== 'idle' && !this.#closed) await this.#apply(listens, role, mayWait);
    this.#listens = listens;
    this.#role = role;
    await this.#refresh();
  }

  async #apply(
    listens: readonly Listen[],
    role: Exclude<Role, 'idle'>,
    mayWait: MayWait | undefined,
  ): Promise<void> {
    const serving = role === 'serving';
    const leaving = new Set(this.#ports);
    const staying = new Map<Port, Bind>();
    const fresh = toBinds(listens).filter((bind) => {
      const isHttp = typeof bind.handler === 'function';
      if (!serving && (!isHttp || role.some((theirs) => fits(bind, theirs) || overlap(bind, theirs))))
        return false;
      const same = [...leaving].find(
        (old) => fits(bind, old.socket) && typeof old.bind.handler === typeof bind.handler,
      );
      if (same && leaving.delete(same)) staying.set(same, bind);
      return !same;
    });

    // Linux won't bind a wildcard beside a narrower listener, so that one must close first. Such binds
    // come last, when nothing else can fail.
    const ours = (bind: Bind): Port[] => [...leaving].filter((old) => overlap(old.socket, bind));
    const theirs = (bind: Bind): SharedSocket[] => (serving ? this.#inTheWayOf(bind) : []);
    const risk = (bind: Bind): number =>
      ours(bind).length + theirs(bind).length > 0 ? 2 : this.#spare(bind) ? 1 : 0;

    const opened: Port[] = [];
    const displaced: Bind[] = [];
    const missing = new Map<Bind, unknown>();
    const warnings: string[] = [];
    for (const bind of fresh.toSorted((a, b) => risk(a) - risk(b))) {
      try {
        for (const old of ours(bind)) {
          leaving.delete(old);
          displaced.push({ ...old.bind, port: old.socket.port });
          this.#close(old, serving);
        }
        const port = await (serving ? this.#displace(bind) : this.#open(bind, false));
        if (port) opened.push(port);
      } catch (error) {
        const code = errorCode(error);
        const awaited = this.missing.some((old) => overlap(old, bind));
        // The stream engine can't bind an address before it arrives.
        const floating = bind.freeBind && code === 'EADDRNOTAVAIL';
        if (!serving || awaited || floating || bind.private || mayWait?.(bind, code)) {
          missing.set(bind, error);
          const problem = floating ? `${formatEndpoint(bind)} is not on this host yet` : errorMessage(error);
          if (serving && !awaited) warnings.push(isClash(error) ? problem : `${problem}; waiting for it`);
          continue;
        }
        for (const port of opened) this.#close(port, false);
        for (const old of displaced) this.#missing.set(old, error);
        await this.#refresh();
        throw error;
      }
    }

    for (const old of leaving) this.#close(old, serving);
    for (const [port, bind] of staying) port.bind = bind;
    // Status lists the addresses in the config's order.
    for (const bind of fresh) {
      for (const port of opened) if (port.bind === bind && this.#ports.delete(port)) this.#ports.add(port);
    }
    for (const warning of warnings) this.#options.logger.warn(warning);
    this.#missing = missing;
    this.revision++;
  }

  /** Retries the missing binds, and makes each port listen again if another process or an error has stopped it. */
  async #refresh(): Promise<void> {
    const { clock, logger, onOpened } = this.#options;
    if (this.#closed) return;
    let lost = 0;
    for (const port of this.#ports) await port.refresh().catch(() => lost++);
    for (const bind of this.#missing.keys()) {
      try {
        await this.#open(bind, this.#role === 'serving');
      } catch (error) {
        this.#missing.set(bind, error);
        continue;
      }
      this.#missing.delete(bind);
      logger.info(`opened ${formatEndpoint(bind)} (${bind.key})`);
      onOpened();
    }
    this.#timer?.cancel();
    const mayChange =
      this.#missing.size + this.#copies.size > 0 || this.ports.some(({ bind }) => bind.refuses);
    const restMs = lost + this.taken.length > 0 ? RETRY_MS : mayChange ? CHECK_MS : IDLE_CHECK_MS;
    this.#timer = clock.after(restMs, () => void this.refresh(), restMs * ROUTINE_SLACK);
  }

  #spare(bind: Bind): SharedSocket | undefined {
    return [...this.#options.activated, ...this.copies].find((socket) => fits(bind, socket));
  }

  #inTheWayOf(bind: Bind): SharedSocket[] {
    return this.copies.filter((each) => overlap(each, bind) && !fits(bind, each) && !each.activated);
  }

  /**
   * Stops other processes' listeners that are in the way, and opens the address. Their owner listens again as soon as
   * it notices. That may be before this bind, so it gets several tries.
   */
  async #displace(bind: Bind): Promise<Port | undefined> {
    for (let tries = 1; ; tries++) {
      const theirs = this.#inTheWayOf(bind);
      await Promise.all(theirs.map((each) => revoke(this.#options.engine, each)));
      try {
        return await this.#open(bind, true);
      } catch (error) {
        if (theirs.length === 0 || tries === DISPLACE_TRIES) throw error;
      }
    }
  }

  async #open(bind: Bind, serving: boolean): Promise<Port | undefined> {
    const { engine, activated, guard } = this.#options;
    const spare = serving ? this.#spare(bind) : undefined;
    if (spare && !engine.handover) activated.splice(activated.indexOf(spare), 1);
    const open = (): Promise<Port> => Port.open(engine, bind, spare);
    try {
      const port = await (spare || typeof bind.handler === 'function' ? open() : guard(bind, open));
      this.#ports.add(port);
      this.revision++;
      return port;
    } catch (error) {
      if (bind.optional && ['EADDRNOTAVAIL', 'EAFNOSUPPORT'].includes(errorCode(error))) return undefined;
      throw error;
    }
  }

  #close(port: Port, everywhere: boolean): void {
    port.close(everywhere);
    this.#ports.delete(port);
    this.revision++;
  }

  #setOrphans(orphans: SharedSocket[]): void {
    this.#orphans = orphans;
    this.revision++;
  }
}
