import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import { DEFAULT_LISTEN_PORT, parseListen } from '../../config/address.ts';
import { formatDuration, MAX_DURATION_MS, parseDuration } from '../../config/duration.ts';
import { ConfigError, show } from '../../config/error.ts';
import { DEFAULT_ADMIN_PORT } from '../../config/schema.ts';
import type { Config } from '../../config/types.ts';
import { canonicalIp, covers, type Endpoint, formatEndpoint, isLoopback } from '../../base/endpoint.ts';
import { interceptAddress } from '../intercept/rules.ts';

/** The flags of `apilb manifest`. Every path is one on the node, which need not be this machine. */
export interface ManifestFlags {
  image?: string;
  name?: string;
  configDir?: string;
  configName?: string;
  only?: string[];
  api?: string;
  master?: boolean;
  standby?: boolean;
  listen?: string[];
  adminListen?: string;
  livenessListen?: string;
  hostsFile?: string;
  resolvConf?: string;
  stateDir?: string;
  minProbeInterval?: string;
  intercept?: string;
  memory?: string;
  cpu?: string;
  asRoot?: boolean;
  keepClientAddress?: boolean;
  kubeletCert?: boolean;
  kubeletPkiDir?: string;
  caFile?: string;
  serverName?: string;
}

export interface KubeletCredential {
  readonly pkiDir: string;
  readonly caFile: string;
  readonly serverName: string;
}

export interface Listener extends Endpoint {
  /** Unset for the default service. */
  readonly service?: string;
}

interface Intercept {
  readonly serviceIp: string;
  /** Where pods' connections arrive. Unset if a wildcard in `listen` covers that. */
  readonly listen?: Endpoint;
}

export interface PodSettings {
  readonly name: string;
  readonly image: string;
  readonly configDir: string;
  readonly configName: string;
  /** The sections of an HAProxy or nginx file to serve, and the one that is the API. */
  readonly only: readonly string[];
  readonly api?: string;
  /** A service with no entry listens where the config file says. */
  readonly listen: readonly Listener[];
  readonly admin: Endpoint;
  /** The loopback address at which other containers reach `admin`. */
  readonly adminHost: string;
  /**
   * The address of this pod's liveness probe. `admin` won't do, since during an upgrade either pod may answer there.
   */
  readonly liveness: Endpoint;
  /** The liveness address of a second container, which serves while the kubelet waits to restart the first. */
  readonly standby?: Endpoint;
  readonly hostsFile: string;
  readonly resolvConf: string;
  readonly stateDir: string;
  readonly minProbeInterval?: string;
  readonly intercept?: Intercept;
  readonly memoryMiB: number;
  readonly millicores: number;
  /** The balancer gets CAP_NET_ADMIN, for `clientAddress: keep`. */
  readonly keepClientAddress: boolean;
  /**
   * Also true with `kubelet`, whose key only root can read, and with `keepClientAddress`, as only root gets
   * capabilities.
   */
  readonly asRoot: boolean;
  readonly kubelet?: KubeletCredential;
}

/** On the node by default, and always in the pod. */
export const STATE_DIR = '/var/lib/apilb';
/** Below the NodePorts and the ports that the kernel hands out. */
const LIVENESS_PORTS = { first: 29_000, count: 1000 };
const MIN_MEMORY_MIB = 128;
/** The request is the pod's share of a busy node. With less, bursts of connections wait for CPU there. */
const WORKER_CPU = '100m';
const MASTER_CPU = '250m';
const FIRST_UNPRIVILEGED_PORT = 1024;
const LOOPBACK_OF: Record<string, string> = { '0.0.0.0': '127.0.0.1', '::': '::1', '::1': '::1' };

