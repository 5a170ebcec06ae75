// The clients, which run on the node. Times are Date.now(), the clock that processes share.
import { once } from 'node:events';
import http from 'node:http';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Connection } from './connection.js';

export { verifyWith } from './connection.js';

const HANDSHAKE_MS = 10_000; // As in client-go.
const ANSWER_MS = 5000;
const STORM_ANSWER_MS = 20_000;
const ATTEMPTS_EACH = 20;
const EVENT_GAP_MS = 500;
const STATUS_GAP_MS = 200;
const WRITE_MS = 300;
const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';
const WATCH = `${CONFIG_MAPS}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dwatched`;
const READ_FROM_ETCD = '/api/v1/namespaces/default';

const lag = monitorEventLoopDelay();
let token;
let eventSource;
let running = true;
let [watches, requests, writes, statuses, loops] = [[], [], [], [], []];

const watched = () => JSON.stringify({ metadata: { name: 'watched' }, data: { at: String(Date.now()) } });

/** The object that the watches follow is made and changed through the master at `address`. */
export async function prepare(bearerToken, address) {
  [token, eventSource] = [bearerToken, address];
  const connection = new Connection(address, token);
  const { stream, answer } = connection.begin('POST', CONFIG_MAPS);
  stream.end(watched());
  await answer;
  connection.close();
}

export async function request(address, answerMs = ANSWER_MS) {
  const record = { startedAt: Date.now(), ok: false };
  const connection = new Connection(address, token);
  let timer = setTimeout(() => connection.close('no handshake in time'), HANDSHAKE_MS);
  connection.onHandshake(() => {
    clearTimeout(timer);
    timer = setTimeout(() => connection.close('no answer in time'), answerMs);
  });
  try {
    record.master = await connection.master();
    await connection.get(READ_FROM_ETCD);
    record.ok = true;
  } catch (error) {
    record.error = (error.cause ?? error).message;
  }
  clearTimeout(timer);
  connection.close();
  return { ...record, ms: Date.now() - record.startedAt };
}

/** Connects through `addresses`, in turn, until it has `each` to every one of `masters`, or gives up. */
async function connectTo(addresses, masters, each) {
  const wanted = new Map(masters.map((master) => [master, each]));
  const [found, surplus] = [[], []];
  for (let i = 0; i < ATTEMPTS_EACH * each && found.length < masters.length * each; i++) {
    const connection = new Connection(addresses[i % addresses.length], token);
    const timer = setTimeout(() => connection.close('no answer in time'), ANSWER_MS);
    const master = await connection.master().catch(() => undefined);
    clearTimeout(timer);
    // A surplus one is held for now, or a least-connections balancer would choose the same master again.
    (wanted.get(master) > 0 ? found : surplus).push({ master, connection });
    wanted.set(master, wanted.get(master) - 1);
  }
  for (const { connection } of surplus) connection.close();
  return found;
}

export async function openWatches({ name, addresses }, masters, each) {
  async function watch({ master, connection }) {
    const { stream, answer } = connection.begin('GET', WATCH);
    // What counts is when the connection ends.
    await Promise.race([once(stream, 'response'), answer]).catch(() => {});
    watches.push({ name, master, connection });
  }
  await Promise.all((await connectTo(addresses, masters, each)).map(watch));
}

/** Runs `step` until `finish`, with `gapMs()` after each. */
function repeat(gapMs, step) {
  async function loop() {
    for (; running; await sleep(gapMs())) await step();
  }
  loops.push(loop());
}

function startEvents() {
  const connection = new Connection(eventSource, token);
  function change() {
    const { stream, answer } = connection.begin('PUT', `${CONFIG_MAPS}/watched`);
    answer.catch(() => {}); // In one row, no master has etcd.
    stream.end(watched());
  }
  repeat(() => EVENT_GAP_MS, change);
  loops.push(loops.at(-1).then(() => connection.close()));
}

function followStatus({ name, adminPort }) {
  async function read() {
    const [response] = await once(http.get(`http://127.0.0.1:${adminPort}/status`), 'response');
    const backends = (await json(response)).backends.map(({ state, reason }) => ({ state, reason }));
    statuses.push({ name, startedAt: Date.now(), backends });
  }
  repeat(() => STATUS_GAP_MS, read);
}

/** Makes `perSecond` new connections a second to each target, whatever becomes of earlier ones. */
export function startRequests(targets, perSecond) {
  const began = performance.now();
  const gapMs = 1000 / perSecond / targets.length;
  let sent = 0;
  function sendDue() {
    for (; sent < (performance.now() - began) / gapMs; sent++) {
      const { name, addresses } = targets[sent % targets.length];
      const address = addresses[Math.floor(sent / targets.length) % addresses.length];
      requests.push(request(address).then((record) => ({ name, ...record })));
    }
  }
  lag.reset();
  lag.enable();
  repeat(() => gapMs, sendDue);
  startEvents();
  targets.filter(({ adminPort }) => adminPort).forEach(followStatus);
}

/** A write whose body is complete only after `ms`. */
function write(name, connection, ms) {
  const { stream, answer } = connection.begin('POST', `${CONFIG_MAPS}?dryRun=All`);
  stream.write('{"metadata":');
  void sleep(ms).then(() => stream.end('{"name":"written"}}'));
  const timer = setTimeout(() => stream.destroy(), ms + ANSWER_MS);
  const outcome = answer.then(
    () => ({ ok: true }),
    (error) => ({ ok: false, error: error.code ?? error.message, closedAt: Date.now() }),
  );
  writes.push(outcome.finally(() => clearTimeout(timer)).then((record) => ({ name, ...record })));
  return outcome;
}

/** Begins one such write on each watch's connection to `master`. */
export function startSlowWrites(master, ms) {
  for (const watch of watches) if (watch.master === master) void write(watch.name, watch.connection, ms);
}

/** Keeps `count` connections to `master`. Each writes, about a second apart, until its connection ends. */
export async function startWriters({ name, addresses }, master, count) {
  for (const { connection } of await connectTo(addresses, [master], count)) {
    repeat(
      () => 500 + Math.random() * 1000,
      () => connection.usable && write(name, connection, WRITE_MS),
    );
    loops.push(loops.at(-1).then(() => connection.close()));
  }
}

export function storm(addresses, clients) {
  const client = (_, i) => request(addresses[i % addresses.length], STORM_ANSWER_MS);
  return Promise.all(Array.from({ length: clients }, client));
}

/** Waits for what is under way, closes everything and returns all records. */
export async function finish() {
  running = false;
  lag.disable();
  const watchEnds = watches.map(({ name, master, connection }) => ({
    name,
    master,
    closedAt: connection.closedAt,
  }));
  await Promise.all(loops);
  const records = {
    lagMs: lag.max / 1e6,
    requests: await Promise.all(requests),
    writes: await Promise.all(writes),
    watches: watchEnds,
    statuses,
  };
  for (const { connection } of watches) connection.close();
  [watches, requests, writes, statuses, loops, running] = [[], [], [], [], [], true];
  return records;
}
