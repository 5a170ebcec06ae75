import { getSystemErrorName } from 'node:util';
import type { Endpoint } from '../../base/endpoint.ts';
import type { Meter } from '../../model/meter.ts';
import { STALLED_MS, clientEndpoint } from '../transport.ts';
import type { Link, LinkEvents, Progress } from '../transport.ts';
import { BACKEND, CLIENT, RELEASES, SAMPLE, type Relay } from './addon.ts';

export const SIDES = ['client', 'backend'] as const;

const sample = new Float64Array(SAMPLE.length);

/** An engine's links, by the addon's ids. */
export class LinkTable {
  readonly relay: Relay;
  readonly byId: (SpliceLink | undefined)[] = [];
  size = 0;
  handedOver = 0;

  constructor(relay: Relay) {
    this.relay = relay;
  }
}

export class SpliceLink implements Link {
  fromLoopback: boolean;
  /** Set while its first bytes are being peeked at. */
  clientSent: ((ended: boolean) => void) | undefined;
  /** What a PROXY header has said. */
  proxied: { client: Endpoint; via: Endpoint | undefined } | undefined;
  /** Ids are reused, so a freed link forgets its own. */
  id: number;
  /** Nothing while it is frozen, or once it is freed. */
  events: LinkEvents | undefined;
  /** The addon writes to it, so it must not be collected. */
  meter: Meter | undefined;
  /** The code of a call that failed at once, until it has been reported as an event. */
  failure: string | undefined;
  readonly #table: LinkTable;
  readonly #relay: Relay;

  constructor(table: LinkTable, id: number, fromLoopback: boolean) {
    this.fromLoopback = fromLoopback;
    this.id = id;
    this.#table = table;
    this.#relay = table.relay;
    table.byId[id] = this;
    table.size++;
    table.handedOver = 0;
  }

  get via(): Endpoint | undefined {
    return this.proxied?.via;
  }

  peek(mostBytes: number, look: (bytes: Buffer, ended: boolean) => void): void {
    this.clientSent = (ended) => {
      const bytes = Buffer.allocUnsafe(mostBytes);
      look(bytes.subarray(0, Math.max(this.#relay.readClient(this.id, bytes, 1), 0)), ended);
    };
  }

  skipHeader(bytes: number, client?: Endpoint): void {
    this.clientSent = undefined;
    if (bytes > 0) this.#relay.readClient(this.id, Buffer.allocUnsafe(bytes), 0);
    if (!client) return;
    this.proxied = { client, via: this.clientAddress() };
    this.fromLoopback = false;
  }

  dial(target: Endpoint, meter: Meter, from?: string): void {
    this.failure = undefined;
    const errno = this.#relay.dial(this.id, target.host, target.port, meter, from);
    this.meter = meter;
    if (errno < 0) this.fail(getSystemErrorName(errno));
  }

  /** Without its first flight a link can't be dialled again, so it is broken. */
  fail(code: string): void {
    this.failure = code;
    setImmediate(() => {
      const { failure, events } = this;
      if (failure === undefined || !events) return;
      this.failure = undefined;
      if (this.firstFlight()) events.lost(failure);
      else events.broke('backend');
    });
  }

  firstFlight(): Buffer | undefined {
    return this.#relay.flight(this.id);
  }

  commit(): void {
    this.#relay.commit(this.id);
  }

  traffic(): { sent: number; received: number } {
    return { sent: this.#relay.written(this.id, CLIENT), received: this.#relay.written(this.id, BACKEND) };
  }

  progress(): Progress {
    let [delivered, pending, stalled] = [0, 0, false];
    const quietMs = { client: 0, backend: 0 };
    for (const from of [CLIENT, BACKEND] as const) {
      this.#relay.sample(this.id, from, sample);
      delivered += sample[SAMPLE.delivered] ?? 0;
      pending += sample[SAMPLE.pending] ?? 0;
      quietMs[SIDES[from]] = sample[SAMPLE.quietMs] ?? 0;
      stalled ||= (sample[SAMPLE.waitedMs] ?? 0) >= STALLED_MS;
    }
    const speaker = this.#relay.lastSpeaker(this.id);
    return { delivered, pending, stalled, quietMs, lastSpeaker: speaker === -1 ? undefined : SIDES[speaker] };
  }

  clientAddress(): Endpoint | undefined {
    if (this.proxied) return this.proxied.client;
    const address = this.#relay.address(this.id, CLIENT);
    return address && clientEndpoint(address.host, address.port);
  }

  sourceAddress(): Endpoint | undefined {
    return this.#relay.address(this.id, BACKEND);
  }

  reset(): void {
    this.release(RELEASES.reset);
  }

  close(): void {
    this.release(RELEASES.keepFinished);
  }

  release(how: number): void {
    if (this.id < 0) return;
    this.#relay.release(this.id, how);
    this.#table.byId[this.id] = this.events = undefined;
    this.#table.size--;
    if (how === RELEASES.forget) this.#table.handedOver++;
    this.id = -1;
  }
}
