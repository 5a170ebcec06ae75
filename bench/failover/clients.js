// The clients, which run on the node. Times are Date.now(), the clock that processes share.
import { once } from 'node:events';
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Connection } from './connection.js';

const REQUEST_DEADLINE_MS = 5000;
const STORM_HANDSHAKE_MS = 10_000; // As in client-go.
const STORM_DEADLINE_MS = 30_000;
const WATCH_ATTEMPTS = 20;
const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';
const QUIET_WATCH = `${CONFIG_MAPS}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dnone`;
const READ_FROM_ETCD = '/api/v1/namespaces/default';

const lag = monitorEventLoopDelay();
let token;
let watches = [];
let requests = [];
let writes = [];
let ticker;

export function useToken(value) {
  token = value;
}

async function request(address, deadlineMs, handshakeMs = deadlineMs) {
  const record = { startedAt: Date.now(), ok: false };
  const connection = new Connection(address, token);
  const timers = [
    setTimeout(() => connection.connected || connection.close('no handshake in time'), handshakeMs),
    setTimeout(() => connection.close('no answer in time'), deadlineMs),
  ];
  try {
    record.master = await connection.master();
    await connection.get(READ_FROM_ETCD);
    record.ok = true;
  } catch (error) {
    record.error = error.code ?? error.message;
  }
  timers.forEach(clearTimeout);
  connection.close();
  return { ...record, ms: Date.now() - record.startedAt };
}

export const requestOnce = (address) => request(address, REQUEST_DEADLINE_MS);

/** Opens watches through `addresses`, in turn, until each of `masters` holds `each`, or it gives up. */
export async function openWatches({ name, addresses }, masters, each) {
  const wanted = new Map(masters.map((master) => [master, each]));
  const surplus = [];
  for (let i = 0; i < WATCH_ATTEMPTS * each && [...wanted.values()].some(Boolean); i++) {
    const connection = new Connection(addresses[i % addresses.length], token);
    const timer = setTimeout(() => connection.close('no answer in time'), REQUEST_DEADLINE_MS);
    const master = await connection.master().catch(() => undefined);
    if (wanted.get(master) > 0) {
      const { stream, answer } = connection.begin('GET', QUIET_WATCH);
      // What counts is when the connection ends.
      await Promise.race([once(stream, 'response'), answer]).catch(() => {});
      wanted.set(master, wanted.get(master) - 1);
      watches.push({ name, master, connection });
    } else {
      // Held for now, or a least-connections balancer would choose the same master again.
      surplus.push(connection);
    }
    clearTimeout(timer);
  }
  for (const connection of surplus) connection.close();
}

/** Makes `perSecond` new connections a second to each target, whatever becomes of earlier ones. */
export function startRequests(targets, perSecond) {
  const began = performance.now();
  const gapMs = 1000 / perSecond / targets.length;
  let sent = 0;
  lag.reset();
  lag.enable();
  ticker = setInterval(() => {
    for (; sent < (performance.now() - began) / gapMs; sent++) {
      const { name, addresses } = targets[sent % targets.length];
      const address = addresses[Math.floor(sent / targets.length) % addresses.length];
      requests.push(requestOnce(address).then((record) => ({ name, ...record })));
    }
  }, gapMs);
}

/** On each watch's connection to `master`, begins a write whose body is complete only after `ms`. */
export function startSlowWrites(master, ms) {
  for (const { name, connection } of watches.filter((watch) => watch.master === master)) {
    const { stream, answer } = connection.begin('POST', CONFIG_MAPS);
    stream.write('{"metadata":');
    void sleep(ms).then(() => stream.end('{"generateName":"slow-"}}'));
    const timer = setTimeout(() => stream.destroy(), ms + REQUEST_DEADLINE_MS);
    const outcome = answer
      .then(
        () => true,
        () => false,
      )
      .finally(() => clearTimeout(timer));
    writes.push(outcome.then((ok) => ({ name, ok })));
  }
}

export function storm(addresses, clients) {
  const client = (_, i) => request(addresses[i % addresses.length], STORM_DEADLINE_MS, STORM_HANDSHAKE_MS);
  return Promise.all(Array.from({ length: clients }, client));
}

/** Waits for what is under way, closes everything and returns all records. */
export async function finish() {
  clearInterval(ticker);
  lag.disable();
  const records = {
    lagMs: lag.max / 1e6,
    requests: await Promise.all(requests),
    writes: await Promise.all(writes),
    watches: watches.map(({ name, master, connection }) => ({ name, master, closedAt: connection.closedAt })),
  };
  for (const { connection } of watches) connection.close();
  [watches, requests, writes] = [[], [], []];
  return records;
}
