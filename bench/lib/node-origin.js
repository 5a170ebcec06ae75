// The origin where nginx isn't installed.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { pipeline } from 'node:stream';
import { MIB } from './format.js';

const { ports, tls } = JSON.parse(process.argv[2]);
const block = Buffer.alloc(MIB, 'x');

function* blocks(size) {
  for (let left = size; left > 0; left -= block.length) yield block.subarray(0, left);
}

function answer(request, response) {
  const size = Number(request.url.slice(1));
  if (!size) response.end('ok');
  else if (size <= block.length) response.end(block.subarray(0, size));
  else pipeline(blocks(size), response.setHeader('content-length', size), () => {});
}

for (const port of ports) {
  const server = tls
    ? https.createServer({ cert: readFileSync(tls.cert), key: readFileSync(tls.key) }, answer)
    : http.createServer(answer);
  server.keepAliveTimeout = 0;
  server.listen({ port, host: '127.0.0.1', backlog: 4096 });
}
