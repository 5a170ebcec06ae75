import { isDeepStrictEqual } from 'node:util';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { formatDuration } from './duration.ts';
import { show } from './error.ts';
import type { BackendConfig, Config, Monitor, ServiceConfig } from './types.ts';

const DURATION = /^(slowStart|rebalance|timeouts\.\w+|\w+\.(interval|timeout|overdue|refresh))$/;
/** Their values are secrets, so only their names are shown. */
const HEADERS = 'healthCheck.headers';

function isEndpoint(value: object): value is Endpoint {
  return 'host' in value;
}

function format(key: string, value: unknown): string {
  if (typeof value === 'number' && DURATION.test(key)) {
    return key === 'slowStart' && value === 0 ? 'off' : formatDuration(value);
  }
  if (key === HEADERS) return Object.keys(value as object).join(', ') || 'none';
  if (value === Infinity) return 'off';
  if (Array.isArray(value)) return value.map((item) => format(key, item)).join(', ') || 'none';
  if (typeof value !== 'object' || value === null) return String(value) || "''";
  return isEndpoint(value) ? formatEndpoint(value) : describeMonitor(value as Monitor);
}

export function describeMonitor({ listen, path, prefix, status, body, minUsable, service }: Monitor): string {
  const traits = [
    status !== undefined && `status ${status}`,
    body !== undefined && `body ${show(body)}`,
    minUsable !== undefined && `needs ${minUsable} usable${service === undefined ? '' : ` in ${service}`}`,
  ].filter(Boolean);
  return `${formatEndpoint(listen)}${path}${prefix ? '*' : ''}${traits.length > 0 ? ` (${traits.join(', ')})` : ''}`;
}

/** Each setting as text, by its dotted key. `backends` and `services` are compared separately. */
function flatten(config: ServiceConfig): Map<string, string> {
  const flat = new Map<string, string>();
  for (const [key, value] of Object.entries(config) as [string, unknown][]) {
    if (['backends', 'services', 'maxConnectionsIsDefault', 'inheritsBackends'].includes(key)) continue;
    const isSection = typeof value === 'object' && value !== null && !Array.isArray(value);
    const leaves: [string, unknown][] = isSection
      ? Object.entries(value).map(([inner, leaf]) => [`${key}.${inner}`, leaf])
      : [[key, value]];
    for (const [name, leaf] of leaves) if (leaf !== undefined) flat.set(name, format(name, leaf));
  }
  return flat;
}

export function describeBackend(backend: BackendConfig): string {
  const traits = [
    formatEndpoint(backend),
    backend.weight !== 1 && `weight ${backend.weight}`,
    backend.backup && 'backup',
    backend.drain && 'drained',
  ];
  return traits.filter(Boolean).join(', ');
}

function backendChanges(before: readonly BackendConfig[], after: readonly BackendConfig[]): string[] {
  const [was, is] = [before, after].map(
    (list) => new Map(list.map((each) => [each.name, describeBackend(each)])),
  ) as [Map<string, string>, Map<string, string>];
  const changes: string[] = [];
  for (const [name, now] of is) {
    const then = was.get(name);
    if (then === undefined) changes.push(`backends: added ${name} (${now})`);
    else if (then !== now) changes.push(`backends: changed ${name} (${then}) -> (${now})`);
  }
  for (const [name, then] of was) if (!is.has(name)) changes.push(`backends: removed ${name} (${then})`);
  const kept = [...was.keys()].filter((name) => is.has(name));
  if ([...is.keys()].filter((name) => was.has(name)).some((name, index) => name !== kept[index])) {
    changes.push(`backends: reordered to ${[...is.keys()].join(', ')}`);
  }
  return changes;
}

function serviceChanges(before: ServiceConfig, after: ServiceConfig): string[] {
  const [was, is] = [flatten(before), flatten(after)];
  const changes = backendChanges(before.backends, after.backends);
  for (const key of new Set([...was.keys(), ...is.keys()])) {
    const unset = key === 'admin.listen' ? 'off' : 'unset';
    if (was.get(key) !== is.get(key))
      changes.push(`${key}: ${was.get(key) ?? unset} -> ${is.get(key) ?? unset}`);
    else if (key === HEADERS && !isDeepStrictEqual(before.healthCheck.headers, after.healthCheck.headers))
      changes.push(`${key}: a value has changed`);
  }
  return changes;
}

/** One line for each setting that differs. A top-level change is not repeated for the services that inherit it. */
export function describeChanges(before: Config, after: Config): string[] {
  const top = serviceChanges(before, after);
  const changes = [...top];
  for (const service of after.services) {
    const { name, listen, inheritsBackends } = service;
    const was = before.services.find((each) => each.name === name);
    if (!was) {
      changes.push(`services: added ${name} (${format('listen', listen)})`);
      continue;
    }
    const follows = inheritsBackends && was.inheritsBackends;
    const own = serviceChanges(follows ? { ...was, backends: service.backends } : was, service);
    if (inheritsBackends !== was.inheritsBackends)
      own.push(`backends: now ${inheritsBackends ? 'inherited' : 'its own'}`);
    changes.push(...own.filter((line) => !top.includes(line)).map((line) => `services.${name}.${line}`));
  }
  for (const { name, listen } of before.services) {
    if (!after.services.some((each) => each.name === name))
      changes.push(`services: removed ${name} (${format('listen', listen)})`);
  }
  return changes;
}
