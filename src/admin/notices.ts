// The notices of a status: problems and events other than the state of each master.
import { type BackendStatus, isUsable } from '../model/backend.ts';
import { describeNotKept } from '../model/client-address.ts';
import type { Status } from '../model/status.ts';
import { count, formatClock, formatTime } from './format.ts';

/** Worst first. */
export const TONES = ['bad', 'warn', 'info', 'good'] as const;
export type Tone = (typeof TONES)[number];

const MAX_NAMES = 3;
const RECENT_SHED_MS = 5 * 60_000;

export interface Notice {
  tone: Tone;
  text: string;
  /** Text from a file or a server, perhaps of several lines. */
  detail?: string | null;
  /** What it adds to the headline. */
  brief?: string;
}

/** Like `m1 is down`, or `m1, m2, m3 and 4 more are down`. */
export function are(backends: BackendStatus[], what: string): string {
  const names = backends.slice(0, MAX_NAMES).map(({ name }) => name);
  if (backends.length > MAX_NAMES) names.push(`${backends.length - MAX_NAMES} more`);
  const last = names.pop() ?? '';
  return names.length > 0 ? `${names.join(', ')} and ${last} are ${what}` : `${last} is ${what}`;
}

function* credentialNotices(status: Status): Generator<Notice> {
  for (const { name, credentials } of [{ ...status, name: undefined }, ...status.services]) {
    const text = `Probes${name === undefined ? '' : ` for ${name}`} can't use all of their credentials`;
    if (credentials.problems.length > 0)
      yield { tone: 'warn', text, detail: credentials.problems.join('\n') };
  }
  const usable = status.backends.filter(({ state }) => isUsable(state));
  if (usable.length > 0 && usable.every(({ certificateProblem }) => certificateProblem)) {
    const text =
      "No master's certificate passes, so none is avoided for it. Check this node's clock and CA, and then the masters";
    yield { tone: 'warn', text };
  }
}

function* configNotices(
  { lastReload, lastGoodConfig, ready, backends }: Status,
  now: number,
): Generator<Notice> {
  if (lastGoodConfig) {
    yield {
      tone: 'bad',
      brief: 'running on the last good config',
      text: `The config was refused, so the last good one, saved at ${formatTime(lastGoodConfig.savedAt, now)}, is in force`,
      detail: lastReload?.error,
    };
  } else if (lastReload?.ok === false) {
    yield {
      tone: 'bad',
      brief: 'the last reload failed',
      text: `The reload at ${formatTime(lastReload.at, now)} failed, so the config before it is in force`,
      detail: lastReload.error,
    };
  }
  const usable = backends.filter(({ state }) => isUsable(state));
  if (ready && usable.every(({ removed }) => removed)) {
    const old = are(usable, 'still serving');
    yield {
      tone: 'warn',
      text: `No current master is usable, so the old ones stay in use: ${old}. Check backends, backendPort and the name server`,
    };
  }
}

function* runtimeNotices(status: Status, now: number): Generator<Notice> {
  const { discovery, memory, engineFallback, spliceDegraded, unresolved, waitingFor } = status;
  if (waitingFor.length > 0) {
    yield { tone: 'warn', text: `It will listen on ${waitingFor.join(', ')} as soon as it can` };
  }
  // A name that has never resolved is left out, since its master is already shown as `unresolved`.
  for (const { name, error, addresses } of unresolved.filter((each) => each.addresses.length > 0)) {
    const brief = `${name} has stopped resolving`;
    yield { tone: 'warn', brief, text: `${brief}, so ${addresses.join(', ')} stays in use`, detail: error };
  }
  for (const { source, ok, error, since } of discovery) {
    if (ok) continue;
    const text = `Discovery from ${source} has been failing since ${formatTime(since, now)}, so the list of masters may be out of date`;
    yield { tone: 'warn', brief: `${source} discovery is failing`, text, detail: error };
  }
  if (memory.lastShedAt && now - Date.parse(memory.lastShedAt) < RECENT_SHED_MS) {
    const text = `The memory budget ran out at ${formatTime(memory.lastShedAt, now)}. Stalled connections reset so far: ${memory.shed}`;
    yield { tone: 'warn', brief: 'shedding stalled connections', text };
  }
  if (engineFallback) yield { tone: 'warn', text: 'The splice engine is not in use', detail: engineFallback };
  if (spliceDegraded) yield { tone: 'warn', text: 'Splicing is degraded', detail: spliceDegraded };
}

function* addressNotices({ clientAddress }: Status): Generator<Notice> {
  if (!clientAddress) return;
  const { problem, kept, notKept } = clientAddress;
  // A worker may share the masters' config. Having no local master is a problem only once a client from another host
  // came.
  if (problem && (problem.reason !== 'no_local_master' || notKept.no_local_master > 0)) {
    const text = "Clients' addresses are not being kept, so audit logs show this host's";
    yield { tone: 'warn', text, detail: problem.detail };
  }
  const missed = describeNotKept(clientAddress);
  if (missed.length > 0)
    yield {
      tone: 'info',
      text: `Of ${count(kept + Object.values(notKept).reduce((sum, each) => sum + each), 'connection')} from other hosts, ${kept} kept the client's address`,
      detail: missed.join('\n'),
    };
}

function* lifeCycleNotices(status: Status, now: number): Generator<Notice> {
  const { abandoned, handingOver, standbys, stateDir, stateDirHung, services } = status;
  for (const { address, at } of abandoned) {
    const text = `It stopped listening on ${address} at ${formatTime(at, now)}, while clients were using it. Put it back in listen, or move the clients and reload again`;
    yield { tone: 'bad', brief: `no longer listening on ${address}, which clients were using`, text };
  }
  if (stateDirHung) {
    const text = `The disk of ${stateDir ?? ''} isn't answering, so nothing is saved and no upgrade can take over`;
    yield { tone: 'warn', brief: "the state directory isn't answering", text };
  }
  for (const { version, pid, connections } of handingOver) {
    const left = connections === null ? 'connections' : count(connections, 'connection');
    const text = `apilb ${version}, process ${pid}, still has ${left} to hand over`;
    yield { tone: 'info', brief: 'a handover is under way', text };
  }
  for (const { version, pid, startedAt, reason } of standbys) {
    const text = `A standby is in place: apilb ${version}, process ${pid}, started at ${formatTime(startedAt, now)}`;
    yield { tone: 'info', text: reason ? `${text}. It stands by because` : text, detail: reason };
  }
  for (const { name, until } of [status, ...services].flatMap(({ drains }) => drains))
    if (until) yield { tone: 'info', text: `The drain of ${name} ends at ${formatClock(until, now)}` };
}

/** `now` is Unix time in milliseconds. */
export function noticesOf(status: Status, now: number): Notice[] {
  return [configNotices, credentialNotices, runtimeNotices, addressNotices, lifeCycleNotices].flatMap(
    (kind) => [...kind(status, now)],
  );
}
