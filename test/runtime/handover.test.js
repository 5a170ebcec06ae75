// Orders of messages, and peers, that real processes can't be made to show on demand.
import { writeFileSync } from 'node:fs';
import t from 'tap';
import { Giver } from '../../src/runtime/handover/giver.ts';
import { Rendezvous } from '../../src/runtime/handover/rendezvous.ts';
import { Taker } from '../../src/runtime/handover/taker.ts';
import { World } from '../support/world.js';

if (process.platform !== 'linux') t.plan(0, 'takeover needs the splice engine');

/** Stands in for the engine. A frozen link is the link itself. */
const handover = {
  freeze: (link) => ({ state: link, fds: [] }),
  adopt: ({ state }) => state,
  thaw: (link, events) => (link.events = events),
  forget() {},
};

function recordingChannel() {
  const sent = [];
  return { sent, send: async (message) => sent.push(message) > 0 };
}

/** An old process with one connection, whose first offer was called off before it made a second. */
async function offeredTwice() {
  const old = new World().run(100);
  old.watches(1);
  const [giver, channel] = [new Giver(handover, { named: () => old }), recordingChannel()];
  const first = giver.give(channel, 'default');
  giver.callOff();
  await first;
  const moved = giver.give(channel, 'default');
  return { old, giver, channel, moved, offers: channel.sent.filter(({ type }) => type === 'offer') };
}

t.test('a late accept of a batch that was called off moves no other batch', async (t) => {
  const { old, giver, channel, moved, offers } = await offeredTwice();
  giver.hear(channel, { type: 'accept', batch: offers[0].batch });
  giver.hear(channel, { type: 'decline', batch: offers[1].batch });
  t.same([await moved, old.proxy.connections], [0, 1]);
});

t.test('a batch is resumed at its own commit, and outlives the abort of another', async (t) => {
  const { old, offers } = await offeredTwice();
  const next = new World({}, 2, { beside: old });
  const [taker, channel] = [new Taker(handover, { named: () => next }), recordingChannel()];
  taker.answer(channel, offers[1], [], true);
  taker.hear(channel, { type: 'abort', batch: offers[0].batch });
  t.equal(next.proxy.connections, 0);
  taker.hear(channel, { type: 'commit', batch: offers[1].batch });
  t.equal(next.proxy.connections, 1);
});

t.test("another user's process is not taken for a peer", async (t) => {
  let onConnection, settle;
  function serve(path, handler) {
    writeFileSync(path, '');
    onConnection = handler;
    return { close() {} };
  }
  const rendezvous = await Rendezvous.open({ serve }, `${t.testdir()}/takeover`, 'a', () => settle('met'));
  const outcome = (uid) =>
    new Promise((resolve) => {
      settle = resolve;
      onConnection({ peer: { uid }, close: () => resolve('closed') });
    });
  const own = process.geteuid();
  t.same([await outcome(own), await outcome(0), await outcome(own + 1)], ['met', 'met', 'closed']);
  await rendezvous.remove();
});
