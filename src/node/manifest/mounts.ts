import { posix } from 'node:path';
import { ConfigError } from '../../config/error.ts';
import { type KubeletCredential, type PodSettings, STATE_DIR } from './settings.ts';

/** A volume, and where the container sees it. */
export interface Mount {
  readonly name: string;
  readonly source: object;
  readonly path: string;
  readonly writable?: true;
}

export const KUBECONFIG_ANNOTATION = 'apilb/kubeconfig';
/** On a pod that is root only for `clientAddress: keep`, so that it stops being root when that is turned off. */
export const ROOT_FOR_ANNOTATION = 'apilb/root-for';

export const HOST_ROOT = '/host';
const RESOLVED_DIR = '/run/systemd/resolve';
const KUBECONFIG_DIR = '/run/apilb-kubeconfig';
/** Holds the cluster's CA key, which a pod that runs as root could read. */
const CLUSTER_PKI_DIR = '/etc/kubernetes/pki';
/** Keys and the container runtime's socket, which would give a pod that runs as root the whole node. */
const ROOT_ONLY = [CLUSTER_PKI_DIR, '/run/containerd', '/var/run/containerd', '/run/crio', '/var/run/crio'];
/** Paths that the container needs. A folder of the node's must not be mounted over them. */
const CONTAINER_PATHS = [
  ...['/bin', '/dev', '/etc/hosts', '/lib', '/proc', '/sys', '/usr/bin', '/usr/lib'],
  ...['/usr/local/bin', '/usr/local/lib/apilb', HOST_ROOT, STATE_DIR, KUBECONFIG_DIR],
];

export function podMounts(settings: PodSettings): Mount[] {
  const { configDir, stateDir, kubelet, asRoot } = settings;
  const covered = [configDir, CLUSTER_PKI_DIR, '/var/lib/kubelet', '/run', '/tmp'].find((path) =>
    contains(stateDir, path),
  );
  if (covered !== undefined) {
    throw new ConfigError(
      `--state-dir: the pod writes to ${stateDir}, which would let it change ${covered}; use a folder of its own`,
    );
  }
  if (asRoot) refuseClusterPki('--config-dir', configDir);
  if (kubelet) {
    refuseClusterPki('--kubelet-pki-dir', kubelet.pkiDir);
    if (kubelet.pkiDir === configDir) throw new ConfigError('--config-dir and --kubelet-pki-dir must differ');
  }
  return [
    {
      name: 'config',
      source: hostPath(configDir, 'Directory'),
      path: samePath('--config-dir', configDir),
    },
    ...resolverMounts(settings),
    stateMount(stateDir),
    ...(kubelet ? credentialMounts(kubelet) : []),
  ];
}

/** For the init container, which copies the cluster's CA from wherever the node's installer keeps it. */
export function preparationMounts({ stateDir }: PodSettings): Mount[] {
  return [
    stateMount(stateDir),
    { name: 'node-etc', source: hostPath('/etc', 'Directory'), path: `${HOST_ROOT}/etc` },
    { name: 'node-var-lib', source: hostPath('/var/lib', 'Directory'), path: `${HOST_ROOT}/var/lib` },
  ];
}

function stateMount(stateDir: string): Mount {
  return { name: 'state', source: hostPath(stateDir, 'DirectoryOrCreate'), path: STATE_DIR, writable: true };
}

/** The flags that tell the balancer where those mounts are. They win over the paths in its config. */
export function pathFlags({ configDir, configName, hostsFile, resolvConf, kubelet }: PodSettings): string[] {
  return [
    `--config=${posix.join(configDir, configName)}`,
    `--hosts-file=${HOST_ROOT}${hostsFile}`,
    `--resolv-conf=${HOST_ROOT}${resolvConf}`,
    `--state-dir=${STATE_DIR}`,
    ...(kubelet ? [`--kubeconfig=${KUBECONFIG_DIR}/kubeconfig`] : []),
  ];
}

