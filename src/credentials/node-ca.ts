import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { replaceFile } from '../base/replace-file.ts';
import { readText } from '../base/text-file.ts';
import { findOnNode } from './node-files.ts';
import { checkCa, MAX_FILE_BYTES, type Text } from './pem.ts';

/** Where installers put the CA of the apiservers' certificates: kubeadm, Kubespray, k3s, RKE2 and k0s. */
const NODE_CA_FILES = [
  '/etc/kubernetes/pki/ca.crt',
  '/etc/kubernetes/ssl/ca.crt',
  '/var/lib/rancher/k3s/agent/server-ca.crt',
  '/var/lib/rancher/rke2/agent/server-ca.crt',
  '/var/lib/k0s/pki/ca.crt',
];
const COPY_NAME = 'node-ca.crt';

/** The first of the node's CA files that can be read, or else the copy in the state directory. */
export async function findNodeCa(stateDir?: string): Promise<Text | undefined> {
  for (const origin of [...NODE_CA_FILES, ...(stateDir === undefined ? [] : [join(stateDir, COPY_NAME)])]) {
    // Most nodes have only one of them, and none before they have joined.
    const path = await findOnNode(origin);
    if (path === undefined) continue;
    try {
      const text = await readText(path, MAX_FILE_BYTES);
      return { text: checkCa({ text, origin }).ca, origin };
    } catch {
      // It is damaged, or only root may read it.
    }
  }
  return undefined;
}

/** Run as root, for a balancer that isn't: some installers let only root read the CA. It never rejects. */
export async function copyNodeCa(stateDir: string): Promise<void> {
  const found = await findNodeCa();
  const copy = join(stateDir, COPY_NAME);
  const written = found ? replaceFile(copy, found.text, { shared: true }) : rm(copy, { force: true });
  await written.catch(() => undefined);
}
