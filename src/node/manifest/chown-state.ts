import { chown, lchown, readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { errorMessage } from '../../base/errors.ts';
import { ConfigError, show } from '../../config/error.ts';
import { copyNodeCa } from '../../credentials/node-ca.ts';

/** What apilb keeps in a state directory, with any suffix of a temporary file or a backup. */
const OWN_FILE =
  /^(masters|last-good|drains|addresses|clashes)\.json|^node-ca\.crt|^\.?(control|takeover-\w+)\.sock/;

/**
 * The pod's init container: copies the node's CA, and gives the state directory and apilb's files to the
 * balancer's user. Root doesn't need to own them, so a pod that is serving as another user keeps them.
 * A failure is only a warning, because the kubelet would otherwise never start the balancer.
 */
export async function chownState(dir: string, user: string): Promise<number> {
  if (!/^\d{1,9}$/.test(user)) throw new ConfigError(`expected a numeric user id, got ${show(user)}`);
  const id = Number(user);
  const warn = (error: unknown): void => {
    process.stderr.write(`apilb: ${dir} may not be writable for user ${id}: ${errorMessage(error)}\n`);
  };
  await copyNodeCa(dir);
  if (id === 0) return 0;
  try {
    const names = (await readdir(dir)).filter((name) => name !== 'lost+found');
    for (const name of names) if (OWN_FILE.test(name)) await lchown(join(dir, name), id, id).catch(warn);
    if ((await stat(dir)).uid === id) return 0;
    const foreign = names.find((name) => !OWN_FILE.test(name));
    if (foreign === undefined) await chown(dir, id, id);
    else warn(`it holds ${show(foreign)}, which is not apilb's, so it keeps its owner`);
  } catch (error) {
    warn(error);
  }
  return 0;
}
