// Asks every node's balancer how it is. Whatever goes wrong with one node is only that node's result.
import pMap from 'p-map';
import * as z from 'zod/mini';
import { errorMessage } from '../base/errors.ts';
import { checkShape } from '../base/shape.ts';
import { formatDuration } from '../config/duration.ts';
import { DEFAULT_ADMIN_PORT } from '../config/schema.ts';
import { BACKEND_STATES } from '../model/backend.ts';
import { type Api, Refusal } from './api.ts';
import { findHostPod, type ClusterNode } from './nodes.ts';
import { forwardGet, PortClosed } from './streams.ts';

/** How many nodes are asked at once. Each takes a connection through an apiserver to a kubelet. */
export const AT_ONCE = 64;
const MAX_TEXT = 1000;
const MAX_BACKENDS = 1000;

const words = z.pipe(
  z.string(),
  z.transform((text) => text.slice(0, MAX_TEXT)),
);
const amount = z.int().check(z.minimum(0));
const backend = z.object({
  name: words,
  address: words,
  resolved: z.array(words),
  state: z.enum(BACKEND_STATES),
  reason: words,
  connections: amount,
  drained: z.boolean(),
  removed: z.boolean(),
  certificateNames: z.nullish(z.array(words)),
});
/**
 * The part of `/status` that fleet commands read. Fields that the first release lacks are optional, so that
 * nodes which run it can be upgraded.
 */
const shape = z.object({
  version: words,
  ready: z.boolean(),
  listen: z.array(words),
  backends: z.array(backend).check(z.maxLength(MAX_BACKENDS)),
  phaseReason: z.nullish(words),
  configHash: z.nullish(words),
  lastReload: z.nullish(z.object({ error: z.nullish(words) })),
  flags: z.nullish(z.object({ minProbeInterval: z.optional(words) })),
  probeIntervalMs: z.optional(z.number().check(z.minimum(1))),
});

export type NodeStatus = z.infer<typeof shape>;
export type NodeBackend = NodeStatus['backends'][number];

export interface Answered {
  readonly node: ClusterNode;
  readonly status: NodeStatus;
}

export interface Unanswered {
  readonly node: ClusterNode;
  readonly status?: undefined;
  /** It is known to have no balancer running. Otherwise it may have one. */
  readonly absent: boolean;
  readonly why: string;
}

export type Reading = Answered | Unanswered;

/** What every fleet command is given. */
export interface Fleet {
  readonly api: Api;
  readonly selector: string | undefined;
  /** How long one node may take to answer. */
  readonly timeoutMs: number;
  readonly say: (line: string) => void;
  /** Shows a progress line in place of the last. An empty line clears it. */
  readonly progress: (line: string) => void;
}

export const hasAnswered = (reading: Reading): reading is Answered => reading.status !== undefined;

/** An error without what is particular to the node, so that nodes with the same trouble share a line. */
export function withoutNode(text: string, { name, addresses }: ClusterNode): string {
  const own = new Set([name, ...addresses]);
  return text
    .slice(0, MAX_TEXT)
    .replaceAll(`-${name}"`, '-NODE"')
    .replace(/[\w.-]+|\[[\da-f:]+\]/g, (word) => (own.has(word.replace(/^\[|\]$/g, '')) ? 'NODE' : word))
    .replace(/\b[\da-f]{64}\b/g, 'ID');
}

/** Runs `ask` under a deadline, and once more if the connection broke: a drain may have cut it. */
export async function askTwice<Answer>(
  withinMs: number,
  ask: (signal: AbortSignal) => Promise<Answer>,
): Promise<Answer> {
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), withinMs);
  const late = new Promise<never>((_resolve, reject) => {
    deadline.signal.onabort = () => reject(new Error(`no answer in ${formatDuration(withinMs)}`));
  });
  const answer = ask(deadline.signal).catch((error: unknown) => {
    if (error instanceof Refusal || error instanceof PortClosed || deadline.signal.aborted) throw error;
    return ask(deadline.signal);
  });
  return Promise.race([late, answer]).finally(() => clearTimeout(timer));
}

export async function readNode({ api, timeoutMs }: Fleet, node: ClusterNode): Promise<Reading> {
  const absent = (why: string): Unanswered => ({ node, absent: true, why });
  const noBalancer = absent(
    node.pod ? `its pod is ${node.pod.trouble ?? 'not listening'}` : 'it has no apilb pod',
  );
  try {
    const response = await askTwice(timeoutMs, async (signal) => {
      const pod = node.pod?.name ?? (await findHostPod(api, node.name));
      const port = node.pod?.adminPort ?? DEFAULT_ADMIN_PORT;
      return pod === undefined ? undefined : forwardGet(api, { pod, port, path: '/status' }, signal);
    });
    if (!response) return noBalancer;
    if (response.status !== 200) throw new Error(`its admin port answers HTTP ${response.status}`);
    return { node, status: parseStatus(response.body) };
  } catch (error) {
    const isSilent = errorMessage(error).includes('closed before an answer');
    // The runtime may close the stream of a refused port before it has said why.
    if (error instanceof PortClosed || (isSilent && !node.pod?.container)) return noBalancer;
    const why = withoutNode(errorMessage(error), node);
    return { node, absent: false, why: node.isReady ? why : `the node isn't Ready; ${why}` };
  }
}

function parseStatus(body: string): NodeStatus {
  try {
    return checkShape(shape, JSON.parse(body));
  } catch (cause) {
    const why = cause instanceof SyntaxError ? "it isn't JSON" : errorMessage(cause);
    throw new Error(`its answer isn't apilb's status: ${why}`, { cause });
  }
}

/** Does `work` for each of `items`, many at once, and shows how far it has come. */
export async function forAll<Item, Result>(
  { progress }: Fleet,
  verb: string,
  items: readonly Item[],
  work: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  let done = 0;
  const counted = async (item: Item): Promise<Result> =>
    work(item).finally(() => progress(`${verb} ${++done} of ${items.length} nodes`));
  return pMap(items, counted, { concurrency: AT_ONCE }).finally(() => progress(''));
}

export function survey(fleet: Fleet, nodes: readonly ClusterNode[]): Promise<Reading[]> {
  return forAll(fleet, 'Asked', nodes, (node) => readNode(fleet, node));
}
