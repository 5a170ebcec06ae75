// Points kube-proxy and cluster-info at apilb, or back. Each is one object that every node reads.
import { count } from '../admin/format.ts';
import { covers, formatEndpoint } from '../base/endpoint.ts';
import { isUsable } from '../model/backend.ts';
import { describe, urlOf } from '../node/install/server.ts';
import { endpointOf, type Server, serverOf, withServer } from '../node/kubelet.ts';
import { type Api, type Metadata, NAMESPACE, unless } from './api.ts';
import { listMisses } from './groups.ts';
import { listNodes } from './nodes.ts';
import { checkRights, RIGHTS } from './rights.ts';
import { type Answered, type Fleet, hasAnswered, survey } from './survey.ts';

/** On a ConfigMap that was moved: where it pointed before. */
const BEFORE = 'apilb/server-before';
/** On kube-proxy's pod template. Changing it restarts the pods, one node at a time. */
const SERVER = 'apilb/server';
const DAEMON_SET = `/apis/apps/v1/namespaces/${NAMESPACE}/daemonsets/kube-proxy`;
const USUAL_NAME = 'api.infra.local';
const KUBECONFIGS = [
  { name: 'kube-proxy', namespace: NAMESPACE, key: 'kubeconfig.conf' },
  { name: 'cluster-info', namespace: 'kube-public', key: 'kubeconfig' },
] as const;

interface Shared {
  readonly name: (typeof KUBECONFIGS)[number]['name'];
  readonly path: string;
  readonly key: string;
  readonly text: string;
  readonly resourceVersion: string;
  readonly before: string | undefined;
}

/** Reads those of `KUBECONFIGS` that the cluster has. */
async function readShared(api: Api): Promise<Shared[]> {
  const found: Shared[] = [];
  for (const { name, namespace, key } of KUBECONFIGS) {
    const path = `/api/v1/namespaces/${namespace}/configmaps/${name}`;
    const map = await api.get<{ metadata: Metadata; data?: Record<string, string> }>(path).catch(unless(404));
    const text = map?.data?.[key];
    if (!map || text === undefined) continue;
    const { resourceVersion, annotations } = map.metadata;
    found.push({ name, path, key, text, resourceVersion, before: annotations?.[BEFORE] });
  }
  return found;
}

/** The names of those that `move` has pointed at apilb. */
export async function findMoved(api: Api): Promise<string[]> {
  return (await readShared(api)).flatMap(({ name, before }) => (before === undefined ? [] : name));
}

async function checkEveryNode(fleet: Fleet): Promise<Answered[]> {
  const readings = await survey(fleet, await listNodes(fleet.api));
  const lacking = readings.flatMap((each) =>
    each.status ? (each.status.ready ? [] : { node: each.node, why: 'it has no usable master' }) : each,
  );
  if (lacking.length === 0) return readings.filter(hasAnswered);
  [`No working balancer was found on ${count(lacking.length, 'node')}:`, ...listMisses(lacking)].forEach(
    fleet.say,
  );
  throw new Error('nothing was moved, because every node needs a balancer first');
}

