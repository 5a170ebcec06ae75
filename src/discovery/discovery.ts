import type { Timer } from '../base/clock.ts';
import type { BackendConfig, Config } from '../config/types.ts';
import { Throttle } from '../log/throttle.ts';
import type { DiscoveryStatus, UnresolvedName } from '../model/discovery.ts';
import type { Sources } from './sources.ts';
import { masterAt } from './master-list.ts';
import { mergeMembers, splitByAddress, type Member } from './member.ts';
import type { DiscoveryOptions } from './options.ts';
import { lookupName, NameResolver, type Resolution } from './resolver.ts';

/** A name that has never resolved is asked again after this long, then twice that, up to `refresh`. */
const FIRST_RETRY_MS = 1000;
const WARNING_INTERVAL_MS = 5 * 60_000;

export type DiscoveryConfig = Pick<Config, 'backends' | 'listen' | 'resolver' | 'discovery' | 'stateDir'>;

/** Keeps the list of masters and their addresses current, away from any client's path. */
export class Discovery {
  readonly #options: DiscoveryOptions;
  readonly #warnings: Throttle;
  readonly #names = new NameResolver((host, changed) => this.#onLookup(host, changed));
  #sources: Sources | undefined;
  /** Absent while one is being applied, so that the pool never sees half of a reload. */
  #config: DiscoveryConfig | undefined;
  #applying = Promise.resolve();
  #closed = false;
  #timer: Timer | undefined;
  #hostsFileProblem: string | undefined;
  #candidates = '';
  #twins = new Map<string, string>();

  constructor(options: DiscoveryOptions) {
    this.#options = options;
    this.#warnings = new Throttle(options.clock, WARNING_INTERVAL_MS);
  }

  /** Serves start-up and reload. It waits for local files only, and has called `onMembers` when it resolves. */
  configure(config: DiscoveryConfig): Promise<void> {
    return (this.#applying = this.#applying.then(() => (this.#closed ? undefined : this.#apply(config))));
  }

  /** One entry for each source that is turned on. */
  status(): DiscoveryStatus[] {
    return this.#sources?.status ?? [];
  }

  /** Whether some name is still waiting for its first answer. */
  get lookingUp(): boolean {
    return this.#resolutions.some(({ addresses, problem }) => addresses.length === 0 && !problem);
  }

  get unresolved(): UnresolvedName[] {
    return this.#resolutions.flatMap(({ host, addresses, problem }) =>
      problem === undefined ? [] : { name: host, error: problem, addresses: [...addresses] },
    );
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#applying;
    this.#timer?.cancel();
    this.#names.close();
    await this.#sources?.close();
  }

  get #resolutions(): (Resolution & { host: string })[] {
    return (this.#config?.backends ?? []).map((backend) => ({
      host: backend.host,
      ...this.#names.get(lookupName(backend)),
    }));
  }

  async #apply(config: DiscoveryConfig): Promise<void> {
    this.#timer?.cancel();
    this.#config = undefined;
    const { dns, kubernetes } = config.discovery;
    if (!this.#sources && (dns || kubernetes)) {
      const { Sources } = await import('./sources.ts');
      this.#sources = new Sources(this.#options, () => this.#publish());
    }
    await this.#sources?.configure(config.discovery, config.stateDir);
    const hosts = [...config.backends, ...(dns ? [dns] : [])].map(lookupName);
    this.#names.configure(config.resolver, hosts);
    await this.#names.refresh();
    if (this.#closed) return;
    this.#config = config;
    this.#candidates = '';
    this.#expandDnsName();
    this.#publish();
    this.#sources?.tick();
    this.#schedule(config.resolver.refresh, FIRST_RETRY_MS, config.resolver.refresh);
  }

  /** One timer serves the refresh, due in `dueMs`, and the earlier retries of names with no address. */
  #schedule(refreshMs: number, retryMs: number, dueMs: number): void {
    const early = retryMs < dueMs && this.#names.incomplete;
    this.#timer = this.#options.clock.after(early ? retryMs : dueMs, () => {
      this.#schedule(refreshMs, retryMs * 2, early ? dueMs - retryMs : refreshMs);
      void this.#names.refresh((host) => !early || this.#names.get(host).addresses.length === 0);
      this.#sources?.tick();
    });
  }

  #onLookup(host: string, changed: boolean): void {
    this.#reportHostsFile();
    const { addresses, problem } = this.#names.get(host);
    if (changed && problem === undefined) {
      this.#options.logger.debug({ host, addresses }, `${host} resolves to ${addresses.join(', ')}`);
    } else if (changed && problem !== undefined) {
      const message = addresses.length > 0 ? `${problem}; keeping ${addresses.join(', ')}` : problem;
      if (this.#warnings.pass(message) !== undefined) this.#options.logger.warn({ host }, message);
    }
    const dns = this.#config?.discovery.dns;
    if (dns && host === lookupName(dns)) this.#expandDnsName();
    if (changed) this.#publish();
  }

  #reportHostsFile(): void {
    const problem = this.#names.hostsFileProblem;
    if (problem !== undefined && problem !== this.#hostsFileProblem) this.#options.logger.warn(problem);
    this.#hostsFileProblem = problem;
  }

  #expandDnsName(): void {
    const dns = this.#config?.discovery.dns;
    if (!dns) return;
    const { addresses, problem } = this.#names.get(lookupName(dns));
    if (problem !== undefined) return this.#sources?.report('dns', problem);
    if (addresses.length === 0) return;
    this.#sources?.learn(
      'dns',
      addresses.flatMap((address) => masterAt(address, dns.port) ?? []),
    );
  }

  #member(backend: BackendConfig): Member {
    const { addresses, problem = `${backend.host} is being looked up` } = this.#names.get(
      lookupName(backend),
    );
    return {
      ...backend,
      source: 'config',
      configuredName: backend.name,
      addresses,
      ...(addresses.length === 0 && { problem }),
    };
  }

  #publish(): void {
    if (!this.#config || this.#closed) return;
    const configured = this.#config.backends.flatMap((backend) => splitByAddress(this.#member(backend)));
    const candidates = [...configured, ...(this.#sources?.members ?? [])];
    const text = JSON.stringify(candidates);
    if (text === this.#candidates) return;
    this.#candidates = text;
    const { members, twins } = mergeMembers(candidates, this.#config.listen);
    for (const [name, twin] of twins) {
      if (this.#twins.has(name)) continue;
      this.#options.logger.warn(
        `${name} has the same address as ${twin}, so the two are one backend, ${twin}`,
      );
    }
    this.#twins = twins;
    this.#options.onMembers(members);
  }
}
