// A change to a node is a list of steps, made before anything is touched. If one fails, those before it are undone.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorMessage } from '../../base/errors.ts';
import { formatDuration } from '../../config/duration.ts';

const LOCK = '/run/apilb-install.lock';
const POLL_MS = 200;

export interface Context {
  readonly say: (text: string) => void;
  /** The limit on each wait, not on the whole install. */
  readonly timeoutMs: number;
  readonly interrupted: AbortSignal;
}

export interface Step {
  /** In the imperative, such as "write /etc/hosts". */
  readonly title: string;
  /** What it writes, for a dry run. */
  readonly text?: string | undefined;
  /**
   * From this step on, Ctrl-C is ignored, because finishing is safer than turning back. A failure still undoes the
   * work.
   */
  readonly finishes?: boolean;
  /** This step and those before it are never undone. Running the command again completes the work. */
  readonly commits?: boolean;
  readonly apply: () => unknown;
  /** It is also called if this step's own `apply` failed halfway. */
  readonly undo?: () => unknown;
}

/** Allows one install or uninstall at a time. The kernel releases the lock when this process ends, however it does. */
export async function takeLock(say: Context['say']): Promise<void> {
  const lock = openSync(LOCK, 'a', 0o600);
  const flock = async (...flags: string[]): Promise<boolean> =>
    (
      await once(spawn('flock', [...flags, '3'], { stdio: ['ignore', 'ignore', 'inherit', lock] }), 'exit')
    )[0] === 0;
  if (await flock('-n')) return;
  say('Waiting for another install or uninstall to finish');
  if (!(await flock())) throw new Error(`can't lock ${LOCK}`);
}

export async function carryOut(steps: readonly Step[], { say, interrupted }: Context): Promise<void> {
  const begun: Step[] = [];
  try {
    for (const step of steps) {
      if (!begun.some(({ finishes, commits }) => [finishes, commits].includes(true)))
        interrupted.throwIfAborted();
      say(`- ${step.title}`);
      begun.unshift(step);
      await step.apply();
    }
  } catch (cause) {
    const failure = (outcome: string): Error => new Error(`${errorMessage(cause)}\n${outcome}`, { cause });
    say(`Failed: ${errorMessage(cause).split('\n')[0] ?? ''}`);
    for (const { title, undo, commits } of begun) {
      if (commits) throw failure('The earlier steps stay done. Run the command again to finish.');
      if (undo) say(`- undo: ${title}`);
      try {
        await undo?.();
      } catch (error) {
        // Stop undoing: what the earlier steps made may be all that keeps the node working.
        throw failure(`Not everything was undone: ${errorMessage(error)}`);
      }
    }
    throw failure('The node is as it was.');
  }
}

/** Polls until `obstacle` gives nothing. What it last gave explains a timeout, and what it throws ends the wait. */
export async function waitFor(
  what: string,
  obstacle: () => Promise<string | undefined> | string | undefined,
  timeoutMs: number,
  interrupted?: AbortSignal,
): Promise<void> {
  const end = performance.now() + timeoutMs;
  for (let why; (why = await obstacle()) !== undefined; await sleep(POLL_MS)) {
    interrupted?.throwIfAborted();
    if (performance.now() > end) throw new Error(`waited ${formatDuration(timeoutMs)} for ${what}: ${why}`);
  }
}

/** The same, until `look` has found no obstacle and the same `state` for `steadyMs`. */
export function waitUntilSteady(
  what: string,
  look: () => Promise<{ state: string; obstacle: string | undefined }>,
  steadyMs: number,
  timeoutMs: number,
): Promise<void> {
  let last: string | undefined;
  let since = 0;
  async function unsteady(): Promise<string | undefined> {
    const { state, obstacle } = await look();
    if (state !== last) since = performance.now();
    last = obstacle === undefined ? state : undefined;
    return obstacle ?? (performance.now() - since < steadyMs ? 'it keeps restarting' : undefined);
  }
  return waitFor(what, unsteady, timeoutMs + steadyMs);
}
