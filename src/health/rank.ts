// How a master ranks for a new connection.
import { BACKEND_STATES } from '../model/backend.ts';
import { EVIDENCE, recent } from './evidence.ts';
import type { Master } from './master.ts';

/** A master that loses every client keeps a sixteenth of its share, so that it can show when it has recovered. */
export const MOST_HALVINGS = 4;
/** This many short connections in a row count as one lost client. */
const SHORT_RUN = 4;

/** How much a client can hope for from a master, best first. */
export function tier(master: Master, now: number): number {
  if (master.usable) return master.drained ? 3 : master.standing === 'current' ? 0 : 1;
  if (master.state !== 'unknown' && !master.health.takesClients(now)) return 5;
  return master.drained || master.health[EVIDENCE].etcdFailingSince !== undefined ? 4 : 2;
}

/** Lower is better. Within a tier, a doubt counts for less than being a backup, so a scanner can't wake one. */
export function rank(master: Master, now: number, heedDoubt: boolean): number {
  const state = BACKEND_STATES.indexOf(master.state);
  const backup = master.member.backup ? 1 : 0;
  const doubt = heedDoubt && (master.health[EVIDENCE].doubted || master.silentElsewhere) ? 1 : 0;
  const order = master.usable
    ? backup * 100 + doubt * 10 + state
    : (master.drained ? 200 : 0) +
      (master.standing === 'current' ? 0 : 100) +
      state * 10 +
      doubt * 2 +
      backup;
  return tier(master, now) * 1000 + order;
}

/** Whether a connection to it has lately ended early. Its low connection count is then no reason to prefer it. */
export function emptiesItself({ health }: Master, now: number): boolean {
  return recent(health[EVIDENCE].diedYoung, now) > 0;
}

/** How many times its share of new connections is halved, for the clients that it has lost in a row. */
export function halvings({ health: { [EVIDENCE]: known } }: Master, now: number): number {
  const short = recent(known.diedYoung, now) >= SHORT_RUN ? 1 : 0;
  return Math.min(recent(known.lost, now) + short, MOST_HALVINGS);
}
