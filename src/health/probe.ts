import type { Clock, Timer } from '../base/clock.ts';
import type { Endpoint } from '../base/endpoint.ts';
import type { Health, HealthEvent } from './health.ts';
import { isAnswer, type ProbeConnection, type ProbeRequest, type ProbeResult } from './result.ts';

/** How long one of several addresses has to connect before the next gets its turn. */
const ADDRESS_TURN_MS = 250;

/** A master, as its probes see it. */
export interface ProbeTarget {
  readonly health: Health;
  readonly member: Endpoint;
  readonly targets: readonly Endpoint[];
  /** This address has answered, so it should come first. */
  prefer(address: string): void;
}

export interface ProbeOptions {
  readonly clock: Clock;
  readonly master: ProbeTarget;
  readonly connection: ProbeConnection;
  readonly request: Omit<ProbeRequest, 'address' | 'host'>;
  readonly timeoutMs: number;
  /** An earlier deadline, past which the probe goes on. */
  readonly overdue?: { readonly ms: number; readonly reached: () => void } | undefined;
  /** Called once, unless the probe is cancelled. `connected` is whether it got as far as TCP. */
  readonly done: (result: ProbeResult, connected: boolean) => void;
}

/** Asks an apiserver only whether it is there. It needs neither etcd nor a credential, and isn't audited. */
export function pingOf({ member: { port } }: ProbeTarget): ProbeOptions['request'] {
  return { type: 'https', path: '*', port };
}

/** One request to one master, at whichever of its addresses connects, with a deadline on the whole. */
export class Probe {
  /** When its request went out, which for https is after any handshake. */
  askedAt: number;
  readonly #options: ProbeOptions;
  /** The addresses left to try. One that was only slow is queued `again`, and then gets the rest of the timeout. */
  readonly #queue: { address: string; again: boolean }[];
  /** Until it is overdue, and then until it times out. */
  #deadline: Timer;
  #turn: Timer | undefined;
  #refusal: ProbeResult | undefined;
  #connected = false;

  constructor(options: ProbeOptions) {
    const { clock, master, timeoutMs, overdue } = (this.#options = options);
    const sentAt = (this.askedAt = clock.now());
    this.#queue = master.targets.map(({ host }) => ({ address: host, again: false }));
    this.#deadline =
      !overdue || overdue.ms > timeoutMs
        ? clock.after(timeoutMs, () => this.#timeOut())
        : clock.after(overdue.ms, () => {
            this.#deadline = clock.after(Math.max(sentAt + timeoutMs - clock.now(), 0), () =>
              this.#timeOut(),
            );
            overdue.reached();
          });
    this.#askNext();
  }

  cancel(): void {
    this.#deadline.cancel();
    this.#turn?.cancel();
    this.#options.connection.hangUp();
  }

  #timeOut(): void {
    const { timeoutMs, done } = this.#options;
    this.cancel();
    const reason = `no ${this.#connected ? 'answer' : 'connection'} within ${Math.round(timeoutMs) / 1000} s`;
    done({ kind: 'timeout', reason }, this.#connected);
  }

  #askNext(): void {
    const { clock, master, connection, request, done } = this.#options;
    const { address = '', again = false } = this.#queue.shift() ?? {};
    if (!again && this.#queue.length > 0) {
      this.#turn = clock.after(ADDRESS_TURN_MS, () => {
        connection.hangUp();
        this.#queue.push({ address, again: true });
        this.#askNext();
      });
    }
    connection.ask(
      // The spread comes last, or V8 would make new hidden classes for every probe.
      { host: master.member.host, address, ...request },
      {
        connected: () => {
          this.#connected = true;
          this.#turn?.cancel();
        },
        heard: () => this.#observe({ type: 'heard' }),
        certificate: (certificate) => {
          if (request.type === 'https') this.askedAt = clock.now();
          this.#observe({ type: 'certificate', certificate, unixMs: Date.now() });
        },
        done: (result) => {
          this.#turn?.cancel();
          if (result.kind === 'refused') this.#refusal = result;
          const missed = result.kind === 'refused' || result.kind === 'unreachable';
          if (missed && this.#queue.length > 0) return this.#askNext();
          this.#deadline.cancel();
          if (isAnswer(result)) master.prefer(address);
          done(missed ? (this.#refusal ?? result) : result, this.#connected && !missed);
        },
      },
    );
  }

  #observe(event: HealthEvent): void {
    const { clock, master, request } = this.#options;
    // A probe of another port may reach another process, so it says nothing of the apiserver's life or certificate.
    if (request.port === master.member.port) master.health.observe(event, clock.now());
  }
}
