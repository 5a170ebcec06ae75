import { object } from 'zod/mini';
import type { StateFile } from '../../base/state-file.ts';
import type { Member } from '../../discovery/member.ts';
import type { StoredInput } from '../../importers/load.ts';
import type { Backend } from '../../pool/backend.ts';
import type { Revision } from '../revision.ts';
import type { Services } from '../services.ts';
import type { StateDir } from './directory.ts';
import { lastGoodFile, type StoredConfig } from './last-good.ts';
import { LAST_MASTERS, LastMasters } from './last-masters.ts';
import { DRAINS, type Drains } from './shapes.ts';

/** Keeps the state directory in step with the process that serves: its config, its drains and its masters. */
export class SavedState {
  readonly #services: Services;
  readonly #configFile: StateFile<StoredConfig>;
  readonly #drainsFile: StateFile<{ drains: Drains }>;
  readonly #mastersFile: StateFile<{ services: Record<string, readonly Member[]> }>;
  /** By service. Absent until the files have been read. */
  #masters: Map<string, LastMasters> | undefined;
  /** The config in force, until a master passes a probe under it. `probes` has each master's last result. */
  #unproven: { input: StoredInput; configHash: string | null; probes: Map<string, boolean> } | undefined;
  #proven: StoredConfig | undefined;
  /** There is no file of drains until there has been a drain. */
  #hasDrains = false;

  constructor(dir: StateDir, services: Services) {
    this.#services = services;
    this.#configFile = lastGoodFile(dir);
    this.#drainsFile = dir.file('drains.json', object({ drains: DRAINS }));
    this.#mastersFile = dir.file('addresses.json', LAST_MASTERS);
  }

  async load(): Promise<void> {
    const [{ drains = {} } = {}, { services = {} } = {}] = await Promise.all([
      this.#drainsFile.load(),
      this.#mastersFile.load(),
    ]);
    // Drains that were ordered while the file was being read take precedence.
    this.#services.drains = { ...drains, ...this.#services.drains };
    this.#hasDrains = Object.keys(drains).length > 0;
    this.#masters = new Map(Object.entries(services).map(([name, list]) => [name, new LastMasters(list)]));
  }

  configure(revision: Revision | undefined): void {
    this.#unproven = revision?.input && {
      input: revision.input,
      configHash: revision.hash,
      probes: new Map(),
    };
    this.#proven = undefined;
  }

  /** Records a probe's result for the unproven config. Gives true if `review` should now be called. */
  probed(backend: string, ok: boolean): boolean {
    const probes = this.#unproven?.probes;
    if (!probes || probes.get(backend) === ok) return false;
    probes.set(backend, ok);
    return true;
  }

  /**
   * Saves what has changed, if this process `accepts` clients. Its config is saved only if it also has `allPorts`
   * open.
   */
  review({ accepts, allPorts }: { accepts: boolean; allPorts: boolean }): void {
    const masters = this.#masters;
    if (!masters) return;
    const services = this.#services.all.map((service) => {
      const own = masters.get(service.name) ?? new LastMasters([]);
      masters.set(service.name, own);
      return [service.name, own.review(service)] as const;
    });
    const { drains } = this.#services;
    this.#hasDrains ||= Object.keys(drains).length > 0;
    if (!accepts) {
      for (const file of [this.#configFile, this.#drainsFile, this.#mastersFile]) file.forget();
      return;
    }
    if (services.some(([, list]) => list.length > 0))
      this.#mastersFile.save({ services: Object.fromEntries(services) });
    if (this.#hasDrains) this.#drainsFile.save({ drains });
    if (!allPorts) return;
    this.#prove();
    if (this.#proven) this.#configFile.save(this.#proven);
  }

  /** A new config counts as good only once a master has passed a probe under it, whatever its state was before. */
  #prove(): void {
    if (!this.#unproven) return;
    const { input, configHash, probes } = this.#unproven;
    const isProof = ({ name, standing, state }: Backend): boolean =>
      standing === 'current' && probes.has(name) && state === (probes.get(name) ? 'ready' : 'unverified');
    if (!this.#services.main.pool.backends.some(isProof)) return;
    this.#proven = { savedAt: new Date().toISOString(), ...input, configHash };
    this.#unproven = undefined;
  }
}
