// Which of the processes on one state directory serves, as a pure state machine. Each process works it out from
// what the others announce. The best one starts accepting on the shared listeners, and only then do the others
// stop and hand it their connections. So for a moment two may accept, which is harmless, but never none.
import type { Presence } from './handover/messages.ts';
import { objection, STILL_PROBING, withCrash, type Fitness } from './objection.ts';

/** The longest that a start waits for its first probes. After that it is reported as a standby, and goes on waiting. */
const JOIN_MS = 10_000;
/** A stop gives up on a handover that has made no progress for this long. */
export const STALLED_MS = 10_000;

export type Phase = 'starting' | 'waiting' | 'serving' | 'handing-over' | 'standby' | 'stopping' | 'stopped';

export type Level = 'info' | 'warn' | 'error';

export interface State {
  readonly phase: Phase;
  /** Whether it takes new clients. One that is stopping does until a successor has started to. */
  readonly accepting: boolean;
  /** `priority`, `reason` and `crashes` are announced to peers. handover/messages.ts describes them. */
  readonly priority: number;
  readonly reason: string | null;
  readonly crashes: Presence['crashes'];
  /** Why its last try at taking over failed. A reload clears it. */
  readonly failure: string | undefined;
  /** When it started, or when its stop last made progress. */
  readonly since: number;
  /** How many connections it has passed on in the handover that is under way. */
  readonly moved: number;
}

export interface PeerView {
  readonly presence: Presence;
  readonly responsive: boolean;
  /**
   * It is waiting for a port of ours, and hasn't yet taken its copy of the socket. Closing ours could close the port.
   */
  readonly needsOurSockets: boolean;
  /** We hold connections of a service that it has. */
  readonly canTakeOurs: boolean;
}

/** What the process knows of itself and of the others. */
export interface View extends Fitness {
  readonly now: number;
  readonly self: Presence;
  readonly peers: readonly PeerView[];
  /** `--replace`. Without it, another process on the state directory is an error. */
  readonly replace: boolean;
  /** False until it has searched the state directory for peers, which a hung disk can delay. */
  readonly looked: boolean;
  /** A peer has connected, and has yet to announce itself. */
  readonly expecting: boolean;
  /** Connections that it has agreed to take are still on their way. */
  readonly receiving: boolean;
  /** Another program holds an address of `listen`. */
  readonly blocked: boolean;
}

export type Event =
  | { readonly type: 'review'; readonly view: View }
  /** This and `listen-failed` report how a `listen` action ended. */
  | { readonly type: 'listening'; readonly view: View }
  | { readonly type: 'listen-failed'; readonly reason: string }
  /** It has been offered connections that it has no room for. */
  | { readonly type: 'full'; readonly reason: string }
  | { readonly type: 'reloaded' }
  | { readonly type: 'announced'; readonly presence: Presence; readonly before: Presence | undefined }
  /** `at` is in milliseconds since 1970. */
  | { readonly type: 'died'; readonly presence: Presence; readonly at: number }
  | { readonly type: 'moved'; readonly count: number; readonly now: number }
  | { readonly type: 'stop'; readonly now: number }
  /** Ends a stop without waiting for the handover. */
  | { readonly type: 'give-up' };

export type Action =
  /** `waitFor` says which addresses may fail to bind and be retried later. Any other failure fails the action. */
  | { readonly type: 'listen'; readonly waitFor: 'none' | 'expected' | 'any' }
  /**
   * Stop accepting. With `first`, it was accepting until now, so it sends the successor what it knows of the masters.
   */
  | { readonly type: 'stand-by'; readonly successor: string; readonly first: boolean }
  | { readonly type: 'give'; readonly successor: string }
  | { readonly type: 'refuse-to-start'; readonly text: string }
  | { readonly type: 'report'; readonly level: Level; readonly text: string };

type Step = readonly [State, ...Action[]];

