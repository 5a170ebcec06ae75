import { join } from 'node:path';
import { stringify } from 'yaml';
import { type Endpoint, formatEndpoint } from '../../base/endpoint.ts';
import { loadConfig } from '../../importers/load.ts';
import {
  KUBECONFIG_ANNOTATION,
  kubeletKubeconfig,
  type Mount,
  pathFlags,
  podMounts,
  preparationMounts,
  ROOT_FOR_ANNOTATION,
} from './mounts.ts';
import {
  keepsClientAddress,
  type ManifestFlags,
  type PodSettings,
  podSettings,
  STATE_DIR,
} from './settings.ts';

/** The image's user. It owns nothing on a usual node. */
const NON_ROOT_ID = 65532;
/** The kubelet doesn't resolve a static pod's priority class, so the pod states the number too. */
const NODE_CRITICAL = { priorityClassName: 'system-node-critical', priority: 2_000_001_000 };
/**
 * A frozen pod is restarted after seven failures in a row, which span a minute, without the long grace of a normal
 * stop.
 */
const LIVENESS_TIMING = {
  periodSeconds: 10,
  timeoutSeconds: 10,
  failureThreshold: 7,
  terminationGracePeriodSeconds: 15,
};
const LOCKED_DOWN = {
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  capabilities: { drop: ['ALL'] },
};
/**
 * What root needs to share the state directory with a pod of another user. Taking the directory over instead
 * would lock that pod out, even if the upgrade then failed.
 */
const SHARE_STATE = ['CHOWN', 'DAC_OVERRIDE'];
/** A stopping pod hands its connections over first, which can take minutes on a node with no CPU to spare. */
const GRACE_SECONDS = 600;
const HELPER_MEMORY = '96Mi';

/** Adds what the pod's config needs, if that file is on this machine. A manifest can be printed anywhere. */
export async function withNeedsOfConfig(flags: ManifestFlags): Promise<ManifestFlags> {
  const settings = podSettings(flags);
  const loaded = await loadConfig({ config: join(settings.configDir, settings.configName) }).catch(
    () => undefined,
  );
  return { keepClientAddress: loaded && keepsClientAddress(loaded.config, settings), ...flags };
}

/** The static pod, as YAML. */
export function renderPod(flags: ManifestFlags): string {
  const settings = podSettings(flags);
  const mounts = podMounts(settings);
  const { kubelet, asRoot } = settings;
  const user = asRoot ? 0 : NON_ROOT_ID;
  // With the kubelet's certificate, the pod is given its CA and keeps the directory's owner, so nothing is left to do.
  const initMounts = kubelet ? [] : preparationMounts(settings);
  return toYaml({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name: settings.name,
      namespace: 'kube-system',
      labels: { 'app.kubernetes.io/name': 'apilb' },
      annotations: {
        'kubectl.kubernetes.io/default-container': 'apilb',
        [KUBECONFIG_ANNOTATION]: kubelet && toYaml(kubeletKubeconfig(kubelet)),
        [ROOT_FOR_ANNOTATION]: asRoot && !flags.asRoot && !kubelet ? 'clientAddress' : undefined,
      },
    },
    spec: {
      hostNetwork: true,
      dnsPolicy: 'Default',
      ...NODE_CRITICAL,
      terminationGracePeriodSeconds: GRACE_SECONDS,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      securityContext: {
        runAsNonRoot: user !== 0,
        runAsUser: user,
        runAsGroup: user,
        seccompProfile: { type: 'RuntimeDefault' },
      },
      initContainers: kubelet ? undefined : [stateOwner(settings, user, initMounts)],
      containers: [...balancers(settings, mounts), ...interceptor(settings)],
      volumes: [
        ...new Map(
          [...mounts, ...initMounts].map(({ name, source }) => [name, { name, ...source }]),
        ).values(),
      ],
    },
  });
}

/** What every container of the pod has. */
function container(name: string, settings: PodSettings, args: string[]): object {
  return {
    name,
    image: settings.image,
    // A node must boot while its registry is down, whatever the tag.
    imagePullPolicy: 'IfNotPresent',
    args,
    securityContext: LOCKED_DOWN,
    terminationMessagePolicy: 'FallbackToLogsOnError',
  };
}

