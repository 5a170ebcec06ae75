// What each command asks of RBAC. docs/fleet.md lists the same, and a test holds it to that.
import { type Api, NAMESPACE } from './api.ts';

export interface Right {
  readonly verbs: readonly string[];
  readonly resource: string;
  readonly group?: string;
  /** Unset for what belongs to the whole cluster. */
  readonly namespace?: string;
  readonly name?: string;
}

const namespace = NAMESPACE;
/** A WebSocket opens with a GET, and later releases of Kubernetes ask for `create` too. */
const STREAM = ['get', 'create'];

const status: Right[] = [
  { verbs: ['list'], resource: 'nodes' },
  { verbs: ['list'], resource: 'pods', namespace },
  { verbs: STREAM, resource: 'pods/portforward', namespace },
];

export const RIGHTS = {
  status,
  drain: [...status, { verbs: STREAM, resource: 'pods/exec', namespace }],
  install: [
    ...status,
    { verbs: ['patch'], resource: 'nodes' },
    { verbs: ['create', 'get', 'delete'], resource: 'pods', namespace },
    { verbs: STREAM, resource: 'pods/attach', namespace },
    { verbs: ['get'], resource: 'pods/log', namespace },
    { verbs: ['create', 'get', 'patch', 'delete'], resource: 'jobs', group: 'batch', namespace },
    { verbs: ['get'], resource: 'configmaps', namespace, name: 'kube-proxy' },
    { verbs: ['get'], resource: 'configmaps', namespace: 'kube-public', name: 'cluster-info' },
  ],
  move: [
    ...status,
    { verbs: ['get', 'patch'], resource: 'configmaps', namespace, name: 'kube-proxy' },
    { verbs: ['get', 'patch'], resource: 'daemonsets', group: 'apps', namespace, name: 'kube-proxy' },
    { verbs: ['get', 'patch'], resource: 'configmaps', namespace: 'kube-public', name: 'cluster-info' },
  ],
} satisfies Record<string, Right[]>;

export function describeRight({ verbs, resource, name, namespace }: Right): string {
  return `${verbs.join(', ')} ${resource}${name ? ` ${name}` : ''}${namespace ? ` in ${namespace}` : ''}`;
}

/** Rejects with all that the user lacks, so that no command stops halfway for want of one. */
export async function checkRights(api: Api, rights: readonly Right[]): Promise<void> {
  const lacking: string[] = [];
  for (const right of rights) {
    const { group, namespace, name } = right;
    const [resource, subresource] = right.resource.split('/');
    const reviews = right.verbs.map(async (verb) => {
      const { status } = await api.send<{ status: { allowed: boolean } }>(
        'POST',
        '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews',
        { spec: { resourceAttributes: { verb, group, resource, subresource, namespace, name } } },
      );
      return status.allowed ? [] : verb;
    });
    const verbs = (await Promise.all(reviews)).flat();
    if (verbs.length > 0) lacking.push(describeRight({ ...right, verbs }));
  }
  if (lacking.length > 0) throw new Error(`nothing was changed, because you may not: ${lacking.join('; ')}`);
}
