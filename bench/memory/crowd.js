// A crowd of clients that list, and their master, to be loaded on hosts with `loadOn`. A client sends
// "OFFSET SIZE", and checks every byte of the answer against a pattern that starts at that offset.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { KIB, MIB } from '../lib/format.js';
import { sum } from '../lib/stats.js';

const LIST_BYTES = [5 * MIB, 50 * MIB];
const TICK_MS = 50;
const CHUNK_BYTES = 128 * KIB;
/** A prime, so that a lost or repeated buffer of any usual size shifts the pattern. */
const PERIOD = 1_000_003;
const pattern = Buffer.alloc(PERIOD + CHUNK_BYTES).map(
  (_, i) => Math.imul((i % PERIOD) ** 2 % PERIOD, 2654435761) >>> 24,
);
const patternAt = (offset, size) => pattern.subarray(offset % PERIOD).subarray(0, size);
const scratch = Buffer.alloc(CHUNK_BYTES);

/** The `i`th of a sequence that covers a range evenly, and is the same for every subject. */
const spread = ([least, most], i) => least + (most - least) * ((i * Math.SQRT2) % 1);

function send(socket, offset, end) {
  for (let at = offset; at < end; at += CHUNK_BYTES) {
    const flushed = socket.write(patternAt(at, Math.min(CHUNK_BYTES, end - at)));
    if (!flushed) return void socket.once('drain', () => send(socket, at + CHUNK_BYTES, end));
  }
}

/** Plays a master, and resolves with its port. */
export async function serve(host) {
  const server = createServer({ noDelay: true }, (socket) => {
    socket.on('error', () => {});
    socket.on('data', (line) => {
      const [offset, size] = String(line).split(' ').map(Number);
      send(socket, offset, offset + size);
    });
  });
  await once(server.listen({ host, port: 0, backlog: 4096 }), 'listening');
  return server.address().port;
}

/** Lists again and again on one connection, and reads only as far as it has been allowed to. */
class Reader {
  bytes = 0;
  longestWaitMs = 0;
  cut = false;
  corrupt = false;
  #socket;
  #lists;
  #offset;
  #left = 0;
  #allowed = 0;
  #waitingSince;
  #onAllowedRead;

  constructor(address, i, lists = true) {
    this.#lists = lists;
    this.#offset = Math.floor(spread([0, PERIOD], i));
    const onread = { buffer: scratch, callback: (size) => this.#received(size) };
    this.#socket = connect({ ...address, noDelay: true, onread });
    this.#socket.on('error', () => {}).on('close', () => (this.cut = true));
    // The first answer is small, as in a TLS handshake.
    this.#ask(KIB);
  }

  /** Unused allowance doesn't add up: a reader that was kept waiting can't catch up afterwards. */
  allow(bytes, onRead) {
    this.#allowed = Math.min(this.#allowed, 0) + bytes;
    this.#onAllowedRead = onRead;
    if (this.#allowed <= 0) return;
    this.#waitingSince ??= performance.now();
    this.#socket.resume();
  }

  noteWait() {
    if (this.#waitingSince === undefined || this.cut) return;
    this.longestWaitMs = Math.max(this.longestWaitMs, performance.now() - this.#waitingSince);
  }

  #ask(size) {
    this.#left = size;
    this.#socket.write(`${this.#offset} ${size}`);
  }

  #received(size) {
    this.corrupt ||= !patternAt(this.#offset, size).equals(scratch.subarray(0, size));
    this.noteWait();
    this.bytes += size;
    this.#offset += size;
    this.#allowed -= size;
    this.#left -= size;
    if (this.#left === 0 && this.#lists) this.#ask(Math.floor(spread(LIST_BYTES, this.#offset)));
    this.#waitingSince = this.#allowed > 0 ? performance.now() : undefined;
    if (this.#allowed > 0) return;
    this.#socket.pause();
    this.#onAllowedRead?.();
  }
}

let readers = [];

/** Opens connections that stay idle after their first answer. */
export async function watch(address, { count }) {
  while (readers.length < count) {
    const batch = Array.from(
      { length: Math.min(100, count - readers.length) },
      () => new Reader(address, 0, false),
    );
    await Promise.all(batch.map((reader) => new Promise((resolve) => reader.allow(KIB, resolve))));
    readers.push(...batch);
  }
}

/** All connect at once. Each reads at its own steady pace, from the range `bytesPerSecond`. */
export function readSteadily(address, { count, bytesPerSecond }) {
  readers = Array.from({ length: count }, (_, i) => new Reader(address, i));
  let last = performance.now();
  setInterval(() => {
    const seconds = (performance.now() - last) / 1000;
    last = performance.now();
    readers.forEach((reader, i) => reader.allow(spread(bytesPerSecond, i) * seconds));
  }, TICK_MS);
}

/** All connect at once. Each reads `bytes` at full speed, pauses for a time in the range `pauseMs`, and so on. */
export function readAndPause(address, { count, bytes, pauseMs }) {
  readers = Array.from({ length: count }, (_, i) => new Reader(address, i));
  readers.forEach(async (reader, i) => {
    for (let turn = i; ; turn += count) {
      await new Promise((resolve) => reader.allow(bytes, resolve));
      await sleep(spread(pauseMs, turn));
    }
  });
}

export function tally() {
  for (const reader of readers) reader.noteWait();
  return {
    bytes: sum(readers.map(({ bytes }) => bytes)),
    leastBytes: Math.min(...readers.map(({ bytes }) => bytes)),
    longestWaitMs: Math.max(...readers.map(({ longestWaitMs }) => longestWaitMs)),
    cut: readers.filter(({ cut }) => cut).length,
    corrupt: readers.filter(({ corrupt }) => corrupt).length,
  };
}
