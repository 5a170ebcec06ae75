// The entry point of the fleet's bundle. Text from nodes reaches the terminal only through `harmless`.
import { setTimeout as sleep } from 'node:timers/promises';
import { errorMessage } from '../base/errors.ts';
import { formatDuration, MAX_DURATION_MS, parseDuration } from '../config/duration.ts';
import { ConfigError, show } from '../config/error.ts';
import { Api } from '../fleet/api.ts';
import { drain, undrain } from '../fleet/drain.ts';
import { type ChangeOptions, install, uninstall } from '../fleet/install/index.ts';
import { startKubectl } from '../fleet/kubectl.ts';
import { move } from '../fleet/move.ts';
import { listNodes } from '../fleet/nodes.ts';
import { buildReport, type Report } from '../fleet/report.ts';
import { type Fleet, survey } from '../fleet/survey.ts';
import { harmless, painter } from '../log/terminal.ts';
import { formatReport } from './fleet-screen.ts';

const FOUND_PROBLEMS = 3;
const CLEAR_SCREEN = '\x1b[H\x1b[J';
const CLEAR_LINE = '\r\x1b[K';
const PROGRESS_MS = { terminal: 100, file: 1000 };
/**
 * The pause between rounds of `--watch`. It grows with the cluster, since a round costs a TLS handshake for each
 * node.
 */
const REST_MS = { least: 2000, perNode: 20 };

interface Flags {
  selector?: string;
  nodeTimeout?: string;
  json?: boolean;
  watch?: boolean;
  for?: string;
  wait?: boolean;
  force?: boolean;
  undo?: boolean;
  dryRun?: boolean;
  batch?: string;
  timeout?: string;
  agentImage?: string;
  archive?: string[];
  config?: string;
  backend?: string[];
  only?: string[];
  api?: string;
  kubeletServer?: string;
}

export interface Request {
  readonly name: string;
  readonly master: string;
  readonly flags: Flags;
  readonly kubectlArgs: readonly string[];
  readonly nodeArgs: readonly string[];
}

const canRedraw = (stream: NodeJS.WriteStream): boolean => stream.isTTY && process.env.TERM !== 'dumb';

function say(line: string): void {
  process.stdout.write(`${harmless(line)}\n`);
}

function complain(error: unknown): void {
  // Only a ConfigError may span lines. Any other message can come from a node, so its line breaks are escaped.
  const lines = error instanceof ConfigError ? error.message.split('\n') : [errorMessage(error)];
  process.stderr.write(`apilb: ${lines.map(harmless).join('\n')}\n`);
}

/** On standard error, so that the output stays what a script expects. A quick run shows none. */
function progressLine(): Fleet['progress'] {
  const redraws = canRedraw(process.stderr);
  let shownAt: number | undefined;
  return (line) => {
    const now = performance.now();
    shownAt ??= now;
    if (line && now - shownAt < (redraws ? PROGRESS_MS.terminal : PROGRESS_MS.file)) return;
    shownAt = line ? now : undefined;
    process.stderr.write(redraws ? CLEAR_LINE + line : line && `${line}\n`);
  };
}

function durationOf(flag: string, text = ''): number {
  const ms = parseDuration(text) ?? 0;
  if (ms > 0 && ms <= MAX_DURATION_MS) return ms;
  throw new ConfigError(
    `${flag}: expected a duration with a unit, like 30s or 4h, of up to ${formatDuration(MAX_DURATION_MS)}, got ${show(text)}`,
  );
}

async function status(fleet: Fleet, { json, watch }: Flags): Promise<number> {
  const read = async (): Promise<Report> =>
    buildReport(await survey(fleet, await listNodes(fleet.api, fleet.selector)));
  function print(report: Report): void {
    const { isTTY, columns } = process.stdout;
    // JSON.stringify leaves some control characters as they are.
    const lines = json
      ? JSON.stringify(report, null, watch ? 0 : 2)
          .split('\n')
          .map(harmless)
      : formatReport(report, painter(isTTY), isTTY ? columns : undefined);
    const opening = watch && !json ? (canRedraw(process.stdout) ? CLEAR_SCREEN : '\n') : '';
    process.stdout.write(`${opening}${lines.join('\n')}\n`);
  }
  let report = await read();
  print(report);
  while (watch) {
    await sleep(Math.max(REST_MS.least, report.nodes * REST_MS.perNode));
    // If the cluster is out of reach, print the error and keep watching.
    await read().then((next) => print((report = next)), complain);
  }
  return report.ok ? 0 : FOUND_PROBLEMS;
}

function changeOptions({ flags, nodeArgs }: Request): ChangeOptions {
  const { batch = '', timeout, kubeletServer, agentImage, dryRun = false } = flags;
  if (!/^[1-9]\d{0,2}$/.test(batch))
    throw new ConfigError(`--batch: expected a number from 1 to 999, got ${show(batch)}`);
  const waitMs = durationOf('--timeout', timeout);
  const [interrupt, abandon] = [new AbortController(), new AbortController()];
  for (const signal of dryRun ? [] : ['SIGINT', 'SIGTERM', 'SIGHUP']) {
    process.on(signal, () => {
      if (abandon.signal.aborted) process.exit(1);
      if (interrupt.signal.aborted) return abandon.abort();
      say('Interrupted. Waiting for the nodes that have begun; interrupt again to leave them to it.');
      interrupt.abort(new Error('interrupted'));
    });
  }
  const args = [
    ...nodeArgs,
    `--timeout=${formatDuration(waitMs)}`,
    ...(kubeletServer ? [`--server=${kubeletServer}`] : []),
  ];
  return {
    args,
    batch: Number(batch),
    waitMs,
    agentImage,
    dryRun,
    interrupted: interrupt.signal,
    abandoned: abandon.signal,
  };
}

/** Checks the flags, and gives the work. A boolean says whether it was done on every node. */
function commandOf(request: Request): (fleet: Fleet, scratch: string) => Promise<number | boolean> {
  const { name, master, flags } = request;
  const { force = false, wait = false, archive: archives = [], config, backend, only, api } = flags;
  // If the output is closed, `status` exits, but a command that changes nodes must run to its end.
  process.stdout.on('error', () => name === 'status' && process.exit(0));
  process.stderr.on('error', () => undefined);
  if (name === 'status') return (fleet) => status(fleet, flags);
  if (name === 'undrain') return (fleet) => undrain(fleet, master);
  if (name === 'move') return (fleet) => move(fleet, flags);
  if (name === 'drain') {
    const lasts = flags.for === 'off' ? undefined : formatDuration(durationOf('--for', flags.for));
    return (fleet) => drain(fleet, master, { lasts, force, wait });
  }
  const options = changeOptions(request);
  if (name === 'uninstall') return (fleet) => uninstall(fleet, options);
  return (fleet, scratch) => install(fleet, { ...options, archives, scratch, config, backend, only, api });
}

/** Gives the exit status. */
export async function runFleet(request: Request): Promise<number> {
  try {
    const { selector, nodeTimeout } = request.flags;
    const [timeoutMs, command] = [durationOf('--node-timeout', nodeTimeout), commandOf(request)];
    const { socket, scratch, close } = await startKubectl(request.kubectlArgs);
    const fleet = { api: new Api(socket), selector, timeoutMs, say, progress: progressLine() };
    const result = await command(fleet, scratch).finally(close);
    return typeof result === 'number' ? result : Number(!result);
  } catch (error) {
    complain(error);
    return error instanceof ConfigError ? 2 : 1;
  }
}
