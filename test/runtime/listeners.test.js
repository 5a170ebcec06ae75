import t from 'tap';
import { Listeners } from '../../src/runtime/listeners.ts';
import { openEngine } from '../../src/transport/select.ts';
import { FakeClock } from '../support/fake-clock.js';
import { freePort } from '../support/sockets.js';

if (process.platform !== 'linux') t.plan(0, 'sharing a listener needs the splice engine');

async function listenersFor(t, address, guard = (bind, open) => open()) {
  const logger = { info() {}, warn() {} };
  const { engine } = openEngine('splice', logger.warn);
  const listeners = new Listeners({
    engine,
    clock: new FakeClock(),
    logger,
    activated: [],
    guard,
    onOpened() {},
  });
  t.teardown(() => listeners.close().then(() => engine.close()));
  const handler = { accepted: (link) => link.reset(), dropped() {} };
  await listeners.configure([{ ...address, key: 'listen', handler }]);
  return { listeners, engine };
}

/** A successor on a wider address, whose predecessor listens again just before each of its first `wins` binds. */
async function race(t, wins) {
  const port = await freePort();
  const old = await listenersFor(t, { host: '127.0.0.1', port });
  await old.listeners.serve();
  const { listeners } = await listenersFor(t, { host: '0.0.0.0', port }, async (bind, open) => {
    if (wins-- > 0) await old.listeners.refresh();
    return open();
  });
  const copy = (socket) => ({ ...socket, fd: old.engine.handover.dup(socket.fd) });
  listeners.keepCopies(old, old.listeners.offeredTo([]).map(copy));
  return { listeners, port };
}

t.test('a successor gets a wider address though its predecessor listens again in between', async (t) => {
  const { listeners, port } = await race(t, 2);
  await listeners.serve();
  t.same(
    listeners.ports.map(({ address }) => address),
    [`0.0.0.0:${port}`],
  );
});

t.test('it gives up on a predecessor that always does', async (t) => {
  const { listeners } = await race(t, Infinity);
  await t.rejects(listeners.serve(), { code: 'EADDRINUSE' });
});
