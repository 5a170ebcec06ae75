// `fleet install` and `fleet uninstall`: which nodes need what, and whether it worked.
import { setTimeout as sleep } from 'node:timers/promises';
import { count } from '../../admin/format.ts';
import { errorMessage } from '../../base/errors.ts';
import { formatDuration, parseDuration } from '../../config/duration.ts';
import { readConfigFile } from '../../config/file.ts';
import { type ConfigFlags, loadConfig } from '../../importers/load.ts';
import { digest } from '../../node/install/record.ts';
import { type Api, PODS } from '../api.ts';
import { listMisses, type MissedNode } from '../groups.ts';
import { findMoved } from '../move.ts';
import { type ClusterNode, INSTALLED_ANNOTATION, listNodes, listPods } from '../nodes.ts';
import { DEFAULT_INTERVAL_MS, leastIntervalMs, roundedUp } from '../probe-cost.ts';
import { checkRights, describeRight, RIGHTS } from '../rights.ts';
import { type Answered, type Fleet, type Reading, readNode, survey } from '../survey.ts';
import { type NodeCommand, type Outcome, runOnNode } from './agent.ts';
import { agentPod, INSTALLED_PROGRAM, STAGED_CONFIG } from './agent-pod.ts';
import { openArchives } from './archives.ts';
import { takeLease } from './lease.ts';
import { describeOrder, rollOut, sumUp } from './rollout.ts';

const POLL_MS = 1000;

export interface ChangeOptions {
  /** For the node's own command. */
  readonly args: readonly string[];
  readonly batch: number;
  readonly waitMs: number;
  readonly agentImage: string | undefined;
  readonly dryRun: boolean;
  /** The first Ctrl-C: no further node is begun. */
  readonly interrupted: AbortSignal;
  /** The second Ctrl-C: nodes that have begun aren't waited for either. */
  readonly abandoned: AbortSignal;
}

export interface InstallOptions
  extends ChangeOptions, Pick<ConfigFlags, 'config' | 'backend' | 'only' | 'api'> {
  readonly archives: readonly string[];
  readonly scratch: string;
}

type Task = Omit<NodeCommand, 'image'>;

interface Change {
  readonly verb: string;
  readonly tasks: readonly Task[];
  readonly skipped: readonly MissedNode[];
  /** Follows a command that has succeeded. What it throws fails the node. */
  readonly confirm: (task: Task) => Promise<void>;
}

async function annotate(api: Api, { name }: ClusterNode, value: string | null): Promise<void> {
  await api.send('PATCH', `/api/v1/nodes/${name}`, {
    metadata: { annotations: { [INSTALLED_ANNOTATION]: value } },
  });
}

async function announceRights({ api, say }: Fleet): Promise<void> {
  say('This runs a privileged pod on each node in turn, and needs the right to:');
  for (const right of RIGHTS.install) say(`  ${describeRight(right)}`);
  await checkRights(api, RIGHTS.install);
}

async function carryOut(
  fleet: Fleet,
  { verb, tasks, skipped, confirm }: Change,
  options: ChangeOptions,
): Promise<boolean> {
  const { api, say } = fleet;
  const { batch, waitMs, agentImage, interrupted, abandoned } = options;
  const [commands, missed] = [[] as NodeCommand[], [...skipped]];
  for (const task of tasks) {
    const { node } = task;
    const image = agentImage ?? node.localImage;
    if (!node.isReady) missed.push({ node, why: "the node isn't Ready" });
    else if (image) commands.push({ ...task, image });
    else missed.push({ node, why: 'it lists no image; name one that it has with --agent-image' });
  }
  const [first] = commands;
  if (!first) return sumUp({ done: 0, failed: 0, left: 0, missed }, say);
  [
    `${options.dryRun ? 'Would' : 'Going to'} ${verb} on ${count(commands.length, 'node')}:`,
    ...describeOrder(commands, batch),
  ].forEach(say);
  if (options.dryRun) {
    // Admission, such as Pod Security, may refuse what RBAC allows.
    await api.send('POST', `${PODS}?dryRun=All`, agentPod(first.node, first.image, [first.program]));
    if (missed.length > 0)
      [`Would leave out ${count(missed.length, 'node')}:`, ...listMisses(missed)].forEach(say);
    return missed.length === 0;
  }

  const lease = await takeLease(fleet, interrupted);
  async function visit(command: NodeCommand): Promise<Outcome> {
    const outcome = await runOnNode({ api, lease, waitMs, interrupted }, command);
    if (outcome.kind !== 'done') return outcome;
    return confirm(command).then(
      () => outcome,
      (error: unknown) => ({
        kind: 'failed',
        output: `${outcome.output}\nThat stays so, but ${errorMessage(error)}`,
      }),
    );
  }
  const gaveUp = new Promise<never>((_resolve, reject) => {
    abandoned.onabort = () => reject(new Error('interrupted; the nodes that had begun finish by themselves'));
  });
  try {
    const shouldStop = (): boolean => interrupted.aborted || lease.isLost();
    const progress = await Promise.race([gaveUp, rollOut(commands, { batch, visit, shouldStop, say })]);
    if (lease.isLost()) say('The lease of this run has lapsed, or was deleted.');
    return sumUp({ ...progress, missed: [...missed, ...progress.missed] }, say);
  } finally {
    await lease.release().catch((error: unknown) => {
      say(`The cluster will delete this run's pods in a minute. Doing so now failed: ${errorMessage(error)}`);
    });
  }
}

