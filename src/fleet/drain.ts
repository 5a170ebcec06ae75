// Drains and undrains a master on every node. The admin port is read-only, so each order is the node's own
// command, run in its pod: Kubernetes decides who may give it, and audits it.
import { setTimeout as sleep } from 'node:timers/promises';
import { count } from '../admin/format.ts';
import { formatEndpoint, isLoopback } from '../base/endpoint.ts';
import { errorMessage } from '../base/errors.ts';
import { ConfigError, MAX_LISTED, show } from '../config/error.ts';
import { isUsable } from '../model/backend.ts';
import { isNamed } from '../remote/client.ts';
import { groupBy, listMisses, type MissedNode, nameNodes } from './groups.ts';
import { listNodes } from './nodes.ts';
import { checkRights, RIGHTS } from './rights.ts';
import { exec } from './streams.ts';
import {
  type Answered,
  askTwice,
  type Fleet,
  forAll,
  hasAnswered,
  type NodeBackend,
  type NodeStatus,
  type Reading,
  survey,
  withoutNode,
} from './survey.ts';

/** Added to the timeout of a command in a pod, since Node.js takes seconds to start on a busy machine. */
const START_MS = 25_000;
const POLL_MS = 2000;
/** While waiting, a node is given up after it has missed this many rounds in a row. */
const MAX_MISSED = 5;

export interface DrainOptions {
  /** A duration. Unset, the drain has no end. */
  readonly lasts: string | undefined;
  readonly force: boolean;
  readonly wait: boolean;
}

/** Nodes may know one master by different names, as when some discover it and others list it. */
interface Master {
  /** As the user gave it. */
  readonly name: string;
  /** Each is a host or an IP address, with or without a port. */
  readonly places: ReadonlySet<string>;
}

/** With the port, since one host can have several apiservers. */
function endpointsOf({ address, resolved }: NodeBackend): string[] {
  const port = Number(/\d+$/.exec(address)?.[0]);
  return resolved.filter((host) => !isLoopback(host)).map((host) => formatEndpoint({ host, port }));
}

function backendsFor({ backends }: NodeStatus, { name, places }: Master): NodeBackend[] {
  const named = backends.filter((each) => isNamed(each.name, name));
  const isThere = (each: NodeBackend): boolean =>
    [each.address, each.address.replace(/:\d+$|[[\]]/g, ''), ...each.resolved, ...endpointsOf(each)].some(
      (place) => places.has(place),
    );
  return named.length > 0 ? named : backends.filter(isThere);
}

/** `name` is a backend's name, host or IP address, or else the name of the master's own node. */
function identify(name: string, readings: readonly Reading[]): Master {
  const asGiven = { name, places: new Set([name.toLowerCase()]) };
  const found = readings.flatMap(({ status }) => (status ? backendsFor(status, asGiven) : []));
  const ofNode = readings.find(({ node }) => node.name === name)?.node.addresses ?? [];
  return {
    name,
    places: new Set([...asGiven.places, ...(found.length > 0 ? found.flatMap(endpointsOf) : ofNode)]),
  };
}

const takesClients = ({ state, drained, removed }: NodeBackend): boolean =>
  isUsable(state) && !drained && !removed;

function hasOther(status: NodeStatus, master: Master): boolean {
  const own = backendsFor(status, master);
  return status.backends.some((each) => takesClients(each) && !own.includes(each));
}

const namesOf = (group: readonly Answered[]): string => nameNodes(group.map(({ node }) => node.name));

/** The nodes that know the master, and those that couldn't be asked. */
async function findUsers(
  fleet: Fleet,
  name: string,
): Promise<{ master: Master; users: Answered[]; misses: MissedNode[] }> {
  await checkRights(fleet.api, RIGHTS.drain);
  const readings = await survey(fleet, await listNodes(fleet.api, fleet.selector));
  const master = identify(name, readings);
  const answered = readings.filter(hasAnswered);
  const users = answered.filter(({ status }) => backendsFor(status, master).length > 0);
  if (users.length === 0 && answered.length > 0) {
    const known = groupBy(
      answered.flatMap(({ status }) => status.backends),
      ({ name }) => name,
    );
    throw new ConfigError(
      `no node has a master named ${show(name)}; there are ${known
        .slice(0, MAX_LISTED)
        .map(([name]) => name)
        .join(', ')}`,
    );
  }
  const others = answered.filter((each) => !users.includes(each));
  if (others.length > 0) fleet.say(`${master.name} isn't a master of ${namesOf(others)}.`);
  return { master, users, misses: readings.flatMap((each) => (each.status ? [] : each)) };
}