/** A container that runs as root, with only these capabilities. */
function helper(name: string, settings: PodSettings, args: string[], add: string[]): object {
  const capabilities = { drop: ['ALL'], add };
  return {
    ...container(name, settings, args),
    securityContext: { ...LOCKED_DOWN, runAsNonRoot: false, runAsUser: 0, runAsGroup: 0, capabilities },
    resources: { requests: { cpu: '10m', memory: HELPER_MEMORY }, limits: { memory: HELPER_MEMORY } },
  };
}

/**
 * The init container that gives the state directory to `user`. The kubelet creates it as root's, and fsGroup skips a
 * hostPath.
 */
function stateOwner(settings: PodSettings, user: number, mounts: Mount[]): object {
  return {
    ...helper('chown-state', settings, ['chown-state', STATE_DIR, String(user)], SHARE_STATE),
    volumeMounts: mounts.map(toVolumeMount),
  };
}

/** It has no liveness probe: if it hangs or dies, its rule lapses and kube-proxy carries the traffic. */
function interceptor(settings: PodSettings): object[] {
  if (!settings.intercept) return [];
  const admin = formatEndpoint({ host: settings.adminHost, port: settings.admin.port });
  const args = ['intercept', settings.intercept.serviceIp, `--admin-listen=${admin}`];
  return [helper('intercept', settings, args, ['NET_ADMIN'])];
}

/** The flags of `apilb run` that are the same in the pod and on the host. */
export function servingFlags(settings: PodSettings): string[] {
  const { listen, intercept, admin, only, api, minProbeInterval } = settings;
  return [
    ...listen.map((at) => `--listen=${at.service ? `${at.service}=` : ''}${formatEndpoint(at)}`),
    // The intercept container adds this address to the host later.
    ...(intercept?.listen ? [`--listen=${formatEndpoint(intercept.listen)}`, '--free-bind'] : []),
    `--admin-listen=${formatEndpoint(admin)}`,
    ...only.map((name) => `--only=${name}`),
    ...(api === undefined ? [] : [`--api=${api}`]),
    ...(minProbeInterval === undefined ? [] : [`--min-probe-interval=${minProbeInterval}`]),
  ];
}

function balancers(settings: PodSettings, mounts: Mount[]): object[] {
  const { millicores, memoryMiB, liveness, standby } = settings;
  const requests = { cpu: `${millicores}m`, memory: `${memoryMiB}Mi` };
  return [
    balancer('apilb', liveness, requests, settings, mounts),
    // It requests nothing, or adding it would make the kubelet evict workloads from a full node.
    ...(standby ? [balancer('standby', standby, { cpu: '0', memory: '0' }, settings, mounts)] : []),
  ];
}

function balancer(
  name: string,
  liveness: Endpoint,
  requests: object,
  settings: PodSettings,
  mounts: Mount[],
): object {
  // The other half is for Node itself, pipes and socket buffers.
  const heapMiB = Math.floor(settings.memoryMiB / 2);
  const add = [...SHARE_STATE, ...(settings.keepClientAddress ? ['NET_ADMIN'] : [])];
  const args = [
    ...['run', '--watch', '--replace'],
    ...servingFlags(settings),
    `--liveness-listen=${formatEndpoint(liveness)}`,
    ...pathFlags(settings),
  ];
  return {
    ...container(name, settings, args),
    ...(settings.asRoot && {
      securityContext: { ...LOCKED_DOWN, capabilities: { drop: ['ALL'], add } },
    }),
    env: [{ name: 'NODE_OPTIONS', value: `--max-old-space-size=${heapMiB} --max-semi-space-size=2` }],
    // No CPU limit: throttling would stall every request that the node makes.
    resources: { requests, limits: { memory: `${settings.memoryMiB}Mi` } },
    livenessProbe: {
      httpGet: { ...liveness, path: '/livez' },
      ...LIVENESS_TIMING,
    },
    volumeMounts: mounts.map(toVolumeMount),
  };
}

function toVolumeMount({ name, path, writable }: Mount): object {
  return { name, mountPath: path, readOnly: !writable };
}

/** Kubernetes reads YAML 1.1, in which an unquoted `on` or `12:30` is no string. */
function toYaml(value: object): string {
  return stringify(value, { version: '1.1', lineWidth: 0, aliasDuplicateObjects: false });
}
