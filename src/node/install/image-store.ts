// The image in the container runtime's store. deploy/image-store.sh has each tool's commands.
import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { PACKAGE_ROOT } from '../../base/package.ts';
import { ConfigError } from '../../config/error.ts';
import { findProgram, run } from '../host.ts';
import { askCrio, pinSteps, unpinSteps } from './crio.ts';
import { unitStep } from './files.ts';
import type { Step } from './transaction.ts';

const SCRIPT = 'deploy/image-store.sh';
const KEEPER_UNIT = 'apilb-image.service';
const RUNTIMES: Partial<Record<string, { name: string; tools: string[] }>> = {
  'containerd.sock': { name: 'containerd', tools: ['ctr'] },
  'crio.sock': { name: 'CRI-O', tools: ['podman', 'skopeo', 'buildah'] },
};

/** A program that can reach the store, and the arguments that say where the store is. */
export type StoreTool = readonly string[];

/** The tool for the runtime at this socket, and the steps that pin apilb's images there if loading doesn't. */
export async function findStore(socket: string): Promise<{ tool: StoreTool; pin: Step[] }> {
  const refuse = (why: string): ConfigError =>
    new ConfigError(
      `can't load the image: ${why}. Or load the file of "apilb image --out FILE" yourself and name it with --image, or use --systemd`,
    );
  const { name, tools = [] } = RUNTIMES[basename(socket)] ?? {};
  if (!name) throw refuse(`the kubelet's runtime at ${socket} is neither containerd nor CRI-O`);
  if (!existsSync(socket)) throw refuse(`${name} isn't listening at ${socket}. Start it`);
  const program = tools.map(findProgram).find(Boolean);
  if (program === undefined) throw refuse(`${name} needs ${tools.join(' or ')} for that. Install it`);
  if (name === 'containerd') return { tool: [program, socket], pin: [] };
  const config = await askCrio(socket);
  return { tool: [program, ...config.storage], pin: pinSteps(config) };
}

function script(verb: 'has' | 'load' | 'remove', image: string, tool: StoreTool): Promise<string> {
  return run('sh', join(PACKAGE_ROOT, SCRIPT), verb, image, ...tool);
}

export const removeImage = (image: string, tool: StoreTool): Promise<string> => script('remove', image, tool);

/**
 * Loads the image, and installs a service that loads it again if it vanishes. A pin isn't enough: it stops neither a
 * removal by name nor CRI-O's wipe after a power cut, and does nothing before containerd 1.7. The service runs from
 * `program`, the installed copy of the archive.
 */
export async function loadSteps(image: string, tool: StoreTool, program: string): Promise<Step[]> {
  const unit = `[Unit]
Description=Loads apilb's image again if it is removed
After=containerd.service crio.service

[Service]
ExecStart=/bin/sh ${join(program, SCRIPT)} keep ${image} ${tool.join(' ')}
Restart=always
RestartSec=15

[Install]
WantedBy=multi-user.target
`;
  const load: Step = {
    title: `load and pin ${image}`,
    apply: () => script('load', image, tool),
    undo: () => removeImage(image, tool),
  };
  const missing = await script('has', image, tool).then(
    () => [],
    () => [load],
  );
  return [...missing, ...unitStep(KEEPER_UNIT, unit)];
}

/** Removes the service that reloads the image, and CRI-O's pin. */
export function releaseSteps(): Step[] {
  return [...unitStep(KEEPER_UNIT, undefined), ...unpinSteps()];
}
