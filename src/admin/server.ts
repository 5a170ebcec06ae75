import type { Socket } from 'node:net';
import type { Clock } from '../base/clock.ts';
import type { Observer } from '../model/events.ts';
import type { Status } from '../model/status.ts';
import { BoundedServer } from './bounded-server.ts';
import { Counters } from './counters.ts';
import { History } from './history.ts';
import { createRecorder } from './recorder.ts';
import { type Control, controlHandler, portHandler, type Role, type Sources } from './routes.ts';

export type { Control, Role };

const WAIT_MS = 1000;

export interface AdminServerOptions {
  clock: Clock;
  status: () => Status;
  /** The default service's backends. */
  backends: () => Status['backends'];
  lostLogLines: () => number;
  control: Control;
}

/** Records what the balancer reports, and answers on the sockets that it is given. It binds nothing. */
export class AdminServer {
  /** Records the default service's events, and reloads. */
  readonly observer: Observer;
  readonly #sources: Sources;
  readonly #control: Control;
  readonly #clock: Clock;
  /** Each answers one request that is waiting for a change. */
  readonly #waiters = new Set<() => void>();
  /**
   * The ports and the control socket have a server each, so that a flood on a port can't drop the operator's
   * commands.
   */
  readonly #ports: BoundedServer;
  readonly #socket: BoundedServer;

  constructor({ clock, status, backends, lostLogLines, control }: AdminServerOptions) {
    const counters = new Counters();
    const history = new History(clock, status, backends);
    this.observer = createRecorder(counters, history);
    this.#sources = { status, lostLogLines, counters, history, nextChange: () => this.#nextChange() };
    this.#clock = clock;
    this.#control = control;
    this.#ports = new BoundedServer(clock);
    this.#socket = new BoundedServer(clock);
  }

  observerFor(service: string): Observer {
    return createRecorder(this.#sources.counters, this.#sources.history, service);
  }

  /** Ends a removed service's series. Its observer must not be called afterwards. */
  forgetService(service: string): void {
    this.#sources.counters.forget(service);
  }

  /** Adds an event to the page. */
  note(...event: Parameters<History['note']>): void {
    this.#sources.history.note(...event);
  }

  /** Tells open pages at once. Call it when the phase changes, before any port closes. */
  statusChanged(): void {
    for (const wake of this.#waiters) wake();
  }

  /** Takes over a client of the admin port or of a monitor port. */
  servePort(socket: Socket, role: Role): void {
    this.#ports.serve(socket, portHandler(this.#sources, role));
  }

  /** Takes over a client of the control socket. */
  serveControl(socket: Socket): void {
    this.#socket.serve(socket, controlHandler(this.#sources, this.#control));
  }

  /** Drops every client. */
  close(): void {
    this.#ports.close();
    this.#socket.close();
    this.statusChanged();
  }

  #nextChange(): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        timer.cancel();
        this.#waiters.delete(wake);
        resolve();
      };
      const timer = this.#clock.after(WAIT_MS, wake);
      this.#waiters.add(wake);
    });
  }
}
