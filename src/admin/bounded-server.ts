import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import type { Clock, Timer } from '../base/clock.ts';
import { errorMessage } from '../base/errors.ts';

export const MAX_CONNECTIONS = 64;
export const MAX_HEADER_BYTES = 16 * 1024;
/** The time allowed from the accept to the end of the request's headers. */
export const REQUEST_MS = 5000;
/** The time allowed from then until the client has read the answer. */
export const ANSWER_MS = 30_000;

export interface Answer {
  status: number;
  body: string;
  headers?: Record<string, string>;
}

export type Handler = (method: string, path: string, query: URLSearchParams) => Answer | Promise<Answer>;

interface Client {
  /** Cleared by its first request. */
  handler: Handler | undefined;
  deadline: Timer;
}

export function text(status: number, message: string): Answer {
  return { status, body: `${message}\n` };
}

export function json(status: number, value: unknown): Answer {
  return { status, body: `${JSON.stringify(value)}\n`, headers: { 'Content-Type': 'application/json' } };
}

async function ask(handler: Handler, { method = '', url = '' }: IncomingMessage): Promise<Answer> {
  const [path = '', query] = url.split(/\?(.*)/);
  try {
    return await handler(method, path, new URLSearchParams(query));
  } catch (error) {
    return text(500, errorMessage(error));
  }
}

/**
 * Answers one HTTP request on each socket that it is given, within limits on time, size and connections. When it is
 * full, it drops its oldest client for the new one, so that idle clients can't keep a liveness probe out.
 */
export class BoundedServer {
  readonly #clock: Clock;
  readonly #http: Server;
  /** Oldest first. */
  readonly #clients = new Map<Socket, Client>();

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#http = createServer({ maxHeaderSize: MAX_HEADER_BYTES, requireHostHeader: false });
    // Without this, a client that half-closes after its request, as `nc` does, loses a late answer.
    Object.assign(this.#http, { httpAllowHalfOpen: true });
    this.#http.on('request', (request, response) => void this.#answer(request, response));
    this.#http.on('connect', (_request, socket) => {
      socket.end('HTTP/1.1 405 Method Not Allowed\r\nAllow: GET, HEAD\r\nContent-Length: 0\r\n\r\n');
    });
  }

  /** Takes over `socket`. */
  serve(socket: Socket, handler: Handler): void {
    for (const oldest of this.#clients.keys()) {
      if (this.#clients.size < MAX_CONNECTIONS) break;
      this.#drop(oldest);
    }
    const drop = (): void => this.#drop(socket);
    this.#clients.set(socket, { handler, deadline: this.#clock.after(REQUEST_MS, drop) });
    socket.on('error', drop).on('close', drop);
    this.#http.emit('connection', socket);
  }

  close(): void {
    for (const socket of this.#clients.keys()) this.#drop(socket);
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const client = this.#clients.get(request.socket);
    if (!client?.handler) {
      // Pipelined requests get no answer, but Node would go on making objects for megabytes of them.
      if (request.socket.bytesRead > MAX_HEADER_BYTES) this.#drop(request.socket);
      return;
    }
    const { handler } = client;
    client.handler = undefined;
    client.deadline.cancel();
    client.deadline = this.#clock.after(ANSWER_MS, () => this.#drop(request.socket));

    const { status, body, headers } = await ask(handler, request);
    response.writeHead(status, {
      'Content-Type': 'text/plain; charset=utf-8',
      'Content-Length': Buffer.byteLength(body),
      'Cache-Control': 'no-store',
      'X-Content-Type-Options': 'nosniff',
      Connection: 'close',
      ...headers,
    });
    response.end(body);
  }

  #drop(socket: Socket): void {
    this.#clients.get(socket)?.deadline.cancel();
    this.#clients.delete(socket);
    socket.destroy();
  }
}
