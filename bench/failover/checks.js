// A check turns what one subject's clients saw into {what, text, target?, met?, brief?}. `brief` is its part
// of the manual's table. In the records, times are milliseconds since the fault began, and `victim` marks
// the master that suffered it.
const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
const failures = (requests) => requests.filter(({ ok }) => !ok);
const lastStart = (requests) => Math.max(0, ...requests.map(({ startedAt }) => startedAt));

function countOf(what, items, counts, noun) {
  const value = items.filter(counts).length;
  const text = items.length > 0 ? `${value} of ${items.length}` : 'none could be opened';
  const brief = value > 0 ? `${value} ${noun}` : undefined;
  return { what, target: '0', text, brief, met: value === 0 && items.length > 0 };
}

const within = (what, ms, limitMs) => ({
  what,
  target: `≤ ${seconds(limitMs)}`,
  text: seconds(ms),
  met: ms <= limitMs,
});

export function failureCount({ requests }) {
  const { length } = failures(requests);
  return { what: 'New requests that fail', text: `${length} of ${requests.length}`, brief: String(length) };
}

export const atMostFail = (most) => (seen) => ({
  ...failureCount(seen),
  target: most === 0 ? '0' : `≤ ${Math.floor(most)}`,
  met: seen.requests.length > 0 && failures(seen.requests).length <= most,
});

export const noneFail = atMostFail(0);

export function fewerFailLater({ requests, faultMs }) {
  const later = requests.filter(({ startedAt }) => startedAt > faultMs / 2);
  const { length } = failures(later);
  const text = `${length} of ${later.length}`;
  return { what: 'Failures in the second half', target: '≤ 1 in 6', text, met: length <= later.length / 6 };
}

/** The two streams of requests meet the outage's edges at different moments, hence the margin. */
export function noMoreFailuresThanDirect(seen, { direct }) {
  const [value, control] = [seen, direct].map(({ requests }) => failures(requests).length);
  return {
    ...failureCount(seen),
    target: `≤ ${control} with no balancer, + 5%`,
    met: value <= control * 1.05,
  };
}

export const noneUnanswered = ({ requests }) =>
  countOf('New requests that reach no master', requests, ({ master }) => !master, 'unanswered');

export const writesFinish = ({ writes }) =>
  countOf('Writes that fail in flight', writes, ({ ok }) => !ok, 'writes lost');

export const allUntouched = ({ watches }) =>
  countOf('Watches cut', watches, ({ closedAt }) => closedAt !== undefined, 'cut');

export const othersUntouched = ({ watches }) => ({
  ...allUntouched({ watches: watches.filter(({ victim }) => !victim) }),
  what: "Other masters' watches cut",
});

export const noneSlowerThan =
  (limitMs = Infinity) =>
  ({ requests }) => ({
    ...within('Slowest request', Math.max(...requests.map(({ ms }) => ms)), limitMs),
    ...(limitMs === Infinity && { target: undefined }),
  });

/** A request that reached no master is taken to have been sent to the faulty one. */
export const avoidedWithin =
  (limitMs) =>
  ({ requests, faultMs }) => {
    const sent = requests.filter(
      ({ victim, master, startedAt }) => (victim || !master) && startedAt < faultMs,
    );
    const verdict = within('Last new request sent to it', lastStart(sent), limitMs);
    const never = lastStart(sent) > faultMs - 1000;
    return {
      ...verdict,
      ...(never ? { text: 'never', brief: 'never avoided' } : { brief: `avoided ${verdict.text}` }),
    };
  };

export const freedBetween =
  (earliestMs, latestMs) =>
  ({ watches }) => {
    const ends = watches.filter(({ victim }) => victim).map(({ closedAt }) => closedAt ?? Infinity);
    const [first, last] = [Math.min(...ends), Math.max(...ends)];
    const span = (from, to) => (earliestMs > 0 ? `${seconds(from)} to ${seconds(to)}` : seconds(to));
    const verdict = {
      what: 'Its watches end',
      target: `${earliestMs > 0 ? '' : '≤ '}${span(earliestMs, latestMs)}`,
    };
    if (ends.length === 0) return { ...verdict, text: 'none could be opened', met: false };
    if (last === Infinity) return { ...verdict, text: 'stay open', brief: 'not freed', met: false };
    const met = first >= earliestMs && last <= latestMs;
    return { ...verdict, text: span(first, last), brief: `freed ${seconds(last)}`, met };
  };

export const freedWithin = (limitMs) => freedBetween(0, limitMs);

export const leavesReadyWithin =
  (limitMs) =>
  ({ statuses }) => {
    const what = 'It leaves `ready`';
    if (!statuses) return { ...within(what, 0, limitMs), text: '–' };
    const left = statuses.find(({ startedAt, backends }) => startedAt >= 0 && backends[0].state !== 'ready');
    if (!left) return { ...within(what, Infinity, limitMs), text: 'never' };
    return {
      ...within(what, left.startedAt, limitMs),
      text: `${seconds(left.startedAt)}: ${left.backends[0].reason}`,
      brief: `unready ${seconds(left.startedAt)}`,
    };
  };

export const endsOut =
  (cause) =>
  ({ statuses }) => {
    const { state, reason } = statuses?.at(-1).backends[0] ?? {};
    const met = state === 'unready' && cause.test(reason);
    return {
      what: 'Its state',
      target: 'unready, with the cause',
      text: state ? `${state}: ${reason}` : '–',
      met,
    };
  };

export function healthByAddress({ statuses }) {
  const text =
    statuses
      ?.at(-1)
      .backends.map(({ state }) => state)
      .sort()
      .join(', ') ?? '–';
  const target = 'ready, ready, silent';
  return { what: 'States in /status', target, text, met: text === target };
}

export const keepsLease = ({ scheduler }) => ({
  what: 'A kube-scheduler on it keeps its lease',
  target: 'yes',
  text: scheduler ? 'yes' : 'no',
  brief: scheduler ? undefined : 'lease lost',
  met: scheduler,
});

export function warnsOnceOfCredentials({ log }) {
  const about = (line) => /"level":(40|"warn")/.test(line) && /kubeconfig/.test(line);
  const value = log?.split('\n').filter(about).length;
  return {
    what: 'Warnings that say how to add credentials',
    target: '1',
    text: String(value ?? '–'),
    met: value === 1,
  };
}
