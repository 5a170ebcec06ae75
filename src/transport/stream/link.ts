import { connect, type Socket } from 'node:net';
import { type Endpoint, isLoopback } from '../../base/endpoint.ts';
import { errorCode } from '../../base/errors.ts';
import { FRESH, RECEIVED, SENT, UNANSWERED, createMeter, type Meter } from '../../model/meter.ts';
import { FIRST_FLIGHT_BYTES, KEEPALIVE_IDLE_S, clientEndpoint } from '../transport.ts';
import type { Link, LinkEvents, Progress, Side } from '../transport.ts';
import { StreamFlow, type FlowGauge } from './flow.ts';
import { LARGE_BYTES, errorBehindEnd, resetSocket, type ReadBuffers } from './sockets.ts';

const NO_BYTES = Buffer.alloc(0);
const NO_METER = createMeter();

function endpointOf(host: string | undefined, port: number | undefined): Endpoint | undefined {
  return host === undefined || port === undefined ? undefined : clientEndpoint(host, port);
}

export class StreamLink implements Link {
  readonly fromLoopback: boolean;
  events: LinkEvents | undefined;
  readonly #client: Socket;
  readonly #clientAddress: Endpoint | undefined;
  readonly #buffers: ReadBuffers;
  readonly #gauge: FlowGauge;
  readonly #up = new StreamFlow(this, 'backend');
  readonly #down = new StreamFlow(this, 'client');
  #backend: Socket | undefined;
  #meter = NO_METER;
  /** Whether the backend is connected and not lost. */
  #relaying = false;
  #flight: Buffer | undefined = NO_BYTES;
  /** Read from the client while no backend could take it, and so not part of the flight. */
  #early: Buffer | undefined;
  #answered = false;
  #committed = false;
  #clientEnded = false;
  #backendEnded = false;
  #lastSpeaker: Side | undefined;
  /** The backend's bytes have waited for the client, and its socket hasn't been emptied since. */
  #backlogged = false;

