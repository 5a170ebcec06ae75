// The privileged pod that runs one command on one node. It brings no program, so any image that the node has will
// do: the node's own nsenter starts it, and the archive arrives on its standard input.
import { createHash } from 'node:crypto';
import { COMMAND_LINK } from '../../node/install/install.ts';
import type { ClusterNode } from '../nodes.ts';
import { AGENT_LABELS, type Lease, LEASE_NAME, runLabel } from './lease.ts';

/** The script's first line of output is one of these. */
export const [HAS_PROGRAM, LACKS_PROGRAM] = [
  'apilb-fleet: has the program',
  'apilb-fleet: lacks the program',
];
/** Its exit status if it ended before the command began. */
export const NOT_BEGUN = 75;

const STAGE = '/opt/.apilb-fleet';
export const STAGED_CONFIG = `${STAGE}/config`;
export const INSTALLED_PROGRAM = COMMAND_LINK;
const PATH = 'PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
/** A pod that is deleted has this long to finish its install or undo it. */
const GRACE_SECONDS = 1800;

/**
 * The pod's script. Its arguments are the program and that program's own. It reads a line with the archive's size and
 * the config, and then the archive. After that it needs no connection, which matters because an install restarts the
 * kubelet that the connection goes through.
 */
const SCRIPT = `program=$1 stage=${STAGE}; shift
trap 'exit ${NOT_BEGUN}' EXIT TERM
exec 9>/run/apilb-fleet.lock && flock 9 || exit
trap 'rm -rf "$stage"; exit ${NOT_BEGUN}' EXIT
if [ -x "$program" ]; then echo '${HAS_PROGRAM}'; else echo '${LACKS_PROGRAM}'; fi
read -r size config || exit
rm -rf "$stage" && mkdir -p /opt && mkdir -m 700 "$stage" "$stage/archive" || exit
printf %s "$config" | base64 -d >"$stage/config" || exit
if [ "$size" != 0 ]; then
  head -c "$size" | tar -xzf - -C "$stage/archive" --strip-components=1 --no-same-owner || exit
  program=$stage/archive/bin/apilb
fi
trap 'rm -rf "$stage"' EXIT
trap : TERM
# A pod that requests nothing is the first to be killed and the last to get CPU. What holds the node's
# connections must be neither.
{ echo 0 >/proc/self/oom_score_adj; } 2>/dev/null
scope='systemd-run --scope --quiet --collect'
$scope true 2>/dev/null || scope=
$scope "$program" "$@" </dev/null 2>&1 9>&-`;

/** Where the node's nsenter and its libraries are. Mounting a folder that is missing would create it. */
function systemFolders({ platform, osImage }: ClusterNode): string[] {
  const lacksLib64 = platform !== 'linux/amd64' && /Debian|Ubuntu/.test(osImage);
  return lacksLib64 ? ['usr', 'lib'] : ['usr', 'lib', 'lib64'];
}

export function agentName(node: ClusterNode, run: string): string {
  return `${LEASE_NAME}-${createHash('sha256').update(`${run} ${node.name}`).digest('hex').slice(0, 12)}`;
}

/** `command` is a program on the node, and its arguments. With no lease, the pod is only for a dry run. */
export function agentPod(
  node: ClusterNode,
  image: string,
  command: readonly string[],
  lease?: Lease,
): object {
  const folders = systemFolders(node);
  const enter = ['/usr/bin/nsenter', '--target=1', '--mount', '--uts', '--ipc', '--net', '--'];
  const words = [...enter, '/usr/bin/env', '-i', PATH, 'sh', '-c', SCRIPT, LEASE_NAME, ...command];
  return {
    metadata: {
      name: agentName(node, lease?.run ?? ''),
      labels: { ...AGENT_LABELS, ...(lease && runLabel(lease)) },
      ownerReferences: lease && [lease.owner],
    },
    spec: {
      // It requests nothing and has no priority, so that it evicts nothing.
      nodeName: node.name,
      tolerations: [{ operator: 'Exists' }],
      hostNetwork: true,
      hostPID: true,
      restartPolicy: 'Never',
      terminationGracePeriodSeconds: GRACE_SECONDS,
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      containers: [
        {
          name: 'agent',
          image,
          imagePullPolicy: 'Never',
          // Kubernetes would expand $(NAME), and takes $$ for one $.
          command: words.map((word) => word.split('$').join('$$')),
          workingDir: '/',
          stdin: true,
          stdinOnce: true,
          securityContext: { privileged: true, runAsUser: 0, runAsGroup: 0 },
          terminationMessagePolicy: 'FallbackToLogsOnError',
          volumeMounts: folders.map((name) => ({ name, mountPath: `/${name}`, readOnly: true })),
        },
      ],
      volumes: folders.map((name) => ({ name, hostPath: { path: `/${name}` } })),
    },
  };
}
