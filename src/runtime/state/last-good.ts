import { nullish, object, string, unknown, type infer as Infer } from 'zod/mini';
import { errorMessage } from '../../base/errors.ts';
import type { Warner } from '../../base/disk.ts';
import type { StateFile } from '../../base/state-file.ts';
import { configFromInput, type ConfigFlags } from '../../importers/load.ts';
import type { Revision } from '../revision.ts';
import type { StateDir } from './directory.ts';

/** The last config that had a usable master. It is stored as input, which a later version can still read. */
const LAST_GOOD = object({
  savedAt: string(),
  value: unknown(),
  folder: string(),
  configHash: nullish(string()),
});

export type StoredConfig = Infer<typeof LAST_GOOD>;

export interface LastGood extends Revision {
  /** ISO 8601. */
  readonly savedAt: string;
}

export function lastGoodFile(dir: StateDir): StateFile<StoredConfig> {
  return dir.file('last-good.json', LAST_GOOD);
}

/** Loads the last good config with `flags` applied, or without them if they are what makes it invalid. */
export async function loadLastGood(
  dir: StateDir,
  flags: ConfigFlags,
  logger: Warner,
): Promise<LastGood | undefined> {
  const file = lastGoodFile(dir);
  const stored = await file.load();
  if (!stored) return undefined;
  const { savedAt, configHash = null } = stored;
  let failure;
  for (const each of [flags, {}]) {
    try {
      return {
        savedAt,
        hash: configHash,
        config: configFromInput(stored, { ...each, stateDir: dir.folder }),
      };
    } catch (error) {
      failure = error;
    }
  }
  logger.warn(`ignoring ${file.path}: ${errorMessage(failure)}`);
  return undefined;
}
