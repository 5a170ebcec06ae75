import fc from 'fast-check';
import t from 'tap';
import { Sink } from '../../src/log/sink.ts';
import { Throttle } from '../../src/log/throttle.ts';
import { FakeClock } from '../support/fake-clock.js';

t.test(
  'through any short writes and failures, each line arrives whole and in order, or is counted',
  async (t) => {
    const steps = fc.array(fc.oneof(fc.nat(30), fc.constantFrom('ENOSPC', 'EPIPE', 'EAGAIN')), {
      maxLength: 15,
    });
    const property = fc.asyncProperty(steps, fc.boolean(), async (script, threaded) => {
      const chunks = [];
      let reported = 0;
      const write = (bytes) => {
        const step = script.shift() ?? Infinity;
        if (typeof step === 'string') throw Object.assign(new Error(step), { code: step });
        chunks.push(bytes.subarray(0, step));
        return chunks.at(-1).length;
      };
      const sink = new Sink(threaded ? async (bytes) => write(bytes) : write, (lost) => (reported += lost));
      let sent = 0;
      do {
        for (let i = 0; i < 3; i++) sink.write(`<é ${sent++}>\n`);
        await sink.drain();
      } while (script.length > 0);
      sink.write(`<é ${sent++}>\n`);
      await sink.drain();

      const lines = Buffer.concat(chunks).toString().trimEnd().split('\n');
      const numbers = lines.map((line) => Number(/^<é (\d+)>$/.exec(line)[1]));
      const ordered = numbers.every((n, index) => index === 0 || n > numbers[index - 1]);
      return ordered && lines.length + sink.lost === sent && reported === sink.lost;
    });
    await t.resolves(fc.assert(property, { seed: 7, numRuns: 100 }));
  },
);

t.test('a throttle passes each key once a period and says how many it held back', async (t) => {
  const clock = new FakeClock();
  const throttle = new Throttle(clock, 1000);
  t.strictSame(
    ['a', 'a', 'a', 'b'].map((key) => throttle.pass(key)),
    [0, undefined, undefined, 0],
  );
  clock.advance(1000);
  t.strictSame(
    ['a', 'a', 'b'].map((key) => throttle.pass(key)),
    [2, undefined, 0],
  );
  t.equal(clock.pending, 0);
});

t.test('a throttle forgets its oldest keys rather than grow', async (t) => {
  const throttle = new Throttle(new FakeClock(), 1000);
  for (let key = 0; key < 5000; key++) throttle.pass(String(key));
  t.equal(throttle.pass('4999'), undefined);
  t.equal(throttle.pass('0'), 0);
});
