// Connections move in batches: offer, accept, commit. The giver alone decides whether a batch moves, and the
// taker touches no byte until it hears `commit`. So whichever side dies or hangs, no connection is relayed by both.
import type { Handover } from '../../transport/transport.ts';
import type { Services } from '../services.ts';
import type { PeerChannel } from './channel.ts';
import type { Reply } from './messages.ts';
import { resume, type Frozen } from './taker.ts';

/** Connections in a batch. They are frozen for one round trip between the processes, while all others keep running. */
const BATCH = 100;

interface Batch {
  readonly number: number;
  readonly channel: PeerChannel;
  readonly size: number;
  readonly answer: (accepted: boolean) => void;
}

/** Passes this process's connections to another. */
export class Giver {
  readonly #handover: Handover;
  readonly #services: Services;
  #batches = 0;
  #open: Batch | undefined;

  constructor(handover: Handover, services: Services) {
    this.#handover = handover;
    this.#services = services;
  }

  /** How many connections are in the batch on offer. They are suspended, so no service counts them. */
  get offered(): number {
    return this.#open?.size ?? 0;
  }

  /**
   * Offers one batch, and gives how many connections moved. The others resume here. There is no deadline, since a
   * taker that is short of CPU would miss each one and never get anything. `callOff` ends the wait instead.
   */
  async give(channel: PeerChannel, service: string): Promise<number> {
    const frozen: Frozen[] = [];
    const sessions = [];
    const fds: number[] = [];
    for (const each of this.#services.named(service)?.proxy.sessions ?? []) {
      let link;
      try {
        link = this.#handover.freeze(each.link);
      } catch {
        continue; // It carries on here, and is tried again with the next batch.
      }
      const session = each.suspend();
      fds.push(...link.fds);
      sessions.push({ session, link: link.state, fds: link.fds.length });
      if (frozen.push({ link: each.link, session }) === BATCH) break;
    }

    const batch = ++this.#batches;
    const offer = channel.send({ type: 'offer', batch, service, sessions }, fds);
    const accepted = await new Promise<boolean>((answer) => {
      this.#open = { number: batch, channel, size: frozen.length, answer };
      void offer.then((sent) => sent || answer(false));
    });
    const moved = accepted && (await channel.send({ type: 'commit', batch }));
    this.#open = undefined;
    if (moved) {
      for (const { link } of frozen) this.#handover.forget(link);
      return frozen.length;
    }
    resume(this.#handover, this.#services.named(service)?.proxy, frozen);
    void channel.send({ type: 'abort', batch });
    return 0;
  }

  hear(channel: PeerChannel, { type, batch }: Reply): void {
    if (this.#open?.channel === channel && this.#open.number === batch) this.#open.answer(type === 'accept');
  }

  /** Withdraws the batch on offer, if `which` accepts the channel that it was offered on. */
  callOff(which: (channel: PeerChannel) => boolean = () => true): void {
    if (this.#open && which(this.#open.channel)) this.#open.answer(false);
  }
}
