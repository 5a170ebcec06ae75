import { getSystemErrorName } from 'node:util';
import { systemClock } from '../../base/clock.ts';
import type { Endpoint } from '../../base/endpoint.ts';
import { Throttle } from '../../log/throttle.ts';
import type { Acceptor, Engine, Flow, GrantPool, Listener, ListenerMode } from '../transport.ts';
import {
  ACCEPTED,
  ACCEPT_FAILED,
  ALARM,
  ANSWERED,
  BROKE,
  CLIENT,
  CLIENT_SENT,
  CONNECTED,
  COPYING,
} from './addon.ts';
import { DROPPED, EVENT_INTS, FINISHED, LOST, MODES, READY, SAMPLE, TUNING } from './addon.ts';
import { checked, loadAddon, type Relay, type Tuning } from './addon.ts';
import { SpliceHandover } from './handover.ts';
import { LinkTable, SpliceLink } from './link.ts';

const ACCEPT_RETRY_MS = 100;
const WARNING_INTERVAL_MS = 60_000;

class SpliceListener implements Listener {
  readonly address: Endpoint;
  readonly port: number;
  readonly ipv6Only: boolean;
  readonly fd: number;
  readonly acceptor: Acceptor;
  readonly #relay: Relay;
  readonly #open: Map<number, SpliceListener>;
  #retry: NodeJS.Timeout | undefined;

  constructor(relay: Relay, open: Map<number, SpliceListener>, fd: number, acceptor: Acceptor) {
    this.address = relay.bound(fd) ?? { host: '', port: 0 };
    this.port = this.address.port;
    this.ipv6Only = relay.ipv6Only(fd) === 1;
    this.fd = fd;
    this.acceptor = acceptor;
    this.#relay = relay;
    this.#open = open.set(fd, this);
  }

