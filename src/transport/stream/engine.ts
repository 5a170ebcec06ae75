import { once } from 'node:events';
import { createServer, type AddressInfo, type Server } from 'node:net';
import type { Endpoint } from '../../base/endpoint.ts';
import { KEEPALIVE_IDLE_S } from '../transport.ts';
import type { Acceptor, Engine, Listener, ListenerMode } from '../transport.ts';
import { StreamLink } from './link.ts';
import { handleOf } from './sockets.ts';

/** The kernel lowers this to its own limit. */
const BACKLOG = 65_535;

async function bind(
  server: Server,
  where: { fd: number } | (Endpoint & { ipv6Only: boolean }),
): Promise<void> {
  await once(server.listen({ ...where, backlog: BACKLOG, exclusive: true }), 'listening');
}

class StreamListener implements Listener {
  readonly address: Endpoint;
  readonly port: number;
  readonly ipv6Only: boolean;
  readonly #server: Server;
  #changes = Promise.resolve();
  #closed = false;

  constructor(server: Server, ipv6Only: boolean, acceptor: Acceptor) {
    const { address, port } = server.address() as AddressInfo;
    this.address = { host: address, port };
    this.port = port;
    this.ipv6Only = ipv6Only;
    this.#server = server.on('error', () => {
      if (server.listening) acceptor.dropped();
    });
  }

  get fd(): number {
    return handleOf(this.#server)?.fd ?? -1;
  }

  setMode(mode: ListenerMode): Promise<void> {
    const change = this.#changes.then(async () => {
      if (mode === 'queueing') throw new Error("the stream engine can't keep a port open without accepting");
      if (mode === 'accepting' && !this.#server.listening && !this.#closed)
        await bind(this.#server, { ...this.address, ipv6Only: this.ipv6Only });
      if (mode === 'refusing' || this.#closed) this.#server.close();
    });
    this.#changes = change.catch(() => undefined);
    return change;
  }

  close(): void {
    this.#closed = true;
    if (this.#server.listening) this.#server.close();
  }
}

/** The portable engine, on node:net alone. It has backpressure, and leaves the buffers to the kernel. */
export class StreamEngine implements Engine {
  readonly name = 'stream';

  async listen({ host, port }: Endpoint, ipv6Only: boolean, acceptor: Acceptor): Promise<Listener> {
    const server = this.#createServer(acceptor);
    await bind(server, { host, port, ipv6Only });
    return new StreamListener(server, ipv6Only, acceptor);
  }

  async adoptListener(fd: number, acceptor: Acceptor, mode: ListenerMode = 'accepting'): Promise<Listener> {
    const server = this.#createServer(acceptor);
    await bind(server, { fd });
    try {
      if (!(server.address() as Partial<AddressInfo> | null)?.port)
        throw Object.assign(new Error('listen: ENOTSOCK'), { code: 'ENOTSOCK' });
      const listener = new StreamListener(server, false, acceptor);
      await listener.setMode(mode);
      return listener;
    } catch (error) {
      server.close();
      throw error;
    }
  }

  degraded(): null {
    return null;
  }

  close(): void {
    // Its sockets are all that it holds.
  }

  #createServer(acceptor: Acceptor): Server {
    const options = {
      allowHalfOpen: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEPALIVE_IDLE_S * 1000,
    };
    return createServer(options, (client) => {
      const link = new StreamLink(client);
      link.events = acceptor.accepted(link);
    });
  }
}
