import { closeSync } from 'node:fs';
import { constants } from 'node:os';
import { getSystemErrorName } from 'node:util';
import { isLoopback, type Endpoint } from '../../base/endpoint.ts';
import type { Meter } from '../../model/meter.ts';
import type { Channel, FrozenLink, Handover, Link, LinkEvents } from '../transport.ts';
import { RELEASES, checked, type LinkRecord, type Relay } from './addon.ts';
import { SIDES, SpliceLink, type LinkTable } from './link.ts';

const WOULD_BLOCK = -constants.errno.EAGAIN;
const READ_BYTES = 64 * 1024;
const NEWLINE = 10;
const STATE_VERSION = 1;
/** Stands for the rest of a message's descriptors, if this process had no room for them. */
const DROPPED = -1;

interface LinkState {
  readonly version: number;
  /** Each descriptor in it is an index into the frozen link's `fds`. */
  readonly record: LinkRecord;
  readonly client: Endpoint;
  /** The outer balancer that named `client`, if one did. */
  readonly via?: Endpoint | undefined;
  /** In base64. */
  readonly flight: string;
  readonly failure: string | undefined;
}

type Delivery = Awaited<ReturnType<Channel['receive']>>;

interface Sending {
  bytes: Buffer;
  /** Duplicates, which the channel owns until they have gone. */
  fds: number[];
  resolve(): void;
  reject(error: unknown): void;
}

function spliced(link: Link): SpliceLink {
  if (link instanceof SpliceLink) return link;
  throw new TypeError("only the splice engine's links can be handed over");
}

function renumber(record: LinkRecord, map: (fd: number) => number): LinkRecord {
  const mapped = { ...record };
  for (const name of SIDES) {
    const { fd, parcel } = record[name];
    mapped[name] = { ...record[name], fd: fd < 0 ? fd : map(fd), parcel: parcel < 0 ? parcel : map(parcel) };
  }
  return mapped;
}

/** A message is a line of JSON: how many descriptors came with it, and its content. */
class UnixChannel implements Channel {
  readonly peer: Channel['peer'];
  readonly #relay: Relay;
  readonly #fd: number;
  readonly #onClose: () => void;
  readonly #sending: Sending[] = [];
  readonly #receivers: ((delivery: Delivery) => void)[] = [];
  readonly #fds: number[] = [];
  /** Only the last of these can hold a newline. */
  #chunks: Buffer[] = [];
  #open = true;

  constructor(relay: Relay, fd: number, onClose: () => void) {
    this.peer = relay.peer(fd);
    this.#relay = relay;
    this.#fd = fd;
    this.#onClose = onClose;
  }

