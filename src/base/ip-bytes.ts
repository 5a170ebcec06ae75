import { canonicalIp } from './endpoint.ts';

/** The 4 or 16 bytes of a canonical IP address. */
export function ipToBytes(address: string): Buffer {
  if (!address.includes(':')) return Buffer.from(address.split('.').map(Number));
  // A URL writes every group in hexadecimal, where the canonical form can end in an IPv4 address.
  const halves = new URL(`http://[${address}]`).hostname.slice(1, -1).split('::');
  const [head = '', tail = ''] = halves.map((half) =>
    half.replace(/(\w+):?/g, (_, group: string) => group.padStart(4, '0')),
  );
  return Buffer.from(head.padEnd(32 - tail.length, '0') + tail, 'hex');
}

/** The canonical IP address that 4 or 16 bytes are. */
export function ipFromBytes(bytes: Buffer): string {
  return bytes.length === 4
    ? bytes.join('.')
    : (canonicalIp(bytes.toString('hex').replace(/.{4}(?!$)/g, '$&:')) ?? '');
}
