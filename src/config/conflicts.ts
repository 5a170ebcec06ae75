// Finds settings that are valid alone and contradict each other. One that failed its own validation is absent here.
import {
  canonicalIp,
  formatEndpoint,
  isLoopback,
  isOwnAddress,
  overlap,
  type Endpoint,
} from '../base/endpoint.ts';
import { serviceBackends, toBackends } from './backends.ts';
import { formatPath, show, type KeyPath, type Mistake } from './error.ts';
import type { BackendConfig, Config, Settings } from './types.ts';

type Service = Partial<Settings> | Settings['services'][string];

/** The top level and each entry of `services`, with the path that its keys are under. */
function servicesOf(settings: Partial<Settings>): [KeyPath, Service][] {
  const named = Object.entries(settings.services ?? {});
  return [
    [[], settings],
    ...named.map(([name, service]): [KeyPath, Service] => [['services', name], service]),
  ];
}

function* bindConflicts(settings: Partial<Settings>): Generator<Mistake> {
  const taken: [KeyPath, Endpoint][] = [];
  function* clashes(
    path: KeyPath,
    bind: Endpoint,
    mayShare: (key: KeyPath, other: Endpoint) => boolean,
  ): Generator<Mistake> {
    const clash = taken.find(
      ([key, other]) => other.port === bind.port && overlap(bind, other) && !mayShare(key, other),
    );
    if (!clash) return;
    const other = `${formatPath(clash[0])} (${formatEndpoint(clash[1])})`;
    yield { path, message: `${formatEndpoint(bind)} clashes with ${other}; give it a port of its own` };
  }

  for (const [at, { listen }] of servicesOf(settings)) {
    const path = [...at, 'listen'];
    if (listen?.length === 0) yield { path, message: 'expected at least one address' };
    for (const [index, bind] of (listen ?? []).entries()) {
      if (
        bind.port !== 0 &&
        listen?.slice(0, index).some(({ host, port }) => host === bind.host && port === bind.port)
      )
        yield { path: [...path, index], message: `${formatEndpoint(bind)} is listed twice` };
      yield* clashes([...path, index], bind, (key) => key === path);
      taken.push([path, bind]);
    }
  }
  const { listen, monitors = [] } = settings.admin ?? {};
  const http: [KeyPath, Endpoint | undefined][] = [
    [['admin', 'listen'], listen],
    ...monitors.map((monitor, index): [KeyPath, Endpoint] => [
      ['admin', 'monitors', index, 'listen'],
      monitor.listen,
    ]),
  ];
  for (const [path, bind] of http) {
    if (!bind) continue;
    // One HTTP port can serve the admin routes and any number of monitors.
    yield* clashes(path, bind, (key, other) => key[0] === 'admin' && other.host === bind.host);
    taken.push([path, bind]);
  }
}

function* listConflicts(
  backends: BackendConfig[],
  binds: Endpoint[],
  pathOf: (index: number) => KeyPath,
): Generator<Mistake> {
  const [addresses, names] = [new Set<string>(), new Set<string>()];
  for (const [index, backend] of backends.entries()) {
    const path = pathOf(index);
    const address = formatEndpoint(backend);
    if (addresses.has(address))
      yield {
        path,
        message: `${address} is listed twice; to give a master more connections, set its weight`,
      };
    else if (names.has(backend.name)) yield { path, message: `the name ${show(backend.name)} is used twice` };
    addresses.add(address);
    names.add(backend.name);
    if (canonicalIp(backend.host) !== undefined && isOwnAddress(backend, binds)) {
      const remedy = "give the master's port here or in backendPort, or change listen";
      yield {
        path,
        message: `${address} is this balancer's own address, so it would dial itself; ${remedy}`,
      };
    }
  }
}

