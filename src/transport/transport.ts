import type { Endpoint } from '../base/endpoint.ts';
import type { Meter } from '../model/meter.ts';

/** A link remembers this much of what its client sends before the backend's first byte. */
export const FIRST_FLIGHT_BYTES = 32 * 1024;
export const KEEPALIVE_IDLE_S = 30;

export type Side = 'client' | 'backend';

/** A flow whose reader has taken nothing for this long is stalled. */
export const STALLED_MS = 1000;
/**
 * Two sockets and their epoll entries. It is a constant because after a takeover they stay charged to the old cgroup.
 */
export const KERNEL_BYTES_PER_LINK = 8.5 * 1024;

/** An engine listens, dials when told, moves bytes and reports. It decides nothing. */
export interface Engine {
  readonly name: 'splice' | 'stream';
  /** Only the splice engine can pass sockets to another process. */
  readonly handover?: Handover;
  /** Only the splice engine can limit the memory of its socket buffers. */
  readonly grants?: GrantPool;
  /**
   * `address.host` is an IP address. `::` takes IPv4 too, unless `ipv6Only`. With `freeBind`, on the
   * splice engine, the address needn't be on this host yet.
   */
  listen(address: Endpoint, ipv6Only: boolean, acceptor: Acceptor, freeBind?: boolean): Promise<Listener>;
  /** Takes ownership of a bound TCP socket, from systemd or another process. */
  adoptListener(fd: number, acceptor: Acceptor, mode?: ListenerMode): Promise<Listener>;
  /** Why a download had to be copied in the last minute, though this engine splices. */
  degraded(): string | null;
  /** Frees the engine. Its listeners and links must have been closed. */
  close(): void;
}

export interface Acceptor {
  /** Takes ownership of the link. Returns its `events`, or nothing if it was closed or is being peeked at. */
  accepted(link: Link): LinkEvents | undefined;
  /** A client was reset before it had a link, for want of a descriptor or memory. */
  dropped(): void;
}

/**
 * `queueing` leaves new clients to the kernel, or to another process that shares the socket; it needs
 * the splice engine. `refusing` acts on every process that shares it. The splice engine then keeps the
 * port from others. The stream engine must let it go, and may fail to get it back.
 */
export type ListenerMode = 'accepting' | 'queueing' | 'refusing';

export interface Listener {
  readonly port: number;
  readonly address: Endpoint;
  readonly ipv6Only: boolean;
  /** The listener still owns it. */
  readonly fd: number;
  setMode(mode: ListenerMode): Promise<void>;
  /** Frees the address at once, unless another process shares it and not `everywhere`. Links stay open. */
  close(everywhere?: boolean): void;
}

/** A client's socket and at most one backend socket. It lives until its owner resets or closes it. */
export interface Link {
  /** The receiver of its events. It starts as what `Acceptor.accepted` returns. */
  events: LinkEvents | undefined;
  /** Never true of a client that an outer balancer has named, whatever its address. */
  readonly fromLoopback: boolean;
  /** The outer balancer that it came through. */
  readonly via?: Endpoint | undefined;
  /** Before any dial, shows `look` the client's first bytes each time that more arrive or it ends. */
  peek(mostBytes: number, look: (bytes: Buffer, ended: boolean) => void): void;
  /** Ends `peek`, and drops the first `bytes`. With `client`, that is the client's address from now on. */
  skipHeader(bytes: number, client?: Endpoint): void;
  /**
   * Resets the present backend socket, if any, and connects to `target`, an IP address, which will
   * be sent the first flight. Only allowed while `firstFlight` gives something. The splice engine
   * can dial `from` an address that isn't this host's, given CAP_NET_ADMIN.
   */
  dial(target: Endpoint, meter: Meter, from?: string): void;
  /** The client's bytes so far; nothing after an answer, a `commit`, or more than the bound. */
  firstFlight(): Buffer | undefined;
  /** Stays with this backend for good. After `lost('EOF')`, passes that end on to the client. */
  commit(): void;
  traffic(): { sent: number; received: number };
  /** Asks the kernel, so it costs a few system calls. */
  progress(): Progress;
  /** An IPv4 client of an IPv6 listener has its plain IPv4 address. */
  clientAddress(): Endpoint | undefined;
  /** Our end of the backend socket. */
  sourceAddress(): Endpoint | undefined;
  /** Frees the link; both sides see a reset. */
  reset(): void;
  /** Frees the link. A side that has been sent its whole stream keeps it; any other sees a reset. */
  close(): void;
}

