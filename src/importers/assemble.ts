// Combines the translated sections of an HAProxy or nginx file into one config, with its notes.
import { isDeepStrictEqual } from 'node:util';
import { canonicalIp, covers, formatEndpoint, overlap } from '../base/endpoint.ts';
import { loopbackAddress } from '../config/address.ts';
import { formatDuration, parseDuration } from '../config/duration.ts';
import { formatPath, printable, show, type KeyPath } from '../config/error.ts';
import type { Source } from '../config/file.ts';
import type { ConfigFlags } from '../config/flags.ts';
import type { Node } from '../config/nodes.ts';
import { DEFAULT_ADMIN_PORT, schema, SERVICE_NAME, settings } from '../config/schema.ts';
import { REFUSED } from './advice.ts';
import { choose, inOrder } from './choose.ts';
import { fail, formatPlace, type Place } from './directive.ts';
import {
  DEFAULT_OVERDUE_MS,
  type Backend,
  type Bind,
  type Remark,
  type Translation,
  type Severity,
} from './translation.ts';

/** For inherited keys that have no default in the schema, the value that a service uses to opt out of the API's. */
const UNRESTRICTED: Record<string, unknown> = {
  allow: ['0.0.0.0/0', '::/0'],
  acceptProxy: [],
  'healthCheck.overdue': formatDuration(DEFAULT_OVERDUE_MS),
};
const SERVICE = schema.keys?.services?.entry;

/** A value shaped like the YAML file, and the line that each of its keys came from. */
class Output {
  readonly value: Record<string, unknown> = {};
  readonly #places = new Map<string, Place>();

  set(at: Place, path: readonly string[], value: unknown): void {
    let section = this.value;
    for (const key of path.slice(0, -1)) {
      if (!Object.hasOwn(section, key)) section[key] = {};
      section = section[key] as Record<string, unknown>;
    }
    section[path.at(-1) ?? ''] = value;
    this.#places.set(formatPath(path), at);
  }

  setList<T extends { at: Place }>(
    at: Place,
    path: readonly string[],
    items: readonly T[],
    write: (item: T) => unknown,
  ): void {
    this.set(items[0]?.at ?? at, path, items.map(write));
    for (const [index, item] of items.entries()) this.#places.set(formatPath([...path, index]), item.at);
  }

  locate(path: KeyPath): Place | undefined {
    return (
      this.#places.get(formatPath(path)) ?? (path.length > 1 ? this.locate(path.slice(0, -1)) : undefined)
    );
  }
}

const nodeAt = (root: Node | undefined, key: string): Node | undefined =>
  key.split('.').reduce((node, step) => node?.keys?.[step], root);
const hostOf = (address: string): string => address.replace(/:\d+$/, '');
const portOf = (address: string): number => Number(address.split(':').at(-1));
const backendsOf = ({ backends }: Translation): Backend[] => backends.map(({ value }) => value);
const writeBackend = ({ value }: { value: Backend }): unknown =>
  Object.keys(value).length === 1 ? value.address : value;

/** Groups sections that have the same servers and settings, as each group becomes one service. The key is its first. */
function merge(sections: readonly Translation[]): Map<Translation, Translation[]> {
  const services = new Map<Translation, Translation[]>();
  const meaning = (section: Translation): unknown => [
    section.backends.length > 0 ? backendsOf(section) : section.names.at(-1),
    new Map([...section.settings].map(([key, { value }]) => [key, value])),
  ];
  for (const section of sections) {
    const first =
      [...services.keys()].find((other) => isDeepStrictEqual(meaning(other), meaning(section))) ?? section;
    services.set(first, [...(services.get(first) ?? []), section]);
  }
  return services;
}

/** If the API's check goes to the apiserver's own port, improves it with what is known of every apiserver. */
function probeAsApiserver(api: Translation): void {
  const { settings } = api;
  if (settings.has('healthCheck.port')) return;
  const type = settings.get('healthCheck.type');
  if (type?.value === 'tls') {
    api.set(type.at, 'healthCheck.type', 'https');
    api.remark(
      'milder',
      type.at,
      'check',
      'for the API, apilb goes past the TLS handshake and asks for /readyz',
    );
  }
  // Without `expectStatus`, a 401 or 403 counts as alive, so a master that refuses anonymous probes stays usable.
  if (type?.value === 'https' && /^\/(readyz|livez|healthz)\b/.test(String(api.get('healthCheck.path'))))
    settings.delete('healthCheck.expectStatus');
  const overdue = settings.get('healthCheck.overdue');
  if (
    overdue &&
    !settings.has('timeouts.drain') &&
    (parseDuration(String(overdue.value)) ?? 0) > DEFAULT_OVERDUE_MS
  )
    api.keepDuration(overdue.at, 'check', 'healthCheck.overdue', DEFAULT_OVERDUE_MS);
}

