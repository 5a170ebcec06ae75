import type { Channel } from '../../transport/transport.ts';
import { closeAll } from '../port.ts';
import { parseMessage, type Message } from './messages.ts';

/** The protocol's version. Processes with different versions ignore each other. */
const PROTOCOL = 1;
const MAX_FDS_PER_MESSAGE = 250;

/** A connection to another apilb process. Messages arrive whole, valid and in order, or it closes. */
export class PeerChannel {
  readonly #channel: Channel;
  #unsent = 0;

  constructor(channel: Channel) {
    this.#channel = channel;
  }

  /** Whether messages are waiting for the peer to read earlier ones. */
  get congested(): boolean {
    return this.#unsent > 0;
  }

  /**
   * Resolves to whether the kernel took the whole message. If not, the peer never sees it. The caller still owns
   * `fds`.
   */
  async send(
    message: { type: Message['type']; [field: string]: unknown },
    fds: readonly number[] = [],
  ): Promise<boolean> {
    const sent: Promise<void>[] = [];
    const rest = [...fds];
    while (rest.length > MAX_FDS_PER_MESSAGE) {
      sent.push(this.#channel.send({ protocol: PROTOCOL, type: 'fds' }, rest.splice(0, MAX_FDS_PER_MESSAGE)));
    }
    sent.push(this.#channel.send({ protocol: PROTOCOL, ...message }, rest));
    this.#unsent++;
    const results = await Promise.allSettled(sent);
    this.#unsent--;
    return results.at(-1)?.status === 'fulfilled';
  }

  /**
   * Resolves when it has closed, which it does if `hear` throws. `hear` takes the descriptors that it wants
   * out of `fds`, and the rest are closed. Fewer arrive than were sent if this process is at its limit.
   */
  async listen(hear: (message: Message, fds: number[]) => void): Promise<void> {
    const fds: number[] = [];
    try {
      for (let next; (next = await this.#channel.receive());) {
        fds.push(...next.fds);
        const json = next.message as { protocol: unknown; type: string };
        if (json.protocol !== PROTOCOL) break;
        if (json.type === 'fds') continue;
        const message = parseMessage(json);
        if (message) hear(message, fds);
        closeAll(fds.splice(0));
      }
    } catch {
      // Nothing that follows a malformed message can be trusted.
    }
    closeAll(fds);
    this.close();
  }

  close(): void {
    this.#channel.close();
  }
}
