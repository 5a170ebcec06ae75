import type { Logger } from 'pino';
import type { Clock, Timer } from '../clock.ts';
import type { Config } from '../config/types.ts';
import type { ProbeIdentity } from '../health/credentials.ts';
import type { BackendStatus } from '../status.ts';
import type { Member } from './member.ts';
import { mergeMembers } from './merge.ts';
import { Names } from './names.ts';

/** A name that has never resolved is asked again after this long, then twice that, up to `refresh`. */
const FIRST_RETRY_MS = 1000;

export interface DiscoveryOptions {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly credentials: { readonly current: ProbeIdentity };
  readonly backends: () => BackendStatus[];
  readonly onMembers: (members: Member[]) => void;
}

/** Keeps the list of masters and their addresses current, away from any client's path. */
export class Discovery {
  readonly #options: DiscoveryOptions;
  readonly #names = new Names((_host, changed) => {
    if (changed) this.#publish();
  });
  #config: Config | undefined;
  #timer: Timer | undefined;
  #published = '';

  constructor(options: DiscoveryOptions) {
    this.#options = options;
  }

  async configure(config: Config): Promise<void> {
    this.#timer?.cancel();
    this.#config = undefined;
    this.#names.configure(
      config.resolver,
      config.backends.map(({ host }) => host),
    );
    await this.#names.refresh();
    this.#config = config;
    this.#published = '';
    this.#publish();
    this.#schedule(config, FIRST_RETRY_MS);
  }

  close(): Promise<void> {
    this.#timer?.cancel();
    this.#config = undefined;
    this.#names.close();
    return Promise.resolve();
  }

  #schedule(config: Config, retryMs: number): void {
    const ms = Math.min(config.resolver.refresh, this.#names.incomplete ? retryMs : Infinity);
    this.#timer = this.#options.clock.after(ms, () => {
      this.#schedule(config, retryMs * 2);
      void this.#names.refresh();
    });
  }

  #publish(): void {
    if (!this.#config) return;
    const configured = this.#config.backends.map((backend): Member => {
      const { addresses, problem = `${backend.host} is being looked up in DNS` } = this.#names.get(
        backend.host,
      );
      return { ...backend, source: 'config', addresses, ...(addresses.length === 0 && { problem }) };
    });
    const { members } = mergeMembers(configured, this.#config.listen);
    const text = JSON.stringify(members);
    if (text === this.#published) return;
    this.#published = text;
    this.#options.onMembers(members);
  }
}
