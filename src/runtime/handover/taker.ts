import { formatEndpoint } from '../../base/endpoint.ts';
import { checkShape } from '../../base/shape.ts';
import type { Member } from '../../discovery/member.ts';
import type { Proxy } from '../../proxy/proxy.ts';
import type { SessionState } from '../../proxy/session.ts';
import type { Handover, Link } from '../../transport/transport.ts';
import type { Services } from '../services.ts';
import { MEMBER } from '../state/shapes.ts';
import type { PeerChannel } from './channel.ts';
import type { Offer, Reply } from './messages.ts';

export interface Frozen {
  readonly link: Link;
  readonly session: SessionState;
}

/** Restarts frozen connections in this process, or resets them if a reload has removed their service. */
export function resume(handover: Handover, proxy: Proxy | undefined, frozen: readonly Frozen[]): void {
  for (const { link, session } of frozen) {
    const adopted = proxy?.adopt(link, session);
    if (adopted) handover.thaw(link, adopted.events, adopted.meter);
    else link.reset();
  }
}

/** Takes connections from other processes. giver.ts describes the exchange. */
export class Taker {
  readonly #handover: Handover;
  readonly #services: Services;
  /** The batches that have been accepted and not yet committed. */
  readonly #accepted = new Map<PeerChannel, { batch: number; service: string; frozen: Frozen[] }>();

  constructor(handover: Handover, services: Services) {
    this.#handover = handover;
    this.#services = services;
  }

  get busy(): boolean {
    return this.#accepted.size > 0;
  }

  /** Whether this process has the descriptors for a batch. */
  hasRoom({ sessions }: Offer, fds: readonly number[]): boolean {
    const { connections, descriptorCapacity } = this.#services;
    const sent = sessions.reduce((sum, each) => sum + each.fds, 0);
    return fds.length === sent && connections + sessions.length <= descriptorCapacity.limit;
  }

  /** Accepts the batch if `willing` and able, and takes its descriptors out of `fds`. */
  answer(channel: PeerChannel, { batch, service, sessions }: Offer, fds: number[], willing: boolean): void {
    this.forget(channel);
    try {
      if (willing && this.#services.named(service)) {
        const frozen: Frozen[] = [];
        this.#accepted.set(channel, { batch, service, frozen });
        // A batch repeats a few masters, and checking every copy would take a third of a handover's CPU.
        const members = new Map<string, Member>();
        for (const { session, link, fds: count } of sessions) {
          const target = formatEndpoint(session.target);
          const member = members.get(target) ?? checkShape(MEMBER, session.member);
          members.set(target, member);
          const adopted = this.#handover.adopt({ state: link, fds: fds.splice(0, count) });
          frozen.push({ session: { ...session, member }, link: adopted });
        }
      }
    } catch {
      this.forget(channel);
    }
    void channel.send({ type: this.#accepted.has(channel) ? 'accept' : 'decline', batch });
  }

  hear(channel: PeerChannel, { type, batch }: Reply): void {
    const accepted = this.#accepted.get(channel);
    if (accepted?.batch !== batch) return;
    if (type === 'commit')
      resume(this.#handover, this.#services.named(accepted.service)?.proxy, accepted.frozen.splice(0));
    this.forget(channel);
  }

  /** Closes this process's copies of an uncommitted batch. Its connections stay with the giver. */
  forget(channel: PeerChannel): void {
    for (const { link } of this.#accepted.get(channel)?.frozen ?? []) this.#handover.forget(link);
    this.#accepted.delete(channel);
  }
}