/**
 * A digest of the command and of the pod and config that it led to. A node whose annotation still matches is skipped.
 */
function fingerprint({ program, args, config }: Task, { node, status }: Answered): string {
  const asked = [program, args.filter((arg) => !arg.startsWith('--timeout=')), config];
  return digest(JSON.stringify([asked, node.pod?.manifestHash, status.configHash])).slice(0, 16);
}

/** The --min-probe-interval that a node should get, if any. `configuredMs` is the interval of a new config. */
function probeFloor(
  { node, status }: Reading,
  leastMs: number,
  configuredMs: number | undefined,
  args: readonly string[],
): string | undefined {
  if (node.isMaster || args.some((arg) => arg.startsWith('--min-probe-interval='))) return undefined;
  const needed = formatDuration(roundedUp(leastMs));
  const present = status?.flags?.minProbeInterval;
  if (present === undefined)
    return (configuredMs ?? status?.probeIntervalMs ?? DEFAULT_INTERVAL_MS) < leastMs ? needed : undefined;
  // A longer interval is kept, since it may be the user's own choice.
  const presentMs = args.includes('--reset-flags') ? 0 : (parseDuration(present) ?? 0);
  return presentMs >= leastMs ? formatDuration(presentMs) : needed;
}

/** Resolves to whether every node has it. */
export async function install(fleet: Fleet, options: InstallOptions): Promise<boolean> {
  const { api, selector, say } = fleet;
  const { config: file, backend, only } = options;
  // The config is validated here, so that a mistake is reported before any node is touched.
  const given =
    (file ?? backend) && (await loadConfig({ config: file, backend, only, api: options.api })).config;
  const config = file === undefined ? undefined : await readConfigFile(file);
  const archives = await openArchives(options.archives, options.scratch);
  await announceRights(fleet);
  const all = await listNodes(api);
  const readings = await survey(fleet, selector ? await listNodes(api, selector) : all);

  const masters = all.filter(({ isMaster }) => isMaster).length;
  const leastMs = leastIntervalMs(all.length - masters, masters);
  const floorOf = (reading: Reading): string | undefined =>
    probeFloor(
      reading,
      leastMs,
      file !== undefined && given ? given.healthCheck.interval : undefined,
      options.args,
    );
  const needed = formatDuration(roundedUp(leastMs));
  if (readings.some((reading) => floorOf(reading) === needed))
    say(
      `With ${count(all.length, 'node')}, workers probe at most every ${needed}, which keeps each master's cost under a core.`,
    );

  const [tasks, skipped] = [[] as Task[], [] as MissedNode[]];
  for (const reading of readings) {
    const { node, status } = reading;
    const archive = archives.get(node.platform);
    if (!archive) {
      skipped.push({ node, why: `no --archive is for ${node.platform}` });
      continue;
    }
    const floor = floorOf(reading);
    const args = [
      ...['install', ...options.args],
      ...(config === undefined ? [] : [`--config=${STAGED_CONFIG}`]),
      ...(floor ? [`--min-probe-interval=${floor}`] : []),
    ];
    const task = {
      node,
      program: `/opt/apilb-${archive.tag}/bin/apilb`,
      args,
      config,
      archive: archive.file,
    };
    if (!status || node.installed !== fingerprint(task, { node, status })) tasks.push(task);
  }
  const current = readings.length - tasks.length - skipped.length;
  if (current > 0) say(`Up to date already: ${count(current, 'node')}.`);

  /**
   * Waits until the node's balancer answers through the cluster, as it must for `fleet status`, and then annotates
   * the node.
   */
  async function confirm(task: Task): Promise<void> {
    for (const end = performance.now() + options.waitMs; ; await sleep(POLL_MS)) {
      const node = { ...task.node, pod: (await listPods(api, task.node.name)).get(task.node.name) };
      const reading = await readNode(fleet, node);
      if (reading.status?.ready) return annotate(api, node, fingerprint(task, reading));
      if (performance.now() > end)
        throw new Error(
          reading.status ? 'it has no usable master' : `its balancer can't be asked: ${reading.why}`,
        );
    }
  }
  const tags = [...new Set([...archives.values()].map(({ tag }) => tag))].join(' and ');
  return carryOut(fleet, { verb: `install ${tags}`, tasks, skipped, confirm }, options);
}

export async function uninstall(fleet: Fleet, options: ChangeOptions): Promise<boolean> {
  const { api, selector } = fleet;
  await announceRights(fleet);
  const moved = selector || options.args.includes('--force') ? [] : await findMoved(api);
  if (moved.length > 0)
    throw new Error(
      `nothing was changed, because apilb is the server in ${moved.join(' and ')}; run "apilb fleet move --undo" first`,
    );
  const tasks = (await survey(fleet, await listNodes(api, selector)))
    .filter((each) => (each.node.installed ?? each.node.pod ?? each.status) !== undefined)
    .map(({ node, status }) => ({
      node,
      program: INSTALLED_PROGRAM,
      args: ['uninstall', ...options.args],
      // A node may have only the annotation left, if it finished an uninstall after the fleet command was killed.
      optional: !node.pod && !status,
    }));
  const confirm = ({ node }: Task): Promise<void> => annotate(api, node, null);
  return carryOut(fleet, { verb: 'uninstall apilb', tasks, skipped: [], confirm }, options);
}
