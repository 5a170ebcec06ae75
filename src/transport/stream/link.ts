import { connect, type Socket } from 'node:net';
import { type Endpoint, isLoopback } from '../../base/endpoint.ts';
import { errorCode } from '../../base/errors.ts';
import { FRESH, RECEIVED, SENT, UNANSWERED, createMeter, type Meter } from '../../model/meter.ts';
import { FIRST_FLIGHT_BYTES, KEEPALIVE_IDLE_S, STALLED_MS, clientEndpoint } from '../transport.ts';
import type { Link, LinkEvents, Progress, Side } from '../transport.ts';
import { errorBehindEnd, readBuffer, resetSocket, writeCopy } from './sockets.ts';

const NO_BYTES = Buffer.alloc(0);
const NO_METER = createMeter();

function endpointOf(host: string | undefined, port: number | undefined): Endpoint | undefined {
  return host === undefined || port === undefined ? undefined : clientEndpoint(host, port);
}

export class StreamLink implements Link {
  fromLoopback: boolean;
  via: Endpoint | undefined;
  events: LinkEvents | undefined;
  readonly #client: Socket;
  #clientAddress: Endpoint | undefined;
  /** Set while its first bytes are being peeked at. */
  #clientSent: ((ended: boolean) => void) | undefined;
  /** The bytes that each side has sent, and when the last of them were passed on. */
  readonly #flows = {
    client: { written: 0, wroteAt: performance.now() },
    backend: { written: 0, wroteAt: performance.now() },
  };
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

  constructor(client: Socket) {
    this.#client = client;
    this.#clientAddress = endpointOf(client.remoteAddress, client.remotePort);
    this.fromLoopback = isLoopback(this.#clientAddress?.host ?? '');
    client.on('data', (chunk: Buffer) => {
      this.#fromClient(chunk);
    });
    client.on('end', () => {
      const error = errorBehindEnd(client);
      this.#clientSent?.(true);
      if (error) return this.events?.broke('client');
      this.#clientEnded = true;
      if (this.#relaying) this.#finishClient();
    });
    client.on('error', () => {
      this.#clientSent?.(true);
      this.events?.broke('client');
    });
  }

  peek(mostBytes: number, look: (bytes: Buffer, ended: boolean) => void): void {
    this.#clientSent = (ended) => look(this.#early?.subarray(0, mostBytes) ?? NO_BYTES, ended);
  }

  skipHeader(bytes: number, client?: Endpoint): void {
    this.#clientSent = undefined;
    this.#early = this.#early && this.#early.length > bytes ? this.#early.subarray(bytes) : undefined;
    if (!client) return;
    this.via = this.#clientAddress;
    this.#clientAddress = client;
    this.fromLoopback = false;
  }

  dial({ host, port }: Endpoint, meter: Meter): void {
    if (this.#backend) resetSocket(this.#backend);
    this.#relaying = this.#backendEnded = false;
    this.#meter = meter;
    this.#flows.client.written = 0;
    if (!this.#flight) {
      this.#backend = undefined;
      setImmediate(() => this.events?.broke('backend'));
      return;
    }

    const backend: Socket = connect({
      host,
      port,
      allowHalfOpen: true,
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: KEEPALIVE_IDLE_S * 1000,
      onread: {
        buffer: readBuffer,
        callback: (size) => backend === this.#backend && this.#fromBackend(readBuffer.subarray(0, size)),
      },
    });
    this.#backend = backend;
    backend.on('connect', () => {
      if (backend === this.#backend) this.#connected(backend);
    });
    backend.on('end', () => {
      if (backend === this.#backend) this.#backendStopped(errorBehindEnd(backend) ?? 'EOF');
    });
    backend.on('error', (error) => {
      if (backend === this.#backend) this.#backendStopped(errorCode(error));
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
    return { sent: this.#flows.client.written, received: this.#flows.backend.written };
  }

  /** Node can't see a send queue, so bytes count as delivered once the kernel has them. */
  progress(): Progress {
    const { client, backend } = this.#flows;
    const [up, down] = [this.#backend?.writableLength ?? 0, this.#client.writableLength];
    const now = performance.now();
    const quietMs = { client: now - client.wroteAt, backend: now - backend.wroteAt };
    return {
      delivered: client.written + backend.written - up - down,
      pending: up + down,
      stalled: (up > 0 && quietMs.client >= STALLED_MS) || (down > 0 && quietMs.backend >= STALLED_MS),
      quietMs,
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
    this.events = this.#backend = this.#clientSent = undefined;
    this.#relaying = false;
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
      return this.#clientSent?.(false);
    }
    if (this.#flight) {
      const fits = this.#flight.length + chunk.length <= FIRST_FLIGHT_BYTES;
      this.#flight = fits ? Buffer.concat([this.#flight, chunk]) : undefined;
    }
    this.#toBackend(chunk);
  }

  #moved(from: Side, bytes: number): void {
    this.#lastSpeaker = from;
    this.#flows[from].written += bytes;
    this.#flows[from].wroteAt = performance.now();
  }

  #toBackend(chunk: Buffer): void {
    this.#moved('client', chunk.length);
    this.#meter[SENT] = (this.#meter[SENT] ?? 0) + chunk.length;
    this.#meter[UNANSWERED] = (this.#meter[UNANSWERED] ?? 0) + chunk.length;
    if (this.#backend?.write(chunk) !== false) return;
    this.#client.pause();
    this.#backend.once('drain', () => this.#client.resume());
  }

  /** Returns whether the bytes have left; if not, reading stops until they have. */
  #fromBackend(chunk: Buffer): boolean {
    this.#moved('backend', chunk.length);
    if (!this.#backlogged) {
      this.#meter[FRESH] = (this.#meter[FRESH] ?? 0) + chunk.length;
      this.#meter[UNANSWERED] = 0;
    }
    this.#meter[RECEIVED] = (this.#meter[RECEIVED] ?? 0) + chunk.length;
    const flushed = writeCopy(this.#client, chunk);
    if (!flushed) this.#client.write(NO_BYTES, () => this.#backend?.resume());
    this.#backlogged = !flushed || (this.#backlogged && chunk.length === readBuffer.length);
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
