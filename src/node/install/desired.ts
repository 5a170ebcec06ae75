// What should run on this node, from the flags and from what is there. It changes nothing.
import { existsSync, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { covers, type Endpoint, formatEndpoint, isLoopback, overlap } from '../../base/endpoint.ts';
import { errorMessage } from '../../base/errors.ts';
import { ConfigError } from '../../config/error.ts';
import type { Config } from '../../config/types.ts';
import { loadConfig } from '../../importers/load.ts';
import { processes, readIfThere } from '../host.ts';
import { endpointOf, type Kubelet, serverOf } from '../kubelet.ts';
import { flagsOfPod } from '../manifest/read.ts';
import {
  type ManifestFlags,
  type PodSettings,
  podSettings,
  keepsClientAddress,
} from '../manifest/settings.ts';
import { findOwnPod, type Manifest, type Proxy, proxyConfigOf, readManifests } from './adopt.ts';
import { chooseConfig, type ConfigChoice } from './config.ts';
import { makesMaster } from './kubeadm.ts';
import type { InstallRecord } from './record.ts';
import { flagsOfUnit, POD_ONLY_FLAGS, UNIT_FILE } from './service.ts';

export interface InstallFlags extends ManifestFlags {
  backend?: string[];
  config?: string;
  manifestsDir?: string;
  systemd?: boolean;
  resetFlags?: boolean;
  dryRun?: boolean;
  timeout: string;
}

export interface Desired extends ConfigChoice {
  readonly flags: ManifestFlags;
  readonly settings: PodSettings;
  /** The default service's addresses. */
  readonly listen: readonly Endpoint[];
  /** The path of the pod's manifest. Unset for a systemd service. */
  readonly manifest: string | undefined;
  /** The HAProxy or nginx pod whose port apilb takes over. */
  readonly proxy: Proxy | undefined;
}

const allListen = (config: Config): Endpoint[] =>
  [config, ...config.services].flatMap(({ listen }) => listen);

/** The proxy pods whose files apilb can read. `notes` gets the reason for each of the others. */
async function findProxies(
  manifests: readonly Manifest[],
  flags: InstallFlags,
  notes: string[],
): Promise<Proxy[]> {
  const proxies: Proxy[] = [];
  for (const manifest of manifests) {
    const config = proxyConfigOf(manifest.pod);
    if (config === undefined) continue;
    try {
      const loaded = await loadConfig({ config, only: flags.only, api: flags.api });
      proxies.push({ ...manifest, config, listen: allListen(loaded.config) });
    } catch (error) {
      notes.push(`${manifest.file} can't be adopted: ${errorMessage(error)}`);
    }
  }
  return proxies;
}

/** The flags that run apilb from a proxy's own file, where it is. */
function flagsOfProxy({ config }: Proxy): ManifestFlags {
  const isPublic = (statSync(config).mode & 0o4) !== 0 && (statSync(dirname(config)).mode & 0o1) !== 0;
  return { configDir: dirname(config), configName: basename(config), asRoot: !isPublic };
}

function checkReplaces(proxy: Proxy, listen: readonly Endpoint[], command: readonly string[]): void {
  if (command.length > 0)
    throw new ConfigError(`${proxy.file} has apilb's port; remove it, or install with nothing after --`);
  const lost = proxy.listen.find((theirs) => !listen.some((ours) => covers(ours, theirs)));
  if (!lost) return;
  throw new ConfigError(
    `${proxy.file} has apilb's port, and also serves ${formatEndpoint(lost)}, which would close. To serve all of its file, give only --config ${proxy.config}`,
  );
}

/**
 * Refuses a socket or cache outside the state directory. Install looks for the socket there, and a pod can write
 * nowhere else.
 */
function checkStatePaths({ admin, discovery }: Config, stateDir: string, systemd: boolean): void {
  const refuse = (key: string): ConfigError =>
    new ConfigError(
      `${key}: remove it from the config, since an installed apilb keeps that in its state directory`,
    );
  if (admin.socket !== join(stateDir, 'control.sock')) throw refuse('admin.socket');
  if (!systemd && discovery.cacheFile !== join(stateDir, 'masters.json')) throw refuse('discovery.cacheFile');
}

function manifestsDirOf(flags: InstallFlags, kubelet: Kubelet, command: readonly string[]): string {
  if (!kubelet.running && command.length === 0) {
    throw new ConfigError(
      'no kubelet is running, so no static pod would start. Start it, or add "-- kubeadm join ...", or use --systemd',
    );
  }
  const folder = flags.manifestsDir ?? kubelet.manifestsDir;
  if (folder) return resolve(folder);
  throw new ConfigError(
    'the kubelet has no staticPodPath. Set one, or give --manifests-dir, or use --systemd',
  );
}

export async function findDesired(
  given: InstallFlags,
  command: readonly string[],
  kubelet: Kubelet,
  record: InstallRecord | undefined,
  image: string,
): Promise<Desired> {
  const systemd = given.systemd ?? existsSync(UNIT_FILE);
  const folder = systemd ? (kubelet.manifestsDir ?? '') : manifestsDirOf(given, kubelet, command);
  const manifests = readManifests(folder);
  const own = findOwnPod(manifests);
  if (systemd && own)
    throw new ConfigError(`--systemd: ${own.file} runs apilb as a pod; uninstall that first`);
  const misplaced = systemd && POD_ONLY_FLAGS.find((flag) => given[flag]);
  if (misplaced) {
    throw new ConfigError(
      `--${misplaced.replace(/[A-Z]/g, '-$&').toLowerCase()} is for the pod, not for the systemd service`,
    );
  }

  const notes: string[] = [];
  const proxies = systemd ? [] : await findProxies(manifests, given, notes);
  const kubeconfig = readIfThere(kubelet.kubeconfig);
  const kubeletPort = kubeconfig && endpointOf(serverOf(kubeconfig, kubelet.kubeconfig).url).port;
  const inherited = proxies.find(({ config, listen }) =>
    given.config === undefined
      ? !given.backend && listen.some(({ port }) => port === kubeletPort)
      : resolve(given.config) === config,
  );
  const earlier = systemd ? flagsOfUnit() : own ? flagsOfPod(own.pod) : inherited && flagsOfProxy(inherited);
  const kept = given.resetFlags ? { name: earlier?.name, stateDir: earlier?.stateDir } : { ...earlier };
  // With no install record, the pod came from `apilb manifest`. Its lack of a standby was no choice, so the default
  // applies.
  if (!record && !kept.standby) delete kept.standby;
  if (given.master !== undefined && given.master !== kept.master) delete kept.listen;
  if (given.name !== undefined && given.name !== kept.name) delete kept.livenessListen;
  const flags = { image, ...kept, ...given };

  // --intercept is left out, since its check needs `listen`, which isn't final yet.
  const { configDir, configName, stateDir } = podSettings({ ...flags, intercept: undefined });
  if (earlier?.stateDir !== undefined && earlier.stateDir !== stateDir) {
    throw new ConfigError(
      `--state-dir: the pod's connections can be taken over only through ${earlier.stateDir}`,
    );
  }
  const request = { ...flags, stateDir, config: given.config };
  const choice = await chooseConfig(join(configDir, configName), request, record?.config).catch(
    (error: unknown) => {
      throw notes.length > 0 ? new ConfigError([errorMessage(error), ...notes].join('\n')) : error;
    },
  );

  checkStatePaths(choice.config, stateDir, systemd);

  const isMaster =
    makesMaster(command) ||
    manifests.some(({ pod }) => pod.metadata?.name === 'kube-apiserver') ||
    processes().some(({ program }) => program === 'kube-apiserver');
  flags.master ??= isMaster;
  flags.standby ??= !systemd && given.master !== false && (isMaster || flags.master);
  if (flags.master && !flags.listen?.some((address) => !address.includes('='))) {
    // A master takes users' traffic too, so loopback becomes a wildcard. An adopted proxy's addresses stay as they
    // are.
    const opened = choice.config.listen.map(({ host, port }) =>
      formatEndpoint({
        host: inherited || !isLoopback(host) ? host : host === '::1' ? '::' : '0.0.0.0',
        port,
      }),
    );
    flags.listen = [...new Set(opened), ...(flags.listen ?? [])];
  }

  flags.keepClientAddress ??= keepsClientAddress(choice.config, podSettings(flags));
  const settings = podSettings(flags);
  const overridden = settings.listen.filter(({ service }) => !service);
  const listen = overridden.length > 0 ? overridden : choice.config.listen;
  const proxy = proxies.find((each) =>
    each.listen.some((theirs) => listen.some((ours) => overlap(theirs, ours))),
  );
  if (proxy)
    checkReplaces(
      proxy,
      [...listen, ...settings.listen, ...choice.config.services.flatMap((each) => each.listen)],
      command,
    );
  const manifest = systemd ? undefined : (own?.file ?? join(folder, `${settings.name}.yaml`));
  if (manifest !== undefined && !own && existsSync(manifest)) {
    throw new ConfigError(`${manifest} isn't apilb's manifest; move it away, or give another --name`);
  }
  return { ...choice, flags, settings, listen, manifest, proxy };
}
