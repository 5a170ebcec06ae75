// node-downloads.js COUNT CA CERT KEY: starts COUNT downloads through the balancer and stalls each one
// midway. Prints "stalled" when all are, and holds them until its input ends. It fails if one is cut.
import { readFileSync } from 'node:fs';
import { connect, createSecureContext } from 'node:tls';

/** Read at full speed first, so that the kernel has grown its buffers as for a real download. */
const READ_BYTES = 2 * 1024 * 1024;
const AT_ONCE = 10;
/** The apiserver's largest ready-made answer, of a few megabytes, many times over. */
const REQUESTS = 'GET /openapi/v2 HTTP/1.1\r\nHost: api.infra.local\r\n\r\n'.repeat(20);

const [count, ...files] = process.argv.slice(2);
const [ca, cert, key] = files.map((file) => readFileSync(file));
const secureContext = createSecureContext({ ca, cert, key });

function stall() {
  const socket = connect({ host: '127.0.0.1', port: 6444, servername: 'api.infra.local', secureContext });
  socket.write(REQUESTS);
  return new Promise((resolve, reject) => {
    socket.on('error', reject);
    socket.on('end', () => reject(new Error('a download ended early')));
    socket.on('data', () => {
      if (socket.bytesRead >= READ_BYTES) resolve(socket.pause());
    });
  });
}

const sockets = [];
while (sockets.length < Number(count)) {
  const length = Math.min(AT_ONCE, Number(count) - sockets.length);
  sockets.push(...(await Promise.all(Array.from({ length }, stall))));
}
console.log('stalled');
process.stdin.resume().on('end', () => sockets.forEach((socket) => socket.destroy()));
