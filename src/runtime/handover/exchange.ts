import type { Clock } from '../../base/clock.ts';
import type { HandoverStatus, StandbyStatus } from '../../model/status.ts';
import type { Handover } from '../../transport/transport.ts';
import type { Event, PeerView } from '../lifecycle.ts';
import type { Listeners } from '../listeners.ts';
import { tooFewDescriptors } from '../objection.ts';
import { fits } from '../port.ts';
import type { Services, Snapshot } from '../services.ts';
import type { PeerChannel } from './channel.ts';
import { Giver } from './giver.ts';
import type { Message, Presence } from './messages.ts';
import { Peers, type Peer } from './peers.ts';
import { Rendezvous } from './rendezvous.ts';
import { Taker } from './taker.ts';

export interface ExchangeOptions {
  readonly clock: Clock;
  readonly handover: Handover;
  readonly services: Services;
  readonly listeners: Listeners;
  readonly presence: () => Presence;
  /** Passes an event to the life cycle. With no event, it only asks for a review. */
  readonly notify: (event?: Event) => void;
}

/** The messages between this process and the others. It carries out the life cycle's `stand-by` and `give` actions. */
export class Exchange {
  readonly peers: Peers;
  readonly giver: Giver;
  readonly #taker: Taker;
  readonly #options: ExchangeOptions;
  #rendezvous: Rendezvous | undefined;
  #giving: Promise<void> | undefined;

  constructor(options: ExchangeOptions) {
    const { clock, handover, services, listeners, presence, notify } = (this.#options = options);
    this.giver = new Giver(handover, services);
    this.#taker = new Taker(handover, services);
    this.peers = new Peers({
      clock,
      listeners,
      own: () => ({ presence: presence(), drains: services.drains }),
      heard: (...args) => this.#hear(...args),
      lost: (channel) => {
        this.giver.callOff((each) => each === channel);
        this.#taker.forget(channel);
      },
      died: (dead) => notify({ type: 'died', presence: dead, at: Date.now() }),
      onChange: () => notify(),
    });
  }

  get views(): PeerView[] {
    const offered = this.#options.listeners.offeredTo([]);
    return this.peers.known.map((peer) => ({
      presence: peer.presence,
      responsive: this.peers.isResponsive(peer),
      needsOurSockets: peer.presence.waitingFor.some((address) =>
        offered.some((socket) => fits(address, socket)),
      ),
      canTakeOurs: this.giver.offered > 0 || this.#movable(peer) !== undefined,
    }));
  }

  get receiving(): boolean {
    return this.#taker.busy;
  }

  get status(): { standbys: StandbyStatus[]; handingOver: HandoverStatus[] } {
    const standbys: StandbyStatus[] = [];
    const handingOver: HandoverStatus[] = [];
    for (const peer of this.peers.known) {
      const { pid, version, startedAt, reason, serving, stopping, connections = null } = peer.presence;
      if (serving && !this.#options.presence().serving) continue;
      if (serving || this.peers.holdsConnections(peer))
        handingOver.push({ pid, version, startedAt, connections });
      else if (!stopping && this.peers.isResponsive(peer)) standbys.push({ pid, version, startedAt, reason });
    }
    return { standbys, handingOver };
  }

  /** Listens at `prefix` and dials the other processes there. Gives how many had died. Rejects if it can't listen. */
  async open(prefix: string): Promise<number> {
    const { handover, presence } = this.#options;
    this.#rendezvous = await Rendezvous.open(handover, prefix, presence().id, (channel) =>
      this.peers.add(channel),
    );
    return this.peers.meet(this.#rendezvous);
  }

  /** With `first`, the successor is told what this process knows of the masters. */
  async standBy(successor: string, first: boolean): Promise<void> {
    const peer = this.#find(successor);
    this.giver.callOff((channel) => channel !== peer?.channel);
    if (first) void peer?.channel?.send({ type: 'evidence', pools: this.#options.services.snapshot() });
    if (peer) await this.#options.listeners.standBy(peer);
  }

  /** Sends one batch, unless one is under way. What isn't taken is offered again at the next heartbeat. */
  give(successor: string): void {
    const peer = this.#find(successor);
    const service = peer && this.#movable(peer);
    if (!peer?.channel || service === undefined) return;
    this.#giving ??= this.giver.give(peer.channel, service).then((moved) => {
      this.#giving = undefined;
      if (moved > 0) this.#options.notify({ type: 'moved', count: moved, now: this.#options.clock.now() });
    });
  }

  /**
   * Closes every channel. When it resolves, the connections of an unfinished batch are running in this process again.
   */
  async leave(): Promise<void> {
    this.peers.close();
    await this.#giving;
  }

  async removeSocket(): Promise<void> {
    await this.#rendezvous?.remove();
  }

  #find(id: string): Peer | undefined {
    return this.peers.known.find((peer) => peer.id === id);
  }

  /** A service whose connections a peer can take. The others keep theirs here until they end. */
  #movable({ presence }: Peer): string | undefined {
    const { all } = this.#options.services;
    return all.find(({ name, proxy }) => proxy.connections > 0 && Object.hasOwn(presence.ready, name))?.name;
  }

  #hear(channel: PeerChannel, message: Message, fds: number[], before?: Presence): void {
    const { services, presence, notify } = this.#options;
    switch (message.type) {
      case 'presence':
        if (message.presence.serving && !presence().serving) services.drains = message.drains;
        return notify({ type: 'announced', presence: message.presence, before });
      case 'evidence':
        return services.restore(message.pools as unknown as Snapshot);
      case 'offer': {
        const hasRoom = this.#taker.hasRoom(message, fds);
        this.#taker.answer(channel, message, fds, hasRoom && !presence().stopping);
        if (!hasRoom) notify({ type: 'full', reason: tooFewDescriptors(services.descriptorCapacity) });
        return;
      }
      case 'accept':
      case 'decline':
        return this.giver.hear(channel, message);
      case 'commit':
      case 'abort':
        this.#taker.hear(channel, message);
        return notify();
    }
  }
}
