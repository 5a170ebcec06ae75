import fc from 'fast-check';
import t from 'tap';
import { connect } from 'node:tls';
import { once } from 'node:events';
import { classifyFlight } from '../../src/proxy/client-hello.ts';
import { serve } from '../support/sockets.js';

let captured;
const server = await serve(t, (socket) => (captured = once(socket, 'data').finally(() => socket.destroy())));
await once(connect(server), 'error');
const [hello] = await captured;

/** The same handshake message, in records cut at `cuts`. */
function inRecords(cuts) {
  const message = hello.subarray(5);
  const edges = [0, ...cuts.toSorted((a, b) => a - b), message.length];
  const records = edges.slice(1).map((end, i) => message.subarray(edges[i], end));
  return Buffer.concat(
    records.flatMap((body) => [Buffer.from([0x16, 3, 1, body.length >> 8, body.length]), body]),
  );
}
const cuts = fc.uniqueArray(
  fc.oneof(fc.integer({ min: 1, max: 5 }), fc.integer({ min: 1, max: hello.length - 6 })),
  { maxLength: 4 },
);
const holds = (t, property) => t.doesNotThrow(() => fc.assert(property, { seed: 16, numRuns: 300 }));

t.test(
  'a real ClientHello is recognised however it is cut into records, and so is its beginning',
  async (t) => {
    holds(
      t,
      fc.property(cuts, fc.nat(), (at, n) => {
        const bytes = inRecords(at);
        return (
          classifyFlight(bytes) === 'hello' &&
          classifyFlight(bytes.subarray(0, 1 + (n % (bytes.length - 1)))) === 'partial'
        );
      }),
    );
  },
);

t.test('any byte after it makes it something else', async (t) => {
  holds(
    t,
    fc.property(
      cuts,
      fc.uint8Array({ minLength: 1 }),
      (at, more) => classifyFlight(Buffer.concat([inRecords(at), more])) === 'other',
    ),
  );
  t.equal(classifyFlight(Buffer.concat([hello, hello])), 'other');
});

t.test('other protocols and other handshake messages are not taken for one', async (t) => {
  t.equal(classifyFlight(Buffer.from('G')), 'other');
  t.equal(classifyFlight(Buffer.from([0x16, 3, 3, 0, 4, 2, 0, 0, 0])), 'other');
  t.equal(classifyFlight(Buffer.from([0x16, 3, 3, 0, 0])), 'other');
  t.equal(classifyFlight(undefined), 'other');
  t.equal(classifyFlight(Buffer.alloc(0)), 'empty');
});
