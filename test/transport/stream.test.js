import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { RECEIVED } from '../../src/model/meter.ts';
import { ENGINES, flood, rig, settled } from './rig.js';

const MIB = 1024 * 1024;
const skip = process.platform !== 'linux' && "only Linux lists its sockets' queues";

await t.test(
  'a download that is held back stays measured while bytes wait to be read',
  { skip },
  async (t) => {
    const { pair, meter, engine } = await rig(t, ENGINES.stream);
    engine.limit(16 * 1024);
    const { client, server } = await pair();
    client.resume();
    flood(server);
    await settled(() => meter[RECEIVED] || NaN);
    const [first, second] = [engine.measure(1), engine.measure(1)].map(([flow]) => flow?.bytes);
    t.ok(first > 0 && second >= first, `${first}, then ${second} bytes are held`);
  },
);

await t.test("bytes that wait for one client aren't overwritten by another's", async (t) => {
  const { pair, meter, engine } = await rig(t, ENGINES.stream);
  // Under this limit a download gets no buffer of its own.
  engine.limit(4 * MIB);
  const [paused, moving] = [await pair(), await pair()];
  const sent = Buffer.alloc(24 * MIB, 'a');
  paused.server.end(sent);
  await settled(() => meter[RECEIVED] || NaN);
  moving.server.end(Buffer.alloc(MIB, 'b'));
  await buffer(moving.client);
  t.ok((await buffer(paused.client)).equals(sent));
});
