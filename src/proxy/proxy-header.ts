// Versions 1 and 2 of the PROXY protocol, as HAProxy's doc/proxy-protocol.txt defines them.
import { isIPv4, isIPv6 } from 'node:net';
import { canonicalIp, type Endpoint } from '../base/endpoint.ts';
import { ipFromBytes } from '../base/ip-bytes.ts';

/** Version 2 allows 64 KiB. The extensions that HAProxy and the clouds add come to a few hundred bytes. */
export const MAX_HEADER_BYTES = 4096;
const MAX_V1_BYTES = 107;
const V1_SIGNATURE = Buffer.from('PROXY ');
const V2_SIGNATURE = Buffer.from('\r\n\r\n\0\r\nQUIT\n');
const V2_FIXED_BYTES = 16;
const [V2_LOCAL, V2_PROXY] = [0x20, 0x21];
/** The size of an address, by the byte that stands for TCP over IPv4 or over IPv6. */
const V2_ADDRESS_BYTES: Partial<Record<number, number>> = { 0x11: 4, 0x21: 16 };
/** Unspecified, UDP and Unix sockets. They are valid, and name no TCP client. */
const V2_OTHER_PROTOCOLS = [0x00, 0x12, 0x22, 0x31, 0x32];

export type Header =
  /** Without a `client`, the connection is the outer balancer's own, such as a health check. */
  | { readonly type: 'header'; readonly size: number; readonly client?: Endpoint }
  /** `partial` may yet become a header. `absent` doesn't begin as one. */
  | { readonly type: 'partial' | 'absent' }
  | { readonly type: 'invalid'; readonly why: string };

const invalid = (why: string): Header => ({ type: 'invalid', why });
const isPort = (text: string): boolean => /^(0|[1-9]\d{0,4})$/.test(text) && Number(text) <= 65_535;

function parseV1(bytes: Buffer): Header {
  const end = bytes.subarray(0, MAX_V1_BYTES).indexOf('\n');
  if (end < 0)
    return bytes.length < MAX_V1_BYTES
      ? { type: 'partial' }
      : invalid(`it is longer than ${MAX_V1_BYTES} bytes`);
  const line = bytes.toString('latin1', 0, end);
  if (!line.endsWith('\r')) return invalid("it doesn't end in CR LF");
  const [, protocol, source = '', destination = '', ...ports] = line.slice(0, -1).split(' ');
  if (protocol === 'UNKNOWN') return { type: 'header', size: end + 1 };
  if (protocol !== 'TCP4' && protocol !== 'TCP6') return invalid('its protocol is not TCP4, TCP6 or UNKNOWN');
  const isAddress = protocol === 'TCP4' ? isIPv4 : isIPv6;
  // A balancer that was itself behind another may give a destination of the other family.
  const host = isAddress(source) && canonicalIp(destination) ? canonicalIp(source) : undefined;
  if (host === undefined) return invalid(`it doesn't have two ${protocol} addresses`);
  if (ports.length !== 2 || !ports.every(isPort)) return invalid("it doesn't end with two ports");
  return { type: 'header', size: end + 1, client: { host, port: Number(ports[0]) } };
}

function parseV2(bytes: Buffer): Header {
  if (bytes.length < V2_FIXED_BYTES) return { type: 'partial' };
  const [command, protocol] = [bytes.readUInt8(12), bytes.readUInt8(13)];
  const size = V2_FIXED_BYTES + bytes.readUInt16BE(14);
  if (command !== V2_LOCAL && command !== V2_PROXY) return invalid('its version or command is unknown');
  if (size > MAX_HEADER_BYTES) return invalid(`it is longer than ${MAX_HEADER_BYTES} bytes`);
  if (bytes.length < size) return { type: 'partial' };
  if (command === V2_LOCAL || V2_OTHER_PROTOCOLS.includes(protocol)) return { type: 'header', size };
  const width = V2_ADDRESS_BYTES[protocol];
  if (width === undefined) return invalid('its address family or protocol is unknown');
  const portsAt = V2_FIXED_BYTES + 2 * width;
  if (size < portsAt + 4) return invalid('it is too short for its addresses');
  const host = ipFromBytes(bytes.subarray(V2_FIXED_BYTES, V2_FIXED_BYTES + width));
  return { type: 'header', size, client: { host, port: bytes.readUInt16BE(portsAt) } };
}

function mayBegin(bytes: Buffer, signature: Buffer): boolean {
  return signature.subarray(0, bytes.length).equals(bytes.subarray(0, signature.length));
}

/** Parses the header at the start of what a client has sent. `why` never quotes those bytes, since it is logged. */
export function parseHeader(bytes: Buffer): Header {
  if (mayBegin(bytes, V2_SIGNATURE)) return parseV2(bytes);
  return mayBegin(bytes, V1_SIGNATURE) ? parseV1(bytes) : { type: 'absent' };
}
