import type { Config } from '../config/types.ts';
import { emptiesItself, halvings, MOST_HALVINGS, rank } from '../health/rank.ts';
import type { Backend, Connection } from './backend.ts';
import { homeOf } from './hashing.ts';
import { nearestOf } from './nearest.ts';

export interface Choice {
  readonly policy: Pick<Config, 'balance' | 'slowStart' | 'rebalance'>;
  readonly connection: Connection;
  /** A connection was just closed so that its client would move, and this may be that client. */
  readonly rebalancing: boolean;
  readonly now: number;
  readonly random: () => number;
}

type Mode = (peers: readonly Backend[], choice: Choice) => Backend | undefined;

/** A returning master starts with this much of its weight. */
const FIRST_SHARE = 0.05;

function share({ health }: Backend, { policy: { slowStart }, now }: Choice): number {
  const backMs = now - health.returnedAt;
  return backMs < slowStart ? Math.max(backMs / slowStart, FIRST_SHARE) : 1;
}

/** Smooth weighted round robin, as in nginx: a heavy master's turns are spread out. */
function nextTurn(
  peers: readonly Backend[],
  choice: Choice,
  halved?: readonly number[],
): Backend | undefined {
  let best: Backend | undefined;
  let total = 0;
  for (const [index, peer] of peers.entries()) {
    const own = (peer.member.weight * share(peer, choice)) / 2 ** (halved?.[index] ?? 0);
    peer.credit += own;
    total += own;
    if (!best || peer.credit > best.credit) best = peer;
  }
  if (best) best.credit -= total;
  return best;
}

const emptiest: Mode = (peers, choice) => {
  const { policy, random } = choice;
  let best: Backend | undefined;
  let least = Infinity;
  let tiedWeight = 0;
  for (const peer of peers) {
    // During `slowStart` a returning master is always the emptiest, so it is skipped at random, in line with its
    // share.
    const part = share(peer, choice);
    if (part < 1 && random() >= part) continue;
    const own = peer.member.weight * part;
    const load = peer.connections.size / own;
    if (load > least) continue;
    tiedWeight = load < least ? own : tiedWeight + own;
    const wins =
      policy.rebalance === Infinity
        ? random() * tiedWeight < own
        : load < least || peer.affinity > (best?.affinity ?? 0);
    least = load;
    if (wins) best = peer;
  }
  return best ?? emptiest(peers, { ...choice, policy: { ...policy, slowStart: 0 } });
};

/**
 * Short connections pile up on a master whose requests hang, so one that has lately gained clearly the most loses its
 * turn. The turn goes to the one with the next highest gain, since the lowest may be losing its clients.
 */
function unlessPilingUp(turn: Backend, peers: readonly Backend[], now: number): Backend {
  const gain = turn.recentGain(now);
  let next: Backend | undefined;
  for (const peer of peers) {
    if (peer === turn) continue;
    const more = next
      ? peer.recentGain(now) - next.recentGain(now) || halvings(next, now) - halvings(peer, now)
      : 1;
    if (more > 0) next = peer;
  }
  return next && peers.length > 2 && gain - 1 / turn.member.weight > next.recentGain(now) ? next : turn;
}

/** A master that loses its clients is always the emptiest. So it competes only when round robin would choose it. */
const leastConnections: Mode = (peers, choice) => {
  const { rebalancing, now } = choice;
  if (!peers.some((peer) => emptiesItself(peer, now))) return emptiest(peers, choice);
  // Losses that every master has are the clients' own doing, so only the excess over the fewest counts.
  const losses = peers.map((peer) => halvings(peer, now));
  const fewest = Math.min(...losses);
  const halved = losses.map((each) => each - fewest);
  const keepers = peers.filter((peer, index) =>
    rebalancing ? halved[index] === 0 : !emptiesItself(peer, now),
  );
  const turn = nextTurn(peers, choice, halved);
  if (!turn) return undefined;
  if (keepers.length === 0) return unlessPilingUp(turn, peers, now);
  return emptiest(keepers.includes(turn) ? keepers : [turn, ...keepers], choice);
};

const MODES: Record<Config['balance'], Mode> = {
  'least-connections': leastConnections,
  // A connection that was moved must land on the emptiest master, not on whichever has its turn.
  'round-robin': (peers, choice) => (choice.rebalancing ? leastConnections : nextTurn)(peers, choice),
  first: (peers, choice) => peers.find((peer) => choice.random() < share(peer, choice)) ?? peers[0],
  nearest(peers, choice) {
    const sound = peers.filter((peer) => halvings(peer, choice.now) < MOST_HALVINGS);
    return leastConnections(nearestOf(sound.length > 0 ? sound : peers), choice);
  },
  source: (peers, { connection }) => homeOf(connection, peers),
};

/** The next backend to try among those that `eligible` allows: the best rank, then by the balance mode. */
export function choose(
  backends: readonly Backend[],
  eligible: ((backend: Backend) => boolean) | undefined,
  choice: Choice,
): Backend | undefined {
  const { balance } = choice.policy;
  let peers: Backend[] = [];
  let best = Infinity;
  for (const backend of backends) {
    if (!backend.dialable || eligible?.(backend) === false) continue;
    // `source` ignores doubts: any client can raise one, and that mustn't move other clients off their master.
    const own = rank(backend, choice.now, balance !== 'source');
    if (own === best) peers.push(backend);
    else if (own < best) {
      peers = [backend];
      best = own;
    }
  }
  return peers.length < 2 ? peers[0] : MODES[balance](peers, choice);
}
