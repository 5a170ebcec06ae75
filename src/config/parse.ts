import { join } from 'node:path';
import { covers, type Endpoint } from '../base/endpoint.ts';
import { DEFAULT_LISTEN_PORT, loopbackAddress } from './address.ts';
import { serviceBackends, toBackends, toEndpoint } from './backends.ts';
import { findConflicts } from './conflicts.ts';
import { combinedError, formatPath, type KeyPath } from './error.ts';
import { isSection } from './nodes.ts';
import { DEFAULT_ADMIN_PORT, policy } from './schema.ts';
import type { Config, NamedService, Settings } from './types.ts';
import { validate } from './validate.ts';

/** Where an input came from. */
export interface Origin {
  /** Relative paths start here. */
  readonly folder: string;
  /** The address of the default listeners and of a bare port. Unset: this host's loopback address. */
  readonly loopback?: string;
  /** Accept a service with no masters. An installer writes such an HAProxy file, and fills it later. */
  readonly mayBeEmpty?: boolean;
  /** The file and line, or the flag, that set the key at `path`. */
  locate(path: KeyPath): string | undefined;
}

const MAX_MISTAKES = 100;

/** Drops each address that a wider one covers. The kernel would refuse to bind both, and the wider one serves both. */
function distinct(listen: readonly Endpoint[]): Endpoint[] {
  return listen.filter((bind) => !listen.some((other) => other !== bind && covers(other, bind)));
}

function completeService(
  name: string,
  own: Settings['services'][string],
  top: Settings,
  isDefault: boolean,
): NamedService {
  const timeouts = { ...top.timeouts, ...own.timeouts };
  const { interval, timeout, overdue = timeouts.connect, rise, fall } = top.healthCheck;
  const inherited = Object.fromEntries(Object.entries(top).filter(([key]) => key in policy));
  return {
    ...(inherited as Pick<Settings, keyof typeof policy>),
    backendPort: top.backendPort,
    ...own,
    name,
    listen: distinct(own.listen),
    backends: serviceBackends(own, top),
    inheritsBackends: !own.backends,
    maxConnectionsIsDefault: isDefault && own.maxConnections === undefined,
    healthCheck: { interval, timeout, overdue, rise, fall, ...own.healthCheck },
    timeouts,
  };
}

/** Fills in the values that depend on other settings, such as the paths under `stateDir`. */
function complete(settings: Settings, maxConnectionsIsDefault: boolean): Config {
  const { stateDir } = settings;
  const { dns, cacheFile = stateDir && join(stateDir, 'masters.json'), ...discovery } = settings.discovery;
  const { socket = stateDir && join(stateDir, 'control.sock'), ...admin } = settings.admin;
  return {
    ...settings,
    listen: distinct(settings.listen),
    backends: toBackends(settings.backends, settings),
    maxConnectionsIsDefault,
    healthCheck: { overdue: settings.timeouts.connect, ...settings.healthCheck },
    discovery: {
      ...(dns && { dns: toEndpoint(dns, settings) }),
      ...(cacheFile && { cacheFile }),
      ...discovery,
    },
    admin: { ...admin, ...(socket && { socket }) },
    services: Object.entries(settings.services).map(([name, own]) =>
      completeService(name, own, settings, maxConnectionsIsDefault),
    ),
  };
}

/** The default listeners, as bare ports, so that they take whichever loopback address the host has. */
function withDefaultPorts(input: unknown): unknown {
  if (!isSection(input)) return input;
  const admin = input.admin ?? {};
  return {
    ...input,
    listen: input.listen ?? DEFAULT_LISTEN_PORT,
    admin: isSection(admin) ? { ...admin, listen: admin.listen ?? DEFAULT_ADMIN_PORT } : admin,
  };
}

/** Validates a config that is shaped like the YAML file. The ConfigError lists every mistake. */
export function parseConfig(input: unknown, origin?: Origin): Config {
  const { folder = '.', loopback = loopbackAddress() } = origin ?? {};
  const { valid, mistakes } = validate(withDefaultPorts(input), { folder, loopback });
  mistakes.push(...findConflicts(valid, origin?.mayBeEmpty ?? false));
  if (mistakes.length === 0)
    return complete(valid as Settings, isSection(input) && (input.maxConnections ?? '') === '');

  const located = mistakes
    .slice(0, MAX_MISTAKES)
    .map((mistake) => ({ ...mistake, place: origin?.locate(mistake.path) ?? '' }));
  const lineOf = (place: string): number => Number(/:(\d+)$/.exec(place)?.[1] ?? Number.MAX_SAFE_INTEGER);
  located.sort((a, b) => lineOf(a.place) - lineOf(b.place));
  throw combinedError(
    located.map(({ place, path, message }) => [place, formatPath(path), message].filter(Boolean).join(': ')),
  );
}
