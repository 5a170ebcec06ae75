// The order of an install or an uninstall: one worker, the other workers in batches, then each master alone.
import { count } from '../../admin/format.ts';
import { listMisses, type MissedNode, nameNodes } from '../groups.ts';
import { type NodeCommand, NOTHING_TO_CHANGE, type Outcome } from './agent.ts';

/**
 * If this many nodes are out of reach before any has succeeded, the cause is likely common to all, so the rollout
 * stops.
 */
const MAX_FALSE_STARTS = 3;

export interface Progress {
  readonly done: number;
  /** Nodes that couldn't be reached, and are unchanged. */
  readonly missed: MissedNode[];
  readonly failed: number;
  /** How many were never tried, because the rollout stopped. */
  readonly left: number;
}

export interface RolloutOptions {
  readonly batch: number;
  readonly visit: (command: NodeCommand) => Promise<Outcome>;
  readonly shouldStop: () => boolean;
  readonly say: (line: string) => void;
}

const inOrder = (commands: readonly NodeCommand[]): NodeCommand[] =>
  commands.toSorted((a, b) => Number(a.node.isMaster) - Number(b.node.isMaster));

/** Takes the next nodes off the queue. They go alone until one has shown that the change works. */
function nextBatch(queue: NodeCommand[], batch: number, isProven: boolean): NodeCommand[] {
  const workers = queue.slice(0, batch).filter(({ node }) => !node.isMaster).length;
  return queue.splice(0, isProven ? Math.max(workers, 1) : 1);
}

export function describeOrder(commands: readonly NodeCommand[], batch: number): string[] {
  const names = (some: readonly NodeCommand[]): string => nameNodes(some.map(({ node }) => node.name));
  const [first, ...rest] = inOrder(commands);
  const workers = rest.filter(({ node }) => !node.isMaster);
  const masters = rest.filter(({ node }) => node.isMaster);
  return [
    ...(first ? [`  first ${first.node.name}`] : []),
    ...(workers.length > 0 ? [`  then the other workers, ${batch} at a time: ${names(workers)}`] : []),
    ...(masters.length > 0 ? [`  then the masters, one at a time: ${names(masters)}`] : []),
  ];
}

export async function rollOut(commands: readonly NodeCommand[], options: RolloutOptions): Promise<Progress> {
  const { batch, visit, shouldStop, say } = options;
  const queue = inOrder(commands);
  const missed: MissedNode[] = [];
  let [done, failed] = [0, 0];
  async function take(command: NodeCommand): Promise<void> {
    const { node } = command;
    const outcome = await visit(command);
    if (outcome.kind === 'untouched') {
      missed.push({ node, why: outcome.why });
      say(`${node.name}: left as it was`);
    } else if (outcome.kind === 'failed') {
      failed++;
      [`${node.name}: failed`, ...outcome.output.split('\n').map((line) => `    ${line}`)].forEach(say);
    } else {
      const isIdle = outcome.output.endsWith(NOTHING_TO_CHANGE);
      say(`${node.name}: ${isIdle ? 'nothing to change' : 'done'} (${++done} of ${commands.length})`);
    }
  }
  while (queue.length > 0 && failed === 0 && !shouldStop()) {
    if (done === 0 && missed.length >= MAX_FALSE_STARTS) break;
    const some = nextBatch(queue, batch, done > 0);
    say(`Working on ${nameNodes(some.map(({ node }) => node.name))}`);
    // Wait for the whole batch, even if one node throws.
    for (const result of await Promise.allSettled(some.map(take)))
      if (result.status === 'rejected') throw result.reason;
  }
  return { done, missed, failed, left: queue.length };
}

/** Says how it ended, and gives whether every node is done. */
export function sumUp({ done, missed, failed, left }: Progress, say: (line: string) => void): boolean {
  if (missed.length > 0)
    [`Left as they were, ${count(missed.length, 'node')}:`, ...listMisses(missed)].forEach(say);
  if (missed.length + failed + left === 0) {
    say(done > 0 ? `Done on ${count(done, 'node')}.` : NOTHING_TO_CHANGE);
    return true;
  }
  say(
    `${done} done, ${failed} failed, ${missed.length + left} untouched. Run the command again to carry on.`,
  );
  return false;
}
