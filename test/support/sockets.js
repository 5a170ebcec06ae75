import { once } from 'node:events';
import { readdirSync, readlinkSync } from 'node:fs';
import { get } from 'node:https';
import { connect, createServer } from 'node:net';
import { errorBehindEnd } from '../../src/transport/stream/sockets.ts';

export { freePort } from './ports.js';

/** A TCP server that closes, with its sockets, when the test ends. */
export async function serve(t, onSocket, { host = '127.0.0.1', port = 0 } = {}) {
  const sockets = new Set();
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    sockets.add(socket.on('error', () => {}).on('close', () => sockets.delete(socket)));
    onSocket(socket);
  });
  await once(server.listen(port, host), 'listening');
  const close = () => {
    for (const socket of sockets) socket.destroy();
    return new Promise((resolve) => server.close(resolve));
  };
  t.teardown(close);
  const bound = server.address().port;
  return {
    host,
    port: bound,
    address: `${host.includes(':') ? `[${host}]` : host}:${bound}`,
    sockets,
    close,
  };
}

export const echo = (socket) => socket.pipe(socket);

export async function dial(t, port, options) {
  const socket = connect({ host: '127.0.0.1', port, allowHalfOpen: true, noDelay: true, ...options });
  t.teardown(() => socket.destroy());
  await once(socket, 'connect');
  return socket.on('error', () => {});
}

/** Everything that arrives, and how it ends: `end` or `reset`. */
export function collect(socket) {
  const chunks = [];
  return new Promise((resolve) => {
    const finish = (how) => resolve({ how, bytes: Buffer.concat(chunks) });
    if (socket.errored) finish('reset');
    socket.on('data', (chunk) => chunks.push(chunk));
    socket.on('end', () => finish(errorBehindEnd(socket) ? 'reset' : 'end'));
    socket.on('error', () => finish('reset'));
  });
}

/** How a new connection ends, for one that may be reset before it is seen to connect. */
export async function fate(port, options) {
  const socket = connect({ host: '127.0.0.1', port, ...options });
  const { how } = await collect(socket);
  socket.destroy();
  return how;
}

export async function roundTrip(socket, text = 'ping') {
  socket.write(text);
  return String((await once(socket, 'data'))[0]);
}

/** The body of one request on a new TLS connection. */
export function ask(port, path = '/', host = '127.0.0.1') {
  return new Promise((resolve, reject) => {
    get({ host, port, path, agent: false, rejectUnauthorized: false }, (response) => {
      response.once('data', (body) => resolve(String(body)));
    }).on('error', reject);
  });
}

/** Opens a quiet watch on a stand-in master, and says which one it reached. */
export function watch(t, port) {
  return new Promise((resolve, reject) => {
    const options = { host: '127.0.0.1', port, path: '/watch', agent: false, rejectUnauthorized: false };
    const request = get(options, (response) => {
      const state = { open: true };
      response.on('error', () => {}).on('close', () => (state.open = false));
      response.once('data', (body) => resolve(Object.assign(state, { master: String(body).trim() })));
    }).on('error', reject);
    t.teardown(() => request.destroy());
  });
}

/** How many descriptors of a kind (`socket`, `pipe`, or any) a process holds. */
export function descriptors(kind = '', pid = 'self') {
  return readdirSync(`/proc/${pid}/fd`).filter((fd) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${fd}`).startsWith(kind);
    } catch {
      return false;
    }
  }).length;
}

let words = new Uint32Array(0);

/** Bytes that don't repeat, so that a lost, doubled or swapped stretch shows. They are shared: don't change them. */
export function pattern(size, seed = 1) {
  const needed = seed + Math.ceil(size / 4);
  if (words.length < needed) {
    words = new Uint32Array(needed * 2);
    for (let i = 0; i < words.length; i++) words[i] = Math.imul(i, 2654435761);
  }
  return Buffer.from(words.buffer, seed * 4, size);
}
