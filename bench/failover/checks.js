// A check turns what one subject's clients saw into {what, target, value, text, met}. In those records,
// times are milliseconds since the fault began, and `victim` marks the master that suffered it.
import { figure } from '../lib/format.js';

const seconds = (ms) => figure(ms / 1000, ' s');
const failures = (requests) => requests.filter(({ ok }) => !ok).length;

function countOf(what, items, counts) {
  const value = items.filter(counts).length;
  const text = items.length > 0 ? `${value} of ${items.length}` : 'none could be opened';
  return { what, target: '0', value, text, met: value === 0 && items.length > 0 };
}

export const noneFail = ({ requests }) => countOf('New requests that fail', requests, ({ ok }) => !ok);

export const noneUnanswered = ({ requests }) =>
  countOf('New requests that reach no master', requests, ({ master }) => !master);

export const writesFinish = ({ writes }) => countOf('Running requests that fail', writes, ({ ok }) => !ok);

export const allUntouched = ({ watches }) =>
  countOf('Open connections cut', watches, ({ closedAt }) => closedAt !== undefined);

export const othersUntouched = ({ watches }) => ({
  ...allUntouched({ watches: watches.filter(({ victim }) => !victim) }),
  what: "Other masters' connections cut",
});

export const noneSlowerThan =
  (limitMs) =>
  ({ requests }) => {
    const value = Math.max(...requests.map(({ ms }) => ms));
    return {
      what: 'Slowest request',
      target: `≤ ${seconds(limitMs)}`,
      value,
      text: seconds(value),
      met: value <= limitMs,
    };
  };

export const avoidedWithin =
  (limitMs) =>
  ({ requests, faultMs }) => {
    const served = requests.filter(({ victim, startedAt }) => victim && startedAt < faultMs);
    const value = Math.max(0, ...served.map(({ startedAt }) => startedAt));
    const text = value > faultMs - 1000 ? 'never' : seconds(value);
    return {
      what: 'Last new request sent to it',
      target: `≤ ${seconds(limitMs)}`,
      value,
      text,
      met: value <= limitMs,
    };
  };

export const endBetween =
  (earliestMs, latestMs) =>
  ({ watches }) => {
    const ends = watches.filter(({ victim }) => victim).map(({ closedAt }) => closedAt ?? Infinity);
    const [first, last] = [Math.min(...ends), Math.max(...ends)];
    const span = (from, to) => (earliestMs > 0 ? `${seconds(from)} to ${seconds(to)}` : seconds(to));
    let text = last === Infinity ? 'stay open' : span(first, last);
    if (ends.length === 0) text = 'none could be opened';
    return {
      what: 'Its open connections end',
      target: `${earliestMs > 0 ? '' : '≤ '}${span(earliestMs, latestMs)}`,
      value: [first, last],
      text,
      met: ends.length > 0 && first >= earliestMs && last <= latestMs,
    };
  };

/** The two streams of requests meet the outage's edges at different moments, hence the margin. */
export function noMoreFailuresThanDirect({ requests }, { direct }) {
  const [value, control] = [failures(requests), failures(direct.requests)];
  const target = `≤ ${control} with no balancer, + 5%`;
  return { what: 'New requests that fail', target, value, text: String(value), met: value <= control * 1.05 };
}

export const keepsLease = ({ scheduler }) => ({
  what: 'A kube-scheduler on it keeps its lease',
  target: 'yes',
  value: scheduler,
  text: scheduler ? 'yes' : 'no',
  met: scheduler,
});

export function warnsOnceOfCredentials({ log }) {
  const about = (line) => /"level":(40|"warn")/.test(line) && /kubeconfig/.test(line);
  const value = log?.split('\n').filter(about).length;
  const what = 'Warnings that say how to add credentials';
  return { what, target: '1', value, text: String(value ?? '–'), met: value === 1 };
}