/** Fills in the defaults, and throws a ConfigError for flags that would give a pod that can't work. */
export function podSettings(flags: ManifestFlags): PodSettings {
  const master = flags.master ?? false;
  const listen = (flags.listen ?? []).map(listener);
  if (master && listen.every(({ service }) => service)) listen.unshift(listener('0.0.0.0'));
  const admin = bindable(
    '--admin-listen',
    flags.adminListen ?? String(DEFAULT_ADMIN_PORT),
    DEFAULT_ADMIN_PORT,
  );
  if (listen.some(({ port }) => port === admin.port)) {
    throw new ConfigError(`--listen: port ${admin.port} is the admin port; move one with --admin-listen`);
  }
  const name = podName(flags.name ?? 'apilb');
  const adminHost = loopbackOf('--admin-listen', admin);
  const liveness = livenessAddress(flags.livenessListen, name, adminHost);
  const standby = flags.standby
    ? { ...liveness, port: liveness.port + (liveness.port % 2 ? -1 : 1) }
    : undefined;
  const taken = [admin, ...listen].find(({ port }) => port === liveness.port || port === standby?.port);
  if (taken) {
    throw new ConfigError(`--liveness-listen: port ${taken.port} is in use by the pod already; give another`);
  }
  return {
    name,
    image: image(flags.image),
    configDir: nodePath('--config-dir', flags.configDir ?? '/etc/apilb'),
    configName: configName(flags.configName ?? 'config.yaml'),
    only: flags.only ?? [],
    api: flags.api,
    listen,
    admin,
    adminHost,
    liveness,
    standby,
    hostsFile: nodePath('--hosts-file', flags.hostsFile ?? '/etc/hosts'),
    resolvConf: nodePath('--resolv-conf', flags.resolvConf ?? '/etc/resolv.conf'),
    stateDir: nodePath('--state-dir', flags.stateDir ?? STATE_DIR),
    minProbeInterval: minProbeInterval(flags.minProbeInterval),
    intercept: flags.intercept === undefined ? undefined : intercept(flags.intercept, listen),
    millicores: millicores(flags.cpu ?? (master ? MASTER_CPU : WORKER_CPU)),
    memoryMiB: mebibytes(flags.memory ?? `${MIN_MEMORY_MIB}Mi`),
    keepClientAddress: flags.keepClientAddress ?? false,
    asRoot: [flags.asRoot, flags.kubeletCert, flags.keepClientAddress].includes(true),
    kubelet: kubeletCredential(flags),
  };
}

/**
 * Whether the pod needs CAP_NET_ADMIN. A worker that shares the masters' config and listens only on loopback doesn't.
 */
export function keepsClientAddress(config: Config, { listen }: PodSettings): boolean {
  const overridden = listen.filter(({ service }) => !service);
  const isOpen = (overridden.length > 0 ? overridden : config.listen).some(
    ({ host }) => !isLoopback(host) && host !== 'localhost',
  );
  return config.clientAddress === 'keep' && (isOpen || config.acceptProxy.length > 0);
}

function podName(name: string): string {
  if (name.length <= 63 && name.split('.').every((label) => /^[a-z\d]([a-z\d-]*[a-z\d])?$/.test(label)))
    return name;
  throw new ConfigError(
    `--name: expected up to 63 lower-case letters, digits, dashes and dots, like apilb-0.2.0, got ${show(name)}`,
  );
}

