import { fstatSync, readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { STALLED_MS, type Flow, type LinkEvents, type Side } from '../transport.ts';
import { handleOf } from './sockets.ts';

/** A row of /proc/net/tcp: send and receive queues, timer, retransmissions, probes, and a live socket's inode. */
const ROW = / (\w{8}):(\w{8}) (\w\w):\w{8} (\w{8}) +\d+ +(\d+) ([1-9]\d*) /g;
const WINDOW_PROBE_TIMER = '04';
/** Reading the table walks every socket on the host, so a link's progress may be this stale. */
const TABLE_LIFE_MS = 500;
/** Linux's default for the most that a send buffer grows to. */
const LARGEST_SEND_BUFFER_BYTES = 4 * 1024 * 1024;
/** A flow that is found empty is still reported if it has just moved this much. */
const BUSY_BYTES = 256 * 1024;
/** The kernel grows a receive buffer to about this many times a round trip's reading, while that is rising. */
const BUFFER_PER_READ = 16;
/** The table counts payload. The kernel charges from 1.1 to 1.6 times that, by the size of the packets. */
const COST_PER_BYTE = 1.6;

type Table = Map<number, string[]>;

/** Empty where there is no /proc, or no descriptor to read it with. */
function readTable(families: Set<string | undefined>): Table {
  const table: Table = new Map();
  for (const family of families) {
    try {
      const text = readFileSync(family === 'IPv6' ? '/proc/net/tcp6' : '/proc/net/tcp', 'latin1');
      for (const row of text.matchAll(ROW)) table.set(Number(row[6]), row);
    } catch {
      continue;
    }
  }
  return table;
}

function rowOf(table: Table, socket: Socket | undefined): string[] {
  const fd = handleOf(socket)?.fd ?? -1;
  return (table.size > 0 && fd >= 0 && table.get(fstatSync(fd).ino)) || [];
}

/** One direction of a link. Node can't ask a socket about its queues, but Linux lists them all. */
export class StreamFlow implements Flow {
  readonly reader: Side;
  source: Socket | undefined;
  sink: Socket | undefined;
  written = 0;
  /** `written` when it was last measured empty. */
  settled = 0;
  bytes = 0;
  sending = 0;
  /** An estimate, since the table doesn't give it. */
  receiveBuffer = 0;
  /** To the source. */
  roundTripMs = 0;
  /** What it has charged the alarm since it was last quiet. */
  counted = 0;
  /** It has filled its send queue to the limit, as far as is known. */
  awaitsRoom = false;
  blocked = false;
  unanswered = false;
  readonly #link: { readonly events: LinkEvents | undefined };
  #queued = 0;
  #wroteAt = performance.now();
  /** `delivered` at the last measurement. */
  #delivered = 0;
  /** What it delivered between the last two measurements. */
  #burst = 0;
  #round = { endsAt: 0, bytes: 0 };
  /** How far the receive buffer grew with leave. It can't shrink, so reading more slowly would free nothing. */
  #grownBytes = 0;

  constructor(link: { readonly events: LinkEvents | undefined }, reader: Side) {
    this.#link = link;
    this.reader = reader;
  }

  get owner(): LinkEvents | undefined {
    return this.#link.events;
  }

  get sendBuffer(): number {
    return Math.min(Math.max(this.#burst, this.sending), LARGEST_SEND_BUFFER_BYTES);
  }

  get pending(): number {
    return this.#queued + (handleOf(this.sink)?.writeQueueSize ?? 0);
  }

  get delivered(): number {
    return this.written - this.pending;
  }

  get quietMs(): number {
    return performance.now() - this.#wroteAt;
  }

  get quiet(): boolean {
    return performance.now() - this.#wroteAt >= STALLED_MS;
  }

  get stalled(): boolean {
    return this.blocked && this.quiet;
  }

  wrote(bytes: number): void {
    this.written += bytes;
    this.#wroteAt = performance.now();
    if (this.#wroteAt >= this.#round.endsAt)
      this.#round = { endsAt: this.#wroteAt + this.roundTripMs, bytes: 0 };
    this.#round.bytes += bytes;
    this.receiveBuffer = Math.max(this.receiveBuffer, this.#round.bytes * BUFFER_PER_READ);
  }

  /**
   * Whether the source may be read again at once. If not, it is resumed when it may. Node can't size a
   * buffer, but the kernel grows one only as fast as it is read or written.
   */
  mayRead(limitBytes: number): boolean {
    this.awaitsRoom = limitBytes < LARGEST_SEND_BUFFER_BYTES && this.written - this.#delivered > limitBytes;
    if (this.awaitsRoom) return false;
    this.#grownBytes = Math.max(this.#grownBytes, Math.min(this.receiveBuffer, limitBytes));
    if (this.#round.bytes * BUFFER_PER_READ <= Math.max(limitBytes, this.#grownBytes)) return true;
    const waitMs = this.#round.endsAt - performance.now();
    if (waitMs < 1) return true;
    setTimeout(() => this.source?.resume(), waitMs);
    return false;
  }

  update(table: Table, limitBytes: number): void {
    const [, sendQueue = '0', , timer, retransmissions = '0', probes = '0'] = rowOf(table, this.sink);
    const [, , receiveQueue = '0'] = rowOf(table, this.source);
    const retransmitting = parseInt(retransmissions, 16) > 0;
    this.#queued = parseInt(sendQueue, 16);
    this.sending = this.pending;
    this.bytes = this.sending + Math.round(parseInt(receiveQueue, 16) * COST_PER_BYTE);
    this.blocked =
      retransmitting || timer === WINDOW_PROBE_TIMER || (timer === undefined && this.pending > 0);
    this.unanswered = retransmitting || Number(probes) > 1;
    if (this.pending === 0) this.settled = this.written;
    this.#burst = this.delivered - this.#delivered;
    this.#delivered = this.delivered;
    if (this.awaitsRoom && this.mayRead(limitBytes)) this.source?.resume();
  }
}

/** An engine's flows. */
export class FlowGauge {
  readonly flows = new Set<StreamFlow>();
  limitBytes = Infinity;
  #measuredAt = -Infinity;
  #alarmBytes = Infinity;
  #tookMs = 0;
  #soon: NodeJS.Timeout | undefined;
  #ring: (() => void) | undefined;

  measure(leastBytes: number): Flow[] {
    const startedAt = performance.now();
    clearTimeout(this.#soon);
    this.#soon = undefined;
    const flows = [...this.flows].filter(
      (flow) => flow.written - flow.settled >= leastBytes || flow.pending > 0 || flow.bytes > 0,
    );
    const sockets = flows.flatMap(({ source, sink }) => [source, sink]).filter((socket) => handleOf(socket));
    const table = readTable(new Set(sockets.map((socket) => socket?.localFamily)));
    for (const flow of flows) flow.update(table, this.limitBytes);
    this.#tookMs = performance.now() - startedAt;
    return flows.filter((flow) => flow.bytes > 0 || flow.sendBuffer >= BUSY_BYTES);
  }

  refresh(): void {
    if (performance.now() - this.#measuredAt < TABLE_LIFE_MS) return;
    this.measure(1);
    this.#measuredAt = performance.now();
  }

  setAlarm(bytes: number, ring: () => void): void {
    this.#alarmBytes = bytes;
    this.#ring = ring;
  }

  /** The most that one read should take. */
  get readBytes(): number {
    return this.limitBytes / BUFFER_PER_READ;
  }

  /** A flow that seems to have filled its send queue has often emptied it already, so it is measured soon. */
  mayRead(flow: StreamFlow): boolean {
    if (flow.mayRead(this.limitBytes)) return true;
    if (flow.awaitsRoom) this.#soon ??= setTimeout(() => this.#ring?.(), this.#tookMs).unref();
    return false;
  }

  /** A flow that goes on moving has no more effect on the alarm once its buffers could be full. */
  count(flow: StreamFlow, bytes: number): void {
    if (flow.quiet) flow.counted = 0;
    const { receiveBuffer } = flow;
    flow.wrote(bytes);
    this.#alarmBytes -= flow.receiveBuffer - receiveBuffer;
    if (flow.counted <= LARGEST_SEND_BUFFER_BYTES + flow.receiveBuffer) {
      flow.counted += bytes;
      this.#alarmBytes -= bytes;
    }
    if (this.#alarmBytes > 0) return;
    this.#alarmBytes = Infinity;
    queueMicrotask(() => this.#ring?.());
  }
}
