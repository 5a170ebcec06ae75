import { getSystemErrorName } from 'node:util';
import loadBinding from 'node-gyp-build';
import type { Endpoint } from '../../base/endpoint.ts';
import { PACKAGE_ROOT } from '../../base/package.ts';
import type { Meter } from '../../model/meter.ts';
import { FIRST_FLIGHT_BYTES, KEEPALIVE_IDLE_S, KERNEL_BYTES_PER_LINK, type Channel } from '../transport.ts';

const KIB = 1024;

/** The numbers that the addon works by. A flow is one direction of one connection. */
export const TUNING = {
  /** A read of this size moves the flow from copying to splicing. */
  copyBytes: 16 * KIB,
  /** What such a flow copies at once when it can't have a pipe. */
  bulkCopyBytes: 256 * KIB,
  flightBytes: FIRST_FLIGHT_BYTES,
  /** After moving this much, a download goes to the back of the queue, and other work is looked for. */
  turnBytes: 512 * KIB,
  /** The most that may wait in a socket beyond the bytes in flight. */
  unsentBytes: 256 * KIB,

  /** Linux's initial receive buffer. A flow gets less only when so many share the pool that its share is smaller. */
  usualBufferBytes: 128 * KIB,
  /**
   * What a flow keeps when the pool is empty: a receive buffer, and room for bytes in flight to its reader. The buffer
   * is smaller still while the reader's own socket is full.
   */
  leastBufferBytes: 16 * KIB,
  leastSendBytes: 32 * KIB,
  /** Until one part in this many of the pool is granted, the kernel grows buffers as it likes. */
  freePart: 5,
  /** When little is left, a flow may have one part in this many of it. */
  crowdPart: 48,
  /** A flow earns little more than the usual buffer until its reader has taken this much. */
  unreadBytes: 160 * KIB,
  /** Added to the two round trips in which a flow earns a larger buffer. It covers the wait for a turn. */
  leastPeriodMs: 1,
  /** A buffer that hasn't held its flow back for two round trips and this long can be taken back. */
  spareMs: 50,
  /** ALARM is raised, so that the pool is sized again, whenever grants and links have grown by this much. */
  alarmBytes: 2048 * KIB,
  linkBytes: KERNEL_BYTES_PER_LINK,

  pipeBytes: 1024 * KIB,
  leastPipeBytes: 64 * KIB,
  pipes: 32,
  /** How long a blocked flow may keep a pipe that another wants, and how long a refused pipe isn't asked for. */
  pipeWaitMs: 100,

  keepaliveIdleS: KEEPALIVE_IDLE_S,
  keepaliveIntervalS: 5,
  keepaliveCount: 4,

  /** Under steady traffic, how long to wait for more before going back to Node's event loop. */
  stayMs: 5,
};

export type Tuning = typeof TUNING;

// These mirror relay.h. An event is three integers: its type, a link's id and a detail.
export const EVENT_INTS = 3;
/** Detail: the listener's descriptor times two, plus one for a loopback client. */
export const ACCEPTED = 0;
/** Detail: the listener's descriptor times two. */
export const DROPPED = 1;
export const CONNECTED = 2;
export const ANSWERED = 3;
/** Detail: an errno, or 0 for a clean end. */
export const LOST = 4;
/** Detail, for these two: the side. */
export const FINISHED = 5;
export const BROKE = 6;
/** Detail: as for DROPPED. The listener rests until its mode is set again. */
export const ACCEPT_FAILED = 7;
/** Detail: the errno of a refused splice, or 0 for a refused pipe. */
export const COPYING = 8;
export const ALARM = 9;
/** The id is a channel's descriptor. */
export const READY = 10;
/** Only before a link's first dial. Detail: 1 if the client will send no more. */
export const CLIENT_SENT = 11;