/** For kube-proxy and for cluster-info, a server that works on every node, or why there is none. */
function serversFor(nodes: readonly Answered[]): Record<Shared['name'], Server | string> {
  const binds = nodes.map(({ status }) => status.listen.map(endpointOf));
  const local = (binds[0] ?? [])
    .flatMap(({ port }) => ['127.0.0.1', '::1'].map((host) => ({ host, port })))
    .find((address) => binds.every((own) => own.some((bind) => covers(bind, address))));
  if (!local) throw new Error("nothing was moved, because the nodes' balancers share no port on loopback");

  const masters = nodes
    .flatMap(({ status }) => status.backends)
    .filter(({ state, removed }) => isUsable(state) && !removed);
  const certificates = masters.flatMap(({ certificateNames }) =>
    certificateNames ? [certificateNames] : [],
  );
  if (certificates.length === 0)
    throw new Error(
      "nothing was moved, because no node reports the masters' certificates; upgrade them, and probe with https",
    );
  const inAll = (name: string): boolean => certificates.every((names) => names.includes(name));
  // `install` gives a joining node a hosts entry for api.DOMAIN.
  const ownNames = [
    ...new Set(masters.map(({ address }) => address.replace(/^[^.]*(.*):\d+$/, 'api$1'))),
    USUAL_NAME,
  ];
  const tlsName = ['kubernetes.default.svc', 'kubernetes', ...ownNames, 'localhost'].find(inAll);
  const host = [...ownNames.filter((name) => name !== 'api'), local.host, 'localhost'].find(inAll);
  const advice = `add ${USUAL_NAME} to the apiservers' certificates`;
  return {
    // An address, since a node that was set up by hand may lack the hosts entry.
    'kube-proxy': tlsName
      ? { url: urlOf(local), tlsName }
      : `no name is in every master's certificate; ${advice}`,
    // kubeadm takes only the URL and the CA from it, so the URL's own host must be in the certificates.
    'cluster-info': host
      ? { url: urlOf({ ...local, host }) }
      : `no master's certificate would pass at ${formatEndpoint(local)}; ${advice}`,
  };
}

/**
 * Restarts kube-proxy unless its annotation already names `server`. Every run calls this, in case the last was cut
 * short after changing the ConfigMap.
 */
async function restartProxies({ api, say }: Fleet, server: string | undefined): Promise<void> {
  const daemonSet = await api
    .get<{ spec: { template: { metadata?: Partial<Metadata> } } }>(DAEMON_SET)
    .catch(unless(404));
  if (!daemonSet || daemonSet.spec.template.metadata?.annotations?.[SERVER] === server) return;
  await api.send('PATCH', DAEMON_SET, {
    spec: { template: { metadata: { annotations: { [SERVER]: server ?? null } } } },
  });
  say(
    `kube-proxy is restarting. Follow it with: kubectl -n ${NAMESPACE} rollout status daemonset kube-proxy`,
  );
}

/** Resolves to whether all that the cluster has was moved. */
export async function move(
  fleet: Fleet,
  { undo, dryRun }: { undo?: boolean; dryRun?: boolean },
): Promise<boolean> {
  const { api, say } = fleet;
  await checkRights(api, RIGHTS.move);
  // Undoing skips the check of the balancers, since it must work when they are broken.
  const servers = undo ? undefined : serversFor(await checkEveryNode(fleet));
  const found = await readShared(api);
  let isWhole = true;
  for (const { name } of KUBECONFIGS) {
    const shared = found.find((each) => each.name === name);
    if (!shared) {
      say(`The cluster has no kubeconfig in a ConfigMap ${name}.`);
      continue;
    }
    const { path, key, text, resourceVersion, before } = shared;
    const now = serverOf(text, name);
    const wanted = servers?.[name] ?? (before === undefined ? now : (JSON.parse(before) as Server));
    if (typeof wanted === 'string') {
      say(`${name} stays at ${describe(now)}: ${wanted}.`);
      isWhole = false;
      continue;
    }
    const isThere = describe(wanted) === describe(now);
    const noted = undo ? undefined : (before ?? (isThere ? undefined : JSON.stringify(now)));
    if (!dryRun && (!isThere || noted !== before)) {
      // With the version, the apiserver refuses to overwrite an edit that was made meanwhile.
      await api.send('PATCH', path, {
        metadata: { resourceVersion, annotations: { [BEFORE]: noted ?? null } },
        data: { [key]: withServer(text, name, wanted) },
      });
    }
    say(
      isThere
        ? `${name} points at ${describe(now)} already.`
        : `${dryRun ? 'Would move' : 'Moved'} ${name} from ${describe(now)} to ${describe(wanted)}.`,
    );
    if (name === 'kube-proxy' && !dryRun) await restartProxies(fleet, noted && describe(wanted));
  }
  return isWhole;
}
