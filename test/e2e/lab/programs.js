import { accessSync, constants } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';

export const LAB_ROOT = join(tmpdir(), 'apilb-lab');
export const K8S_BIN = resolve(process.env.APILB_K8S_BIN ?? join(LAB_ROOT, 'k8s', 'bin'));
export const LAB_PATH = [K8S_BIN, process.env.PATH, '/usr/sbin', '/sbin'].join(delimiter);

/** The path of a program, or undefined if it isn't installed. */
export function findProgram(name) {
  return LAB_PATH.split(delimiter)
    .map((dir) => join(dir, name))
    .find((path) => {
      try {
        accessSync(path, constants.X_OK);
        return true;
      } catch {
        return false;
      }
    });
}

/** Why no lab can start on this machine, or undefined if one can. */
export function missingForLab() {
  if (process.platform !== 'linux') return 'The lab needs Linux, for network namespaces.';
  if (process.getuid() !== 0) return 'The lab needs root, to make network namespaces.';
  const needed = ['ip', 'nft', 'openssl', 'curl', 'etcd', 'kube-apiserver', 'kubectl'];
  const missing = needed.filter((name) => !findProgram(name));
  if (missing.length === 0) return undefined;
  return (
    `The lab needs ${missing.join(', ')}. Run "bash .ci/install" on Debian, or install them and set ` +
    `APILB_K8S_BIN to the folder with the Kubernetes programs (now ${K8S_BIN}).`
  );
}