function image(name: string | undefined): string {
  if (name !== undefined && /^[\w[][\w.:/@[\]-]*$/.test(name)) return name;
  throw new ConfigError('--image: expected an image reference, such as registry.example.com/apilb:1.0');
}

function nodePath(flag: string, path: string): string {
  if (!posix.isAbsolute(path)) {
    throw new ConfigError(`${flag}: expected an absolute path on the node, got ${show(path)}`);
  }
  return posix.resolve(path);
}

function minProbeInterval(text: string | undefined): string | undefined {
  if (text === undefined) return undefined;
  const ms = parseDuration(text) ?? 0;
  if (ms > 0 && ms <= MAX_DURATION_MS) return formatDuration(ms);
  throw new ConfigError(`--min-probe-interval: expected a duration with a unit, like 5s, got ${show(text)}`);
}

function configName(name: string): string {
  if (/^(?!\.{1,2}$)[^/]+$/.test(name)) return name;
  throw new ConfigError(`--config-name: expected the name of a file in --config-dir, got ${show(name)}`);
}

function listener(text: string): Listener {
  const [, service, address = ''] = /^([\w.-]+)=(.*)$/.exec(text) ?? [];
  if (service === undefined) return bindable('--listen', text, DEFAULT_LISTEN_PORT);
  return { ...bindable('--listen', address, 0), service };
}

function bindable(flag: string, text: string, defaultPort: number): Endpoint {
  let endpoint;
  try {
    endpoint = parseListen(text, defaultPort);
  } catch (error) {
    throw error instanceof ConfigError ? new ConfigError(`${flag}: ${error.message}`) : error;
  }
  if (endpoint.port < FIRST_UNPRIVILEGED_PORT) {
    throw new ConfigError(
      `${flag}: the pod has no capabilities, so it needs a fixed port from ${FIRST_UNPRIVILEGED_PORT} up, got ${text}`,
    );
  }
  return endpoint;
}

function intercept(text: string, listen: readonly Listener[]): Intercept {
  const serviceIp = canonicalIp(text);
  if (serviceIp === undefined) {
    throw new ConfigError(
      `--intercept: expected the kubernetes Service's IP address, like 10.96.0.1, got ${show(text)}`,
    );
  }
  const own = listen.filter(({ service }) => !service);
  if (!own[0]) {
    throw new ConfigError(
      `--intercept: the pod's flags then override the config's listen, so add --master, or --listen 127.0.0.1:${DEFAULT_LISTEN_PORT} with the port that the node uses`,
    );
  }
  const host = interceptAddress(serviceIp);
  const covered = own.some((bind) => covers(bind, { host, port: bind.port }));
  return { serviceIp, listen: covered ? undefined : { host, port: own[0].port } };
}

function loopbackOf(flag: string, address: Endpoint): string {
  const host = address.host.startsWith('127.') ? address.host : LOOPBACK_OF[address.host];
  if (host !== undefined) return host;
  throw new ConfigError(
    `${flag}: the pod is asked on loopback, so expected a loopback or wildcard IP address, got ${formatEndpoint(address)}`,
  );
}

/** Two pods on a node have different names, so the default port is made from the name. */
function livenessAddress(given: string | undefined, name: string, host: string): Endpoint {
  const port =
    LIVENESS_PORTS.first + (createHash('sha256').update(name).digest().readUInt32BE() % LIVENESS_PORTS.count);
  if (given === undefined) return { host, port };
  const address = bindable('--liveness-listen', given, port);
  return { ...address, host: loopbackOf('--liveness-listen', address) };
}

function mebibytes(text: string): number {
  const [, amount, unit] = /^(\d{1,6})(Mi|Gi)$/.exec(text) ?? [];
  const size = Number(amount) * (unit === 'Gi' ? 1024 : 1);
  if (size >= MIN_MEMORY_MIB) return size;
  throw new ConfigError(`--memory: expected ${MIN_MEMORY_MIB}Mi or more, in Mi or Gi, got ${show(text)}`);
}

function millicores(text: string): number {
  if (/^\d{1,6}m$/.test(text)) return parseInt(text);
  if (/^\d{1,2}(\.\d{1,3})?$/.test(text)) return Math.round(Number(text) * 1000);
  throw new ConfigError(`--cpu: expected millicores or under 100 cores, like 250m or 0.5, got ${show(text)}`);
}

function kubeletCredential(flags: ManifestFlags): KubeletCredential | undefined {
  if (!flags.kubeletCert) {
    if ((flags.kubeletPkiDir ?? flags.caFile ?? flags.serverName) === undefined) return undefined;
    throw new ConfigError('--kubelet-pki-dir, --ca-file and --server-name need --kubelet-cert');
  }
  const serverName = flags.serverName ?? 'kubernetes.default.svc';
  if (!/^[a-z\d][a-z\d.-]*$/i.test(serverName)) {
    throw new ConfigError(`--server-name: expected a host name with no port, got ${show(serverName)}`);
  }
  return {
    pkiDir: nodePath('--kubelet-pki-dir', flags.kubeletPkiDir ?? '/var/lib/kubelet/pki'),
    caFile: nodePath('--ca-file', flags.caFile ?? '/etc/kubernetes/pki/ca.crt'),
    serverName,
  };
}
