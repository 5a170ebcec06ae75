// Runs one command on one node, through an agent pod, and finds out how it ended.
import { createReadStream, statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { errorMessage } from '../../base/errors.ts';
import { formatDuration } from '../../config/duration.ts';
import { type Api, PODS, unless } from '../api.ts';
import type { ClusterNode, PodObject } from '../nodes.ts';
import { attach, type Stream } from '../streams.ts';
import { agentName, agentPod, HAS_PROGRAM, LACKS_PROGRAM, NOT_BEGUN } from './agent-pod.ts';
import { deletePod, type Lease } from './lease.ts';

const POLL_MS = 500;
/** An install may take this many times `waitMs`: it has a few waits, and as many again to undo itself. */
const WAITS = 8;
const MAX_LOG_BYTES = 64 * 1024;

/** What `apilb install` and `uninstall` print on a node that needs no change. */
export const NOTHING_TO_CHANGE = 'Nothing to change.';

export interface NodeCommand {
  readonly node: ClusterNode;
  readonly image: string;
  readonly program: string;
  readonly args: readonly string[];
  readonly config?: string | undefined;
  /** Sent if the node lacks the program. */
  readonly archive?: () => Promise<string>;
  /** If the node lacks the program, there is nothing to do. */
  readonly optional?: boolean;
}

export type Outcome =
  | { readonly kind: 'done' | 'failed'; readonly output: string }
  /** The command never began. */
  | { readonly kind: 'untouched'; readonly why: string };

export interface Run {
  readonly api: Api;
  readonly lease: Lease;
  /** The limit on each wait, not on the whole run. */
  readonly waitMs: number;
  /** No command begins after this. One that has begun is still waited for. */
  readonly interrupted: AbortSignal;
}

class Agent {
  readonly #run: Run;
  readonly #command: NodeCommand;
  readonly #name: string;
  #stream: Stream | undefined;
  /** Its command may be running. */
  #busy = false;

  constructor(run: Run, command: NodeCommand) {
    this.#run = run;
    this.#command = command;
    this.#name = agentName(command.node, run.lease.run);
  }

  /** It rejects only if the command never began. Any later failure is an outcome. */
  async carryOut(): Promise<Outcome> {
    const { archive, program, optional } = this.#command;
    const lacksProgram = await this.#started();
    if (lacksProgram && optional) return { kind: 'done', output: NOTHING_TO_CHANGE };
    if (lacksProgram && !archive)
      throw new Error(`it has no ${program}, so "apilb install" didn't set it up`);
    await this.#sendInput(lacksProgram ? await archive?.() : undefined);
    this.#busy = true;
    return this.#outcome();
  }

  /**
   * The stream is closed only now, or input still in transit would be lost. If the delete fails, the lease's release
   * retries it.
   */
  async remove(): Promise<void> {
    this.#stream?.close();
    await deletePod(this.#run.api, this.#name, this.#busy).catch(() => undefined);
  }

  /**
   * Sends the config and any archive to the pod's standard input. The command begins once the pod has the last byte.
   */
  async #sendInput(file: string | undefined): Promise<void> {
    const { api, waitMs, interrupted } = this.#run;
    const { config = '' } = this.#command;
    const stalled = new AbortController();
    const timer = setTimeout(() => stalled.abort(), waitMs);
    const giveUp = (): void => stalled.abort();
    interrupted.throwIfAborted();
    interrupted.addEventListener('abort', giveUp);
    try {
      const stream = (this.#stream = await attach(api, this.#name, stalled.signal));
      await stream.send(
        Buffer.from(`${file ? statSync(file).size : 0} ${Buffer.from(config).toString('base64')}\n`),
      );
      for await (const chunk of file ? createReadStream(file) : []) {
        await stream.send(chunk as Buffer);
        timer.refresh();
      }
    } catch (cause) {
      const why = stalled.signal.aborted ? 'it stalled' : errorMessage(cause);
      throw new Error(`sending to its pod failed: ${why}`, { cause });
    } finally {
      clearTimeout(timer);
      interrupted.removeEventListener('abort', giveUp);
    }
  }

  async #outcome(): Promise<Outcome> {
    const limitMs = this.#run.waitMs * WAITS;
    const unknown = (why: string): Outcome => ({
      kind: 'failed',
      output: `${why}, so how the node was left is unknown. On the node, "apilb doctor" shows that.`,
    });
    for (const end = performance.now() + limitMs; performance.now() < end; await sleep(POLL_MS)) {
      // The cluster may be out of reach for a while, if the user's own connection goes through this node.
      const pod = await this.#read().catch(() => null);
      if (pod === undefined) return unknown('Its pod was deleted');
      const ended = pod?.status?.containerStatuses?.[0]?.state?.terminated;
      if (!ended) continue;
      this.#busy = false;
      const log = await this.#log().catch(() => ended.message ?? '');
      const output = log.replace(/^apilb-fleet: .*\n/, '').trim();
      if (ended.exitCode === NOT_BEGUN)
        return { kind: 'untouched', why: `its pod didn't get the archive: ${output}` };
      if (ended.exitCode > 128) return unknown(`${output}\nThe command was killed`);
      if (ended.exitCode === 0) return { kind: 'done', output };
      // The command lists each step before it takes it, and after a failure says how it has left the node.
      return {
        kind: 'failed',
        output: output.startsWith('apilb: ') ? `${output}\nNothing was changed on the node.` : output,
      };
    }
    return unknown(`Its kubelet reported no end in ${formatDuration(limitMs)}`);
  }

  /** Waits for the pod's first line of output, and gives whether the node lacks the program. */
  async #started(): Promise<boolean> {
    const { waitMs, interrupted } = this.#run;
    let why = 'its kubelet never started it';
    for (const end = performance.now() + waitMs; performance.now() < end; await sleep(POLL_MS)) {
      interrupted.throwIfAborted();
      const { phase, message, containerStatuses } = (await this.#read())?.status ?? {};
      const { running, waiting, terminated } = containerStatuses?.[0]?.state ?? {};
      if (phase === 'Failed')
        throw new Error(`its pod failed: ${terminated?.message?.trim() ?? message ?? ''}`);
      if (waiting?.reason === 'ErrImageNeverPull')
        throw new Error(`it lacks the image ${this.#command.image}; name one that it has with --agent-image`);
      why = waiting?.message ?? waiting?.reason ?? why;
      if (!running) continue;
      const log = await this.#log().catch(errorMessage);
      if ([HAS_PROGRAM, LACKS_PROGRAM].some((line) => log.includes(line))) return log.includes(LACKS_PROGRAM);
      why = log || 'an earlier install is still running there';
    }
    throw new Error(`waited ${formatDuration(waitMs)} for its pod: ${why}`);
  }

  #read(): Promise<PodObject | undefined> {
    return this.#run.api.get<PodObject>(`${PODS}/${this.#name}`).catch(unless(404));
  }

  #log(): Promise<string> {
    return this.#run.api.text('GET', `${PODS}/${this.#name}/log?limitBytes=${MAX_LOG_BYTES}`);
  }
}

/** It rejects only if the cluster refuses to create the pod, which it would for every node. */
export async function runOnNode(run: Run, command: NodeCommand): Promise<Outcome> {
  const { node, image, program, args } = command;
  const agent = new Agent(run, command);
  // The name is this run's own, so a conflict means that an earlier try got through.
  await run.api.send('POST', PODS, agentPod(node, image, [program, ...args], run.lease)).catch(unless(409));
  try {
    return await agent.carryOut();
  } catch (error) {
    return { kind: 'untouched', why: run.interrupted.aborted ? 'interrupted' : errorMessage(error) };
  } finally {
    await agent.remove();
  }
}