/** Runs an apilb command for the master in each node's pod. Gives the nodes where it failed. */
async function order(
  fleet: Fleet,
  users: Answered[],
  master: Master,
  command: string[],
): Promise<MissedNode[]> {
  async function tell({ node, status }: Answered): Promise<MissedNode[]> {
    const { name: pod, container } = node.pod ?? {};
    if (!pod || !container) return [{ node, why: 'apilb runs outside a pod; run the command on the node' }];
    const backends = backendsFor(status, master).map(({ name }) => name);
    try {
      for (const name of backends.some((each) => isNamed(each, master.name)) ? [master.name] : backends) {
        const { ok, output } = await askTwice(fleet.timeoutMs + START_MS, (signal) =>
          exec(fleet.api, { pod, container, command: ['apilb', ...command, '--', name] }, signal),
        );
        if (output.includes("unknown option '--for"))
          throw new Error('its apilb is too old for a drain that ends; upgrade it, or give --for off');
        if (!ok) throw new Error(output.replace(/^apilb: /, ''));
      }
      return [];
    } catch (error) {
      return [{ node, why: withoutNode(errorMessage(error), node) }];
    }
  }
  return (await forAll(fleet, 'Told', users, tell)).flat();
}

/** Waits until the master has no connections. Gives the nodes that stopped answering, or were undrained meanwhile. */
async function waitUntilEmpty(fleet: Fleet, drained: Answered[], master: Master): Promise<MissedNode[]> {
  const quiet = { ...fleet, progress: () => undefined };
  const [lost, missed] = [[] as MissedNode[], new Map<string, number>()];
  let said = '';
  for (let nodes = drained.map(({ node }) => node); nodes.length > 0;) {
    const busy: Answered[] = [];
    const readings = await survey(quiet, nodes);
    nodes = [];
    for (const reading of readings) {
      const { node, status } = reading;
      missed.set(node.name, status ? 0 : (missed.get(node.name) ?? 0) + 1);
      const backends = status ? backendsFor(status, master) : [];
      if (!status && (missed.get(node.name) ?? 0) >= MAX_MISSED) lost.push(reading);
      else if (!status) nodes.push(node);
      else if (backends.some((each) => !each.drained)) lost.push({ node, why: 'the drain has ended there' });
      else if (backends.some(({ connections }) => connections > 0)) busy.push({ node, status });
    }
    const left = busy.flatMap(({ status }) => backendsFor(status, master));
    const connections = left.reduce((sum, each) => sum + each.connections, 0);
    const paused = busy.filter(({ status }) => !hasOther(status, master));
    const line =
      `${master.name} has ${count(connections, 'connection')} left, from ${namesOf(busy)}` +
      (paused.length > 0 ? `; paused on ${namesOf(paused)}, where no other master is usable` : '');
    if (busy.length > 0 && line !== said) fleet.say((said = line));
    nodes.push(...busy.map(({ node }) => node));
    if (nodes.length > 0) await sleep(POLL_MS);
  }
  return lost;
}

function conclude({ say }: Fleet, heading: string, misses: readonly MissedNode[]): boolean {
  if (misses.length > 0) [`${heading} ${count(misses.length, 'node')}:`, ...listMisses(misses)].forEach(say);
  return misses.length === 0;
}

/** Resolves to whether every node has done it. */
export async function drain(fleet: Fleet, name: string, options: DrainOptions): Promise<boolean> {
  const { lasts, force, wait } = options;
  const { master, users, misses } = await findUsers(fleet, name);
  // Each node refuses to drain its last usable master, but by then other nodes would have begun, so check all first.
  const stranded = users.filter(
    ({ status }) => backendsFor(status, master).some(takesClients) && !hasOther(status, master),
  );
  if (stranded.length > 0 && !force) {
    throw new Error(
      `${master.name} is the last usable master of ${namesOf(stranded)}, so nothing was drained; use --force to drain it all the same`,
    );
  }
  const flags = [...(lasts ? [`--for=${lasts}`] : []), ...(force ? ['--force'] : [])];
  const failed = await order(fleet, users, master, ['drain', ...flags]);
  const drained = users.filter(({ node }) => !failed.some((each) => each.node === node));
  fleet.say(
    `Draining ${master.name} on ${count(drained.length, 'node')}, ${lasts ? `for ${lasts}` : 'until it is undrained'}.`,
  );
  const reachedAll = conclude(fleet, 'Not drained on', [...misses, ...failed]);
  if (!wait || drained.length === 0) return reachedAll;
  if (!conclude(fleet, 'Not known to be empty on', await waitUntilEmpty(fleet, drained, master)))
    return false;
  fleet.say(`${master.name} has no connections from the nodes that were drained.`);
  return reachedAll;
}

export async function undrain(fleet: Fleet, name: string): Promise<boolean> {
  const { master, users, misses } = await findUsers(fleet, name);
  const drained = users.filter(({ status }) => backendsFor(status, master).some((each) => each.drained));
  const failed = await order(fleet, drained, master, ['undrain']);
  fleet.say(`${master.name} is undrained on ${count(users.length - failed.length, 'node')}.`);
  return conclude(fleet, 'It may still be drained on', [...misses, ...failed]);
}
