import { SpliceEngine } from '../../src/transport/splice/engine.ts';
import { TUNING } from '../../src/transport/splice/addon.ts';
import { StreamEngine } from '../../src/transport/stream/engine.ts';
import { createMeter } from '../../src/model/meter.ts';
import { dial, pattern, serve } from '../support/sockets.js';
import { sleep, until } from '../support/wait.js';

export const ENGINES = {
  stream: () => new StreamEngine(),
  ...(process.platform === 'linux' && {
    splice: () => new SpliceEngine(),
    'splice with no pipe free': () => new SpliceEngine(undefined, { ...TUNING, pipes: 0 }),
    'splice with one small pipe': () =>
      new SpliceEngine(undefined, {
        ...TUNING,
        pipes: 1,
        pipeBytes: 4096,
        leastPipeBytes: 4096,
        pipeWaitMs: 0,
      }),
  }),
};

/**
 * An engine in front of one server, under the least policy that relays. `overrides` replaces the
 * answer to an event. Each link's events are recorded in `links[n].events`.
 */
export async function rig(t, open, overrides = {}) {
  const engine = open();
  const meter = createMeter();
  const links = [];
  const arrivals = [];
  const origin = await serve(t, (socket) => arrivals.push(socket));

  const policy = {
    accepted: (link) => link.dial(origin, meter),
    lost: (link, code) => (code === 'EOF' ? link.commit() : link.reset()),
    finished: (link, _side, events) =>
      events.filter((event) => event.startsWith('finished')).length === 2 && link.close(),
    broke: (link) => link.reset(),
    shed: (link) => link.reset(),
    ...overrides,
  };
  function own(link, events = []) {
    links.push({ link, events });
    const handler = (name) => (detail) => {
      events.push(detail ? `${name} ${detail}` : name);
      policy[name]?.(link, detail, events);
    };
    const names = ['connected', 'answered', 'lost', 'finished', 'broke', 'shed'];
    return Object.fromEntries(names.map((name) => [name, handler(name)]));
  }
  const acceptor = {
    dropped() {},
    accepted(link) {
      const owner = own(link);
      policy.accepted(link, origin, meter);
      return owner;
    },
  };
  const listener = await engine.listen({ host: '127.0.0.1', port: 0 }, false, acceptor);
  t.teardown(() => {
    listener.close();
    for (const { link } of links) link.reset();
    engine.close();
  });

  const nextServer = () => until(() => arrivals.shift());
  async function pair() {
    const client = await dial(t, listener.port);
    const server = await nextServer();
    await until(() => links.at(-1).events.includes('connected'));
    return { client, server, ...links.at(-1) };
  }
  return { engine, meter, links, origin, listener, acceptor, port: listener.port, nextServer, pair, own };
}

/** Resolves with `read()` once that has stopped changing. */
export async function settled(read) {
  for (let last; ; await sleep(200)) {
    if (read() === last) return last;
    last = read();
  }
}

/** Writes until the socket closes. */
export function flood(socket) {
  const block = pattern(256 * 1024);
  const more = (error) => error || socket.write(block, (error) => setImmediate(more, error));
  more();
}