  constructor(client: Socket, buffers: ReadBuffers, gauge: FlowGauge) {
    this.#client = this.#up.source = this.#down.sink = client;
    this.#gauge = gauge;
    gauge.flows.add(this.#up).add(this.#down);
    this.#buffers = buffers;
    this.#clientAddress = endpointOf(client.remoteAddress, client.remotePort);
    this.fromLoopback = isLoopback(this.#clientAddress?.host ?? '');
    client.on('data', (chunk: Buffer) => {
      this.#fromClient(chunk);
    });
    client.on('end', () => {
      if (errorBehindEnd(client)) return this.events?.broke('client');
      this.#clientEnded = true;
      if (this.#relaying) this.#finishClient();
    });
    client.on('error', () => this.events?.broke('client'));
  }

  dial({ host, port }: Endpoint, meter: Meter): void {
    if (this.#backend) resetSocket(this.#backend);
    this.#relaying = this.#backendEnded = false;
    this.#meter = meter;
    this.#up.written = this.#up.settled = 0;
    if (!this.#flight) {
      this.#backend = undefined;
      setImmediate(() => this.events?.broke('backend'));
      return;
    }

    const dialledAt = performance.now();
    const buffers = this.#buffers;
    let large: Buffer | undefined;
    const keep = (wanted: boolean): void => {
      if (wanted) large ??= buffers.borrow();
      else if (large) {
        buffers.giveBack(large);
        large = undefined;
      }
    };
    const backend: Socket = connect({
      host,
      port,
      allowHalfOpen: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEPALIVE_IDLE_S * 1000,
      onread: {
        buffer: () => large ?? buffers.shared,
        callback: (size, buffer) => {
          if (backend !== this.#backend) return false;
          const bytes = (buffer as Buffer).subarray(0, size);
          const bulk = size >= buffers.shared.length;
          const flushed = this.#fromBackend(bytes, bulk && large !== undefined);
          this.#backlogged = !flushed || (this.#backlogged && size === buffer.length);
          keep(bulk && this.#gauge.readBytes >= LARGE_BYTES);
          return flushed && this.#gauge.mayRead(this.#down);
        },
      },
    });
    this.#backend = this.#up.sink = this.#down.source = backend;
    backend.on('connect', () => {
      this.#down.roundTripMs = performance.now() - dialledAt;
      if (backend === this.#backend) this.#connected(backend);
    });
    backend.on('end', () => {
      if (backend === this.#backend) this.#backendStopped(errorBehindEnd(backend) ?? 'EOF');
    });
    backend.on('error', (error) => {
      if (backend === this.#backend) this.#backendStopped(errorCode(error));
    });
    backend.on('close', () => {
      if (this.#client.destroyed || this.#client.writableLength === 0) keep(false);
      else this.#client.once('close', keep.bind(undefined, false));
    });
  }

  firstFlight(): Buffer | undefined {
    return this.#flight;
  }

  commit(): void {
    this.#committed = true;
    this.#flight = undefined;
    if (!this.#backendEnded || this.#relaying) return;
    this.#finishBackend();
    this.#startRelaying();
  }

  traffic(): { sent: number; received: number } {
    return { sent: this.#up.written, received: this.#down.written };
  }

  progress(): Progress {
    const [up, down] = [this.#up, this.#down];
    if (up.written > up.settled || down.written > down.settled) this.#gauge.refresh();
    return {
      delivered: up.delivered + down.delivered,
      pending: up.pending + down.pending,
      stalled: up.stalled || down.stalled,
      quietMs: { client: up.quietMs, backend: down.quietMs },
      lastSpeaker: this.#lastSpeaker,
    };
  }

  clientAddress(): Endpoint | undefined {
    return this.#clientAddress;
  }

  sourceAddress(): Endpoint | undefined {
    return endpointOf(this.#backend?.localAddress, this.#backend?.localPort);
  }

  reset(): void {
    this.#free(resetSocket);
  }

  close(): void {
    this.#free((socket) => {
      if (socket.writableFinished) socket.destroy();
      else resetSocket(socket);
    });
  }

  #free(end: (socket: Socket) => void): void {
    end(this.#client);
    if (this.#backend) end(this.#backend);
    this.events = this.#backend = undefined;
    this.#relaying = false;
    this.#gauge.flows.delete(this.#up);
    this.#gauge.flows.delete(this.#down);
  }

  #connected(backend: Socket): void {
    this.events?.connected();
    if (backend !== this.#backend) return;
    if (this.#flight?.length) this.#toBackend(this.#flight);
    this.#startRelaying();
  }

  #startRelaying(): void {
    this.#relaying = true;
    this.#client.resume();
    const early = this.#early;
    this.#early = undefined;
    if (early) this.#fromClient(early);
    if (this.#clientEnded) this.#finishClient();
  }

  #fromClient(chunk: Buffer): void {
    if (!this.#relaying) {
      this.#early = this.#early ? Buffer.concat([this.#early, chunk]) : chunk;
      if (this.#early.length >= FIRST_FLIGHT_BYTES) this.#client.pause();
      return;
    }
    if (this.#flight) {
      const fits = this.#flight.length + chunk.length <= FIRST_FLIGHT_BYTES;
      this.#flight = fits ? Buffer.concat([this.#flight, chunk]) : undefined;
    }
    this.#toBackend(chunk);
  }

  #moved(flow: StreamFlow, from: Side, bytes: number): void {
    this.#lastSpeaker = from;
    this.#gauge.count(flow, bytes);
  }

  #toBackend(chunk: Buffer): void {
    this.#moved(this.#up, 'client', chunk.length);
    this.#meter[SENT] = (this.#meter[SENT] ?? 0) + chunk.length;
    this.#meter[UNANSWERED] = (this.#meter[UNANSWERED] ?? 0) + chunk.length;
    if (this.#backend?.write(chunk) !== false) return;
    this.#client.pause();
    this.#backend.once('drain', () => this.#client.resume());
  }

  /** Returns whether the bytes have left; if not, reading stops until they have. */
  #fromBackend(chunk: Buffer, owned: boolean): boolean {
    this.#moved(this.#down, 'backend', chunk.length);
    if (!this.#backlogged) {
      this.#meter[FRESH] = (this.#meter[FRESH] ?? 0) + chunk.length;
      this.#meter[UNANSWERED] = 0;
    }
    this.#meter[RECEIVED] = (this.#meter[RECEIVED] ?? 0) + chunk.length;
    const client = this.#client;
    if (owned) client.write(chunk);
    else this.#buffers.writeCopy(client, chunk);
    const flushed = client.writableLength === 0;
    if (!flushed) client.write(NO_BYTES, () => this.#gauge.mayRead(this.#down) && this.#backend?.resume());
    if (!this.#answered) {
      this.#answered = this.#committed = true;
      this.#flight = undefined;
      this.events?.answered();
    }
    return flushed;
  }

  #backendStopped(code: string): void {
    this.#backendEnded = code === 'EOF';
    if (!this.#committed) {
      this.#relaying = false;
      this.events?.lost(code);
    } else if (this.#backendEnded) this.#finishBackend();
    else this.events?.broke('backend');
  }

  #finishClient(): void {
    const backend = this.#backend;
    if (!backend || backend.writableEnded) return;
    backend.once('finish', () => {
      if (backend === this.#backend) this.events?.finished('client');
    });
    backend.end();
  }

  #finishBackend(): void {
    this.#client.once('finish', () => this.events?.finished('backend'));
    this.#client.end();
  }
}
