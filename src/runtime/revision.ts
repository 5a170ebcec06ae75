import { createHash } from 'node:crypto';
import { ConfigError } from '../config/error.ts';
import { isSection } from '../config/nodes.ts';
import { parseConfig } from '../config/parse.ts';
import type { Config } from '../config/types.ts';
import type { StoredInput } from '../importers/load.ts';

/** A config, and where it came from. */
export interface Revision {
  readonly config: Config;
  /** For `Status.configHash`. */
  readonly hash: string | null;
  /** Set if it may become the last good config. */
  readonly input?: StoredInput;
  /** Set if it is the last good config, in place of one that was refused with this error. */
  readonly fallback?: { readonly savedAt: string; readonly error: string };
}

/**
 * Configs are hashed as if on this node, so that a file's folder and a host's loopback address don't change the hash.
 */
const USUAL_NODE = { folder: '/etc/apilb', loopback: '127.0.0.1', mayBeEmpty: true, locate: () => undefined };

function meaningOf(value: unknown): unknown {
  try {
    const config = parseConfig(value, USUAL_NODE);
    return { ...config, services: Object.fromEntries(config.services.map((each) => [each.name, each])) };
  } catch (error) {
    // A file that needs its flags to be valid can only be taken as it is written.
    if (error instanceof ConfigError) return value;
    throw error;
  }
}

/** A digest of what a config means. Its format, order of keys, units and explicit defaults make no difference. */
export function hashConfig(value: unknown): string {
  const text = JSON.stringify(meaningOf(value), (key, each: unknown) => {
    if (key === 'maxConnectionsIsDefault') return undefined;
    return isSection(each)
      ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1)))
      : each;
  });
  return createHash('sha256').update(text).digest('hex').slice(0, 16);
}

/** Throws if a running balancer can't go from one config to the other. */
export function checkReload(old: Config, next: Config, engine: string): void {
  if (next.engine !== 'auto' && next.engine !== engine) {
    throw new ConfigError(
      `engine can't change while running: it is ${engine}; restart to use ${next.engine}`,
    );
  }
  if (next.stateDir !== old.stateDir) {
    throw new ConfigError(
      `stateDir can't change while running: it is ${old.stateDir ?? 'unset'}; restart to change it`,
    );
  }
  if (old.backends.length > 0 && next.backends.length === 0 && !next.discovery.dns) {
    throw new ConfigError('the new config has no masters');
  }
  for (const { name, backends, inheritsBackends } of next.services) {
    const had = old.services.some((each) => each.name === name && each.backends.length > 0);
    if (had && backends.length === 0 && !inheritsBackends)
      throw new ConfigError(`the new config has no masters for ${name}`);
  }
}
