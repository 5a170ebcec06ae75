// The cluster's nodes and their apilb pods, as the API lists them.
import { DEFAULT_ADMIN_PORT } from '../config/schema.ts';
import { flagValue } from '../node/host.ts';
import { ConfigError, show } from '../config/error.ts';
import { type Api, type Metadata, PODS, Refusal } from './api.ts';

/** On a node where `fleet install` has finished. */
export const INSTALLED_ANNOTATION = 'apilb/installed';

const OWN_PODS = 'app.kubernetes.io/name=apilb';
const MASTER_LABELS = ['node-role.kubernetes.io/control-plane', 'node-role.kubernetes.io/master'];
/** The standby has a memory limit of its own and usually no clients, so a command costs least there. */
const CONTAINERS = ['standby', 'apilb'];

interface NodeObject {
  metadata: Metadata;
  status?: {
    conditions?: { type: string; status: string }[];
    addresses?: { address: string }[];
    images?: { names?: string[] | null }[];
    nodeInfo?: { operatingSystem?: string; architecture?: string; osImage?: string };
  };
}

export interface ContainerStatus {
  name: string;
  state?: {
    running?: object;
    waiting?: { reason?: string; message?: string };
    terminated?: { exitCode: number; reason?: string; message?: string };
  };
}

export interface PodObject {
  metadata: Metadata;
  spec: { nodeName?: string; hostNetwork?: boolean; containers: { image?: string; args?: string[] }[] };
  status?: { phase?: string; message?: string; containerStatuses?: ContainerStatus[] };
}

export interface BalancerPod {
  readonly name: string;
  readonly image: string;
  readonly adminPort: number;
  /** A running container in which to run commands, if there is one. */
  readonly container: string | undefined;
  /** Why no container is running, such as CrashLoopBackOff. */
  readonly trouble: string | undefined;
  /** The kubelet's digest of the manifest. */
  readonly manifestHash: string | undefined;
}

export interface ClusterNode {
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly addresses: readonly string[];
  readonly isMaster: boolean;
  readonly isReady: boolean;
  /** Such as linux/amd64. */
  readonly platform: string;
  readonly osImage: string;
  /** An image that it has, from which a pod can start with no registry. */
  readonly localImage: string | undefined;
  readonly installed: string | undefined;
  readonly pod: BalancerPod | undefined;
}

function podOf({ metadata, spec, status }: PodObject): BalancerPod {
  const { image = '', args = [] } = spec.containers[0] ?? {};
  const stateOf = (name: string): ContainerStatus['state'] =>
    status?.containerStatuses?.find((each) => each.name === name)?.state;
  const container = CONTAINERS.find((name) => stateOf(name)?.running);
  return {
    name: metadata.name,
    image,
    adminPort: Number(/\d+$/.exec(flagValue(args, '--admin-listen') ?? '')?.[0] ?? DEFAULT_ADMIN_PORT),
    container,
    trouble: container ? undefined : (stateOf('apilb')?.waiting?.reason ?? 'not running'),
    manifestHash: metadata.annotations?.['kubernetes.io/config.hash'],
  };
}

/**
 * The apilb pod of each node. A node has two during an upgrade by hand; either will do, as they share the admin port.
 */
export async function listPods(api: Api, node?: string): Promise<Map<string | undefined, BalancerPod>> {
  const pods = new Map<string | undefined, BalancerPod>();
  const filter = { labelSelector: OWN_PODS, ...(node && { fieldSelector: `spec.nodeName=${node}` }) };
  for await (const pod of api.list<PodObject>(PODS, filter)) {
    if (!pods.get(pod.spec.nodeName)?.container) pods.set(pod.spec.nodeName, podOf(pod));
  }
  return pods;
}

/**
 * The pause image, which is never garbage-collected. A node lists only its 50 largest, so failing that, the smallest
 * listed.
 */
function localImageOf({ status }: NodeObject): string | undefined {
  const names = (status?.images ?? []).flatMap(({ names }) => names?.at(-1) ?? []);
  return names.find((name) => /(^|\/)pause[:@-]/.test(name)) ?? names.at(-1);
}

/** In the order of their names. It rejects if there are none. */
export async function listNodes(api: Api, selector = ''): Promise<ClusterNode[]> {
  const nodes: Omit<ClusterNode, 'pod'>[] = [];
  try {
    for await (const node of api.list<NodeObject>('/api/v1/nodes', { labelSelector: selector })) {
      const { name, labels = {}, annotations } = node.metadata;
      const { conditions = [], addresses = [], nodeInfo = {} } = node.status ?? {};
      nodes.push({
        name,
        labels,
        addresses: addresses.map(({ address }) => address),
        isMaster: MASTER_LABELS.some((label) => label in labels),
        isReady: conditions.some(({ type, status }) => type === 'Ready' && status === 'True'),
        platform: `${nodeInfo.operatingSystem ?? ''}/${nodeInfo.architecture ?? ''}`,
        osImage: nodeInfo.osImage ?? '',
        localImage: localImageOf(node),
        installed: annotations?.[INSTALLED_ANNOTATION],
      });
    }
  } catch (error) {
    const isMisspelt = selector && error instanceof Refusal && error.status === 400;
    throw isMisspelt ? new ConfigError(`--selector: ${error.message}`) : error;
  }
  if (nodes.length === 0)
    throw new Error(selector ? `no node matches ${show(selector)}` : 'the cluster has no nodes');
  const pods = await listPods(api);
  const { compare } = new Intl.Collator('en', { numeric: true });
  return nodes.map((node) => ({ ...node, pod: pods.get(node.name) })).sort((a, b) => compare(a.name, b.name));
}

/**
 * A host-network pod on the node. Forwarding a port to it reaches the node's loopback, where apilb may run under
 * systemd.
 */
export async function findHostPod(api: Api, node: string): Promise<string | undefined> {
  const fieldSelector = `spec.nodeName=${node},status.phase=Running`;
  // Version 0 is answered from the apiserver's cache, which has an index by node.
  const query = new URLSearchParams({ fieldSelector, resourceVersion: '0' });
  const { items } = await api.get<{ items: PodObject[] }>(`${PODS}?${query.toString()}`);
  return items.find(({ spec }) => spec.hostNetwork)?.metadata.name;
}
