// Three TLS stand-ins for apiservers, and clients for them.
import { once } from 'node:events';
import { join } from 'node:path';
import { connect, createSecureContext } from 'node:tls';
import { run } from '../../test/e2e/lab/run.js';
import { startOrigin } from './origin.js';
import { kill } from './place.js';

const CLIENT_DEADLINE_MS = 30_000;
const secureContext = createSecureContext();
// Without these, a request is so short that apilb takes it for an abandoned handshake and checks the certificate again.
const HEADERS = 'Host: master\r\nUser-Agent: bench/v1 (linux/amd64)\r\nAccept: application/json, */*\r\n';

export async function startStandIns(place) {
  const tls = { cert: join(place.dir, 'master.crt'), key: join(place.dir, 'master.key') };
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=master'.split(' ');
  await run('openssl', [...request, '-out', tls.cert, '-keyout', tls.key]);
  const masters = [];
  while (masters.length < 3) {
    const port = await place.freePort();
    let child = await startOrigin(place, { ports: [port], tls });
    masters.push({
      address: `127.0.0.1:${port}`,
      signal: (signal) => child.kill(signal),
      stop: () => kill(child),
      start: async () => (child = await startOrigin(place, { ports: [port], tls })),
    });
  }
  return masters;
}

/** Opens a TLS connection and asks for `/size`. Resolves with the socket, paused, after `wanted` bytes. */
export async function download(port, size, wanted = size) {
  const socket = connect({ port, host: '127.0.0.1', secureContext, rejectUnauthorized: false });
  const timer = setTimeout(() => socket.destroy(new Error('no answer in time')), CLIENT_DEADLINE_MS);
  try {
    await once(socket.setNoDelay(), 'secureConnect');
    socket.write(`GET /${size} HTTP/1.1\r\n${HEADERS}\r\n`);
    return await new Promise((resolve, reject) => {
      socket.on('error', reject).on('close', () => reject(new Error('closed before the whole answer')));
      let bytes;
      socket.on('data', function count(chunk) {
        bytes = (bytes ?? -(chunk.indexOf('\r\n\r\n') + 4)) + chunk.length;
        if (bytes >= wanted) resolve(socket.off('data', count).pause());
      });
    });
  } finally {
    clearTimeout(timer);
  }
}

/** Runs `job` in `width` loops while `more()` holds, and counts the outcomes. */
export async function repeat(width, more, job) {
  const counts = { done: 0, failed: 0 };
  async function loop() {
    while (more()) {
      await job().then(
        () => counts.done++,
        () => counts.failed++,
      );
    }
  }
  await Promise.all(Array.from({ length: width }, loop));
  return counts;
}

export const atMost = (count) => () => count-- > 0;

export function during(seconds) {
  const end = performance.now() + seconds * 1000;
  return () => performance.now() < end;
}
