// The servers and clients around one HAProxy or nginx file, in a network namespace where every address is local.
// The file runs as it is written: whatever it dials lands on a server here. Nothing relies on apilb's reading of it.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer as createHttpServer, request } from 'node:http';
import { createServer, isIP } from 'node:net';
import { createServer as createTlsServer } from 'node:tls';
import { createCa } from '../../support/pki.js';

/** Marks this process's sockets, so that only the balancer's dials are redirected. */
const OWN_GROUP = 4242;
/** The servers listen from here up, since the balancer may hold their ports on every address. */
const FIRST_PORT = 61_000;
const SERVER_PORTS = `${FIRST_PORT}-${FIRST_PORT + 999}`;
const ANSWER_DEADLINE_MS = 20_000;
const OUTSIDERS = ['198.18.0.9', '198.19.200.1', '2001:2::9'];

const nft = (input) => execFileSync('nft', ['-f', '-'], { input });
const unique = (values) => [...new Set(values)];
const plain = (address) => address.replace(/^::ffff:(?=\d+\.)/, '');

/** Each address that `text` names, its neighbours, and a few that it doesn't. Loopback may always connect to apilb. */
function clientsFor(text) {
  const named = text
    .split('\n')
    .filter((line) => /\b(src|allow|deny)\b/.test(line))
    .flatMap((line) => line.match(/\d+(\.\d+){3}|[\da-f]*:[\da-f]*:[\da-f:]*/g) ?? []);
  const around = named.flatMap((address) =>
    isIP(address) === 4
      ? [0, 1, 130].map((step) => address.replace(/\d+$/, (last) => (Number(last) + step) % 255 || 1))
      : address.replace(/:$/, ':1'),
  );
  return unique([...OUTSIDERS, ...around]).filter(
    (address) => isIP(address) && !/^(127\.|0\.|::1$)/.test(address),
  );
}

export class World {
  /** By address: `unready`, `untrusted`, `dark` or `dead`. `*` stands for all. */
  #faults = new Map();

  constructor(file) {
    this.text = file.replace(/#.*/g, '');
    this.clients = clientsFor(this.text);
    this.paths = unique([
      '/',
      ...(this.text.match(/(?<=(monitor-uri|location|path\w*)[ =~^]+)\/[\w/.-]*/g) ?? []),
    ]).flatMap((path) => [path, `${path}more`]);
  }

  async start() {
    const names = unique(this.text.match(/(?<=^\s*(server|proxy_pass)\b.*\s)[a-z][\w.-]*(?=:\d)/gim) ?? []);
    const hosts = names.map(
      (name, index) => `${name === 'localhost' ? '127.0.0.1' : `192.0.2.${100 + index}`} ${name}\n`,
    );
    writeFileSync('/etc/hosts', `127.0.0.1 localhost\n${hosts.join('')}`);
    const ca = createCa();
    writeFileSync('/run/ca.crt', ca.cert);
    const [trusted, untrusted] = [ca, createCa()].map((each) => each.issue({ names: ['kubernetes'] }));

    process.setegid(OWN_GROUP);
    const ports = unique((this.text.match(/(?<![\w.])\d{2,5}(?![\w.])/g) ?? []).map(Number)).filter(
      (port) => port > 0 && port < FIRST_PORT,
    );
    await Promise.all(ports.map((port, index) => this.#serve(port, FIRST_PORT + index, trusted, untrusted)));
    const redirects = ports.map(
      (port, index) => `meta skgid != ${OWN_GROUP} tcp dport ${port} dnat to :${FIRST_PORT + index}`,
    );
    for (const family of ['ip', 'ip6'])
      nft(
        `table ${family} world { chain dials { type nat hook output priority -100; ${redirects.join('; ')}; }; }`,
      );
    nft('table inet world { chain faults { type filter hook output priority 0; }; }');
  }

  fail(host, fault) {
    this.#faults.set(host, fault);
    const verdict = { dark: 'drop', dead: 'reject with tcp reset' }[fault];
    const to = host === '*' ? '' : `${isIP(host) === 6 ? 'ip6' : 'ip'} daddr ${host}`;
    if (verdict) nft(`add rule inet world faults ${to} tcp dport ${SERVER_PORTS} ${verdict}`);
  }

  heal() {
    this.#faults.clear();
    nft('flush chain inet world faults');
  }

  /** Gives the `server` that a request reached, or the `status` and `body` of the balancer's own answer, or nothing. */
  ask({ host, port }, { from, path = '/', method = 'GET' } = {}) {
    const localAddress = from ?? OUTSIDERS.find((address) => isIP(address) === isIP(host));
    const options = { host, port, localAddress, path, method, agent: false, headers: { 'x-client': '1' } };
    return new Promise((resolve) => {
      const asking = request(
        { ...options, signal: AbortSignal.timeout(ANSWER_DEADLINE_MS) },
        async (response) => {
          const body = Buffer.concat(await response.toArray().catch(() => [])).toString();
          const server = response.headers['x-server'];
          resolve(server ? { server } : { status: response.statusCode, body });
        },
      );
      asking.on('error', () => resolve({})).end();
    });
  }

  /** It speaks HTTP with or without TLS, tells a client who it is, and wants the file's token from a check. */
  async #serve(port, realPort, trusted, untrusted) {
    const token = /Bearer[\\ ]+([\w.-]+)/.exec(this.text)?.[1];
    const faultOf = (socket) => this.#faults.get(plain(socket.localAddress));
    const http = createHttpServer({ requireHostHeader: false }, ({ headers, socket }, response) => {
      if (headers['x-client']) response.setHeader('x-server', `${plain(socket.localAddress)} ${port}`);
      else if (token && headers.authorization !== `Bearer ${token}`) response.statusCode = 401;
      else if (faultOf(socket) === 'unready') response.statusCode = 500;
      response.end(response.statusCode === 200 ? 'ok' : 'no');
    });
    const [good, bad] = [trusted, untrusted].map((pair) =>
      createTlsServer(pair, (socket) => http.emit('connection', socket)),
    );
    const server = createServer((socket) => {
      socket.on('error', () => {});
      socket.once('data', (bytes) => {
        socket.pause().unshift(bytes);
        if (bytes[0] === 0x16) (faultOf(socket) === 'untrusted' ? bad : good).emit('connection', socket);
        else http.emit('connection', socket.resume());
      });
    });
    await once(server.listen(realPort, '::'), 'listening');
  }
}
