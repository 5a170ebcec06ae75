// HTTP/2 clients that list, watch and write at once, on the node.
import { setTimeout as sleep } from 'node:timers/promises';
import { Connection } from '../failover/connection.js';

const CONFIG_MAPS = '/api/v1/namespaces/default/configmaps';
const LISTED = { objects: 50, bytesEach: 20_000 };
const WATCHES = 10;
/** Pauses that leave the apiserver below saturation on two cores, so that its own queue doesn't drown the proxy. */
const GAPS_MS = { get: 10, write: 40, list: 200 };

let token;

const object = (name, text) => JSON.stringify({ metadata: { name }, data: { text } });

function send(connection, method, path, body) {
  const { stream, answer } = connection.begin(method, path);
  stream.end(body);
  return answer;
}

export async function prepare(bearerToken, address) {
  token = bearerToken;
  const connection = new Connection(address, token);
  const create = (name, text) => send(connection, 'POST', CONFIG_MAPS, object(name, text));
  await create('written', '');
  for (let i = 0; i < LISTED.objects; i++) await create(`listed-${i}`, 'x'.repeat(LISTED.bytesEach));
  connection.close();
}

/** Gives the times in milliseconds, by kind. An `event` is timed from the start of its write. */
export async function work(address, ms) {
  const times = { get: [], write: [], list: [], event: [] };
  const connections = Array.from({ length: WATCHES + 3 }, () => new Connection(address, token));
  await Promise.all(connections.map((connection) => connection.master()));
  const began = performance.now();
  const [getter, writer, lister, ...watchers] = connections;
  for (const watcher of watchers) {
    const { stream, answer } = watcher.begin(
      'GET',
      `${CONFIG_MAPS}?watch=1&resourceVersion=0&fieldSelector=metadata.name%3Dwritten`,
    );
    answer.catch(() => {}); // It ends with its connection.
    stream.on('data', (chunk) => {
      for (const [, at] of String(chunk).matchAll(/"text":"([\d.]+)"/g))
        if (Number(at) > began) times.event.push(performance.now() - Number(at));
    });
  }
  const steps = {
    get: () => getter.get('/api/v1/namespaces/default?resourceVersion=0'),
    write: () => send(writer, 'PUT', `${CONFIG_MAPS}/written`, object('written', String(performance.now()))),
    list: () => lister.get(`${CONFIG_MAPS}?resourceVersion=0`),
  };
  async function loop([kind, step]) {
    for (; performance.now() - began < ms; await sleep(GAPS_MS[kind])) {
      const at = performance.now();
      await step();
      times[kind].push(performance.now() - at);
    }
  }
  await Promise.all(Object.entries(steps).map(loop));
  for (const connection of connections) connection.close();
  return times;
}
