import { closeSync } from 'node:fs';
import type { AddressInfo, Socket } from 'node:net';
import { listen } from '../admin/control-socket.ts';
import { covers, formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { errorCode, errorMessage } from '../base/errors.ts';
import { loopbackAddress } from '../config/address.ts';
import type { Acceptor, Engine, Listener } from '../transport/transport.ts';

const CAUSES: Partial<Record<string, string>> = {
  EADDRINUSE: 'the port is already in use, perhaps by a local kube-apiserver or another balancer',
  EADDRNOTAVAIL: 'the address is not on this host; use one of its own or a wildcard, or set freeBind',
  EAFNOSUPPORT: 'this host has no IPv6',
  EACCES: 'permission denied; a port below 1024 needs CAP_NET_BIND_SERVICE',
  EMFILE: 'the descriptor limit has been reached',
};

/** Names the address, the config key that asked for it and the likely cause. */
export function bindError(bind: Listen, code: string, cause: string): Error {
  return Object.assign(
    new Error(`cannot listen on ${formatEndpoint(bind)} (${bind.key}): ${cause} (${code})`),
    { code },
  );
}

/** An address as the config gives it, and who gets its clients. */
export interface Listen extends Endpoint {
  /** The config key, such as `admin.listen`. */
  readonly key: string;
  /** An acceptor gets links from the engine. A function gets Node's sockets. */
  readonly handler: Acceptor | ((socket: Socket) => void);
  readonly freeBind?: boolean;
  /** No other process gets a copy of it, and the balancer runs without it if it must. */
  readonly private?: boolean;
  /** Whether clients should be refused just now. */
  readonly refuses?: (() => boolean) | undefined;
}

/** One socket to open. `localhost` needs two. */
export interface Bind extends Listen {
  readonly ipv6Only: boolean;
  /** Its failure is ignored if the host lacks the address. Set on the second address of `localhost`. */
  readonly optional: boolean;
}

/** A listening socket that processes can share. The takeover exchange carries these fields. */
export interface SharedSocket extends Endpoint {
  readonly fd: number;
  readonly ipv6Only: boolean;
  /** Set if it was bound to port 0: the config key that asked for it. */
  readonly anyPortFor?: string | undefined;
  /** systemd owns it, and fails its unit if it is shut down. */
  readonly activated: boolean;
  /** The config key that it serves, if its process said. */
  readonly key?: string | undefined;
}

export function toBinds(listens: readonly Listen[]): Bind[] {
  const binds = listens.flatMap((each) =>
    (each.host === 'localhost' ? ['127.0.0.1', '::1'] : [each.host]).map((host) => ({
      ...each,
      host,
      ipv6Only: host === '::' && listens.some(({ host, port }) => port === each.port && !host.includes(':')),
      optional: each.host === 'localhost' && host !== loopbackAddress(),
    })),
  );
  // The kernel refuses a bind that a wider one covers, and the wider one serves both.
  const hides = (wide: Bind, narrow: Bind): boolean =>
    wide.host !== narrow.host && covers(wide, narrow) && (!wide.ipv6Only || narrow.host.includes(':'));
  return binds.filter((bind) => !binds.some((other) => hides(other, bind)));
}

export type Address = Pick<Bind, 'host' | 'port' | 'ipv6Only' | 'key'>;

export function fits(bind: Address, socket: SharedSocket): boolean {
  if (bind.host !== socket.host || (bind.ipv6Only !== socket.ipv6Only && !socket.activated)) return false;
  return bind.port === 0 ? bind.key === socket.anyPortFor : bind.port === socket.port;
}

const NOBODY: Acceptor = {
  accepted: (link): undefined => {
    link.reset();
  },
  dropped: () => undefined,
};

/** Takes a socket out of service in every process that holds it, which frees its address. */
export async function revoke(engine: Engine, { fd }: SharedSocket): Promise<void> {
  if (engine.handover) (await engine.adoptListener(engine.handover.dup(fd), NOBODY, 'queueing')).close(true);
}

/** One listening socket that this process accepts on. */
export class Port {
  /** A reload can give the socket to another service, so its handler is looked up for each client. */
  bind: Bind;
  readonly #activated: boolean;
  #number = 0;
  /** For an HTTP port it only keeps the socket shareable, and `#server` accepts. The stream engine then has none. */
  #listener: Listener | undefined;
  #server: { close(): void } | undefined;
  #refusing = false;

  /** Binds a new socket, or uses `spare`. The splice engine copies its descriptor; the stream engine takes it. */
  static async open(engine: Engine, bind: Bind, spare?: SharedSocket): Promise<Port> {
    const port = new Port(bind, spare?.activated ?? false);
    try {
      await port.#open(engine, spare && (engine.handover?.dup(spare.fd) ?? spare.fd));
    } catch (error) {
      port.close(false);
      throw bindError(bind, errorCode(error), CAUSES[errorCode(error)] ?? errorMessage(error));
    }
    return port;
  }

  private constructor(bind: Bind, activated: boolean) {
    this.bind = bind;
    this.#activated = activated;
  }

  get socket(): SharedSocket {
    const { host, port, ipv6Only, key } = this.bind;
    const anyPortFor = port === 0 ? key : undefined;
    return {
      host,
      port: this.#number,
      ipv6Only,
      anyPortFor,
      key,
      fd: this.#listener?.fd ?? -1,
      activated: this.#activated,
    };
  }

  get address(): string {
    return formatEndpoint({ host: this.bind.host, port: this.#number });
  }

  get refusing(): boolean {
    return this.#refusing;
  }

  /** Starts or stops refusing, as the bind asks, and undoes what another process did to the socket. */
  async refresh(): Promise<void> {
    const refusing = !this.#activated && (this.bind.refuses?.() ?? false);
    await this.#listener?.setMode(refusing ? 'refusing' : 'accepting');
    if (this.#server) await this.#listener?.setMode('queueing');
    this.#refusing = refusing;
  }

  /** With `everywhere`, the copies that other processes hold stop listening too. */
  close(everywhere: boolean): void {
    this.#server?.close();
    this.#listener?.close(everywhere && !this.#activated);
  }

  async #open(engine: Engine, spareFd: number | undefined): Promise<void> {
    const { host, port, ipv6Only, freeBind, handler } = this.bind;
    const acceptor: Acceptor = {
      accepted: (link) => (this.bind.handler as Acceptor).accepted(link),
      dropped: () => (this.bind.handler as Acceptor).dropped(),
    };
    const isHttp = typeof handler === 'function';
    let fd = spareFd;
    if (!isHttp || engine.handover) {
      this.#listener = await (fd === undefined
        ? engine.listen({ host, port }, ipv6Only, isHttp ? NOBODY : acceptor, freeBind)
        : engine.adoptListener(fd, isHttp ? NOBODY : acceptor));
      this.#number = this.#listener.port;
      if (!isHttp) return;
      await this.#listener.setMode('queueing');
      fd = engine.handover?.dup(this.#listener.fd);
    }
    const server = await listen(fd === undefined ? { host, port, ipv6Only } : { fd }, (socket) =>
      (this.bind.handler as typeof handler)(socket),
    );
    this.#server = server;
    this.#number = (server.address() as AddressInfo).port;
  }
}

export function closeAll(fds: readonly number[]): void {
  for (const fd of fds) closeSync(fd);
}