/** `ending` stops a listener for every process that shares it. */
export const MODES = { accepting: 0, queueing: 1, refusing: 2, ending: 3 } as const;
export const RELEASES = { reset: 0, keepFinished: 1, forget: 2 } as const;
/** The doubles of one flow's measurement. */
export const SAMPLE = {
  id: 0,
  from: 1,
  bytes: 2,
  delivered: 3,
  pending: 4,
  unanswered: 5,
  waitedMs: 6,
  quietMs: 7,
  length: 8,
} as const;

export const CLIENT = 0;
export const BACKEND = 1;
export type SideIndex = typeof CLIENT | typeof BACKEND;

/**
 * A frozen link. Only its descriptors, which are -1 when absent, mean anything outside the addon. `parcel` is the pipe
 * or file with the bytes that were read and not yet written. Released versions expect that name.
 */
export type LinkRecord = Record<'client' | 'backend', { fd: number; parcel: number }>;

/** A negative number from any of these is an errno. */
export interface Relay {
  /** These two return the listener's descriptor. It listens once it has a mode. */
  listen(host: string, port: number, ipv6Only: number, freeBind: number): number;
  adoptListener(fd: number): number;
  setMode(listener: number, mode: number): number;
  bound(listener: number): Endpoint | undefined;
  ipv6Only(listener: number): number;
  /** Closes a listener or a channel. */
  disown(fd: number): void;

  /** The caller keeps `meter` alive until the next dial or the release. */
  dial(id: number, host: string, port: number, meter: Meter, from?: string): number;
  /** Only before the first dial. Returns how many bytes it read. With `peek`, they stay in the socket. */
  readClient(id: number, into: Buffer, peek: 0 | 1): number;
  flight(id: number): Buffer | undefined;
  commit(id: number): void;
  /** Bytes from that side that have been written to the other. */
  written(id: number, from: SideIndex): number;
  lastSpeaker(id: number): SideIndex | -1;
  /** The client's address, or ours towards the backend. */
  address(id: number, side: SideIndex): Endpoint | undefined;
  /** Closes both sockets and frees the id. */
  release(id: number, how: number): void;

  sample(id: number, from: SideIndex, into: Float64Array): void;
  /** Returns how many samples it wrote. */
  measure(into: Float64Array): number;
  /** Returns how much is granted. */
  setPool(bytes: number): number;

  freeze(id: number): LinkRecord | number;
  /** Returns the id. The descriptors are taken only if it succeeds. */
  adopt(record: LinkRecord, flight: Buffer, clientHost: string, clientPort: number): number;
  thaw(id: number, meter: Meter | undefined): number;
  openChannel(path: string, serves: 0 | 1): number;
  acceptChannel(server: number): number;
  peer(channel: number): Channel['peer'];
  /** Returns how many bytes went. The descriptors go with the first. */
  send(channel: number, bytes: Buffer, fds: Int32Array): number;
  /** Returns how many bytes came, and adds to `fds`. */
  receive(channel: number, into: Buffer, fds: number[]): number;
  /** One that is `owned` is closed by `disown`, or with the relay. */
  duplicate(fd: number, owned: 0 | 1): number;

  close(): void;
}

export interface Addon {
  readonly eventQueueLength: number;
  /** `dispatch` is called after each batch that put events in `queue`. */
  open(tuning: Tuning, queue: Int32Array, dispatch: (events: number) => void): Relay | number;
  sendDatagram(path: string, bytes: Buffer): number;
  /** Returns a non-blocking descriptor, which the caller closes. */
  openNetlink(protocol: number): number;
}

/** Passes a result through, and throws an errno. */
export function checked<Result>(result: Result | number, action: string): Result {
  if (typeof result !== 'number' || result >= 0) return result as Result;
  const code = getSystemErrorName(result);
  throw Object.assign(new Error(`${action}: ${code}`), { code });
}

/** Throws if there is no binary for this platform, or it doesn't load. */
export function loadAddon(): Addon {
  return loadBinding(PACKAGE_ROOT) as Addon;
}
