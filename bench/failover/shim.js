// Stands before a real apiserver and breaks only its /readyz, which the apiserver has no switch for.
// Clients speak HTTP/2 and are relayed to it; probes speak HTTP/1.1 and are answered here.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import tls from 'node:tls';
import { TLS_OPTIONS } from './connection.js';

let readyz = 'ok';

/** 'ok', 'fails' or 'hangs'. */
export function setReadyz(behaviour) {
  readyz = behaviour;
}

function answerProbe(request, response) {
  if (!request.url.startsWith('/readyz') || readyz === 'ok') response.end('ok');
  else if (readyz === 'fails') response.writeHead(500).end('[-]informer-sync failed: reason withheld\n');
}

/** Resolves with its port. */
export async function listen({ ip, port, pki }) {
  const probes = http.createServer(answerProbe);
  const upstream = { ...TLS_OPTIONS, ALPNProtocols: ['h2'] };
  const server = tls.createServer({
    cert: readFileSync(pki.server.cert),
    key: readFileSync(pki.server.key),
    ALPNProtocols: ['h2', 'http/1.1'],
    noDelay: true,
  });
  server.on('secureConnection', (client) => {
    if (client.alpnProtocol !== 'h2') return probes.emit('connection', client);
    const apiserver = tls.connect(port, ip, upstream).setNoDelay();
    client.on('error', () => apiserver.destroy()).pipe(apiserver);
    apiserver.on('error', () => client.destroy()).pipe(client);
  });
  await once(server.listen(0, ip), 'listening');
  return server.address().port;
}
