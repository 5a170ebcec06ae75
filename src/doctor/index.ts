import { errorMessage } from '../base/errors.ts';
import { ConfigError } from '../config/error.ts';
import type { Config } from '../config/types.ts';
import { loadAdmin, loadConfig, type ConfigFlags } from '../importers/load.ts';
import type { Status } from '../model/status.ts';
import { StateDir } from '../runtime/state/directory.ts';
import { loadLastGood } from '../runtime/state/last-good.ts';
import { fetchStatus } from '../remote/client.ts';
import { locateStatus } from '../remote/locate.ts';
import { diagnose } from './diagnose.ts';
import { about, type Finding } from './finding.ts';
import { checkRunning, findRunning, flagsOnNode, isInAnotherContainer } from './running.ts';

interface Subject {
  readonly flags: ConfigFlags;
  readonly running: Status | undefined;
  readonly findings: Finding[];
}

/** With no config named, doctor takes the running balancer's flags, and puts its own on top. */
async function chooseSubject(given: ConfigFlags): Promise<Subject> {
  if (given.config !== undefined || given.backend?.length)
    return { flags: given, running: await loadAdmin(given).then(findRunning, () => undefined), findings: [] };
  const ask = 'give --config FILE, or --backend ADDRESS for each master';
  const running: Status = await fetchStatus(await locateStatus(given)).catch((error: unknown) => {
    throw new ConfigError(`nothing to check: start apilb, or ${ask}\n${errorMessage(error)}`);
  });
  if (!running.flags) throw new ConfigError(`the running balancer doesn't say how it was started; ${ask}`);
  const started: ConfigFlags | undefined = (await isInAnotherContainer(running))
    ? flagsOnNode(running)
    : running.flags;
  if (!started) {
    throw new ConfigError(
      `the running balancer is in a container, and its paths mean other files here: run doctor there (kubectl exec -n kube-system apilb-NODE -- apilb doctor), or ${ask}`,
    );
  }
  // `given` has these two keys even when no file is named, and must not override the balancer's.
  const { config, moreConfigs }: ConfigFlags = started;
  const flags: ConfigFlags = { ...started, ...given, config, moreConfigs };
  const source = [flags.config ?? 'its flags'].flat().join(', ');
  const finding = about('config', 'config').ok(`checking the running balancer, as started with ${source}`);
  return { flags, running, findings: [finding] };
}

/** A balancer whose config is refused runs on the one that it stored, so that is checked in its place. */
async function configToCheck({
  flags,
  running,
}: Subject): Promise<{ config: Config; notes: readonly string[]; refusal?: string }> {
  try {
    return await loadConfig(flags);
  } catch (error) {
    const quiet = { warn: () => undefined };
    const stored =
      running?.stateDir && (await loadLastGood(new StateDir(running.stateDir, quiet), flags, quiet));
    if (!stored || !(error instanceof ConfigError)) throw error;
    return { config: stored.config, notes: [], refusal: error.message };
  }
}

export interface Examination {
  readonly findings: readonly Finding[];
  /** What an HAProxy or nginx file holds that apilb leaves out. */
  readonly notes: readonly string[];
  readonly configIsRefused: boolean;
}

export async function examineNode(given: ConfigFlags): Promise<Examination> {
  const subject = await chooseSubject(given);
  const { findings, running } = subject;
  const { config, notes, refusal } = await configToCheck(subject);
  if (refusal !== undefined && !running?.lastGoodConfig) {
    const remedy = 'Correct it. The findings below are for the last good config.';
    findings.push(about('config', 'config').error(refusal, remedy));
  }
  findings.push(...(running ? checkRunning(running) : []), ...(await diagnose(config, running)));
  return { findings, notes, configIsRefused: refusal !== undefined };
}