export interface Progress {
  /** Bytes, both ways, that have left our send queues. */
  readonly delivered: number;
  /** Bytes that have been read and not yet delivered. */
  readonly pending: number;
  readonly stalled: boolean;
  /** How long ago each side's bytes were last passed on, or else the link was accepted or adopted. */
  readonly quietMs: Readonly<Record<Side, number>>;
  readonly lastSpeaker: Side | undefined;
}

/** Never called from inside a method of the link, nor once the link is freed. */
export interface LinkEvents {
  connected(): void;
  /** The backend's first byte has arrived. */
  answered(): void;
  /** The dial failed, or the backend ended (`EOF`) or broke before any answer. The client waits, untouched. */
  lost(code: string): void;
  /** This side has finished sending, and that has been passed on. After both, close the link. */
  finished(side: Side): void;
  /** This side was reset or timed out. Reset the link. */
  broke(side: Side): void;
  /** The memory that it holds is needed. Reset the link. */
  shed(): void;
}

/** The memory that an engine gives out to its flows, for their buffers, before they fill them. */
export interface GrantPool {
  readonly links: number;
  /** Links that have gone to another process since this one last gained any. */
  readonly handedOver: number;
  /**
   * Takes back what quiet flows don't need, and returns how much is still granted. That can be more than
   * `bytes`: every flow keeps a little, and gives up the rest only as its reader takes it. `onGrowth` is
   * called once, when grants have grown by a few MiB.
   */
  resize(bytes: number, onGrowth: () => void): number;
  /** The flows that hold bytes. It costs a few system calls for each. */
  measure(): Flow[];
}

/** One direction of a link, as it was measured. */
export interface Flow {
  /** It has no `events` once it is freed. */
  readonly link: { readonly events: LinkEvents | undefined };
  readonly reader: Side;
  /** Memory in its receive queue, pipe and send queue. */
  readonly bytes: number;
  /** How long its reader has taken none of the bytes that wait for it. 0 if none wait. */
  readonly waitedMs: number;
  /** The reader has really read: more has been delivered than its socket's buffer would take by itself. */
  readonly hasRead: boolean;
  /** The reader's host isn't acknowledging retransmissions or window probes. */
  readonly unanswered: boolean;
}

/** Passes links to another process. Only one process may have a link thawed. */
export interface Handover {
  /** The caller looks after the socket's file. */
  serve(path: string, onChannel: (channel: Channel) => void): { close(): void };
  connect(path: string): Channel;
  /**
   * Stops a link's bytes and events, in any phase. The descriptors stay the link's. Not to be called
   * from inside an event. If it throws, the link carries on.
   */
  freeze(link: Link): FrozenLink;
  /** Takes the descriptors, even when it throws. The link starts frozen. */
  adopt(frozen: FrozenLink): Link;
  /** Events that were reported before the freeze are not repeated. */
  thaw(link: Link, events: LinkEvents, meter: Meter): void;
  /** Frees this process's copy of a frozen link. Its peers see nothing. */
  forget(link: Link): void;
  /** The copy is the caller's. */
  dup(fd: number): number;
}

export interface FrozenLink {
  /** It can be sent as JSON. */
  readonly state: unknown;
  readonly fds: readonly number[];
}

/** JSON messages, with descriptors, over a Unix socket. */
export interface Channel {
  readonly peer: { readonly pid: number; readonly uid: number; readonly gid: number };
  /** Up to 250 descriptors, which stay the caller's and may be closed at once. Rejects if the peer has gone. */
  send(message: unknown, fds?: readonly number[]): Promise<void>;
  /** The descriptors are the caller's. Nothing, once the channel is closed or broken. */
  receive(): Promise<{ message: unknown; fds: number[] } | undefined>;
  close(): void;
}

export function clientEndpoint(host: string, port: number): Endpoint {
  return {
    host: host.startsWith('::ffff:') && host.includes('.') ? host.slice('::ffff:'.length) : host,
    port,
  };
}
