import { ipToBytes } from '../../src/base/ip-bytes.ts';

const SIGNATURE = Buffer.from('0d0a0d0a000d0a515549540a', 'hex');
const uint16 = (value) => Buffer.of(value >> 8, value);

export const v1 = (host, port = 4321) =>
  Buffer.from(
    host.includes(':')
      ? `PROXY TCP6 ${host} 2001:db8::1 ${port} 443\r\n`
      : `PROXY TCP4 ${host} 192.0.2.1 ${port} 443\r\n`,
  );

export const v2Frame = (command, protocol, body = Buffer.alloc(0)) =>
  Buffer.concat([SIGNATURE, Buffer.of(command, protocol), uint16(body.length), body]);

export function v2(host, port = 4321, extensions = Buffer.alloc(0)) {
  const source = ipToBytes(host);
  const body = Buffer.concat([source, Buffer.alloc(source.length, 1), uint16(port), uint16(443), extensions]);
  return v2Frame(0x21, source.length === 4 ? 0x11 : 0x21, body);
}

export const LOCAL = v2Frame(0x20, 0);
