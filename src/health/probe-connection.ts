import { connect, type Socket } from 'node:net';
import { HttpClient } from '../credentials/http-client.ts';
import { connectTls, verifyServer, type ProbeIdentity } from '../credentials/tls.ts';
import {
  judgeError,
  judgeResponse,
  type ProbeConnection,
  type ProbeEvents,
  type ProbeRequest,
} from './result.ts';

/** The most probes that go without a credential that keeps getting 401, before it is offered again. */
const MAX_ANONYMOUS_PROBES = 60;
const ANONYMOUS = { cert: undefined, key: undefined, token: undefined };

/** Probes over one kept HTTP connection, or over a new TCP or TLS connection each time. */
export class SocketProbeConnection implements ProbeConnection {
  readonly #credentials: { readonly current: ProbeIdentity };
  #identity: ProbeIdentity = {};
  /** How many times in a row the credential has got 401. */
  #refusals = 0;
  #anonymousProbesLeft = 0;
  #http: { readonly key: string; readonly client: HttpClient } | undefined;
  #tcp: Socket | undefined;

  constructor(credentials: { readonly current: ProbeIdentity }) {
    this.#credentials = credentials;
  }

  /** Whether the master keeps answering the credential with 401. */
  get credentialRefused(): boolean {
    return this.#refusals > 1;
  }

  ask(request: ProbeRequest, events: ProbeEvents): void {
    if (request.type === 'tcp') return this.#connect(request, events);
    if (request.type === 'tls') return this.#shakeHands(request, events);
    if (this.#identity !== this.#credentials.current) {
      this.hangUp();
      this.#identity = this.#credentials.current;
      this.#refusals = this.#anonymousProbesLeft = 0;
    }
    const { cert, token } = this.#identity;
    const authenticated =
      request.type === 'https' && (cert ?? token) !== undefined && this.#anonymousProbesLeft === 0;
    if (this.#anonymousProbesLeft > 0) this.#anonymousProbesLeft--;

    const { path, headers } = request;
    this.#client(request, authenticated).send(
      { method: path === '*' ? 'OPTIONS' : 'GET', path, headers },
      {
        certificate: (certificate) => events.certificate?.(certificate),
        connected: () => events.connected(),
        heard: () => events.heard(),
        error: (error) => events.done(judgeError(request, error)),
        response: (response) => {
          if (authenticated && response.status === 401) {
            this.#noteRefusal();
            return this.ask(request, events);
          }
          // `OPTIONS *` is answered before the credential is looked at.
          if (authenticated && path !== '*') this.#refusals = 0;
          events.done(judgeResponse(request, response));
        },
      },
    );
  }

  hangUp(): void {
    this.#http?.client.close();
    this.#tcp?.destroy();
    this.#http = this.#tcp = undefined;
  }

  /** After one 401 the credential is offered again at once. After more, it is left out for 2, 4, 8... probes. */
  #noteRefusal(): void {
    this.#refusals++;
    if (this.credentialRefused)
      this.#anonymousProbesLeft = Math.min(2 ** (this.#refusals - 1), MAX_ANONYMOUS_PROBES);
  }

  #client(request: ProbeRequest, authenticated: boolean): HttpClient {
    const { type, address, host, port } = request;
    const key = `${type} ${address} ${host} ${port} ${authenticated}`;
    if (key !== this.#http?.key) {
      this.hangUp();
      const { cert, token } = this.#identity;
      const withheld = !authenticated && (cert ?? token) !== undefined;
      const identity = withheld ? { ...this.#identity, ...ANONYMOUS } : this.#identity;
      this.#http = { key, client: new HttpClient(request, type === 'https' ? identity : undefined) };
    }
    return this.#http.client;
  }

  #connect(request: ProbeRequest, events: ProbeEvents): void {
    this.hangUp();
    const socket = (this.#tcp = connect({ host: request.address, port: request.port }));
    socket.on('error', (error) => socket === this.#tcp && events.done(judgeError(request, error)));
    socket.on('connect', () => {
      this.hangUp();
      events.connected();
      events.done({ kind: 'good' });
    });
  }

  #shakeHands(request: ProbeRequest, events: ProbeEvents): void {
    this.hangUp();
    const identity = this.#credentials.current;
    const socket = (this.#tcp = connectTls(request, request.address, identity));
    socket.on('error', (error) => socket === this.#tcp && events.done(judgeError(request, error)));
    socket.on('connect', () => events.connected());
    socket.on('secureConnect', () => {
      const { certificate, error } = verifyServer(socket, request.host, identity);
      // Ending in order lets the handshake's last message out, so the server logs no error.
      socket.destroySoon();
      this.#tcp = undefined;
      events.certificate?.(certificate);
      events.heard();
      events.done(error ? judgeError(request, error) : { kind: 'good' });
    });
  }
}
