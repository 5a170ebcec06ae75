import { dirname } from 'node:path';
import type { Config } from '../config/types.ts';
import { Disk } from '../base/disk.ts';
import { StateFile } from '../base/state-file.ts';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { DISCOVERY_SOURCES, type DiscoverySource, type DiscoveryStatus } from '../model/discovery.ts';
import { parseCache, type Cache } from './cache.ts';
import type { DiscoveryOptions } from './options.ts';
import type { KubernetesPoller } from './kubernetes.ts';
import type { Member } from './member.ts';
import { DiscoveredSet } from './discovered-set.ts';

type Settings = Config['discovery'];

/** Feeds the lists from DNS and Kubernetes to the discovered set, and keeps the cache in step with it. */
export class Sources {
  readonly #options: DiscoveryOptions;
  readonly #onChange: () => void;
  readonly #discovered: DiscoveredSet;
  readonly #status = new Map<DiscoverySource, DiscoveryStatus>();
  #settings: Settings | undefined;
  #cache: { file: StateFile<Cache>; disk: Disk } | undefined;
  #poller: KubernetesPoller | undefined;
  #pollerStarted = false;

  constructor(options: DiscoveryOptions, onChange: () => void) {
    this.#options = options;
    this.#onChange = onChange;
    this.#discovered = new DiscoveredSet(options.clock, options.backends);
  }

  get members(): Member[] {
    return this.#discovered.members;
  }

  get status(): DiscoveryStatus[] {
    return DISCOVERY_SOURCES.flatMap((source) => this.#status.get(source) ?? []).map((each) => ({ ...each }));
  }

  /** Reads the cache and sends nothing: polling begins at the next `tick`. */
  async configure(settings: Settings, stateDir: string | undefined): Promise<void> {
    const before = this.#settings;
    this.#settings = settings;
    if (JSON.stringify(settings.dns) !== JSON.stringify(before?.dns)) this.#discovered.dropSource('dns');
    if (!settings.kubernetes) {
      this.#poller?.close();
      this.#discovered.dropSource('kubernetes');
    }
    for (const source of DISCOVERY_SOURCES) {
      if (!settings[source]) this.#status.delete(source);
      else if (!this.#status.has(source)) this.report(source, null);
    }
    await this.#configureCache(settings, stateDir);
    if (settings.kubernetes && this.#poller?.interval === settings.interval) return;
    this.#poller?.close();
    this.#poller = undefined;
    if (!settings.kubernetes) return;
    const { KubernetesPoller } = await import('./kubernetes.ts');
    this.#poller = new KubernetesPoller(this.#options, settings.interval, {
      listed: (masters) => this.learn('kubernetes', masters),
      failed: (error) => this.report('kubernetes', error),
    });
    this.#pollerStarted = false;
  }

  /** Call it once the pool has its members, and every few seconds after. */
  tick(): void {
    this.#discovered.observe();
    if (this.#pollerStarted) this.#poller?.retryIfChanged();
    else this.#poller?.start();
    this.#pollerStarted = true;
  }

  /** Records how the latest attempt to read a source's list ended. */
  report(source: DiscoverySource, error: string | null): void {
    const ok = error === null;
    const before = this.#status.get(source);
    this.#status.set(source, {
      source,
      ok,
      error,
      since: before?.ok === ok ? before.since : new Date().toISOString(),
    });
  }

  learn(source: DiscoverySource, list: readonly Endpoint[]): void {
    this.report(source, null);
    if (list.length === 0) return;
    const { added, forgotten } = this.#discovered.update(source, list);
    const { logger } = this.#options;
    for (const master of added) logger.info({ source }, `discovered the master ${formatEndpoint(master)}`);
    for (const master of forgotten) {
      logger.info(
        { source },
        `forgot the master ${formatEndpoint(master)}, which left the list and stayed unusable`,
      );
    }
    this.#cache?.file.save({ masters: this.#discovered.masters });
    this.#onChange();
  }

  async close(): Promise<void> {
    this.#poller?.close();
    await this.#cache?.disk.flush();
  }

  async #configureCache(
    { cacheFile, dns, kubernetes }: Settings,
    stateDir: string | undefined,
  ): Promise<void> {
    const path = dns || kubernetes ? cacheFile : undefined;
    if (path === this.#cache?.file.path) return;
    await this.#cache?.disk.flush();
    this.#cache = undefined;
    if (path === undefined) return;
    const { logger, stateDisk } = this.#options;
    const shared = dirname(path) !== stateDir;
    const disk = (shared ? undefined : stateDisk) ?? new Disk(dirname(path), logger);
    const file = new StateFile(path, parseCache, { disk, logger, shared });
    this.#cache = { file, disk };
    await disk.waitFor(file.load().then((cache) => this.#restore(cache?.masters ?? [])));
  }

  #restore(masters: Cache['masters']): void {
    const inUse = (source: DiscoverySource): boolean => Boolean(this.#settings?.[source]);
    this.#discovered.restore(masters.map((master) => ({ ...master, sources: master.sources.filter(inUse) })));
    this.#onChange();
  }
}