/** Drops each bind that a wider one with the same answer covers. */
function distinct(file: Translation, binds: readonly Bind[]): Bind[] {
  for (const { at, host, port, v6only } of binds) {
    if (v6only && host === '::' && !binds.some((other) => other.host === '0.0.0.0' && other.port === port))
      file.note(
        at,
        `[::]:${port}`,
        'apilb accepts IPv4 clients here too; name one IPv6 address to avoid that',
      );
  }
  const serves = (wide: Bind, bind: Bind): boolean =>
    isDeepStrictEqual(wide.answer, bind.answer) && covers(wide, bind);
  return binds.reduce<Bind[]>(
    (kept, bind) =>
      kept.some((other) => serves(other, bind))
        ? kept
        : [...kept.filter((other) => !serves(bind, other)), bind],
    [],
  );
}

/** If `service` has the API's masters, all on one port, that port. The service then needs only `backendPort`. */
function sharedPort(service: Translation, api: Translation): number | undefined {
  const masters = (section: Translation): Backend[] => {
    const template = section.get('discovery.dns');
    return typeof template === 'string'
      ? [...backendsOf(section), { address: template, weight: 0 }]
      : backendsOf(section);
  };
  const anyPort = (section: Translation): unknown[] =>
    masters(section).map((master) => ({ ...master, name: '', address: hostOf(master.address) }));
  const [port, other] = new Set(masters(service).map(({ address }) => portOf(address)));
  return other === undefined && isDeepStrictEqual(anyPort(service), anyPort(api)) ? port : undefined;
}

function writeService(out: Output, path: string[], service: Translation, api: Translation): void {
  const backendPort = sharedPort(service, api);
  const template = service.settings.get('discovery.dns');
  const byName = template ? [{ at: template.at, value: { address: String(template.value) } }] : [];
  if (backendPort !== undefined) out.set(service.at, [...path, 'backendPort'], backendPort);
  else out.setList(service.at, [...path, 'backends'], [...service.backends, ...byName], writeBackend);

  for (const key of new Set([...service.settings.keys(), ...api.settings.keys()])) {
    const node = nodeAt(SERVICE, key);
    // A key that this section doesn't set gets the default, or the service would inherit the API's value.
    const unset = node?.inherited ? (nodeAt(schema, key)?.default ?? UNRESTRICTED[key]) : undefined;
    const { at, value } = service.settings.get(key) ?? { at: service.at, value: unset };
    if (!node || value === undefined || (node.inherited && isDeepStrictEqual(value, api.get(key)))) continue;
    out.set(at, [...path, ...key.split('.')], value);
  }
}

/** apilb has one resolver for all services, so it takes the settings of the first that has host names to look up. */
function writeResolver(
  out: Output,
  file: Translation,
  api: Translation,
  services: readonly Translation[],
): void {
  const isName = ({ address }: Backend): boolean =>
    canonicalIp(hostOf(address).replace(/^\[|\]$/g, '')) === undefined;
  const [owner = api, ...others] = services.filter(
    (each) => each.settings.has('discovery.dns') || backendsOf(each).some(isName),
  );
  for (const [key, { at, value }] of owner.settings)
    if (key.startsWith('resolver.')) out.set(at, key.split('.'), value);
  for (const other of others) {
    if (isDeepStrictEqual(other.get('resolver.nameservers'), owner.get('resolver.nameservers'))) continue;
    file.note(
      other.at,
      other.title,
      `its names are asked of the name servers of ${printable(owner.title)}; give both the same`,
    );
  }
}

function moveAdminAside(
  out: Output,
  file: Translation,
  listen: readonly Bind[],
  monitors: readonly Bind[],
  flags: ConfigFlags,
): void {
  const admin = { host: loopbackAddress(), port: DEFAULT_ADMIN_PORT };
  const inTheWay = [...listen, ...monitors.filter(({ host }) => host !== admin.host)].find((bind) =>
    overlap(bind, admin),
  );
  if (inTheWay && flags.adminListen === undefined) {
    out.set(inTheWay.at, ['admin', 'listen'], 'off');
    file.note(
      inTheWay.at,
      `port ${admin.port}`,
      "apilb's admin port is off, since this is its default; move it with --admin-listen",
    );
  }
}