  setMode(mode: ListenerMode): Promise<void> {
    return new Promise((resolve) => {
      clearTimeout(this.#retry);
      if (this.#open.get(this.fd) === this) checked(this.#relay.setMode(this.fd, MODES[mode]), 'listen');
      resolve();
    });
  }

  /** After a failed accept. It also makes the socket listen again, in case another process has shut it down. */
  acceptLater(): void {
    this.#retry = setTimeout(() => {
      if (this.#relay.setMode(this.fd, MODES.accepting) < 0) this.acceptLater();
    }, ACCEPT_RETRY_MS);
  }

  close(everywhere = false): void {
    if (this.#open.get(this.fd) !== this) return;
    if (everywhere) this.#relay.setMode(this.fd, MODES.ending);
    clearTimeout(this.#retry);
    this.#open.delete(this.fd);
    this.#relay.disown(this.fd);
  }
}

/** The zero-copy engine. The addon owns every socket; this turns its events into calls. */
export class SpliceEngine implements Engine, GrantPool {
  readonly name = 'splice';
  readonly handover: SpliceHandover;
  readonly grants: GrantPool = this;
  readonly #relay: Relay;
  readonly #queue: Int32Array;
  readonly #links: LinkTable;
  readonly #listeners = new Map<number, SpliceListener>();
  readonly #warnings = new Throttle(systemClock, WARNING_INTERVAL_MS);
  readonly #warn: ((message: string) => void) | undefined;
  #samples = new Float64Array(0);
  #onGrowth: (() => void) | undefined;
  #degraded = { cause: '', at: -Infinity };

  constructor(warn?: (message: string) => void, tuning: Tuning = TUNING) {
    const addon = loadAddon();
    this.#warn = warn;
    this.#queue = new Int32Array(addon.eventQueueLength);
    const relay = addon.open(tuning, this.#queue, (events) => this.#dispatch(events));
    this.#relay = checked(relay, 'starting the splice engine');
    this.#links = new LinkTable(this.#relay);
    this.handover = new SpliceHandover(this.#links);
  }

  get links(): number {
    return this.#links.size;
  }

  get handedOver(): number {
    return this.#links.handedOver;
  }

  listen(
    { host, port }: Endpoint,
    ipv6Only: boolean,
    acceptor: Acceptor,
    freeBind = false,
  ): Promise<Listener> {
    return this.#start(
      this.#relay.listen(host, port, Number(ipv6Only), Number(freeBind)),
      acceptor,
      'accepting',
    );
  }

  adoptListener(fd: number, acceptor: Acceptor, mode: ListenerMode = 'accepting'): Promise<Listener> {
    return this.#start(this.#relay.adoptListener(fd), acceptor, mode);
  }

  degraded(): string | null {
    return systemClock.now() - this.#degraded.at < WARNING_INTERVAL_MS ? this.#degraded.cause : null;
  }

  measure(): Flow[] {
    const needed = this.#links.size * 2 * SAMPLE.length;
    if (this.#samples.length < needed) this.#samples = new Float64Array(needed * 2);
    const samples = this.#samples;
    const end = this.#relay.measure(samples) * SAMPLE.length;
    const flows: Flow[] = [];
    for (let at = 0; at < end; at += SAMPLE.length) {
      const link = this.#links.byId[samples[at + SAMPLE.id] ?? 0];
      if (!link) continue;
      flows.push({
        link,
        reader: samples[at + SAMPLE.from] === CLIENT ? 'backend' : 'client',
        bytes: samples[at + SAMPLE.bytes] ?? 0,
        waitedMs: samples[at + SAMPLE.waitedMs] ?? 0,
        hasRead: (samples[at + SAMPLE.delivered] ?? 0) >= TUNING.unreadBytes,
        unanswered: samples[at + SAMPLE.unanswered] === 1,
      });
    }
    return flows;
  }

  resize(bytes: number, onGrowth: () => void): number {
    this.#onGrowth = onGrowth;
    return this.#relay.setPool(bytes);
  }

  close(): void {
    this.handover.close();
    this.#relay.close();
  }

  async #start(fd: number, acceptor: Acceptor, mode: ListenerMode): Promise<Listener> {
    const listener = new SpliceListener(this.#relay, this.#listeners, checked(fd, 'listen'), acceptor);
    try {
      await listener.setMode(mode);
      return listener;
    } catch (error) {
      listener.close();
      throw error;
    }
  }

  #dispatch(events: number): void {
    const queue = this.#queue;
    for (let at = 0; at < events * EVENT_INTS; at += EVENT_INTS) {
      const id = queue[at + 1] ?? 0;
      const detail = queue[at + 2] ?? 0;
      const owner = this.#links.byId[id]?.events;
      switch (queue[at]) {
        case ACCEPTED:
          this.#accept(id, detail);
          break;
        case CONNECTED:
          owner?.connected();
          break;
        case ANSWERED:
          owner?.answered();
          break;
        case FINISHED:
          owner?.finished(detail === CLIENT ? 'client' : 'backend');
          break;
        case BROKE:
          owner?.broke(detail === CLIENT ? 'client' : 'backend');
          break;
        case LOST:
          owner?.lost(detail === 0 ? 'EOF' : getSystemErrorName(-detail));
          break;
        case DROPPED:
          this.#listeners.get(detail >> 1)?.acceptor.dropped();
          break;
        case ACCEPT_FAILED:
          this.#listeners.get(detail >> 1)?.acceptLater();
          break;
        case COPYING:
          this.#copying(detail);
          break;
        case ALARM:
          this.#onGrowth?.();
          break;
        case CLIENT_SENT:
          this.#links.byId[id]?.clientSent?.(detail === 1);
          break;
        case READY:
          this.handover.ready(id);
      }
    }
  }

  #accept(id: number, detail: number): void {
    const link = new SpliceLink(this.#links, id, (detail & 1) === 1);
    const listener = this.#listeners.get(detail >> 1);
    if (listener) link.events = listener.acceptor.accepted(link);
    else link.reset();
  }

  #copying(errno: number): void {
    const cause =
      errno === 0
        ? "this user's pipe quota is used up; raise fs.pipe-user-pages-soft"
        : `the kernel refused to splice (${getSystemErrorName(-errno)})`;
    this.#degraded = { cause, at: systemClock.now() };
    if (this.#warnings.pass(cause) !== undefined)
      this.#warn?.(`copying downloads, which takes more CPU: ${cause}`);
  }
}
