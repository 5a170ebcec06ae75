import { isIP } from 'node:net';
import fc from 'fast-check';
import t from 'tap';
import { canonicalIp } from '../../src/base/endpoint.ts';
import { HeaderReader } from '../../src/proxy/header-reader.ts';
import { MAX_HEADER_BYTES, parseHeader } from '../../src/proxy/proxy-header.ts';
import { FakeClock } from '../support/fake-clock.js';
import { LOCAL, v1, v2, v2Frame } from '../support/proxy-header.js';

const holds = (t, property) => t.doesNotThrow(() => fc.assert(property, { seed: 26, numRuns: 500 }));
const bytes = (maxLength) => fc.uint8Array({ maxLength }).map((each) => Buffer.from(each));
const headers = fc
  .record({
    host: fc.oneof(fc.ipV4(), fc.ipV6()).map(canonicalIp),
    port: fc.nat(65_535),
    extensions: fc.option(bytes(300)),
  })
  .map(({ host, port, extensions }) => ({
    client: { host, port },
    header: extensions ? v2(host, port, extensions) : v1(host, port),
  }));

t.test('a header gives its client and its size, whatever follows', async (t) => {
  holds(
    t,
    fc.property(headers, bytes(200), ({ client, header }, rest) => {
      const read = parseHeader(Buffer.concat([header, rest]));
      return (
        read.size === header.length && read.client.host === client.host && read.client.port === client.port
      );
    }),
  );
});

t.test('every beginning of a header is waited on', async (t) => {
  holds(
    t,
    fc.property(headers, ({ header }) =>
      [...header.keys()].every((size) => parseHeader(header.subarray(0, size)).type === 'partial'),
    ),
  );
});

t.test(
  'a damaged header gives a real address or none, and its verdict never changes as more arrives',
  async (t) => {
    const edits = fc.array(fc.tuple(fc.nat(60), fc.nat(255)), { minLength: 1, maxLength: 3 });
    holds(
      t,
      fc.property(headers, edits, ({ header }, changes) => {
        const whole = Buffer.concat([header, Buffer.alloc(MAX_HEADER_BYTES, 'x')]).subarray(
          0,
          MAX_HEADER_BYTES,
        );
        for (const [at, value] of changes) whole[at] = value;
        const [early, read] = [parseHeader(whole.subarray(0, header.length)), parseHeader(whole)];
        const steady = early.type === 'partial' || JSON.stringify(early) === JSON.stringify(read);
        return (
          steady &&
          read.type !== 'partial' &&
          (!read.client || (isIP(read.client.host) > 0 && read.client.port <= 65_535))
        );
      }),
    );
  },
);

t.test('some headers name nobody', async (t) => {
  const unknown = ['PROXY UNKNOWN\r\n', 'PROXY UNKNOWN ::1 ::1 1 2\r\n'].map((text) => Buffer.from(text));
  for (const header of [
    LOCAL,
    v2Frame(0x20, 0x11, Buffer.alloc(12, 9)),
    v2Frame(0x21, 0x31, Buffer.alloc(216)),
    ...unknown,
  ])
    t.strictSame(parseHeader(header), { type: 'header', size: header.length });
});

t.test('an IPv4 client has one spelling', async (t) => {
  t.equal(parseHeader(v1('::ffff:203.0.113.7')).client.host, '203.0.113.7');
  t.equal(parseHeader(v2('::ffff:203.0.113.7')).client.host, '203.0.113.7');
});

t.test('a malformed header says what is wrong', async (t) => {
  for (const [header, why] of [
    ['PROXY TCP4 203.0.113.7 192.0.2.1 1 2\n', 'CR LF'],
    ['PROXY UDP4 203.0.113.7 192.0.2.1 1 2\r\n', 'protocol'],
    ['PROXY TCP4 203.0.113.07 192.0.2.1 1 2\r\n', 'addresses'],
    ['PROXY TCP4 2001:db8::7 192.0.2.1 1 2\r\n', 'addresses'],
    ['PROXY TCP6 fe80::1%lo ::1 1 2\r\n', 'addresses'],
    ['PROXY TCP4 203.0.113.7 192.0.2.1 65536 2\r\n', 'ports'],
    ['PROXY TCP4 203.0.113.7 192.0.2.1 1 2 3\r\n', 'ports'],
    [`PROXY ${'x'.repeat(101)}`, 'longer than 107'],
    [v2Frame(0x31, 0x11, Buffer.alloc(12)), 'version'],
    [v2Frame(0x21, 0x41, Buffer.alloc(12)), 'family'],
    [v2Frame(0x21, 0x21, Buffer.alloc(12)), 'too short'],
    [v2Frame(0x21, 0x11, Buffer.alloc(5000)).subarray(0, 16), 'longer than 4096'],
  ])
    t.match(parseHeader(Buffer.from(header)), { type: 'invalid', why });
  for (const other of ['\x16\x03\x01', 'POST /', 'proxy '])
    t.strictSame(parseHeader(Buffer.from(other)), { type: 'absent' });
});

t.test('an outer balancer that sends no header is turned away, unless it is on loopback', async (t) => {
  function outcomes(fromLoopback, bytes) {
    const [clock, seen] = [new FakeClock(), []];
    const reader = new HeaderReader(clock, (_link, { failure }) => seen.push(failure ?? 'in'));
    reader.read({ fromLoopback, peek: (_max, onBytes) => bytes && onBytes(Buffer.from(bytes), false) }, 9000);
    clock.advance(9000);
    return seen;
  }
  t.same(outcomes(false, 'GET / HTTP/1.1'), ['bad_proxy_header']);
  t.same(outcomes(false), ['proxy_header_timeout']);
  t.same([outcomes(true, 'GET / HTTP/1.1'), outcomes(true)], [['in'], ['in']]);
});
