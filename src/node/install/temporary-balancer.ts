// A balancer on the host, which holds the ports and connections while the pod or the service is replaced.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, mkdirSync, openSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { readFile } from 'node:fs/promises';
import { requestOnce } from '../../credentials/http-client.ts';
import { isUsable } from '../../model/backend.ts';
import type { Status } from '../../model/status.ts';
import { STILL_PROBING } from '../../runtime/objection.ts';
import { flagValue, processes, readIfThere, run } from '../host.ts';
import { servingFlags } from '../manifest/index.ts';
import { kubeletKubeconfig } from '../manifest/mounts.ts';
import type { Desired } from './desired.ts';
import { putFile } from './files.ts';
import { type Context, waitFor, waitUntilSteady } from './transaction.ts';

const RUN_DIR = '/run/apilb-install';
const LOG = join(RUN_DIR, 'holder.log');
/** A copy of the config, in its folder so that relative paths work. A temporary balancer is recognised by this name. */
const TRIAL_NAME = '.apilb-trial';
/**
 * How long the set of processes must stay the same to count as stable. A pod that is being replaced is gone by then.
 */
const SETTLE_MS = 3000;
/** How long the new config may go without a usable master before the install fails. It covers the first probes. */
const VERDICT_MS = 10_000;
/** As long as the pod and the unit allow a stop. */
const STOP_MS = 600_000;

/** The status of the process that has the control socket, or undefined if none answers. */
export async function statusAt(socket: string): Promise<Status | undefined> {
  try {
    const { body } = await requestOnce(
      socket,
      { path: '/status', maxBodyBytes: 2 ** 26 },
      AbortSignal.timeout(5000),
    );
    // The first release, which an install may be replacing, has no `handingOver`.
    return { handingOver: [], ...(JSON.parse(body) as object) } as unknown as Status;
  } catch {
    return undefined;
  }
}

export function whyNoMaster({ backends }: Status): string | undefined {
  const configured = backends.filter(({ removed }) => !removed);
  if (configured.some(({ state }) => isUsable(state))) return undefined;
  return ['no master is usable', ...configured.map(({ name, reason }) => `${name}: ${reason}`)].join('\n  ');
}

/** The running temporary balancers, including any that a killed install left behind. */
export function temporaryPids(): number[] {
  return processes().flatMap(({ pid, args }) =>
    flagValue(args, '--config')?.endsWith(`/${TRIAL_NAME}`) ? pid : [],
  );
}

/** Stops them and waits. Each first hands its connections to the pod or the service. */
export async function stopTemporaryBalancers(): Promise<void> {
  for (const pid of temporaryPids()) process.kill(pid, 'SIGTERM');
  await waitFor(
    'the temporary balancer to stop',
    () => temporaryPids().map((pid) => `it is process ${pid}`)[0],
    STOP_MS,
  );
  rmSync(RUN_DIR, { recursive: true, force: true });
}

export class TemporaryBalancer {
  readonly #desired: Desired;
  readonly #socket: string;
  readonly #context: Context;

  constructor(desired: Desired, socket: string, context: Context) {
    this.#desired = desired;
    this.#socket = socket;
    this.#context = context;
  }

  get #trial(): string {
    return join(dirname(this.#desired.file), TRIAL_NAME);
  }

  /**
   * The start times of the pod's or the service's processes. They serve as ids, since pids repeat across containers.
   */
  async others(): Promise<string[]> {
    const status = await statusAt(this.#socket);
    const temporary = temporaryPids();
    const all = status ? [status, ...status.standbys, ...status.handingOver] : [];
    return all.flatMap(({ pid, startedAt }) => (temporary.includes(pid) ? [] : startedAt)).sort();
  }

  /** Resolves once it has every port and connection. It takes them only if the new config can serve them. */
  async start(command: string, needsMaster: boolean): Promise<void> {
    const child = await this.#spawn(command);
    const { timeoutMs, interrupted } = this.#context;
    let refusedSince: number | undefined;
    function refusal(why: string): string {
      refusedSince ??= performance.now();
      if (performance.now() - refusedSince > VERDICT_MS)
        throw new Error(`the new config can't serve: ${why}`);
      return why;
    }
    const obstacle = async (): Promise<string | undefined> => {
      if (child.exitCode !== null || child.signalCode !== null) {
        throw new Error(`the new apilb didn't start:\n${readIfThere(LOG)?.trim().split('\n').at(-1) ?? ''}`);
      }
      const status = await statusAt(this.#socket);
      if (!status) return `nothing answers at ${this.#socket}`;
      if (status.pid !== child.pid) {
        const reason = status.standbys.find(({ pid }) => pid === child.pid)?.reason;
        // A pod that the kubelet has just restarted takes over from it, and gives the connections back when it stops.
        if (reason?.endsWith(' has taken over')) return undefined;
        return reason && reason !== STILL_PROBING ? refusal(reason) : "it hasn't taken over";
      }
      const why =
        (status.lastGoodConfig ? status.lastReload?.error : status.phaseReason) ??
        (needsMaster ? whyNoMaster(status) : undefined);
      if (why !== undefined) return refusal(why);
      return status.handingOver.length > 0 ? 'connections are still moving' : undefined;
    };
    await waitFor('the new apilb', obstacle, timeoutMs, interrupted).finally(() => rmSync(this.#trial));
  }

  /** Waits until `obstacle` has found nothing wrong with `others`, and they have stayed the same, for `SETTLE_MS`. */
  async settle(
    what: string,
    obstacle: (others: string[]) => Promise<string | undefined> | string | undefined,
  ): Promise<void> {
    const look = async (): Promise<{ state: string; obstacle: string | undefined }> => {
      const others = await this.others();
      return { state: others.join(), obstacle: await obstacle(others) };
    };
    await waitUntilSteady(what, look, SETTLE_MS, this.#context.timeoutMs);
  }

  async #spawn(command: string): Promise<ChildProcess> {
    const { settings, text, file } = this.#desired;
    const { stateDir, hostsFile, resolvConf, kubelet } = settings;
    const kubeconfig = join(RUN_DIR, 'kubeconfig');
    for (const folder of [RUN_DIR, stateDir]) mkdirSync(folder, { recursive: true, mode: 0o700 });
    await putFile(this.#trial, text ?? (await readFile(file)), 0o600);
    if (kubelet) await putFile(kubeconfig, JSON.stringify(kubeletKubeconfig(kubelet, '')));
    const line = [
      ...[command, 'run', '--replace', `--config=${this.#trial}`, ...servingFlags(settings)],
      ...[`--state-dir=${stateDir}`, `--hosts-file=${hostsFile}`, `--resolv-conf=${resolvConf}`],
      ...(kubelet ? [`--kubeconfig=${kubeconfig}`] : []),
    ];
    // In the login's own cgroup, systemd may end it when the SSH session drops.
    const scope = ['--scope', '--quiet', '--collect'];
    const hasScopes = await run('systemd-run', ...scope, 'true').then(
      () => true,
      () => false,
    );
    const [program = '', ...args] = hasScopes ? ['systemd-run', ...scope, ...line] : line;
    const log = openSync(LOG, 'w');
    const child = spawn(program, args, { detached: true, cwd: '/', stdio: ['ignore', log, log] });
    closeSync(log);
    await once(child, 'spawn');
    return child;
  }
}
