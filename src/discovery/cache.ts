// The file that carries discovered masters over a restart.
import { readState } from '../base/state-file.ts';
import { DISCOVERY_SOURCES } from '../model/discovery.ts';
import type { Discovered } from './discovered-set.ts';
import { field, masterAt } from './master-list.ts';

export interface Cache {
  readonly masters: readonly Discovered[];
}

export function parseCache(json: unknown): Cache {
  const entries = field(json, 'masters');
  if (!Array.isArray(entries)) throw new Error("masters isn't a list");
  const masters = entries.map((entry, index) => {
    const master = masterAt(field(entry, 'host'), field(entry, 'port'));
    const sources = DISCOVERY_SOURCES.filter((source) => [field(entry, 'sources')].flat().includes(source));
    if (!master || sources.length === 0)
      throw new Error(`masters[${index}] needs a host, a port and sources`);
    return { ...master, sources: sources.sort() };
  });
  return { masters };
}

/** A file that doesn't exist is an empty cache. */
export async function readCache(path: string): Promise<readonly Discovered[]> {
  return (await readState(path, parseCache))?.masters ?? [];
}
