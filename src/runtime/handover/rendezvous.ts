import { constants } from 'node:fs';
import { chmod, lstat, mkdir, open, readdir, rename, rm, type FileHandle } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { errorCode } from '../../base/errors.ts';
import type { Handover } from '../../transport/transport.ts';
import { giveToOwner } from '../state/directory.ts';
import { PeerChannel } from './channel.ts';

/** Where processes find each other: each listens on `PREFIX-ID.sock`. */
export class Rendezvous {
  readonly #handover: Handover;
  readonly #folder: FileHandle;
  readonly #stem: string;
  readonly #id: string;
  #server: { close(): void } | undefined;

  /** Listens, or rejects if the folder can't hold a socket. */
  static async open(
    handover: Handover,
    prefix: string,
    id: string,
    onChannel: (channel: PeerChannel) => void,
  ): Promise<Rendezvous> {
    await mkdir(dirname(prefix), { recursive: true, mode: 0o700 });
    const folder = await open(dirname(prefix), constants.O_DIRECTORY);
    const rendezvous = new Rendezvous(handover, folder, `${basename(prefix)}-`, id);
    try {
      await rendezvous.#listen(onChannel);
    } catch (error) {
      await rendezvous.remove();
      throw error;
    }
    return rendezvous;
  }

  private constructor(handover: Handover, folder: FileHandle, stem: string, id: string) {
    this.#handover = handover;
    this.#folder = folder;
    this.#stem = stem;
    this.#id = id;
  }

  /**
   * The ids of the other sockets. This one already listens, so if two processes start together, at least one finds
   * the other.
   */
  async others(): Promise<string[]> {
    return (await readdir(this.#shortPath))
      .filter((name) => name.startsWith(this.#stem) && name.endsWith('.sock'))
      .map((name) => name.slice(this.#stem.length, -'.sock'.length))
      .filter((id) => id !== this.#id);
  }

  /** Gives `ended` if that process has exited, and undefined if it can't be reached for another reason. */
  async dial(id: string): Promise<PeerChannel | 'ended' | undefined> {
    const path = this.#socketOf(id);
    try {
      const trusted = await this.#trusts((await lstat(path)).uid);
      return trusted ? new PeerChannel(this.#handover.connect(path)) : undefined;
    } catch (error) {
      if (errorCode(error) === 'ECONNREFUSED') rm(path).catch(() => undefined);
      return ['ECONNREFUSED', 'ENOENT'].includes(errorCode(error)) ? 'ended' : undefined;
    }
  }

  /** Stops listening, so others see that this process has ended. Unlike `remove`, it can't block on a hung disk. */
  close(): void {
    this.#server?.close();
  }

  async remove(): Promise<void> {
    this.close();
    for (const dot of ['', '.']) await rm(this.#socketOf(this.#id, dot)).catch(() => undefined);
    await this.#folder.close();
  }

  /** The folder, by way of its descriptor. A socket's path is limited to 107 bytes, which the real path may exceed. */
  get #shortPath(): string {
    return `/proc/self/fd/${this.#folder.fd}`;
  }

  #socketOf(id: string, dot = ''): string {
    return `${this.#shortPath}/${dot}${this.#stem}${basename(id)}.sock`;
  }

  async #trusts(uid: number): Promise<boolean> {
    if (uid === 0 || uid === process.geteuid?.()) return true;
    return uid === (await this.#folder.stat().catch(() => undefined))?.uid;
  }

  async #listen(onChannel: (channel: PeerChannel) => void): Promise<void> {
    // The socket is renamed into place once it listens. A peer that was refused would take this process for dead.
    const hidden = this.#socketOf(this.#id, '.');
    this.#server = this.#handover.serve(hidden, (channel) => {
      void this.#trusts(channel.peer.uid).then((ok) =>
        ok ? onChannel(new PeerChannel(channel)) : channel.close(),
      );
    });
    await chmod(hidden, 0o600);
    await giveToOwner(hidden);
    await rename(hidden, this.#socketOf(this.#id));
  }
}
