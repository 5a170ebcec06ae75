import t from 'tap';
import { RECEIVED } from '../../src/model/meter.ts';
import { ENGINES, flood, rig, settled } from './rig.js';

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
