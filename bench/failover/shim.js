// Stands before a real apiserver, to make the faults that it has no switch for. Clients speak HTTP/2 and
// are relayed to it; probes speak HTTP/1.1 and are answered here.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import http2 from 'node:http2';
import net from 'node:net';
import tls from 'node:tls';
import { TLS_OPTIONS } from './connection.js';

const SLOW_PROBE_MS = 800;
let behaviour = 'ok';

const [clients, probers] = [new Set(), new Set()];
let server;

/**
 * For probes: 'ok', 'fails', 'hangs', 'slow' or '401'. 'closes' ends every new connection after its handshake, and
 * 'loses' only a client's. 'sticks' closes the port and the probes' connections, and stops serving the clients'.
 * 'stopping' announces shutdown and answers 503, on the connections that were opened while it was 'answering'.
 */
export function behave(value) {
  behaviour = value;
  if (value !== 'sticks') return;
  server.close();
  for (const socket of probers) socket.destroy();
  for (const [client, upstream] of clients) {
    client.unpipe().resume();
    upstream.unpipe();
  }
}

export const pid = () => process.pid;

function answerProbe(request, response) {
  if (behaviour === '401') response.writeHead(401).end();
  else if (behaviour === 'stopping' && request.url !== '*')
    response.writeHead(500).end('[-]shutdown failed\n');
  else if (behaviour === 'slow') setTimeout(() => response.end('ok'), SLOW_PROBE_MS);
  else if (!request.url.startsWith('/readyz') || !['fails', 'hangs'].includes(behaviour)) response.end('ok');
  else if (behaviour === 'fails') response.writeHead(500).end('[-]informer-sync failed: reason withheld\n');
}

function join(one, other) {
  one.on('error', () => other.destroy()).pipe(other);
  other.on('error', () => one.destroy()).pipe(one);
}

function remember(set, socket, item) {
  set.add(item);
  socket.on('close', () => set.delete(item));
  return item;
}

/** Relays requests one by one, so that it can answer some itself. */
function relayRequests(session) {
  return http2.createServer().on('stream', (stream, headers) => {
    stream.on('error', () => {});
    if (behaviour === 'stopping') return stream.resume().respond({ ':status': 503 }, { endStream: true });
    const request = session().request(headers, { endStream: stream.endAfterHeaders });
    request.on('response', (answer) => stream.destroyed || stream.respond(answer));
    request.on('error', () => stream.destroy()).pipe(stream);
    if (!stream.endAfterHeaders) stream.pipe(request);
  });
}

/** Resolves with its port. `pair` is the paths {cert, key}. */
export async function listen({ ip, port }, pair) {
  const probes = http.createServer(answerProbe);
  const dial = () => tls.connect(port, ip, { ...TLS_OPTIONS, ALPNProtocols: ['h2'] }).setNoDelay();
  let session;
  const requests = relayRequests(
    () => (session ??= http2.connect(`https://${ip}`, { createConnection: dial })),
  );
  server = tls.createServer({
    cert: readFileSync(pair.cert),
    key: readFileSync(pair.key),
    ALPNProtocols: ['h2', 'http/1.1'],
    noDelay: true,
  });
  server.on('secureConnection', (socket) => {
    const isClient = socket.alpnProtocol === 'h2';
    if (behaviour === 'closes' || (behaviour === 'loses' && isClient)) socket.destroy();
    else if (!isClient) probes.emit('connection', remember(probers, socket, socket));
    else if (['answering', 'stopping'].includes(behaviour)) requests.emit('connection', socket);
    else join(...remember(clients, socket, [socket, dial()]));
  });
  await once(server.listen(0, ip), 'listening');
  return server.address().port;
}

/** Relays plain bytes. `from` and `to` are each a {host, port} or a {path}. */
export async function forward(from, to) {
  const options = { noDelay: true, allowHalfOpen: true };
  const relay = net.createServer(options, (client) => join(client, net.connect({ ...options, ...to })));
  await once(relay.listen(from), 'listening');
}