export function initialState(since: number): State {
  return {
    phase: 'starting',
    accepting: false,
    priority: 0,
    reason: null,
    crashes: [],
    failure: undefined,
    since,
    moved: 0,
  };
}

export function isStopping({ phase }: State): boolean {
  return phase === 'stopping' || phase === 'stopped';
}

/** The part of a process's presence that its state decides. */
export function announcedBy(
  state: State,
): Pick<Presence, 'priority' | 'serving' | 'stopping' | 'reason' | 'crashes'> {
  const { priority, accepting, reason, crashes } = state;
  return { priority, serving: accepting, stopping: isStopping(state), reason, crashes };
}

/** After any event but `review`, a `review` is due. */
export function step(state: State, event: Event): Step {
  if (state.phase === 'stopped') return [state];
  switch (event.type) {
    case 'review':
      if (event.view.expecting && (state.phase === 'starting' || state.phase === 'stopping')) return [state];
      return state.phase === 'stopping' ? reviewStop(state, event.view) : review(state, event.view);
    case 'listening':
      return listening(state, event.view);
    case 'listen-failed':
      if (state.phase === 'starting')
        return [{ ...state, phase: 'stopping', priority: 0, reason: event.reason }];
      return [{ ...state, priority: 0, failure: event.reason }];
    case 'full':
      return [state.failure === undefined ? { ...state, priority: 0, failure: event.reason } : state];
    case 'reloaded':
      return [{ ...state, failure: undefined }];
    case 'announced': {
      const { priority, reason } = event.presence;
      const isNews =
        priority === 0 && reason !== null && reason !== STILL_PROBING && reason !== event.before?.reason;
      if (!isNews || !state.accepting) return [state];
      return [state, report('warn', `${nameOf(event.presence)} did not take over: ${reason}`)];
    }
    case 'died': {
      const { presence, at } = event;
      const crashes = presence.serving ? withCrash(state.crashes, presence, at) : state.crashes;
      const when = presence.serving
        ? 'while it served'
        : presence.priority > 0
          ? 'as a standby'
          : 'before it took over';
      return [{ ...state, crashes }, report('error', `${nameOf(presence)} crashed or was killed ${when}`)];
    }
    case 'moved':
      return [{ ...state, since: event.now, moved: state.moved + event.count }];
    case 'stop':
      return [state.phase === 'stopping' ? state : { ...state, phase: 'stopping', since: event.now }];
    case 'give-up':
      return [{ ...state, phase: 'stopped' }];
  }
}

function review(before: State, view: View): Step {
  const others = view.peers.map(({ presence }) => presence);
  const starting = before.phase === 'starting';
  const rival = others.find(({ stopping }) => !stopping);
  if (starting && rival && !view.replace) {
    const text = `${nameOf(rival)} is already using this state directory; add --replace to take over from it`;
    return [
      { ...before, phase: 'stopping' },
      { type: 'refuse-to-start', text },
    ];
  }

  const why =
    before.priority > 0
      ? undefined
      : objection(view.self, { ...view, refusal: view.refusal ?? before.failure }, others);
  const claims = before.priority === 0 && why === undefined && view.looked;
  const state = claims
    ? { ...before, priority: Math.max(0, ...others.map((each) => each.priority)) + 1 }
    : before;
  const better = betterThan(state, view);
  const successor = successorAmong(better);
  if (successor) {
    const reason = why ?? `${nameOf(successor.presence)} has taken over`;
    const probing = reason === STILL_PROBING;
    const settled = view.self.connections ? 'handing-over' : 'standby';
    const phase = starting && probing && view.now - state.since < JOIN_MS ? 'starting' : settled;
    const news =
      reason === state.reason || probing ? [] : [report(why ? 'error' : 'info', `standing by: ${reason}`)];
    return handOver(state, { phase, reason }, successor, news);
  }

  const next = state.accepting ? { ...state, phase: activePhase(view) } : state;
  if (better.length > 0) return [next];
  // To take over from a working process, it must bind every port. Otherwise it serves those that it can get.
  const fromWorking = !state.accepting && state.failure === undefined && view.peers.some(isWorking);
  return [next, { type: 'listen', waitFor: fromWorking ? 'none' : starting ? 'expected' : 'any' }];
}