function* backendConflicts(settings: Partial<Settings>, mayBeEmpty: boolean): Generator<Mistake> {
  const { backends = [], domain, backendPort, discovery, services = {} } = settings;
  if (settings.backends?.length === 0 && discovery && !discovery.dns && !mayBeEmpty) {
    yield {
      path: ['backends'],
      message: 'expected at least one master, like backends: [m1, m2, m3], unless discovery.dns is set',
    };
  }
  if (domain === undefined || backendPort === undefined) return;
  const top = { backends, domain, backendPort };
  const binds = servicesOf(settings).flatMap(([, { listen = [] }]) => listen);
  yield* listConflicts(toBackends(backends, top), binds, (index) => ['backends', index]);
  for (const [name, service] of Object.entries(services)) {
    const [own, port] = [
      ['services', name, 'backends'],
      ['services', name, 'backendPort'],
    ];
    if (service.backends?.length === 0 && !mayBeEmpty)
      yield { path: own, message: "expected at least one master; leave the key out to use the top level's" };
    else if (service.backendPort === undefined && !service.backends?.every(({ address }) => address.port))
      yield {
        path: port,
        message: "expected the masters' port for this service, or backends that each name one",
      };
    else
      yield* listConflicts(serviceBackends(service, top), binds, (index) =>
        service.backends ? [...own, index] : port,
      );
  }
}

const NEEDS_HTTP = {
  headers: 'sends no request',
  expectStatus: 'reads no status',
  expectBody: 'reads no body',
};

function* probeConflicts(settings: Partial<Settings>): Generator<Mistake> {
  for (const [at, { healthCheck }] of servicesOf(settings)) {
    if (healthCheck?.keyFile !== undefined && healthCheck.certFile === undefined) {
      yield {
        path: [...at, 'healthCheck', 'keyFile'],
        message: 'a key needs its certificate; set healthCheck.certFile too',
      };
    }
    if (healthCheck?.type !== 'tcp' && healthCheck?.type !== 'tls') continue;
    for (const [key, lack] of Object.entries(NEEDS_HTTP)) {
      if (!(key in healthCheck)) continue;
      yield {
        path: [...at, 'healthCheck', key],
        message: `a ${healthCheck.type} check ${lack}; set healthCheck.type to http or https`,
      };
    }
  }
}

function* monitorConflicts({ admin, services }: Partial<Settings>): Generator<Mistake> {
  for (const [index, { service, minUsable }] of (admin?.monitors ?? []).entries()) {
    if (service === undefined) continue;
    const path = ['admin', 'monitors', index, 'service'];
    if (services && !Object.hasOwn(services, service))
      yield { path, message: `no entry of services is named ${show(service)}` };
    else if (minUsable === undefined)
      yield { path, message: 'expected minUsable too, which says how many of its masters are needed' };
  }
}

export function findConflicts(settings: Partial<Settings>, mayBeEmpty: boolean): Mistake[] {
  return [
    ...bindConflicts(settings),
    ...backendConflicts(settings, mayBeEmpty),
    ...probeConflicts(settings),
    ...monitorConflicts(settings),
  ];
}

/** RKE2's supervisor, konnectivity, Talos's API and OpenShift's machine config server. */
export const COMPANION_PORTS: readonly number[] = [9345, 8132, 50_000, 22_623];

/** What is valid but most likely a mistake: two ports of one master, taken for two masters. */
export function findWarnings({ backends }: Config): Mistake[] {
  const portsOf = (host: string): number[] =>
    backends.filter((each) => each.host === host).map(({ port }) => port);
  const doubled = [...new Set(backends.map(({ host }) => host))].filter((host) => portsOf(host).length > 1);
  const [host] = doubled;
  if (host === undefined) return [];
  const ports = portsOf(host);
  // Several ports on one loopback address are usually tunnels to different masters, which is no mistake.
  const isTunnels = doubled.length === 1 && (host === 'localhost' || isLoopback(host));
  if (isTunnels && !ports.some((port) => COMPANION_PORTS.includes(port))) return [];
  const message = `${host} is listed with the ports ${ports.join(' and ')}, and API clients are sent to each; if one is not the apiserver's, move it to services`;
  return [{ path: ['backends'], message }];
}
