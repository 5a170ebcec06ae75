// Reasons why a new process should not take the traffic from the one that is serving.
import type { Presence } from './handover/messages.ts';

/** This many crashes in this time keep a successor from taking the traffic again. */
const CRASH_LIMIT = 3;
const CRASH_WINDOW_MS = 30 * 60_000;

export const STILL_PROBING = 'it is still probing the masters';

/** What a process knows of its own fitness to take over, beyond what it announces. */
export interface Fitness {
  /** What is wrong with its config. */
  readonly refusal: string | undefined;
  /** The addresses that clients are using and its config lacks. */
  readonly unserved: readonly string[];
  /** How many connections its descriptor limit can hold. */
  readonly capacity: { readonly limit: number; readonly descriptors: number };
}

export function withCrash(
  crashes: Presence['crashes'],
  { id, build }: Presence,
  at: number,
): Presence['crashes'] {
  return [...crashes.filter((each) => each.id !== id && at - each.at < CRASH_WINDOW_MS), { id, build, at }];
}

export function tooFewDescriptors({ limit, descriptors }: Fitness['capacity']): string {
  return `its descriptor limit of ${descriptors} holds ${limit} connections, and more are open; raise the limit`;
}

/** There is no objection if no other process serves, since any process is better than none. */
export function objection(
  self: Presence,
  { refusal, unserved, capacity }: Fitness,
  others: readonly Presence[],
): string | undefined {
  const incumbents = others.filter(
    ({ priority, serving, stopping }) => (priority > 0 || serving) && !stopping,
  );
  if (incumbents.length === 0) return undefined;
  if (refusal !== undefined) return refusal;
  if (unserved.length > 0) {
    return `clients are using ${unserved.join(', ')}, which its config lacks; add that to listen and reload`;
  }
  const open = [self, ...others].reduce((sum, { connections = 0 }) => sum + connections, 0);
  if (open > capacity.limit) return tooFewDescriptors(capacity);

  // Crashes are counted back from this process's start, so that the objection doesn't expire while it waits.
  const isRecent = ({ build, at }: Presence['crashes'][number]): boolean =>
    build === self.build && Date.parse(self.startedAt) - at < CRASH_WINDOW_MS;
  const crashes = Math.max(...incumbents.map((each) => each.crashes.filter(isRecent).length));
  if (crashes >= CRASH_LIMIT) {
    return `this version and config crashed ${crashes} times within ${CRASH_WINDOW_MS / 60_000} minutes`;
  }

  const served = (service: string): boolean => incumbents.some((each) => each.ready[service]);
  const failed = Object.keys(self.ready).find((service) => self.ready[service] === false && served(service));
  if (failed !== undefined)
    return `its ${failed} service has no usable master, and the running process's has`;
  return Object.values(self.ready).includes(null) ? STILL_PROBING : undefined;
}
