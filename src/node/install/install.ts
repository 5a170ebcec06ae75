// The steps of an install. An upgrade, a rollback and a new config are the same steps, less those with nothing to do.
import { cpSync, existsSync, renameSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { formatEndpoint } from '../../base/endpoint.ts';
import { errorMessage } from '../../base/errors.ts';
import { ConfigError, show } from '../../config/error.ts';
import { findProgram, run } from '../host.ts';
import { ARCHIVE_PARTS, imageOf, ownArchive } from '../image.ts';
import { findKubelet } from '../kubelet.ts';
import { renderPod } from '../manifest/index.ts';
import { type Desired, findDesired, type InstallFlags } from './desired.ts';
import {
  draftOf,
  fileStep,
  folderStep,
  linkStep,
  linkTarget,
  missingFolders,
  removeTree,
  unitStep,
} from './files.ts';
import { findStore, loadSteps, releaseSteps, removeImage } from './image-store.ts';
import { completed, makesCluster, runCommand } from './kubeadm.ts';
import { planPointing } from './point.ts';
import { type InstallRecord, readRecord, recordStep, remember } from './record.ts';
import { renderUnit, UNIT, UNIT_FILE } from './service.ts';
import { planSwap } from './swap.ts';
import type { Context, Step } from './transaction.ts';

export const COMMAND_LINK = '/usr/local/bin/apilb';

function programStep(archive: string, program: string): Step[] {
  async function apply(): Promise<void> {
    const draft = draftOf(program);
    removeTree(draft);
    for (const part of ARCHIVE_PARTS) cpSync(join(archive, part), join(draft, part), { recursive: true });
    // Root and the service's user run it, whoever unpacked the archive and with whatever umask.
    await run('chmod', '-R', 'a+rX,go-w', draft);
    await run('sync', '-f', draft);
    renameSync(draft, program);
  }
  const undo = (): void => [draftOf(program), program].forEach(removeTree);
  return existsSync(program) ? [] : [{ title: `copy ${archive} to ${program}`, apply, undo }];
}

function checkHost(command: readonly string[]): void {
  const [program] = command;
  if (program !== undefined && !(program.includes('/') ? existsSync(program) : findProgram(program))) {
    throw new ConfigError(`${show(program)} isn't a program to run; a master is given as --backend NAME`);
  }
  if (!findProgram('systemctl'))
    throw new ConfigError('systemctl is missing; see "Placing the files yourself" in docs/install.md');
  if (existsSync(COMMAND_LINK) && linkTarget(COMMAND_LINK) === undefined) {
    throw new ConfigError(`${COMMAND_LINK} is a file that install didn't make; move it away first`);
  }
}

/**
 * The steps that run the command after `--`. If it fails after giving the kubelet a kubeconfig, the node already
 * depends on apilb, so the install is finished and the failure is reported at the end.
 */
function commandSteps(command: string[], context: Context): { run: Step[]; report: Step[] } {
  let failure: unknown;
  async function apply(): Promise<void> {
    await runCommand(command, context).catch((error: unknown) => {
      if (!existsSync(findKubelet().kubeconfig)) throw error;
      failure = error;
    });
  }
  function report(): void {
    if (failure)
      throw new Error(`${errorMessage(failure)}, but apilb is installed, since the kubelet has a kubeconfig`);
  }
  if (command.length === 0) return { run: [], report: [] };
  // The title leaves out most arguments, since they hold tokens.
  const title = `run ${command.filter((word, index) => index < 2 || /^--(control-plane|apiserver-bind)/.test(word)).join(' ')} ...`;
  return {
    run: [{ title, apply }],
    report: [{ title: `check how ${command[0] ?? ''} ended`, apply: report }],
  };
}

function apiserverPort({ config }: Desired): number {
  return config.backends[0]?.port ?? config.backendPort;
}

export async function planInstall(given: InstallFlags, command: string[], context: Context): Promise<Step[]> {
  const archive = ownArchive();
  checkHost(command);
  // The pod's user must be able to read what is written.
  process.umask(0o022);
  const [before, kubelet, image] = [readRecord(), findKubelet(command), await imageOf(archive)];
  const desired = await findDesired(given, command, kubelet, before, image.name);
  const { manifest, settings, proxy } = desired;
  if (desired.note) context.say(desired.note);

  const program = `/opt/apilb-${image.tag}`;
  const apilb = join(program, 'bin/apilb');
  const socket = join(settings.stateDir, 'control.sock');
  const store = manifest && given.image === undefined ? await findStore(kubelet.runtimeSocket) : undefined;
  const needed = [program, COMMAND_LINK, desired.file, manifest ?? UNIT_FILE];
  const folders = [...new Set(needed.flatMap((path) => missingFolders(dirname(path))))];
  const stateDirs = existsSync(settings.stateDir) ? [] : [settings.stateDir];
  const pointing = await planPointing(desired, socket, command.length > 0, context);
  const kubeadm = commandSteps(
    completed(command, formatEndpoint(pointing.endpoint), apiserverPort(desired)),
    context,
  );
  const runner = manifest
    ? fileStep(manifest, renderPod(desired.flags))
    : unitStep(UNIT, renderUnit(archive, apilb, settings));
  const swap = await planSwap(
    { desired, runner, socket, apilb, needsMaster: !makesCluster(command), during: kubeadm.run },
    context,
  );

  const link = linkStep(COMMAND_LINK, apilb);
  const steps = [
    ...folders.map(folderStep),
    ...stateDirs.map((path) => ({
      title: `keep state in ${path}`,
      apply: () => undefined,
      undo: () => removeTree(path),
    })),
    ...programStep(archive, program),
    ...(store ? [...store.pin, ...(await loadSteps(image.name, store.tool, program))] : releaseSteps()),
    ...(manifest ? link : []),
    ...pointing.hostsSteps,
    ...swap.steps,
    // The link changes after the swap. A hand-written unit runs whatever it leads to, and an undo restarts that unit.
    ...(manifest ? [] : link),
    ...pointing.kubeletSteps,
    ...swap.release,
  ];

  const [programs, images] = [[program], store ? [image.name] : []];
  const oldPrograms = before?.programs.filter((each) => each !== program) ?? [];
  const oldImages = before?.images.filter((each) => each !== settings.image) ?? [];
  const record: InstallRecord = {
    ...(before ?? { link: linkTarget(COMMAND_LINK) }),
    version: 1,
    runner: manifest ?? UNIT_FILE,
    controlSocket: socket,
    listen: desired.listen.map(({ host, port }) => ({ host, port })),
    folders: [...new Set([...(before?.folders ?? []), ...folders])],
    stateDirs: [...new Set([...(before?.stateDirs ?? []), ...stateDirs])],
    programs: [...oldPrograms, ...programs],
    images: [...oldImages, ...images],
    storeTool: store ? [...store.tool] : (before?.storeTool ?? []),
    ...(proxy && { proxy: { file: proxy.file, text: proxy.text } }),
  };
  async function finish(): Promise<void> {
    for (const old of oldImages) await removeImage(old, record.storeTool);
    oldPrograms.forEach(removeTree);
    await remember({ programs, images, config: desired.record });
  }
  const old = [...oldPrograms, ...oldImages];
  const isRecorded = before && old.length === 0 && desired.record?.asked === before.config?.asked;
  if (steps.length === 0 && isRecorded) return [];
  const title = old.length > 0 ? `remove ${old.join(' and ')}` : 'note that the install is complete';
  return [recordStep(record), ...steps, { title, commits: true, apply: finish }, ...kubeadm.report];
}
