import { statSync } from 'node:fs';
import { join } from 'node:path';
import { listIfThere, readIfThere } from '../host.ts';

const POD_LOGS = '/var/log/pods';

/**
 * The last log lines of a container of this pod that has restarted since `sinceMs`. The kubelet keeps a file for each
 * run.
 */
export function crashSince(pod: string, sinceMs: number): string | undefined {
  const inside = (folder: string): string[] => listIfThere(folder).map((name) => join(folder, name));
  const written = (file: string): number => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  try {
    const [first] =
      inside(POD_LOGS)
        .filter((folder) => folder.startsWith(join(POD_LOGS, `kube-system_${pod}-`)))
        .flatMap(inside)
        .map((container) =>
          inside(container).filter((file) => /\/\d+\.log$/.test(file) && written(file) > sinceMs),
        )
        .find((runs) => runs.length > 1) ?? [];
    return first && (readIfThere(first) ?? '').trim().split('\n').slice(-3).join('\n');
  } catch {
    // The kubelet is removing the old pod's logs.
    return undefined;
  }
}
