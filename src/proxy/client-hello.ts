const HANDSHAKE_RECORD = 0x16;
const TLS_MAJOR = 3;
const CLIENT_HELLO = 1;
const RECORD_HEADER_BYTES = 5;
const MESSAGE_HEADER_BYTES = 4;
const MAX_RECORD_BYTES = 16 * 1024;

/** What a client has sent so far: nothing, the start of a ClientHello, a whole one and no more, or anything else. */
export type Flight = 'empty' | 'partial' | 'hello' | 'other';

/** Whether a client's first bytes are one TLS ClientHello, in one record or several, and nothing else. */
export function classifyFlight(bytes: Buffer | undefined): Flight {
  if (!bytes) return 'other';
  if (bytes.length === 0) return 'empty';

  const header: number[] = [];
  let carried = 0;
  let expected = Infinity;
  for (let at = 0; at < bytes.length;) {
    if (carried >= expected || bytes[at] !== HANDSHAKE_RECORD) return 'other';
    if ((bytes[at + 1] ?? TLS_MAJOR) !== TLS_MAJOR) return 'other';
    if (at + RECORD_HEADER_BYTES > bytes.length) return 'partial';
    const size = bytes.readUInt16BE(at + 3);
    if (size === 0 || size > MAX_RECORD_BYTES) return 'other';

    const body = bytes.subarray(at + RECORD_HEADER_BYTES, at + RECORD_HEADER_BYTES + size);
    header.push(...body.subarray(0, MESSAGE_HEADER_BYTES - header.length));
    if ((header[0] ?? CLIENT_HELLO) !== CLIENT_HELLO) return 'other';
    if (header.length === MESSAGE_HEADER_BYTES) {
      expected = MESSAGE_HEADER_BYTES + Buffer.from(header).readUIntBE(1, 3);
    }
    if (carried + size > expected) return 'other';
    carried += body.length;
    at += RECORD_HEADER_BYTES + size;
  }
  return carried === expected ? 'hello' : 'partial';
}
