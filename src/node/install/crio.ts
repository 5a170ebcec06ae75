// CRI-O has no command that loads an image. Its store is the one that podman, buildah and skopeo use too.
import { dirname } from 'node:path';
import { errorMessage } from '../../base/errors.ts';
import { requestOnce } from '../../credentials/http-client.ts';
import { run } from '../host.ts';
import { fileStep, folderStep, missingFolders } from './files.ts';
import type { Step } from './transaction.ts';

/** A later file's `pinned_images` replaces an earlier one's. This one sorts first, so the user's own always win. */
export const PIN_FILE = '/etc/crio/crio.conf.d/00-apilb.conf';
const EVERY_VERSION = 'localhost/apilb:*';

export interface CrioConfig {
  /** The driver, root and run root. */
  readonly storage: string[];
  readonly pinnedImages: string[];
}

/** Asks CRI-O for its config, over HTTP on its socket. The answer is TOML in which each value also parses as JSON. */
export async function askCrio(socket: string): Promise<CrioConfig> {
  try {
    const request = { path: '/config', maxBodyBytes: 2 ** 20 };
    const { body } = await requestOnce(socket, request, AbortSignal.timeout(10_000));
    const value = (key: string): unknown =>
      JSON.parse(new RegExp(`^\\s*${key} = (.*)`, 'm').exec(body)?.[1] ?? 'null');
    const storage = [value('storage_driver') || 'overlay', value('root'), value('runroot')];
    if (!storage.every((each) => typeof each === 'string')) throw new Error('its config names no store');
    return { storage, pinnedImages: (value('pinned_images') ?? []) as string[] };
  } catch (cause) {
    throw new Error(`can't ask CRI-O at ${socket} where it keeps images: ${errorMessage(cause)}`, { cause });
  }
}

/** A CRI-O that isn't running reads the file when it starts. */
const reloadCrio = (): Promise<string> => run('systemctl', 'try-reload-or-restart', 'crio');

export function pinSteps({ pinnedImages }: CrioConfig): Step[] {
  if (pinnedImages.includes(EVERY_VERSION)) return [];
  const text = `# Written by apilb install. The kubelet never deletes these images to free the disk.
[crio.image]
pinned_images = ${JSON.stringify([...pinnedImages, EVERY_VERSION])}
`;
  return [...missingFolders(dirname(PIN_FILE)).map(folderStep), ...fileStep(PIN_FILE, text, reloadCrio)];
}

export function unpinSteps(): Step[] {
  return fileStep(PIN_FILE, undefined, reloadCrio);
}