function reviewStop(state: State, view: View): Step {
  const successor = successorAmong(betterThan(state, view));
  // A peer that serves still counts if it has gone quiet, since it may only be short of CPU.
  const candidates = view.peers.filter(
    ({ presence, responsive }) => !presence.stopping && (responsive || presence.serving),
  );
  const since = successor && state.accepting ? view.now : state.since;
  const handedOver = successor ? !successor.canTakeOurs : candidates.length === 0;
  const done = (handedOver && !view.receiving) || view.now - since >= STALLED_MS;
  const changes = { since, phase: done ? 'stopped' : 'stopping' } as const;
  return successor ? handOver(state, changes, successor, []) : [{ ...state, ...changes }];
}

function listening(state: State, view: View): Step {
  const phase = state.phase === 'stopping' ? state.phase : activePhase(view);
  const next = { ...state, phase, accepting: true, reason: null };
  const working = view.peers.find(isWorking);
  const predecessor = working ?? view.peers.find(({ presence }) => presence.serving);
  if (!predecessor)
    return state.phase === 'starting'
      ? [next]
      : [next, report('warn', 'took over, because no other process serves')];
  const { presence, responsive } = predecessor;
  if (!working)
    return [
      next,
      report('warn', `took over, because ${nameOf(presence)} ${responsive ? 'is stopping' : 'has hung'}`),
    ];
  // A process that the kubelet or systemd has restarted logs the crashes that its standby saw.
  const crashes = presence.crashes
    .filter(({ id }) => !state.crashes.some((own) => own.id === id))
    .map(({ at }) =>
      report('warn', `an earlier process crashed or was killed at ${new Date(at).toISOString()}`),
    );
  return [next, ...crashes, report('info', `took over from ${nameOf(presence)}`)];
}

function handOver(
  state: State,
  changes: Partial<State>,
  { presence, canTakeOurs }: PeerView,
  news: Action[],
): Step {
  const successor = presence.id;
  const next = { ...state, ...changes, accepting: false };
  const standBy = { type: 'stand-by', successor, first: state.accepting } as const;
  if (canTakeOurs) return [next, ...news, standBy, { type: 'give', successor }];
  const done =
    state.moved > 0 ? [report('info', `handed open connections to ${nameOf(presence)}: ${state.moved}`)] : [];
  return [{ ...next, moved: 0 }, ...news, ...done, standBy];
}

/** Every release must keep this order, or two of them could each leave the traffic to the other. */
function outranks(a: Presence, b: Presence): boolean {
  if (a.stopping !== b.stopping) return b.stopping;
  return a.priority === b.priority ? a.id > b.id : a.priority > b.priority;
}

/** The peers that should serve before this process, best first. */
function betterThan(state: State, { self, peers }: View): PeerView[] {
  const own = { ...self, ...announcedBy(state) };
  return peers
    .filter(({ presence, responsive }) => responsive && !presence.stopping && outranks(presence, own))
    .sort((a, b) => (outranks(a.presence, b.presence) ? -1 : 1));
}

function successorAmong(better: readonly PeerView[]): PeerView | undefined {
  return better.find(({ presence, needsOurSockets }) => presence.serving && !needsOurSockets);
}

function isWorking({ presence, responsive }: PeerView): boolean {
  return responsive && presence.serving && !presence.stopping;
}

function activePhase({ blocked }: View): Phase {
  return blocked ? 'waiting' : 'serving';
}

function nameOf({ version, pid }: Presence): string {
  return `apilb ${version} (pid ${pid})`;
}

function report(level: Level, text: string): Action {
  return { type: 'report', level, text };
}
