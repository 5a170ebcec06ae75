import { access, readlink } from 'node:fs/promises';
import { dirname, isAbsolute, join } from 'node:path';

/** The kernel's own limit on symlinks in one path. */
const MAX_LINKS = 40;

/** Where the pod has the node's folders. */
const hostRoot = (): string => process.env.APILB_HOST_ROOT ?? '/host';

async function exists(path: string): Promise<boolean> {
  return access(path).then(
    () => true,
    () => false,
  );
}

/** Follows symlinks as the node would. An absolute one would otherwise lead out of `root`, into the container. */
async function resolveUnder(root: string, path: string): Promise<string> {
  const parts = path.split('/');
  let resolved = '/';
  for (let links = 0, part; (part = parts.shift()) !== undefined;) {
    resolved = join(resolved, part);
    const target = await readlink(join(root, resolved)).catch(() => undefined);
    if (target === undefined || ++links > MAX_LINKS) continue;
    resolved = isAbsolute(target) ? '/' : dirname(resolved);
    parts.unshift(...target.split('/'));
  }
  return join(root, resolved);
}

/** Where this process can read the file that the node calls `path`. That is `path` itself, except in a pod. */
export async function findOnNode(path: string): Promise<string | undefined> {
  if (await exists(path)) return path;
  if (!(await exists(hostRoot()))) return undefined;
  const mounted = await resolveUnder(hostRoot(), path);
  return (await exists(mounted)) ? mounted : undefined;
}

/** The same, but `path` itself for a missing file, so that reading it gives an error with the name that the user knows. */
export const locateOnNode = async (path: string): Promise<string> => (await findOnNode(path)) ?? path;
