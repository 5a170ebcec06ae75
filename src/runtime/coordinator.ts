import { createHash, randomBytes } from 'node:crypto';
import { dirname } from 'node:path';
import { SerialQueue } from '../base/change.ts';
import type { Clock } from '../base/clock.ts';
import { formatEndpoint, overlap } from '../base/endpoint.ts';
import { errorMessage } from '../base/errors.ts';
import { VERSION } from '../base/package.ts';
import type { Status } from '../model/status.ts';
import type { Handover } from '../transport/transport.ts';
import { findUnserved } from './abandoned.ts';
import type { Exchange } from './handover/exchange.ts';
import type { Presence } from './handover/messages.ts';
import {
  announcedBy,
  initialState,
  isStopping,
  step,
  type Action,
  type Event,
  type Level,
  type State,
  type View,
} from './lifecycle.ts';
import type { Listeners, MayWait } from './listeners.ts';
import type { SharedSocket } from './port.ts';
import type { Revision } from './revision.ts';
import type { Services } from './services.ts';
import type { StateDir } from './state/directory.ts';

/** The options of `--replace`, or of HAProxy's `-sf` and `-st`. */
export interface Replace {
  /** Which busy ports to wait for, when the process that holds them can't hand them over. */
  readonly mayWait: MayWait;
  /** Take over even if that closes an address that clients are using, as a reload would. */
  readonly asReload: boolean;
}

export interface CoordinatorOptions {
  readonly clock: Clock;
  readonly services: Services;
  readonly listeners: Listeners;
  readonly replace: Replace | undefined;
  /** For the log and the page's events. */
  readonly report: (level: Level, text: string) => void;
  /** Called once it accepts clients. It has then closed those of the predecessor's `sockets` that its config lacks. */
  readonly tookOver: (sockets: readonly SharedSocket[]) => Promise<void>;
  /** Its phase, or the reason for it, has changed. */
  readonly onChange: () => void;
}

/** Runs the state machine of lifecycle.ts: feeds it events, and carries out the actions that it returns. */
export class Coordinator {
  readonly startedAt = new Date().toISOString();
  readonly #id = `${Date.now().toString(36)}${randomBytes(3).toString('hex')}`;
  readonly #options: CoordinatorOptions;
  readonly #queue = new SerialQueue();
  #state: State;
  #exchange: Exchange | undefined;
  #socketDir: StateDir | undefined;
  #config: Pick<Presence, 'build'> & Pick<View, 'refusal'> = { build: '', refusal: undefined };
  /**
   * Addresses that the serving process's clients use and this config lacks. They are looked up once for each config
   * and set of sockets, so that a pause in traffic doesn't let this process take over.
   */
  #unserved = { key: '', addresses: [] as string[] };
  #looked = true;
  #reviewDue = false;
  /** Settles the promise of `start`. No review runs before `start` is called. */
  #start: { resolve(): void; reject(error: unknown): void } | undefined;
  #onStopped: (() => void) | undefined;

  constructor(options: CoordinatorOptions) {
    this.#options = options;
    this.#state = initialState(options.clock.now());
  }

  get accepting(): boolean {
    return this.#state.accepting;
  }

  get phase(): Status['phase'] {
    const { phase } = this.#state;
    return phase === 'starting' ? 'standby' : phase === 'stopped' ? 'stopping' : phase;
  }

