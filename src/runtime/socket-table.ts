// The host's TCP sockets, as Linux lists them under /proc. Elsewhere the lists are empty.
import { open, readdir, readFile, readlink } from 'node:fs/promises';
import { endianness } from 'node:os';
import { basename } from 'node:path';
import type { Endpoint } from '../base/endpoint.ts';
import { ipFromBytes } from '../base/ip-bytes.ts';

const STATES: Partial<Record<string, TcpSocket['state']>> = { '01': 'open', '0A': 'listening' };

export interface TcpSocket {
  readonly local: Endpoint;
  readonly remote: Endpoint;
  /** A connection stays listed for a minute after it has closed. */
  readonly state: 'listening' | 'open' | 'closing';
  readonly inode: string;
}

export interface Holder {
  readonly pid: string;
  readonly program: string;
}

/** An address is printed as 32-bit words, in the host's byte order. */
export function parseProcEndpoint(text = ''): Endpoint {
  const [address = '', port = ''] = text.split(':');
  const bytes = Buffer.from(address, 'hex');
  return { host: ipFromBytes(endianness() === 'LE' ? bytes.swap32() : bytes), port: parseInt(port, 16) };
}

/** The sockets with one of `ports` at either end. It reads a line at a time, as a node can have very many. */
export async function socketsOn(ports: readonly number[], onlyListening = false): Promise<TcpSocket[]> {
  const marks = ports.map((port) => `:${port.toString(16).toUpperCase().padStart(4, '0')} `);
  const sockets: TcpSocket[] = [];
  for (const table of ['/proc/net/tcp', '/proc/net/tcp6']) {
    let file;
    try {
      file = await open(table);
      for await (const line of file.readLines()) {
        // The kernel lists the listening sockets (state 0A) first, after a heading that has `st`.
        if (onlyListening && !/ (0A|st) /.test(line)) break;
        if (!marks.some((mark) => line.includes(mark))) continue;
        const [, local = '', remote = '', state = '', , , , , , inode = ''] = line.trim().split(/\s+/);
        sockets.push({
          local: parseProcEndpoint(local),
          remote: parseProcEndpoint(remote),
          state: STATES[state] ?? 'closing',
          inode,
        });
      }
    } catch {
      // Not Linux, or no IPv6.
    }
    await file?.close();
  }
  return sockets;
}

async function programOf(pid: string): Promise<string> {
  const [command = '', ...args] = (await readFile(`/proc/${pid}/cmdline`, 'utf8').catch(() => '')).split(
    '\0',
  );
  const script = basename(command).startsWith('node') ? args.find((arg) => !arg.startsWith('-')) : undefined;
  return script !== undefined && /^apilb(?:\.cjs)?$/.test(basename(script)) ? 'apilb' : basename(command);
}

/** The processes that have these sockets, as far as Linux lets this one see. In a pod it sees none. */
export async function holdersOf(sockets: readonly TcpSocket[]): Promise<Holder[]> {
  const list = (path: string): Promise<string[]> => readdir(path).catch(() => []);
  const sought = new Set(sockets.map(({ inode }) => `socket:[${inode}]`));
  const holders: Holder[] = [];
  for (const pid of (await list('/proc')).filter((name) => /^\d+$/.test(name))) {
    if (sought.size === 0) break;
    const descriptors = await list(`/proc/${pid}/fd`);
    const links = await Promise.all(
      descriptors.map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => '')),
    );
    const held = links.filter((link) => sought.delete(link));
    if (held.length > 0) holders.push({ pid, program: await programOf(pid) });
  }
  return holders;
}
