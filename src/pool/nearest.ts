// Which masters are about as near as the nearest, for `balance: nearest`.
import type { Backend } from './backend.ts';

/** A master becomes near within the first margin, and stays so within the wider second one, so that none flaps. */
const JOINS = { factor: 1.5, ms: 3 };
const STAYS = { factor: 2, ms: 6 };

function within(backends: readonly Backend[]): Backend[] {
  const leastMs = Math.min(...backends.map(({ health }) => health.distanceMs));
  return backends.filter(({ health, near }) => {
    const { factor, ms } = near ? STAYS : JOINS;
    return health.distanceMs <= leastMs * factor + ms;
  });
}

export function markNear(backends: readonly Backend[]): void {
  const near = within(
    backends.filter((each) => each.serving && each.standing === 'current' && !each.member.backup),
  );
  for (const backend of backends) backend.near = near.includes(backend);
}

/** Those of `peers` that are marked as near, or else the nearest of them. */
export function nearestOf(peers: readonly Backend[]): Backend[] {
  const marked = peers.filter(({ near }) => near);
  return marked.length > 0 ? marked : within(peers);
}
