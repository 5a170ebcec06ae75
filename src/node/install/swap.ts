// The steps that replace the config and the pod or service, while the port stays open.
import { statSync } from 'node:fs';
import type { Status } from '../../model/status.ts';
import type { Desired } from './desired.ts';
import { fileStep } from './files.ts';
import {
  TemporaryBalancer,
  temporaryPids,
  statusAt,
  stopTemporaryBalancers,
  whyNoMaster,
} from './temporary-balancer.ts';
import { crashSince } from './pod-log.ts';
import { remember } from './record.ts';
import { UNIT_FILE } from './service.ts';
import { type Context, type Step, waitFor } from './transaction.ts';

interface Swap {
  readonly desired: Desired;
  /** Writes the manifest or the unit, unless that is unchanged. */
  readonly runner: Step[];
  readonly socket: string;
  /** The installed command. */
  readonly apilb: string;
  readonly needsMaster: boolean;
  /** Steps that need the port before the pod can start. */
  readonly during: Step[];
}

const RELEASE: Step = { title: 'stop the temporary balancer', apply: stopTemporaryBalancers };

/** HAProxy and nginx can't hand a port over. The new pod waits beside the old, and binds the port as it is released. */
function replaceProxy(file: string, socket: string, { timeoutMs }: Context): Step[] {
  async function obstacle(): Promise<string | undefined> {
    const status = await statusAt(socket);
    return status?.phase === 'serving' ? undefined : (status?.phaseReason ?? "it doesn't answer");
  }
  const apply = (): Promise<void> => waitFor('the pod to take the port', obstacle, timeoutMs);
  return [...fileStep(file, undefined), { title: 'wait for the pod to take the port', apply }];
}

/**
 * For a change of the config alone. The temporary balancer has tried it as root, but the running one may be unable to
 * read it or its files, so this waits for that to reload.
 */
function reloadSteps(write: Step[], socket: string, { timeoutMs }: Context): Step[] {
  let tried: Status | undefined;
  async function release(): Promise<void> {
    tried = await statusAt(socket);
    await stopTemporaryBalancers();
  }
  async function obstacle(): Promise<string | undefined> {
    const { configHash, lastReload } = (await statusAt(socket)) ?? {};
    if (tried && lastReload?.error && lastReload.at > tried.startedAt) throw new Error(lastReload.error);
    return configHash === tried?.configHash ? undefined : 'it has another config';
  }
  const apply = (): Promise<void> => waitFor('apilb to reload', obstacle, timeoutMs);
  return [{ ...RELEASE, apply: release }, ...write, { title: 'wait for apilb to reload', apply }];
}

/** `release` stops the temporary balancer. Run it last, since an undo needs that to take the connections back. */
export async function planSwap(swap: Swap, context: Context): Promise<{ steps: Step[]; release: Step[] }> {
  const { desired, runner, socket, apilb, needsMaster, during } = swap;
  const { settings, proxy, manifest } = desired;
  const temporary = new TemporaryBalancer(desired, socket, context);
  const what = manifest ? `the pod ${settings.name}` : 'the service';
  const original = await temporary.others();
  const wasKilled = temporaryPids().length > 0;
  // An install that was killed may have written the file already, and the old processes may be on their way out.
  const writtenAt = wasKilled
    ? (statSync(manifest ?? UNIT_FILE, { throwIfNoEntry: false })?.mtimeMs ?? 0)
    : 0;
  const outgoing = original.filter((startedAt) => runner.length > 0 || Date.parse(startedAt) < writtenAt);
  let changedAt = Infinity;
  /** The start times of the new processes that an undo must see gone. */
  let failed: string[] = [];

  const hold: Step = {
    title: 'start a temporary balancer with the new config, which takes the port and the connections',
    apply: () => temporary.start(apilb, needsMaster),
    // Steps are undone in reverse, so the old files are back by now.
    async undo() {
      await temporary.settle(`${what} to be as it was`, (others) => {
        if (others.some((each) => failed.includes(each))) return 'the new one is still running';
        if (others.length > 0 || (original.length === 0 && !wasKilled)) return undefined;
        return 'a temporary balancer serves until install is run again, or the node restarts';
      });
      await stopTemporaryBalancers();
    },
  };

  async function whyNotUp(others: string[]): Promise<string | undefined> {
    const crash = crashSince(settings.name, changedAt);
    if (crash !== undefined) throw new Error(`${what} keeps stopping. Its log ends:\n${crash}`);
    if (others.some((each) => outgoing.includes(each))) return 'the old one is still running';
    const status = await statusAt(socket);
    if (!status || others.length < (settings.standby ? 2 : 1))
      return "it hasn't started; see the kubelet's log";
    if (proxy) return whyNoMaster(status);
    if (others.includes(status.startedAt)) return status.lastGoodConfig ? 'it refuses its config' : undefined;
    // A process that started before the temporary balancer stands by until that has stopped, which is no fault.
    if (others.every((each) => each < status.startedAt)) return undefined;
    return (
      status.standbys.find(({ startedAt }) => others.includes(startedAt))?.reason ?? "it hasn't taken over"
    );
  }
  // After a kubeadm join this is never undone, since the kubelet has no other way to the masters.
  const up: Step = {
    title: `wait for ${what}`,
    commits: during.length > 0,
    apply: () => temporary.settle(what, whyNotUp),
  };

  const notingFailed = (step: Step): Step => ({
    ...step,
    async undo() {
      failed = (await temporary.others()).filter((each) => !original.includes(each));
      await step.undo?.();
    },
  });
  const config = desired.text === undefined ? [] : fileStep(desired.file, desired.text);
  const [first, ...rest] = [...config, ...runner.map(notingFailed)];
  async function begin(): Promise<void> {
    changedAt = Date.now();
    await first?.apply();
    await remember({ config: desired.record });
  }
  const changes = first ? [{ ...first, finishes: true, apply: begin }, ...rest] : [];
  if (proxy) return { steps: [...changes, up, ...replaceProxy(proxy.file, socket, context)], release: [] };
  if (runner.length + during.length === 0 && original.length > 0 && !wasKilled) {
    return { steps: first ? [hold, ...reloadSteps(changes, socket, context)] : [], release: [] };
  }
  return { steps: [hold, ...changes, ...during, up], release: [{ ...RELEASE, commits: true }] };
}
