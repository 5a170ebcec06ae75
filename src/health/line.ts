import * as http from 'node:http';
import { connect, type Socket } from 'node:net';
import { connect as connectTls, createSecureContext, type ConnectionOptions } from 'node:tls';
import { formatEndpoint } from '../endpoint.ts';
import { VERSION } from '../package.ts';
import { tlsOptions, type ProbeIdentity } from './credentials-tls.ts';
import type { Hearer, Line, ProbeResult, Question } from './result.ts';
import { judgeAnswer, judgeError } from './verdict.ts';

const MAX_HEADER_BYTES = 16 * 1024;
const MAX_BODY_BYTES = 64 * 1024;
/** How long to do without a credential that got 401 before offering it again. */
const ANONYMOUS_PROBES = 60;

function openSocket({ type, address, host, port }: Question, identity: ProbeIdentity): Socket {
  if (type !== 'https') return connect({ host: address, port, noDelay: true });
  const options: ConnectionOptions = tlsOptions(identity, host);
  // An empty `ca` keeps Node from loading its public roots, which cost megabytes and verify no master.
  const secureContext = createSecureContext({ ...options, ca: options.ca ?? [] });
  return connectTls({ ...options, secureContext, host: address, port }).setNoDelay();
}

/** Asks over one kept HTTP/1.1 connection, or over a bare TCP connection each time. */
export class SocketLine implements Line {
  readonly #credentials: { readonly current: ProbeIdentity };
  #identity: ProbeIdentity | undefined;
  #anonymousProbesLeft = 0;
  #kept: { key: string; agent: http.Agent } | undefined;
  #asking: http.ClientRequest | Socket | undefined;

  constructor(credentials: { readonly current: ProbeIdentity }) {
    this.#credentials = credentials;
  }

  ask(question: Question, hearer: Hearer): void {
    if (this.#identity !== this.#credentials.current) {
      this.hangUp();
      this.#identity = this.#credentials.current;
      this.#anonymousProbesLeft = 0;
    }
    if (question.type === 'tcp') this.#knock(question, hearer);
    else this.#request(question, this.#identity, hearer);
  }

  hangUp(): void {
    const asking = this.#asking;
    this.#asking = undefined;
    asking?.destroy();
    this.#kept?.agent.destroy();
    this.#kept = undefined;
  }

  #knock(question: Question, hearer: Hearer): void {
    const socket = (this.#asking = openSocket(question, {}));
    const finish = (result: ProbeResult): void => {
      if (this.#asking !== socket) return;
      this.hangUp();
      hearer.done(result);
    };
    socket.on('connect', () => finish({ kind: 'good' }));
    socket.on('error', (error) => finish(judgeError(question, error)));
  }

  #agentFor(question: Question, identity: ProbeIdentity): http.Agent {
    const { type, address, host, port } = question;
    const key = `${type} ${address} ${host} ${port} ${identity.cert === undefined}`;
    if (this.#kept?.key === key) return this.#kept.agent;
    this.hangUp();
    const agent = new http.Agent({ keepAlive: true, keepAliveMsecs: 30_000, maxSockets: 1 });
    Object.assign(agent, { createConnection: () => openSocket(question, identity) });
    this.#kept = { key, agent };
    return agent;
  }

  #request(question: Question, full: ProbeIdentity, hearer: Hearer): void {
    const anonymous = this.#anonymousProbesLeft > 0 || question.type !== 'https';
    if (this.#anonymousProbesLeft > 0) this.#anonymousProbesLeft--;
    const identity = anonymous ? { ...full, cert: undefined, key: undefined, token: undefined } : full;
    const request = http.request({
      agent: this.#agentFor(question, identity),
      host: question.address,
      port: question.port,
      path: question.path,
      maxHeaderSize: MAX_HEADER_BYTES,
      headers: {
        Host: formatEndpoint(question),
        'User-Agent': `apilb/${VERSION}`,
        ...(identity.token !== undefined && { Authorization: `Bearer ${identity.token}` }),
      },
    });
    this.#asking = request;

    const current = (): boolean => this.#asking === request;
    const finish = (result: ProbeResult): void => {
      this.#asking = undefined;
      hearer.done(result);
    };
    const fail = (result: ProbeResult): void => {
      if (!current()) return;
      this.hangUp();
      finish(result);
    };

    request.on('socket', (socket) => {
      if (!current()) return;
      if (request.reusedSocket) return hearer.connected();
      socket.once('connect', () => current() && hearer.connected());
      socket.once('secureConnect', () => current() && hearer.heard());
    });
    request.on('error', (error) => {
      const result = judgeError(question, error);
      // A kept connection can be closed just as it is used, which says nothing of the server.
      if (!current() || !request.reusedSocket || result.kind !== 'broken') return fail(result);
      this.hangUp();
      this.#request(question, full, hearer);
    });
    request.on('response', (response) => {
      if (current()) hearer.heard();
      let body = '';
      response.setEncoding('utf8');
      response.on('error', (error) => fail(judgeError(question, error)));
      response.on('data', (chunk: string) => {
        if (current()) hearer.heard();
        body += chunk;
        if (body.length <= MAX_BODY_BYTES) return;
        fail({ kind: 'failed', reason: `the answer is over ${MAX_BODY_BYTES / 1024} KiB`, checks: [] });
      });
      response.on('end', () => {
        if (!current()) return;
        const status = response.statusCode ?? 0;
        if (status !== 401 || (identity.cert ?? identity.token) === undefined) {
          return finish(judgeAnswer(question, status, body));
        }
        this.#asking = undefined;
        this.#anonymousProbesLeft = ANONYMOUS_PROBES;
        this.#request(question, full, hearer);
      });
    });
    request.end();
  }
}