  get status(): Pick<Status, 'phase' | 'phaseReason' | 'standbys' | 'handingOver'> {
    const { phase } = this;
    const reason = phase === 'waiting' ? this.#options.listeners.blocked : this.#state.reason;
    const phaseReason = phase === 'stopping' ? null : (reason ?? null);
    return { phase, phaseReason, standbys: [], handingOver: [], ...this.#exchange?.status };
  }

  configure({ config, fallback }: Revision): void {
    const build = createHash('sha256')
      .update(JSON.stringify([VERSION, config]))
      .digest('hex');
    this.#config = { build, refusal: fallback && `its config was refused: ${fallback.error}` };
    this.#unserved.key = '';
    this.notify({ type: 'reloaded' });
  }

  /** Connects to the other processes at `prefix`. If the disk hangs, it resolves anyway and connects later. */
  async meetPeers(handover: Handover, dir: StateDir, prefix: string): Promise<void> {
    const { Exchange } = await import('./handover/exchange.ts');
    const notify = (event?: Event): void => this.notify(event);
    const exchange = new Exchange({ ...this.#options, handover, notify, presence: () => this.#presence() });
    this.#exchange = exchange;
    this.#socketDir = dir;
    this.#looked = false;
    await dir.withSockets(async () => {
      try {
        if (!isStopping(this.#state) && (await exchange.open(prefix)) > 0)
          this.#options.report('warn', 'an earlier process crashed, was killed, or lost its power');
      } catch (error) {
        const why = `${dirname(prefix)} can't hold its socket: ${errorMessage(error)}`;
        this.#options.report('warn', `no takeover is possible, because ${why}`);
      }
      this.#looked = true;
      notify();
    });
  }

  /** Resolves once this process listens, waits for a port, or has a reason to stand by. */
  start(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#start = { resolve, reject };
      this.notify();
    });
  }

  /** Feeds in `event`, if there is one, and schedules a review: a new decision on which process should serve. */
  notify(event?: Event): void {
    if (event) this.#step(event);
    if (this.#reviewDue || !this.#start) return;
    this.#reviewDue = true;
    // Deferred because the caller may be one of the engine's callbacks, inside which a link can't be frozen.
    setImmediate(() => void this.#queue.run(() => this.#review()));
  }

  /** Hands the ports and the connections to another process, if there is one, and then closes the ports. */
  async leave(): Promise<void> {
    const stopped = new Promise<void>((resolve) => (this.#onStopped = resolve));
    this.notify(this.#start ? { type: 'stop', now: this.#options.clock.now() } : { type: 'give-up' });
    await stopped;
    await this.#queue.run(async () => this.#exchange?.leave());
    await this.#options.listeners.close();
    await this.#socketDir?.withSockets(async () => this.#exchange?.removeSocket());
  }

  /** Applies an event and logs its reports. Gives the other actions, which only a `review` event has. */
  #step(event: Event): Exclude<Action, { type: 'report' }>[] {
    const before = this.#state;
    const [state, ...actions] = step(before, event);
    this.#state = state;
    for (const action of actions)
      if (action.type === 'report') this.#options.report(action.level, action.text);
    if (state.phase !== before.phase || state.reason !== before.reason) this.#options.onChange();
    if (state.phase === 'stopped') this.#onStopped?.();
    return actions.filter((action) => action.type !== 'report');
  }

  async #review(): Promise<void> {
    this.#reviewDue = false;
    await this.#findUnserved();
    for (const action of this.#step({ type: 'review', view: this.#view() })) {
      if (action.type === 'listen') await this.#listen(action.waitFor);
      else if (action.type === 'stand-by') await this.#exchange?.standBy(action.successor, action.first);
      else if (action.type === 'give') this.#exchange?.give(action.successor);
      else this.#start?.reject(Object.assign(new Error(action.text), { code: 'APILB_RUNNING' }));
    }
    this.#exchange?.peers.announce();
    if (this.#state.phase !== 'starting') this.#start?.resolve();
  }

  async #listen(waitFor: 'none' | 'expected' | 'any'): Promise<void> {
    const { listeners, replace, tookOver } = this.#options;
    const { accepting, phase } = this.#state;
    const inherited = listeners.copies;
    this.#exchange?.giver.callOff();
    // It may take over without an address that its peers are waiting for too, since no client is served there yet.
    const isAwaited: MayWait = (address) =>
      this.#view().peers.some(({ presence }) => presence.waitingFor.some((each) => overlap(each, address)));
    try {
      await listeners.serve({ none: isAwaited, expected: replace?.mayWait, any: () => true }[waitFor]);
    } catch (error) {
      if (phase === 'starting') this.#start?.reject(error);
      return this.notify({ type: 'listen-failed', reason: errorMessage(error) });
    }
    if (accepting) return;
    this.notify({ type: 'listening', view: this.#view() });
    this.#exchange?.peers.announce();
    await tookOver(inherited);
  }

  async #findUnserved(): Promise<void> {
    const { listeners, replace } = this.#options;
    if (this.#state.priority > 0 || replace?.asReload) return;
    const { copies, listens } = listeners;
    const key = JSON.stringify([...new Set(copies.map(formatEndpoint))].sort());
    if (key === this.#unserved.key) return;
    const unserved = (this.#unserved = { key, addresses: [] as string[] });
    unserved.addresses = (await findUnserved(copies, listens)).map(formatEndpoint);
    // A peer may have sent its sockets meanwhile.
    await this.#findUnserved();
  }

  #view(): View {
    const { clock, services, listeners, replace } = this.#options;
    return {
      now: clock.now(),
      self: this.#presence(),
      peers: this.#exchange?.views ?? [],
      replace: replace !== undefined,
      looked: this.#looked,
      expecting: this.#exchange?.peers.expecting ?? false,
      receiving: this.#exchange?.receiving ?? false,
      blocked: listeners.blocked !== undefined,
      refusal: this.#config.refusal,
      unserved: this.#unserved.addresses,
      capacity: services.descriptorCapacity,
    };
  }

  #presence(): Presence {
    const { services, listeners } = this.#options;
    return {
      id: this.#id,
      pid: process.pid,
      version: VERSION,
      startedAt: this.startedAt,
      build: this.#config.build,
      ...announcedBy(this.#state),
      waitingFor: listeners.taken.map(({ host, port, ipv6Only, key }) => ({ host, port, ipv6Only, key })),
      ready: Object.fromEntries(services.all.map(({ name, readiness }) => [name, readiness])),
      connections: services.connections + (this.#exchange?.giver.offered ?? 0),
    };
  }
}