  send(message: unknown, fds: readonly number[] = []): Promise<void> {
    return new Promise((resolve, reject) => {
      if (!this.#open) checked(-constants.errno.EPIPE, 'sending');
      const bytes = Buffer.from(`${JSON.stringify([fds.length, message])}\n`);
      const first = this.#sending.length === 0;
      const sent = first ? this.#relay.send(this.#fd, bytes, Int32Array.from(fds)) : WOULD_BLOCK;
      const copies = sent === WOULD_BLOCK ? fds.map((fd) => this.#relay.duplicate(fd, 1)) : [];
      const errno = sent === WOULD_BLOCK ? Math.min(0, ...copies) : sent;
      if (errno < 0) for (const fd of copies) this.#relay.disown(fd);
      checked(errno, 'sending');
      this.#sending.push({ bytes: bytes.subarray(Math.max(sent, 0)), fds: copies, resolve, reject });
      this.#flush();
    });
  }

  receive(): Promise<Delivery> {
    return new Promise((resolve) => {
      if (!this.#open) return resolve(undefined);
      this.#receivers.push(resolve);
      this.#deliver();
    });
  }

  ready(): void {
    this.#flush();
    this.#deliver();
  }

  close(): void {
    if (!this.#open) return;
    this.#open = false;
    this.#onClose();
    for (const fd of this.#fds) if (fd !== DROPPED) closeSync(fd);
    this.#abandonSends(new Error('the channel was closed'));
    for (const resolve of this.#receivers.splice(0)) resolve(undefined);
  }

  #abandonSends(error: unknown): void {
    for (const sending of this.#sending.splice(0)) {
      for (const fd of sending.fds) this.#relay.disown(fd);
      sending.reject(error);
    }
  }

  #flush(): void {
    try {
      for (let next; (next = this.#sending[0]); this.#sending.shift()) {
        while (next.bytes.length > 0) {
          const sent = this.#relay.send(this.#fd, next.bytes, Int32Array.from(next.fds));
          if (sent === WOULD_BLOCK) return;
          next.bytes = next.bytes.subarray(checked(sent, 'sending'));
          for (const fd of next.fds.splice(0)) this.#relay.disown(fd);
        }
        next.resolve();
      }
    } catch (error) {
      // What the peer sent before it went can still be received.
      this.#abandonSends(error);
    }
  }

  #deliver(): void {
    try {
      for (let line; this.#receivers.length > 0 && (line = this.#readLine()) !== undefined;) {
        const [count, message] = JSON.parse(line) as [number, unknown];
        const cut = this.#fds.slice(0, count).indexOf(DROPPED);
        const fds = cut < 0 ? this.#fds.splice(0, count) : this.#fds.splice(0, cut + 1).slice(0, cut);
        this.#receivers.shift()?.({ message, fds });
      }
    } catch {
      this.close();
    }
  }

  /** Nothing if there is no whole line yet. Throws at the end. */
  #readLine(): string | undefined {
    for (;;) {
      const last = this.#chunks.at(-1);
      const end = last?.indexOf(NEWLINE) ?? -1;
      if (last && end >= 0) {
        const line = Buffer.concat([...this.#chunks.slice(0, -1), last.subarray(0, end)]).toString();
        this.#chunks = [last.subarray(end + 1)];
        return line;
      }
      const buffer = Buffer.allocUnsafe(READ_BYTES);
      const size = this.#relay.receive(this.#fd, buffer, this.#fds);
      if (size === WOULD_BLOCK) return undefined;
      if (size <= 0) throw new Error('the channel has ended');
      this.#chunks.push(buffer.subarray(0, size));
    }
  }
}

export class SpliceHandover implements Handover {
  readonly #links: LinkTable;
  readonly #relay: Relay;
  readonly #sockets = new Map<number, { ready(): void; close(): void }>();

  constructor(links: LinkTable) {
    this.#links = links;
    this.#relay = links.relay;
  }

  serve(path: string, onChannel: (channel: Channel) => void): { close(): void } {
    const fd: number = checked(this.#relay.openChannel(path, 1), `listening on ${path}`);
    const isOpen = (): boolean => this.#sockets.get(fd) === server;
    const server = {
      ready: (): void => {
        for (let next; isOpen() && (next = this.#relay.acceptChannel(fd)) >= 0;)
          onChannel(this.#channel(next));
      },
      close: (): void => {
        if (isOpen()) this.#drop(fd);
      },
    };
    this.#sockets.set(fd, server);
    return server;
  }

  connect(path: string): Channel {
    return this.#channel(checked(this.#relay.openChannel(path, 0), `connecting to ${path}`));
  }

  freeze(link: Link): FrozenLink {
    const own = spliced(link);
    const result = this.#relay.freeze(own.id);
    if (typeof result === 'number' && own.events) this.thaw(own, own.events, own.meter);
    const fds: number[] = [];
    const state: LinkState = {
      version: STATE_VERSION,
      record: renumber(checked(result, 'freezing a connection'), (fd) => fds.push(fd) - 1),
      client: own.clientAddress() ?? { host: '::', port: 0 },
      via: own.via,
      flight: own.firstFlight()?.toString('base64') ?? '',
      failure: own.failure,
    };
    own.events = undefined;
    return { state, fds };
  }

  adopt({ state, fds }: FrozenLink): Link {
    try {
      const { version, record, client, via, flight, failure } = state as LinkState;
      if (version !== STATE_VERSION)
        throw new Error(`a connection's state has the unknown version ${version}`);
      const local = renumber(record, (index) => checked(fds[index] ?? -constants.errno.EBADF, 'adopting'));
      const id = this.#relay.adopt(local, Buffer.from(flight, 'base64'), client.host, client.port);
      const link = new SpliceLink(this.#links, checked(id, 'adopting'), !via && isLoopback(client.host));
      return Object.assign(link, { failure, proxied: via && { client, via } });
    } catch (error) {
      for (const fd of fds) closeSync(fd);
      throw error;
    }
  }

  thaw(link: Link, events: LinkEvents, meter: Meter | undefined): void {
    const own = spliced(link);
    if (own.id < 0) return;
    own.events = events;
    const errno = this.#relay.thaw(own.id, meter);
    own.meter = meter ?? own.meter;
    const failure = errno < 0 ? getSystemErrorName(errno) : own.failure;
    if (failure !== undefined) own.fail(failure);
  }

  forget(link: Link): void {
    spliced(link).release(RELEASES.forget);
  }

  dup(fd: number): number {
    return checked(this.#relay.duplicate(fd, 0), 'duplicating a descriptor');
  }

  /** Deferred until the engine's batch of events is over, because a message's handler may freeze links. */
  ready(fd: number): void {
    queueMicrotask(() => this.#sockets.get(fd)?.ready());
  }

  close(): void {
    for (const socket of this.#sockets.values()) socket.close();
  }

  #channel(fd: number): Channel {
    const channel = new UnixChannel(this.#relay, fd, () => this.#drop(fd));
    this.#sockets.set(fd, channel);
    return channel;
  }

  #drop(fd: number): void {
    this.#sockets.delete(fd);
    this.#relay.disown(fd);
  }
}
