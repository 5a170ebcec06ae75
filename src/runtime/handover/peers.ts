import type { Clock, Timer } from '../../base/clock.ts';
import { STALLED_MS } from '../lifecycle.ts';
import type { Listeners } from '../listeners.ts';
import type { Drains } from '../state/shapes.ts';
import { PeerChannel } from './channel.ts';
import type { Announcement, Message, Presence } from './messages.ts';
import type { Rendezvous } from './rendezvous.ts';

const HEARTBEAT_MS = 1000;
/** A peer that says nothing for this long is passed over until it speaks again. */
const SILENT_MS = 3500;
const REDIAL_MS = 100;

interface Contact {
  /** Known from its socket's name, or else from its first announcement. */
  id?: string | undefined;
  /** Absent from when it is lost until the process is found again. */
  channel?: PeerChannel | undefined;
  presence?: Presence;
  heardAt: number;
  dialledAt: number;
  /** When it last said that it serves, or offered connections. */
  activeAt: number;
  /** What it was last sent on this channel, so that an unchanged announcement or socket list isn't sent again. */
  told?: { text: string; revision: string } | undefined;
}

/** Another process that has announced itself. */
export type Peer = Contact & { readonly presence: Presence };

export interface PeersOptions {
  readonly clock: Clock;
  readonly listeners: Listeners;
  readonly own: () => { presence: Presence; drains: Drains };
  /** `before` is what the sender had announced until then. See `PeerChannel.listen` for `fds`. */
  readonly heard: (channel: PeerChannel, message: Message, fds: number[], before?: Presence) => void;
  readonly lost: (channel: PeerChannel) => void;
  /** A process has ended without having said that it would. */
  readonly died: (presence: Presence) => void;
  /** A peer has come or gone, or a heartbeat's time has passed. */
  readonly onChange: () => void;
}

/** The other processes on the state directory. A lost channel is dialled again: only a refusal shows that a process has ended. */
export class Peers {
  readonly #options: PeersOptions;
  readonly #contacts = new Set<Contact>();
  #rendezvous: Rendezvous | undefined;
  #heartbeat: Timer | undefined;
  #closed = false;

  constructor(options: PeersOptions) {
    this.#options = options;
  }

