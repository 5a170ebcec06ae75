// Where the node's kubelet keeps its files, and where a kubeconfig sends its client.
import { lookup } from 'node:dns/promises';
import { existsSync } from 'node:fs';
import { parse, parseDocument, isMap, isSeq, type Document, type YAMLMap } from 'yaml';
import { type Endpoint, isOwnAddress } from '../base/endpoint.ts';
import { flagValue, processes, readIfThere } from './host.ts';

export interface Kubelet {
  readonly running: boolean;
  readonly kubeconfig: string;
  /** Unset if it runs no static pods. */
  readonly manifestsDir: string | undefined;
  readonly runtimeSocket: string;
}

/** The `server` and `tls-server-name` of a kubeconfig. */
export interface Server {
  readonly url: string;
  readonly tlsName?: string | undefined;
}

const CONTAINERD_SOCKET = '/run/containerd/containerd.sock';
const CRIO_SOCKET = '/run/crio/crio.sock';

/** The runtime that a kubeadm command names, or else the one that kubeadm would find. */
function runtimeFor(kubeadm: readonly string[]): string | undefined {
  const config = readIfThere(flagValue(kubeadm, '--config') ?? '') ?? '';
  return (
    flagValue(kubeadm, '--cri-socket') ??
    /^[^#\n]*\bcriSocket"?:\s*["']?([^\s"',}]+)/m.exec(config)?.[1] ??
    [CONTAINERD_SOCKET, CRIO_SOCKET].find((socket) => existsSync(socket))
  );
}

/** From the running kubelet's flags and config. With none running, it is what this kubeadm command would set up. */
export function findKubelet(kubeadm: readonly string[] = []): Kubelet {
  const { args } = processes().find(({ program }) => program === 'kubelet') ?? {};
  const flag = (name: string): string | undefined => flagValue(args ?? [], name);
  const text = readIfThere(flag('--config') ?? '') ?? '';
  const config = (parse(text) ?? {}) as { staticPodPath?: string; containerRuntimeEndpoint?: string };
  const endpoint = args
    ? (flag('--container-runtime-endpoint') ?? config.containerRuntimeEndpoint)
    : runtimeFor(kubeadm);
  return {
    running: args !== undefined,
    kubeconfig: flag('--kubeconfig') ?? '/etc/kubernetes/kubelet.conf',
    manifestsDir: args ? (flag('--pod-manifest-path') ?? config.staticPodPath) : '/etc/kubernetes/manifests',
    runtimeSocket: endpoint ? endpoint.replace(/^unix:\/\//, '') : CONTAINERD_SOCKET,
  };
}

function currentCluster(document: Document, file: string): YAMLMap {
  function pick(kind: string, name: unknown): YAMLMap | undefined {
    const list = document.get(`${kind}s`);
    const entries = isSeq(list) ? list.items.filter((item) => isMap(item)) : [];
    const found = (
      entries.length === 1 ? entries[0] : entries.find((each) => each.get('name') === name)
    )?.get(kind);
    return isMap(found) ? found : undefined;
  }
  const cluster = pick('cluster', pick('context', document.get('current-context'))?.get('cluster'));
  if (document.errors.length === 0 && typeof cluster?.get('server') === 'string') return cluster;
  throw new Error(`${file}: expected a kubeconfig whose current context has a server`);
}

export function serverOf(kubeconfig: string, file: string): Server {
  const cluster = currentCluster(parseDocument(kubeconfig), file);
  return {
    url: cluster.get('server') as string,
    tlsName: cluster.get('tls-server-name') as string | undefined,
  };
}

/** Changes only those two keys, and keeps JSON as JSON. */
export function withServer(kubeconfig: string, file: string, { url, tlsName }: Server): string {
  const document = parseDocument(kubeconfig);
  const cluster = currentCluster(document, file);
  cluster.set('server', url);
  if (tlsName === undefined) cluster.delete('tls-server-name');
  else cluster.set('tls-server-name', tlsName);
  if (kubeconfig.trimStart().startsWith('{')) return JSON.stringify(document, null, 2);
  return document.toString({ indentSeq: false, lineWidth: 0 });
}

export function endpointOf(url: string): Endpoint {
  const { hostname, port } = new URL(url.includes('://') ? url : `https://${url}`);
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || 443) };
}

/** Whether a client on this node that dials `url` arrives at one of `listen`. */
export async function reaches(url: string, listen: readonly Endpoint[]): Promise<boolean> {
  const { host, port } = endpointOf(url);
  if (!listen.some((each) => each.port === port)) return false;
  const found = await lookup(host, { all: true }).catch(() => []);
  return found.some(({ address }) => isOwnAddress({ host: address, port }, listen));
}
