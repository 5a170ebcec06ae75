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
export async function locateOnNode(path: string): Promise<string> {
  if ((await exists(path)) || !(await exists(hostRoot()))) return path;
  const mounted = await resolveUnder(hostRoot(), path);
  return (await exists(mounted)) ? mounted : path;
}
