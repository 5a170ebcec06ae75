// What the nodes' answers add up to. `fleet status --json` prints it as it is.
import { formatDuration } from '../config/duration.ts';
import { type BackendState, isUsable } from '../model/backend.ts';
import { commonLabel, groupBy } from './groups.ts';
import type { ClusterNode } from './nodes.ts';
import { BUDGET_CORES, coresAt, DEFAULT_INTERVAL_MS, leastIntervalMs, roundedUp } from './probe-cost.ts';
import { type Answered, hasAnswered, type NodeBackend, type Reading } from './survey.ts';

export interface NodeGroup {
  nodes: string[];
  /** The label that sets them apart, if one does. */
  label: string | null;
}

export interface Problem extends NodeGroup {
  kind:
    | 'no-balancer'
    | 'unreachable'
    | 'no-usable-master'
    | 'not-serving'
    | 'config-refused'
    | 'other-version'
    | 'other-config';
  detail: string;
}

/** The nodes that see a master in the same state. */
export interface View extends NodeGroup {
  state: BackendState;
  drained: boolean;
  /** It is no longer in their config. */
  removed: boolean;
  /** The reason that most of these nodes give. */
  reason: string;
}

export interface MasterReport {
  name: string;
  connections: number;
  views: View[];
}

export interface Report {
  /** Nothing needs attention. A drained master may be in any state. */
  ok: boolean;
  nodes: number;
  /** Those that have a balancer and a usable master. */
  serving: number;
  /** What most nodes have. */
  version: string | null;
  configHash: string | null;
  problems: Problem[];
  masters: MasterReport[];
  /** What these nodes' probes cost each master. */
  probes: { cores: number; outgrown: boolean; neededInterval: string };
}

export const isFault = ({ state, drained, removed }: View): boolean =>
  !isUsable(state) && !drained && !removed;

/** Two builds of one version differ in the tag that `install` gave their images. */
function versionOf({ node, status }: Answered): string {
  const [, tag] = /^localhost\/apilb:(.*)/.exec(node.pod?.image ?? '') ?? [];
  return tag?.startsWith(`${status.version}-`) ? tag : status.version;
}

function probesOf(readings: readonly Reading[]): Report['probes'] {
  // A node that can't be asked most likely probes as the others do.
  const intervalOf = ({ status }: Reading): number => status?.probeIntervalMs ?? DEFAULT_INTERVAL_MS;
  const usual = Number(
    groupBy(readings, ({ status }) => status?.probeIntervalMs?.toString())[0]?.[0] ?? DEFAULT_INTERVAL_MS,
  );
  const cores = readings.reduce(
    (sum, each) => sum + (each.status ? coresAt(intervalOf(each)) : each.absent ? 0 : coresAt(usual)),
    0,
  );
  const masters = readings.filter(({ node }) => node.isMaster).length;
  return {
    cores: Math.round(cores * 100) / 100,
    outgrown: cores > BUDGET_CORES,
    neededInterval: formatDuration(roundedUp(leastIntervalMs(readings.length - masters, masters))),
  };
}

export function buildReport(readings: readonly Reading[]): Report {
  const all = readings.map(({ node }) => node);
  const answered = readings.filter(hasAnswered);
  function groupOf(group: readonly { node: ClusterNode }[]): NodeGroup {
    const nodes = group.map(({ node }) => node);
    return { nodes: nodes.map(({ name }) => name), label: commonLabel(nodes, all) };
  }
  function find<Each extends Reading>(
    kind: Problem['kind'],
    among: readonly Each[],
    detailOf: (each: Each) => string | null | undefined,
  ): Problem[] {
    return groupBy(among, detailOf).map(([detail, group]) => ({ kind, detail, ...groupOf(group) }));
  }

  const silent = readings.flatMap((each) => (each.status ? [] : each));
  const hasMaster = ({ status }: Answered): boolean => status.backends.some(({ state }) => isUsable(state));
  const statesOf = ({ status }: Answered): string =>
    status.backends.map(({ name, state }) => `${name} is ${state}`).join(', ') || 'it knows of none';
  const [version = null] = groupBy(answered, versionOf)[0] ?? [];
  const [configHash = null] = groupBy(answered, ({ status }) => status.configHash)[0] ?? [];
  const problems = [
    ...find('no-usable-master', answered, (each) => (hasMaster(each) ? null : statesOf(each))),
    ...find('not-serving', answered.filter(hasMaster), ({ status }) =>
      status.ready ? null : (status.phaseReason ?? "it isn't ready"),
    ),
    ...find('no-balancer', silent, ({ absent, why }) => (absent ? why : null)),
    ...find('unreachable', silent, ({ absent, why }) => (absent ? null : why)),
    ...find('config-refused', answered, ({ status }) => status.lastReload?.error),
    ...find('other-version', answered, (each) => (versionOf(each) === version ? null : versionOf(each))),
    ...find('other-config', answered, ({ status }) =>
      status.configHash === configHash ? null : status.configHash,
    ),
  ];

  const sightings = answered.flatMap(({ node, status }) =>
    status.backends.map((backend) => ({ node, backend })),
  );
  const keyOf = ({ state, drained, removed }: NodeBackend): string => [state, drained, removed].join();
  const masters = groupBy(sightings, ({ backend }) => backend.name).map(([name, seen]) => ({
    name,
    connections: seen.reduce((sum, { backend }) => sum + backend.connections, 0),
    views: groupBy(seen, ({ backend }) => keyOf(backend)).flatMap(([, group]) => {
      const [, [typical] = []] = groupBy(group, ({ backend }) => backend.reason)[0] ?? [];
      if (!typical) return [];
      const { state, drained, removed, reason } = typical.backend;
      return { state, drained, removed, reason, ...groupOf(group) };
    }),
  }));
  const probes = probesOf(readings);
  return {
    ok: problems.length === 0 && !probes.outgrown && !masters.some(({ views }) => views.some(isFault)),
    nodes: readings.length,
    serving: answered.filter((each) => each.status.ready && hasMaster(each)).length,
    version,
    configHash,
    problems,
    masters,
    probes,
  };
}
