// Requests to the kernel over netlink. The nft program is not used, because an older one crashes on any set that a
// newer one has made: ours would break kube-proxy's, and another program's would break ours.
import { closeSync, readSync, writeSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { errorCode } from '../../base/errors.ts';
import { checked, loadAddon } from '../splice/addon.ts';

export const NETLINK_ROUTE = 0;
export const NETLINK_NETFILTER = 12;
export const NLM_F_REPLACE = 0x100;
export const NLM_F_EXCL = 0x200;
export const NLM_F_DUMP = 0x300;
export const NLM_F_CREATE = 0x400;
export const NLM_F_APPEND = 0x800;
const NLM_F_REQUEST = 1;
const NLMSG_ERROR = 2;
const NLA_F_NESTED = 0x8000;
const HEADER_BYTES = 16;
const MAX_REPLY_BYTES = 8192;
export const LOOPBACK_INDEX = 1;

/** A string ends in a zero, a number is 32 bits in network order, and a list is nested attributes. */
export type Value = string | number | Buffer | readonly Buffer[];

export const hostOrder32 = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);
export const hostOrder16 = (value: number): Buffer => Buffer.from(Uint16Array.of(value).buffer);

export function networkOrder(value: number, bytes: number): Buffer {
  const buffer = Buffer.alloc(8);
  buffer.writeBigInt64BE(BigInt(value));
  return buffer.subarray(-bytes);
}

/** AF_INET or AF_INET6, which netfilter's families equal. */
export const familyOf = (address: string): number => (isIPv6(address) ? 10 : 2);

export function attribute(type: number, value: Value): Buffer {
  if (typeof value === 'string') return attribute(type, Buffer.from(`${value}\0`));
  if (typeof value === 'number') return attribute(type, networkOrder(value, 4));
  if (!Buffer.isBuffer(value)) return attribute(type | NLA_F_NESTED, Buffer.concat(value));
  return Buffer.concat([
    hostOrder16(4 + value.length),
    hostOrder16(type),
    value,
    Buffer.alloc(-value.length & 3),
  ]);
}

export function message(type: number, flags: number, ...parts: Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  const header = [
    hostOrder32(HEADER_BYTES + body.length),
    hostOrder16(type),
    hostOrder16(NLM_F_REQUEST | flags),
  ];
  return Buffer.concat([...header, Buffer.alloc(8), body]);
}

/** Gives the body of the kernel's first reply, which is empty after a change. Throws the errno of a refusal. */
export function request(protocol: number, action: string, ...messages: Buffer[]): Buffer {
  const socket = checked<number>(loadAddon().openNetlink(protocol), action);
  const reply = Buffer.alloc(MAX_REPLY_BYTES);
  try {
    // The kernel has done the work, and queued any reply, by the time that this returns.
    writeSync(socket, Buffer.concat(messages));
    readSync(socket, reply);
  } catch (error) {
    if (errorCode(error) === 'EAGAIN') return Buffer.alloc(0);
    throw error;
  } finally {
    closeSync(socket);
  }
  if (reply.subarray(4, 6).equals(hostOrder16(NLMSG_ERROR)))
    checked(new Int32Array(reply.buffer, HEADER_BYTES, 1)[0], action);
  return reply.subarray(HEADER_BYTES);
}
