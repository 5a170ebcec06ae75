// Translates the timing of checks, so that apilb never notices a failed server later than HAProxy would.
import { parseDuration } from '../../config/duration.ts';
import type { Place } from '../directive.ts';
import { DEFAULT_OVERDUE_MS, type Translation } from '../translation.ts';
import type { Section } from './sections.ts';
import { sharedOption, type Server } from './servers.ts';
import { readTime, type Option } from './values.ts';

const HAPROXY = { interMs: 2000, fall: 3 };
const APILB = { intervalMs: 1000, fall: 2 };

interface Given {
  readonly at: Option;
  readonly value: number;
}

/** The smallest value of an option among the servers, as apilb has one for all. `unset` is HAProxy's default. */
function least(
  out: Translation,
  servers: readonly Server[],
  name: string,
  unset = Infinity,
): Given | undefined {
  const options = servers.map((server) => server.take(name));
  const [first, ...others] = [...new Set(options)]
    .flatMap((at) => {
      const value =
        at && (name === 'fall' ? out.count(at, name, at.value) : readTime(out, at, name, at.value));
      return at && value ? [{ at, value }] : [];
    })
    .sort((a, b) => a.value - b.value);
  if (!first) return undefined;
  const value = options.includes(undefined) ? Math.min(first.value, unset) : first.value;
  if (value !== first.value || others.some((other) => other.value !== value))
    out.remark('milder', first.at, name, 'servers differ in it, and apilb takes the least for all');
  return { at: first.at, value };
}

/** Call it after `timeouts.connect` is read. */
export function readCheckTiming(
  out: Translation,
  check: Place,
  backend: Section,
  servers: readonly Server[],
): void {
  const inter = least(out, servers, 'inter', HAPROXY.interMs);
  const fast = least(out, servers, 'fastinter');
  const fall = least(out, servers, 'fall', HAPROXY.fall);
  const rise = sharedOption(out, servers, 'rise');
  const timeout = backend.last('timeout', 'check');
  const readMs = timeout && readTime(out, timeout, 'timeout check', timeout.args[1]);
  if (timeout) out.keepDuration(timeout, 'timeout check', 'healthCheck.timeout', readMs);
  if (rise) out.keep(rise, 'rise', 'healthCheck.rise', out.count(rise, 'rise', rise.value));

  const interMs = inter?.value ?? HAPROXY.interMs;
  const falls = fall?.value ?? HAPROXY.fall;
  /** From HAProxy's first failed check to its last, if each fails at once. */
  const confirmMs = (falls - 1) * (fast?.value ?? interMs);

  // apilb has one interval. `fastinter` shortens it, as far as 1s, and beyond that fewer failures are needed.
  const intervalMs = Math.min(
    inter?.value ?? APILB.intervalMs,
    Math.max(fast?.value ?? Infinity, APILB.intervalMs),
  );
  if (inter) out.keepDuration(inter.at, 'inter', 'healthCheck.interval', intervalMs);
  const failures = Math.min(fall?.value ?? APILB.fall, 1 + Math.floor(confirmMs / intervalMs));
  if (fall ?? failures !== APILB.fall) out.keep(fall?.at ?? check, 'fall', 'healthCheck.fall', failures);

  // HAProxy gives a check `inter` in all. With `timeout check`, it gives the connection and the answer a limit each.
  const connectMs = parseDuration(String(out.get('timeouts.connect'))) ?? Infinity;
  const checkMs = readMs ? Math.min(connectMs, interMs, readMs) : interMs;
  const outMs = falls * checkMs + confirmMs;
  const shutdown = sharedOption(out, servers, 'on-marked-down');
  if (shutdown) out.keep(shutdown, 'on-marked-down', 'timeouts.drain', '0s');
  // With `on-marked-down`, an overdue probe cuts connections, so it must wait as long as HAProxy takes to mark down.
  const overdueMs = shutdown ? outMs : Math.min(outMs, Math.max(checkMs, DEFAULT_OVERDUE_MS));
  out.keepDuration(check, 'check', 'healthCheck.overdue', overdueMs);
}