  /** Two processes that dial each other at once have two channels, and count once. */
  get known(): Peer[] {
    const known = [...this.#contacts].filter((each): each is Peer => each.presence !== undefined);
    return [...new Map(known.map((peer) => [peer.id, peer])).values()];
  }

  /** Whether a process has just connected, and has yet to announce itself. */
  get expecting(): boolean {
    return [...this.#contacts].some((each) => !each.presence && this.isResponsive(each));
  }

  isResponsive({ heardAt }: Contact): boolean {
    return this.#options.clock.now() - heardAt < SILENT_MS;
  }

  /** The first release announces no count of connections. It has none left once it has stopped offering them. */
  holdsConnections({ presence: { connections }, activeAt }: Peer): boolean {
    return connections === undefined ? this.#options.clock.now() - activeAt < STALLED_MS : connections > 0;
  }

  /** Dials every other socket. Says how many were left behind by processes that died. */
  async meet(rendezvous: Rendezvous): Promise<number> {
    this.#rendezvous = rendezvous;
    let dead = 0;
    for (const id of await rendezvous.others()) {
      const channel = await rendezvous.dial(id);
      if (channel === 'ended') dead++;
      else if (channel) this.add(channel, id);
    }
    return dead;
  }

  add(channel: PeerChannel, id?: string): void {
    if (this.#closed) return channel.close();
    const contact = { id, heardAt: this.#options.clock.now(), dialledAt: -Infinity, activeAt: -Infinity };
    this.#contacts.add(contact);
    this.#attach(contact, channel);
    this.#beat();
  }

  /** Tells each peer what has changed or, with `always`, that this process is alive. */
  announce(always = false): void {
    if (this.#contacts.size === 0) return;
    const { listeners, own } = this.#options;
    const { presence, drains } = own();
    // The connection count changes with every client, so only a change to or from zero is announced before the
    // heartbeat.
    const text = JSON.stringify([{ ...presence, connections: presence.connections !== 0 }, drains]);
    for (const contact of this.#contacts) {
      const { channel, told } = contact;
      const offered = listeners.offeredTo(contact.presence?.waitingFor ?? []);
      const revision = `${listeners.revision}, ${offered.length}`;
      const sockets = told?.revision === revision ? undefined : offered;
      // Heartbeats would pile up behind a peer that has stopped reading.
      if (!channel || (!sockets && told?.text === text && (!always || channel.congested))) continue;
      contact.told = { text, revision };
      const fds = sockets?.map(({ fd }) => fd);
      void channel.send({ type: 'presence', presence, drains, sockets }, fds).then((sent) => {
        if (!sent) contact.told = undefined;
      });
    }
  }

  close(): void {
    this.#closed = true;
    this.#rendezvous?.close();
    this.#heartbeat?.cancel();
    for (const contact of this.#contacts) {
      contact.channel?.close();
      this.#remove(contact);
    }
  }

  #attach(contact: Contact, channel: PeerChannel): void {
    Object.assign(contact, { channel, told: undefined });
    this.announce();
    void channel
      .listen((message, fds) => this.#hear(contact, channel, message, fds))
      .then(() => {
        contact.channel = undefined;
        this.#options.lost(channel);
        return this.#findAgain(contact);
      });
  }

  #hear(contact: Contact, channel: PeerChannel, message: Message, fds: number[]): void {
    if (!this.#contacts.has(contact)) return;
    const before = contact.presence;
    contact.heardAt = this.#options.clock.now();
    if (message.type === 'presence') this.#note(contact, message, fds);
    if (message.type === 'offer' || contact.presence?.serving) contact.activeAt = contact.heardAt;
    this.#options.heard(channel, message, fds, before);
  }

  #note(contact: Contact, { presence, sockets }: Announcement, fds: number[]): void {
    if (sockets) {
      // Throwing closes the channel, and the peer sends its sockets again on the next one.
      if (sockets.length !== fds.length) throw new Error('descriptors are missing');
      const copies = sockets.map((socket) => ({ ...socket, fd: fds.shift() ?? -1 }));
      this.#options.listeners.keepCopies(contact, copies);
    }
    Object.assign(contact, { id: presence.id, presence });
  }

  async #findAgain(contact: Contact): Promise<void> {
    const { clock, died } = this.#options;
    const { id, presence } = contact;
    const isNeeded = (): boolean =>
      this.#contacts.has(contact) && ![...this.#contacts].some((each) => each.id === id && each.channel);
    // A stopping peer isn't dialled again: it closed the channel because it was done, or else it will dial this
    // process.
    const isWanted = (): boolean => (presence ? !presence.stopping : this.isResponsive(contact));
    while (id !== undefined && isWanted() && isNeeded()) {
      const waitMs = contact.dialledAt + REDIAL_MS - clock.now();
      if (waitMs > 0) await new Promise<void>((resolve) => clock.after(waitMs, resolve));
      contact.dialledAt = clock.now();
      const found = await this.#rendezvous?.dial(id);
      if (found instanceof PeerChannel) {
        if (isNeeded()) return this.#attach(contact, found);
        found.close();
      } else if (found === 'ended') {
        if (presence && isNeeded()) died(presence);
        break;
      }
    }
    this.#remove(contact);
  }

  #remove(contact: Contact): void {
    if (!this.#contacts.delete(contact)) return;
    this.#options.listeners.keepCopies(contact);
    this.#options.onChange();
  }

  #beat(): void {
    this.#heartbeat ??= this.#options.clock.after(HEARTBEAT_MS, () => {
      this.#heartbeat = undefined;
      this.announce(true);
      this.#options.onChange();
      if (this.#contacts.size > 0) this.#beat();
    });
  }
}
