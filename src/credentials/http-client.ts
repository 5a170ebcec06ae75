import { connect, type Socket } from 'node:net';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { errorCode } from '../base/errors.ts';
import { VERSION } from '../base/package.ts';
import type { ServerCertificate } from './certificate.ts';
import { parseResponse, type HttpResponse } from './http-response.ts';
import { connectTls, verifyServer, type ProbeIdentity } from './tls.ts';

/** A server. `host` is its name. `address` is what is dialled, and defaults to `host`. */
export interface Target extends Endpoint {
  readonly address?: string;
}

/** A request has no body. */
export interface HttpRequest {
  readonly method?: string;
  readonly path: string;
  /** Each replaces the client's own header of that name. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly maxBodyBytes?: number;
}

export interface HttpEvents {
  connected?(): void;
  /** A handshake has completed, whether or not the certificate passes verification. */
  certificate?(certificate: ServerCertificate): void;
  /** The server has completed the TLS handshake or sent bytes. */
  heard?(): void;
  response(response: HttpResponse): void;
  error(error: Error): void;
}

interface Exchange {
  readonly request: HttpRequest;
  readonly events: HttpEvents;
  readonly reused: boolean;
  received: string;
}

/** Every client reads into this, which spares each probe a new buffer and a pass through Node's streams. */
const scratch = Buffer.allocUnsafeSlow(64 * 1024);

const CLOSED_EARLY = Object.assign(new Error('the connection was closed before an answer'), {
  code: 'ECONNRESET',
});

/**
 * Sends HTTP/1.1 requests to one server, one at a time, over a kept connection. An idle balancer does
 * little but probe, and node:http's client would spend more CPU on that than the whole idle budget.
 */
export class HttpClient {
  readonly #target: Target | string;
  readonly #identity: ProbeIdentity | undefined;
  #socket: Socket | undefined;
  #exchange: Exchange | undefined;
  /** The last request with its text, since a prober sends the same one again and again. */
  #last: (HttpRequest & { readonly text: string }) | undefined;

  /** A string is the path of a Unix socket. With an `identity`, which only TCP takes, the client speaks TLS. */
  constructor(target: Target | string, identity?: ProbeIdentity) {
    this.#target = target;
    this.#identity = identity;
  }

  /** Ends in one call of `response` or `error`, never before it returns. The caller keeps the deadline. */
  send(request: HttpRequest, events: HttpEvents): void {
    const exchange = { request, events, reused: this.#socket !== undefined, received: '' };
    this.#exchange = exchange;
    if (!exchange.reused) return this.#open(exchange);
    this.#write(request);
    events.connected?.();
  }

  /** `send` as a promise. An abort closes the connection and rejects with the signal's reason. */
  async request(request: HttpRequest, signal: AbortSignal): Promise<HttpResponse> {
    signal.throwIfAborted();
    let abort = (): void => undefined;
    return new Promise<HttpResponse>((response, error) => {
      abort = () => {
        this.close();
        error(signal.reason as Error);
      };
      signal.addEventListener('abort', abort);
      this.send(request, { response, error });
    }).finally(() => signal.removeEventListener('abort', abort));
  }

  /** Drops the connection. A request under way gets no more events, and the next one dials again. */
  close(): void {
    this.#socket?.destroy();
    this.#socket = this.#exchange = undefined;
  }

  #open({ request, events }: Exchange): void {
    const on = (event: string, listener: (value: never) => void): void => {
      socket.on(event, (value: unknown) => socket === this.#socket && listener(value as never));
    };
    const target = this.#target;
    const identity = this.#identity;
    const onread = {
      buffer: scratch,
      callback: (size: number): boolean => {
        if (socket === this.#socket) this.#read(scratch.toString('latin1', 0, size), false);
        return true;
      },
    };
    let socket: Socket;
    if (typeof target === 'string') socket = connect({ path: target, onread });
    else if (!identity)
      socket = connect({ host: target.address ?? target.host, port: target.port, noDelay: true, onread });
    else {
      const secure = (socket = connectTls(target, target.address ?? target.host, identity, onread));
      on('secureConnect', () => {
        // The request may carry a token, so it is sent only to a server that passes.
        const { certificate, error } = verifyServer(secure, target.host, identity);
        events.certificate?.(certificate);
        if (socket !== this.#socket) return;
        if (error) return this.#fail(error);
        this.#write(request);
        events.heard?.();
      });
    }
    this.#socket = socket;
    on('connect', () => {
      if (!identity) this.#write(request);
      events.connected?.();
    });
    on('end', () => this.#read('', true));
    on('error', (error: Error) => this.#fail(error));
  }

  #write({ method = 'GET', path, headers }: HttpRequest): void {
    if (this.#last?.method !== method || this.#last.path !== path || this.#last.headers !== headers)
      this.#last = { method, path, headers, text: this.#format(method, path, headers) };
    this.#socket?.write(this.#last.text);
  }

  #format(method: string, path: string, headers: HttpRequest['headers'] = {}): string {
    const host = typeof this.#target === 'string' ? 'localhost' : formatEndpoint(this.#target);
    const token = this.#identity?.token;
    const lines = new Map([
      ['host', `Host: ${host}`],
      ['user-agent', `User-Agent: apilb/${VERSION}`],
    ]);
    if (token !== undefined) lines.set('authorization', `Authorization: Bearer ${token}`);
    if (method === 'POST') lines.set('content-length', 'Content-Length: 0');
    for (const [name, value] of Object.entries(headers)) lines.set(name.toLowerCase(), `${name}: ${value}`);
    return [`${method} ${path} HTTP/1.1`, ...lines.values(), '', ''].join('\r\n');
  }

  #read(text: string, closed: boolean): void {
    const exchange = this.#exchange;
    if (!exchange) return this.close();
    if (!closed) exchange.events.heard?.();
    let response;
    try {
      response = parseResponse((exchange.received += text), closed, exchange.request.maxBodyBytes);
    } catch (error) {
      return this.#fail(error as Error);
    }
    if (!response) return closed ? this.#fail(CLOSED_EARLY) : undefined;
    this.#exchange = undefined;
    if (!response.reusable) this.close();
    exchange.events.response(response);
  }

  #fail(error: Error): void {
    const exchange = this.#exchange;
    this.close();
    if (!exchange) return;
    const { request, events, reused, received } = exchange;
    // A server may close a kept connection just as it is used again. That is no fault, so try a new one.
    const stale = reused && received === '' && ['ECONNRESET', 'EPIPE'].includes(errorCode(error));
    if (stale && request.method !== 'POST') this.send(request, events);
    else events.error(error);
  }
}

/** One plain HTTP request, on a connection of its own. */
export function requestOnce(
  target: Target | string,
  request: HttpRequest,
  signal: AbortSignal,
): Promise<HttpResponse> {
  const client = new HttpClient(target);
  return client.request(request, signal).finally(() => client.close());
}
