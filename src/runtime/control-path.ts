import type { Socket } from 'node:net';
import { dirname } from 'node:path';
import type { Logger } from 'pino';
import { ControlSocket } from '../admin/control-socket.ts';
import type { PreparedChange } from '../base/change.ts';
import { errorMessage } from '../base/errors.ts';
import { giveToOwner, type StateDir } from './state/directory.ts';

/** Keeps the control socket with the process that serves. Any other process opens it only if nobody has it. */
export class ControlPath {
  readonly #socket: ControlSocket;
  readonly #dir: StateDir | undefined;
  readonly #logger: Logger;
  #wanted: string | undefined;

  constructor(accept: (socket: Socket) => void, dir: StateDir | undefined, logger: Logger) {
    this.#socket = new ControlSocket(accept);
    this.#dir = dir;
    this.#logger = logger;
  }

  get path(): string | null {
    return this.#socket.path;
  }

  /**
   * If `required`, it rejects when the socket can't be had. One in the state directory is never required, since
   * the balancer must run without that. After committing, call `claim`.
   */
  async prepare(path: string | undefined, required: boolean): Promise<PreparedChange> {
    const change = required && !this.#dirOf(path) ? await this.#socket.prepare(path) : undefined;
    return {
      commit: () => {
        change?.commit();
        this.#wanted = path;
      },
      abort: async () => change?.abort(),
    };
  }

  /** Opens the socket if it is free or, when `serving`, takes it from whoever has it. */
  async claim(serving: boolean): Promise<void> {
    const path = this.#wanted;
    const dir = this.#dirOf(path);
    const job = async (): Promise<void> => {
      if (path !== this.#wanted) return;
      try {
        (await this.#socket.prepare(path, serving)).commit();
        if (dir && path) await giveToOwner(path);
      } catch (error) {
        if (serving) this.#logger.warn(errorMessage(error));
        this.#socket.close();
      }
    };
    await (dir ? dir.withSockets(job) : job());
  }

  async close(): Promise<void> {
    const dir = this.#dirOf(this.#wanted);
    const job = (): Promise<void> => Promise.resolve(this.#socket.close());
    this.#wanted = undefined;
    await (dir ? dir.withSockets(job) : job());
  }

  #dirOf(path: string | undefined): StateDir | undefined {
    return path !== undefined && dirname(path) === this.#dir?.folder ? this.#dir : undefined;
  }
}
