import { setTimeout as sleep } from 'node:timers/promises';
import { count } from '../admin/format.ts';
import { MAX_DURATION_MS, formatDuration, parseDuration } from '../config/duration.ts';
import { ConfigError, show } from '../config/error.ts';
import type { ConfigFlags } from '../importers/load.ts';
import { harmless } from '../log/terminal.ts';
import { type BackendStatus, type ConnectionStatus, isUsable } from '../model/backend.ts';
import type { Status } from '../model/status.ts';
import { traceOutput } from '../remote/own-connection.ts';
import { allBackends, fetchConnections, fetchStatus, sendCloseLast, sendDrain } from '../remote/client.ts';
import { locateControl } from '../remote/locate.ts';

const POLL_MS = 250;
/** Longer than the default `timeouts.drain`, after which something should have closed. */
const STUCK_MS = 75_000;

export interface DrainFlags extends ConfigFlags {
  wait?: boolean;
  force?: boolean;
  for?: string;
}

function say(line: string): void {
  process.stdout.write(`${harmless(line)}\n`);
}

function endAfter(duration: string): string {
  const ms = parseDuration(duration) ?? 0;
  if (ms > 0 && ms <= MAX_DURATION_MS) return new Date(Date.now() + ms).toISOString();
  throw new ConfigError(
    `--for: expected a duration with a unit, like 30m or 4h, of up to ${formatDuration(MAX_DURATION_MS)}, got ${show(duration)}`,
  );
}

/**
 * A line of progress, or undefined once the master has no connections but the `own` ones that carry this command's
 * output.
 */
function progress(status: Status, draining: BackendStatus[], name: string, own = 0): string | undefined {
  const all = allBackends(status);
  // A reload may rename a backend.
  const backends = draining.flatMap((old) => {
    const named = all.filter((each) => each.name === old.name);
    return named.length > 0 ? named : all.filter((each) => each.address === old.address);
  });
  if (backends.some(({ drained }) => !drained))
    throw new Error(harmless(`${name} was undrained in the meantime`));
  const connections = [...new Set(backends)].reduce((sum, each) => sum + each.connections, 0) - own;
  if (connections <= 0) return undefined;
  const left = `${name} has ${count(connections, 'connection')} left`;
  if (status.backends.some(({ state, drained, removed }) => isUsable(state) && !drained && !removed))
    return left;
  return `${left}; paused, because no other master is usable and undrained. Bring one back, or undrain ${name}`;
}

async function waitUntilEmpty(
  sockets: string[],
  backends: BackendStatus[],
  label: string,
  opening: readonly string[],
): Promise<void> {
  const listOpen = async (): Promise<ConnectionStatus[]> =>
    (await fetchConnections(sockets)).filter(({ backend }) => backends.some(({ name }) => name === backend));
  let own = await traceOutput(opening.map(harmless).join('\n'), listOpen);
  if (own.length > 0) await sendCloseLast(sockets, own);

  let [said, saidAt] = [opening.at(-1), performance.now()];
  for (;;) {
    const status = await fetchStatus(sockets);
    let line = progress(status, backends, label, own.length);
    if (line === undefined && own.length > 0) {
      // If the command's own connection has gone, the one that is left is someone else's.
      const open = await listOpen();
      own = own.filter((client) => open.some((each) => each.client === client));
      line = progress(status, backends, label, own.length);
    }
    if (line === undefined) break;
    if (line !== said || performance.now() - saidAt >= STUCK_MS) {
      say(line);
      if (line === said)
        say('timeouts.drain runs only while another master answers its probes promptly; see apilb status');
      [said, saidAt] = [line, performance.now()];
    }
    await sleep(POLL_MS);
  }
  say(`${label} is drained and has no connections${own.length > 0 ? " but this command's own" : ''}`);
}

export async function drain(name: string, flags: DrainFlags): Promise<number> {
  const until = flags.for === undefined ? undefined : endAfter(flags.for);
  const sockets = await locateControl(flags);
  // `fetchStatus` rejects for an older balancer, which would ignore `until` and never end the drain.
  if (until !== undefined) await fetchStatus(sockets);
  const { status, backends } = await sendDrain(sockets, 'drain', name, { force: flags.force, until });
  const names = new Set(backends.map((each) => each.name));
  const label = names.size > 1 ? name : [...names].join();
  if (until !== undefined) say(`the drain ends at ${until}`);

  const left = progress(status, backends, label);
  const opening = `draining ${label}: its connections close in the second half of timeouts.drain`;
  if (left === undefined) say(`${label} is drained and has no connections`);
  else if (flags.wait) await waitUntilEmpty(sockets, backends, label, [opening, left]);
  else for (const line of [opening, left]) say(line);
  return 0;
}
