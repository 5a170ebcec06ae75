// Finds the apilb, HAProxy or nginx static pod that is already on this node.
import { statSync } from 'node:fs';
import { join, posix } from 'node:path';
import type { Endpoint } from '../../base/endpoint.ts';
import { ConfigError } from '../../config/error.ts';
import { flagValue, listIfThere, readIfThere } from '../host.ts';
import { hostPathOf, isOwnPod, parsePod, type Pod } from '../manifest/read.ts';

const PROXY_CONFIGS = {
  haproxy: { flag: '-f', usual: '/usr/local/etc/haproxy/haproxy.cfg' },
  nginx: { flag: '-c', usual: '/etc/nginx/nginx.conf' },
};

export interface Manifest {
  readonly file: string;
  readonly text: string;
  readonly pod: Pod;
}

/** An HAProxy or nginx pod. */
export interface Proxy extends Manifest {
  /** The path of its config file on the node. */
  readonly config: string;
  /** The addresses that all of its sections listen on. */
  readonly listen: readonly Endpoint[];
}

export function readManifests(folder: string): Manifest[] {
  return listIfThere(folder)
    .filter((name) => !name.startsWith('.'))
    .map((name) => join(folder, name))
    .filter((file) => statSync(file, { throwIfNoEntry: false })?.isFile())
    .map((file) => {
      const text = readIfThere(file) ?? '';
      return { file, text, pod: parsePod(text) };
    });
}

export function findOwnPod(manifests: readonly Manifest[]): Manifest | undefined {
  const own = manifests.filter(({ pod }) => isOwnPod(pod));
  if (own.length <= 1) return own[0];
  throw new ConfigError(
    `${own.map(({ file }) => file).join(' and ')} both run apilb; remove one, and use --standby for a second process`,
  );
}

/** The node's path of the file that a host-network HAProxy or nginx pod runs from. */
export function proxyConfigOf(pod: Pod): string | undefined {
  const [container, ...others] = pod.spec?.containers ?? [];
  // Another container, such as keepalived, would be lost with the pod.
  if (!container || others.length > 0 || !pod.spec?.hostNetwork) return undefined;
  const { image = '', command = [], args = [], volumeMounts = [] } = container;
  const words = [...command, ...args];
  const [, kind] =
    Object.entries(PROXY_CONFIGS).find(([name]) =>
      [image, words[0] ?? ''].some((each) => posix.basename(each).includes(name)),
    ) ?? [];
  if (!kind) return undefined;
  const inPod = flagValue(words, kind.flag) ?? kind.usual;
  const [mount] = volumeMounts
    .filter(({ mountPath }) => !posix.relative(mountPath, inPod).startsWith('..'))
    .sort((a, b) => b.mountPath.length - a.mountPath.length);
  const source = mount && hostPathOf(pod, mount.name);
  return source && posix.join(source, mount.subPath ?? '', posix.relative(mount.mountPath, inPod));
}
