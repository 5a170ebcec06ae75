import type { Clock, Timer } from '../base/clock.ts';
import type { Endpoint } from '../base/endpoint.ts';
import type { CloseReason } from '../model/events.ts';
import type { Link } from '../transport/transport.ts';
import { MAX_HEADER_BYTES, parseHeader } from './proxy-header.ts';

/** The result of waiting for a PROXY header. A `size` of 0 means that none came, and the client is let in without. */
export type HeaderOutcome =
  | { readonly failure?: undefined; readonly size: number; readonly client?: Endpoint }
  | { readonly failure: CloseReason; readonly why?: string };

/** Waits for the PROXY headers of outer balancers' connections. */
export class HeaderReader {
  readonly #clock: Clock;
  readonly #onOutcome: (link: Link, outcome: HeaderOutcome) => void;
  readonly #deadlines = new Map<Link, Timer>();

  constructor(clock: Clock, onOutcome: (link: Link, outcome: HeaderOutcome) => void) {
    this.#clock = clock;
    this.#onOutcome = onOutcome;
  }

  /** A loopback client may go without a header, so that no list of ranges can lock the kubelet out. */
  read(link: Link, withinMs: number): void {
    const without = (failure: CloseReason, why: string): void =>
      this.#finish(link, link.fromLoopback ? { size: 0 } : { failure, why });
    const late = (): void => without('proxy_header_timeout', `it didn't come within ${withinMs} ms`);
    this.#deadlines.set(link, this.#clock.after(withinMs, late));

    link.peek(MAX_HEADER_BYTES, (bytes, ended) => {
      const header = parseHeader(bytes);
      if (header.type === 'header') this.#finish(link, header);
      else if (header.type === 'invalid')
        this.#finish(link, { failure: 'bad_proxy_header', why: header.why });
      else if (header.type === 'absent')
        without('bad_proxy_header', 'the connection began with something else');
      // A plain TCP health check sends nothing at all.
      else if (ended && bytes.length === 0) this.#finish(link, { failure: 'client_closed' });
      else if (ended) without('bad_proxy_header', 'the connection ended in the middle of it');
    });
  }

  destroy(): void {
    for (const link of this.#deadlines.keys()) this.#finish(link, { failure: 'shutdown' });
  }

  #finish(link: Link, outcome: HeaderOutcome): void {
    this.#deadlines.get(link)?.cancel();
    this.#deadlines.delete(link);
    this.#onOutcome(link, outcome);
  }
}
