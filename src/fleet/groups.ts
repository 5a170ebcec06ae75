// Groups the nodes that give the same answer, so that a report needs one line for each group.
import { count } from '../admin/format.ts';
import type { ClusterNode } from './nodes.ts';

const MAX_NAMED = 3;
/** A label stands for a group if all of the group have it, and they are at least this part of those that do. */
const LABEL_SHARE = 0.8;
const PLACE = /rack|zone|region|topology/;

/** The largest group first. An item with no key is left out. */
export function groupBy<Item>(
  items: readonly Item[],
  keyOf: (item: Item) => string | null | undefined,
): [key: string, items: Item[]][] {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (key === undefined || key === null) continue;
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return [...groups].sort(([, a], [, b]) => b.length - a.length);
}

/** The label that sets these nodes apart from the rest, such as their rack. */
export function commonLabel(group: readonly ClusterNode[], all: readonly ClusterNode[]): string | null {
  if (group.length < 2) return null;
  const fitting = Object.entries(group[0]?.labels ?? {}).flatMap(([key, value]) => {
    const has = ({ labels }: ClusterNode): boolean => labels[key] === value;
    const size = group.every(has) ? all.filter(has).length : Infinity;
    return size < all.length && group.length >= size * LABEL_SHARE ? { key, value, size } : [];
  });
  const [best] = fitting.sort(
    (a, b) => a.size - b.size || Number(PLACE.test(b.key)) - Number(PLACE.test(a.key)),
  );
  return best ? `${best.key}=${best.value}` : null;
}

/** Like `12 nodes with rack=b (w1, w2, w3, ...)`, or just the names of a few. */
export function nameNodes(names: readonly string[], label: string | null = null): string {
  const first = names.slice(0, MAX_NAMED).join(', ');
  if (names.length <= MAX_NAMED && label === null) return first;
  const more = names.length > MAX_NAMED ? ', ...' : '';
  return `${count(names.length, 'node')}${label === null ? '' : ` with ${label}`} (${first}${more})`;
}

export interface MissedNode {
  readonly node: ClusterNode;
  readonly why: string;
}

/** A line for each reason. It names every node, since the operator has to fix each one. */
export function listMisses(misses: readonly MissedNode[]): string[] {
  return groupBy(misses, ({ why }) => why).map(
    ([why, group]) => `  ${group.map(({ node }) => node.name).join(', ')}: ${why}`,
  );
}