/**
 * Stands in for the kubelet's own kubeconfig. That one is written only after the kubelet has bootstrapped
 * through the balancer, so a pod that mounted the file would wait for it for ever.
 */
export function kubeletKubeconfig(
  { pkiDir, caFile, serverName }: KubeletCredential,
  root = HOST_ROOT,
): object {
  const pem = posix.join(pkiDir, 'kubelet-client-current.pem');
  const cluster = { server: `https://${serverName}`, 'certificate-authority': root + caFile };
  return {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'cluster', cluster }],
    users: [{ name: 'kubelet', user: { 'client-certificate': pem, 'client-key': pem } }],
    contexts: [{ name: 'apilb', context: { cluster: 'cluster', user: 'kubelet' } }],
    'current-context': 'apilb',
  };
}

/** A single-file mount misses a replacement by rename, so each file's folder is mounted where that is safe. */
function resolverMounts({ hostsFile, resolvConf, asRoot }: PodSettings): Mount[] {
  function mount(name: string, file: string, ifMissing: '' | 'OrCreate'): Mount {
    const folder = posix.dirname(file);
    const fileOnly = folder === '/' || (asRoot && ROOT_ONLY.some((path) => contains(folder, path)));
    const mounted = fileOnly ? file : folder;
    const source = hostPath(mounted, `${fileOnly ? 'File' : 'Directory'}${ifMissing}`);
    return { name, source, path: HOST_ROOT + mounted };
  }
  const hosts = mount('hosts', hostsFile, '');
  const resolv = mount('resolv-conf', resolvConf, 'OrCreate');
  const mounts = contains(hosts.path, resolv.path) ? [hosts] : [hosts, resolv];
  if (resolv.path !== `${HOST_ROOT}/etc`) return mounts;
  // With systemd-resolved, /etc/resolv.conf is a link into this folder: a relative one, or an absolute one.
  const source = hostPath(RESOLVED_DIR, 'DirectoryOrCreate');
  return [
    ...mounts,
    ...[HOST_ROOT, ''].map((root) => ({ name: 'resolved', source, path: root + RESOLVED_DIR })),
  ];
}

function credentialMounts({ pkiDir, caFile }: KubeletCredential): Mount[] {
  const fieldRef = { fieldPath: `metadata.annotations['${KUBECONFIG_ANNOTATION}']` };
  return [
    {
      name: 'kubeconfig',
      // A static pod can't use a ConfigMap, but it can read its own annotations.
      source: { downwardAPI: { items: [{ path: 'kubeconfig', fieldRef }] } },
      path: KUBECONFIG_DIR,
    },
    { name: 'cluster-ca', source: hostPath(caFile, 'File'), path: HOST_ROOT + caFile },
    {
      name: 'kubelet-pki',
      source: hostPath(pkiDir, 'DirectoryOrCreate'),
      path: samePath('--kubelet-pki-dir', pkiDir),
    },
  ];
}

function hostPath(path: string, type: `${'File' | 'Directory'}${'' | 'OrCreate'}`): object {
  return { hostPath: { path, type } };
}

/** Mounts a folder at its path on the node, so that absolute paths and symlinks into it work in the pod. */
function samePath(flag: string, folder: string): string {
  const covered = CONTAINER_PATHS.find((path) => contains(folder, path));
  if (covered === undefined) return folder;
  throw new ConfigError(`${flag}: ${folder} would hide the container's ${covered}; use a folder of its own`);
}

function refuseClusterPki(flag: string, folder: string): void {
  if (!contains(folder, CLUSTER_PKI_DIR)) return;
  throw new ConfigError(
    `${flag}: the pod runs as root, and ${folder} would show it the cluster's CA key; use a folder of its own`,
  );
}

function contains(folder: string, path: string): boolean {
  return posix.join(path, '/').startsWith(posix.join(folder, '/'));
}
