import { readFileSync } from 'node:fs';
import http2 from 'node:http2';
import { connect, createSecureContext } from 'node:tls';

// A token and no verification, because certificates would double the CPU that the load takes from the
// masters and balancers beside it.
export const TLS_OPTIONS = { secureContext: createSecureContext({ ca: [] }), rejectUnauthorized: false };

// Go's ClientHello carries a post-quantum key share and needs two packets. These names make ours as long.
const ALPNProtocols = ['h2', ...[...'abcde'].map((letter) => letter.repeat(250))];

let trust = TLS_OPTIONS;

/** Later connections verify against the CA in this file, or without one, don't. */
export function verifyWith(caFile) {
  const secureContext = caFile && createSecureContext({ ca: readFileSync(caFile) });
  trust = caFile ? { secureContext, servername: 'api.infra.local' } : TLS_OPTIONS;
}

/** One HTTP/2 connection to an apiserver, as client-go makes, but with no retries and no pings. */
export class Connection {
  #session;
  #authorization;
  closedAt;

  constructor(address, token) {
    this.#authorization = `Bearer ${token}`;
    const [host, port] = address.split(':');
    const createConnection = () => connect({ ...trust, ALPNProtocols, host, port: Number(port) });
    this.#session = http2.connect(`https://${address}`, { createConnection });
    for (const event of ['error', 'close']) this.#session.on(event, () => (this.closedAt ??= Date.now()));
  }

  get usable() {
    return !this.#session.closed && !this.#session.destroyed;
  }

  onHandshake(listener) {
    this.#session.once('connect', listener);
  }

  /** Sends the headers. `answer` gives the body, and rejects unless the status is a success. */
  begin(method, path) {
    const headers = {
      ':method': method,
      ':path': path,
      'content-type': 'application/json',
      authorization: this.#authorization,
    };
    const stream = this.#session.request(headers);
    const answer = new Promise((resolve, reject) => {
      let status;
      let body = '';
      stream.on('response', (response) => (status = response[':status']));
      stream.on('data', (chunk) => (body += chunk));
      stream.on('error', reject).on('close', () => {
        if (status < 300 && body !== '' && !stream.rstCode) resolve(body);
        else reject(new Error(status ? `status ${status}` : 'no answer'));
      });
    });
    return { stream, answer };
  }

  get(path) {
    return this.begin('GET', path).answer;
  }

  /** The IP address of the master at the other end. It answers this without etcd. */
  async master() {
    const [{ serverAddress }] = JSON.parse(await this.get('/api')).serverAddressByClientCIDRs;
    return serverAddress.split(':')[0];
  }

  close(reason) {
    this.#session.destroy(reason && new Error(reason));
  }
}