/** `services` maps each served HAProxy backend to the name of its apilb service, or to undefined for the API. */
function writeMonitors(
  out: Output,
  monitors: readonly Bind[],
  services: ReadonlyMap<string | undefined, string | undefined>,
): void {
  const entries = monitors.flatMap(({ at, answer: { needs = [], body, ...answer } = {}, ...bind }) => {
    const value = { listen: formatEndpoint(bind), ...answer, ...(body && { body }) };
    const counting = [...needs].map(([backend, minUsable]) => {
      if (!services.has(backend))
        fail(
          at,
          `its monitor counts the servers of ${show(backend)}, which apilb doesn't serve; count a backend that a served frontend uses, or leave the monitor out with --only`,
        );
      const service = services.get(backend);
      return { at, value: { ...value, minUsable, ...(service !== undefined && { service }) } };
    });
    return counting.length > 0 ? counting : [{ at, value }];
  });
  if (entries[0]) out.setList(entries[0].at, ['admin', 'monitors'], entries, ({ value }) => value);
}

function serviceName({ names: [wanted = ''] }: Translation, taken: readonly string[]): string {
  const base =
    wanted
      .replace(/[^\w.-]/g, '-')
      .replace(/^[\W_]+/, '')
      .slice(0, 60) || 'service';
  let name = base;
  for (let suffix = 2; taken.includes(name) || !SERVICE_NAME.test(name); suffix++) name = `${base}-${suffix}`;
  return name;
}

function unservedPorts({ at, title, binds, role }: Translation): Remark {
  const ports = [...new Set(binds.map(formatEndpoint))].join(', ') || 'its port';
  const why =
    role === 'page'
      ? "it proxies nothing; apilb's admin port has a status page and /metrics"
      : '--only leaves it out';
  return { at, subject: printable(title), message: `${ports} is not served, since ${why}` };
}

/** `file` has the remarks that belong to no section. Throws a ConfigError with every refusal, if there are any. */
export function assemble(
  format: Source['format'],
  file: Translation,
  sections: readonly Translation[],
  flags: ConfigFlags,
): Source {
  for (const section of sections.filter(({ role }) => role === 'monitor')) {
    const bind = section.binds.find(({ proxied }) => proxied);
    if (bind)
      section.refuse(
        bind.at,
        format === 'nginx' ? 'listen proxy_protocol' : 'bind accept-proxy',
        REFUSED.monitorProxy,
      );
  }
  const { api, served } = choose(file, sections, flags);
  const services = merge(served.filter(({ role }) => role === 'service'));
  const out = new Output();
  // No `domain` is appended, so that a short host name resolves as it did for HAProxy or nginx.
  out.set(file.at, ['domain'], '');
  const names: string[] = [];
  const byBackend = new Map<string | undefined, string | undefined>();
  probeAsApiserver(api);
  for (const [service, merged] of services) {
    if (service !== api) names.push(serviceName(service, names));
    for (const { backendName } of merged)
      if (!byBackend.has(backendName)) byBackend.set(backendName, names.at(-1));
    const binds = merged.flatMap((each) => each.binds);
    const path = service === api ? [] : ['services', ...names.slice(-1)];
    out.setList(service.at, [...path, 'listen'], distinct(file, binds), formatEndpoint);
    if (service !== api) writeService(out, path, service, api);
  }
  if (api.backends.length > 0) out.setList(api.at, ['backends'], api.backends, writeBackend);
  for (const [key, { at, value }] of api.settings)
    if (!key.startsWith('resolver.')) out.set(at, key.split('.'), value);
  writeResolver(out, file, api, [...services.keys()]);
  const monitors = served.filter(({ role }) => role === 'monitor').flatMap(({ binds }) => binds);
  moveAdminAside(
    out,
    file,
    [...services.values()].flat().flatMap(({ binds }) => binds),
    monitors,
    flags,
  );
  writeMonitors(out, distinct(file, monitors), byBackend);

  const remarks = (of: readonly Translation[], severity: Severity): Remark[] =>
    of.flatMap((each) => each.remarks(severity));
  const chosen = `taken for the Kubernetes API, and the rest become the services ${names.join(', ')}; if that is wrong, add --api NAME`;
  const keys = Object.keys(settings).filter((key) => key in out.value);
  return {
    format,
    value: Object.fromEntries(keys.map((key) => [key, out.value[key]])),
    notes: [
      ...inOrder(names.length > 0 ? [{ at: api.at, subject: printable(api.title), message: chosen }] : []),
      ...inOrder(sections.filter((section) => !served.includes(section)).map(unservedPorts)),
      ...inOrder(remarks([file, ...served], 'changes')),
      ...inOrder(api.remarks('weakens')),
      ...inOrder(remarks([file, ...served], 'milder')),
    ],
    harmless: inOrder(remarks([file, ...served], 'harmless')),
    locate: (path) => formatPlace(out.locate(path) ?? api.at),
  };
}
