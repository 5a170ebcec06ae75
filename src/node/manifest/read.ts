// The flags that a manifest was printed with, by this release or an earlier one.
import { posix } from 'node:path';
import { parse } from 'yaml';
import { flagValue, flagValues } from '../host.ts';
import { INTERCEPT_ADDRESSES } from '../intercept/address.ts';
import { endpointOf, serverOf } from '../kubelet.ts';
import { HOST_ROOT, KUBECONFIG_ANNOTATION, ROOT_FOR_ANNOTATION } from './mounts.ts';
import type { ManifestFlags } from './settings.ts';

interface Container {
  name?: string;
  image?: string;
  command?: string[];
  args?: string[];
  resources?: { requests?: { cpu?: string | number }; limits?: { memory?: string } };
  volumeMounts?: { name: string; mountPath: string; subPath?: string }[];
}

export interface Pod {
  metadata?: { name?: string; labels?: Record<string, string>; annotations?: Record<string, string> };
  spec?: {
    hostNetwork?: boolean;
    securityContext?: { runAsUser?: number };
    containers?: Container[];
    volumes?: { name: string; hostPath?: { path: string } }[];
  };
}

/** Text that isn't YAML gives an empty pod. The kubelet skips such a file too. */
export function parsePod(text: string): Pod {
  try {
    return (parse(text, { logLevel: 'error' }) ?? {}) as Pod;
  } catch {
    return {};
  }
}

export function isOwnPod({ metadata }: Pod): boolean {
  return metadata?.labels?.['app.kubernetes.io/name'] === 'apilb';
}

export function hostPathOf({ spec }: Pod, volume: string): string | undefined {
  return spec?.volumes?.find(({ name }) => name === volume)?.hostPath?.path;
}

/** The manifest flags that can be recovered from the arguments of `apilb run`. */
export function flagsOfArgs(args: readonly string[]): ManifestFlags {
  const config = flagValue(args, '--config');
  const onNode = (flag: string): string | undefined => flagValue(args, flag)?.replace(HOST_ROOT, '');
  const isForPods = (address: string): boolean =>
    args.includes('--free-bind') && INTERCEPT_ADDRESSES.some((each) => address.includes(each));
  const listen = flagValues(args, '--listen').filter((address) => !isForPods(address));
  const only = flagValues(args, '--only');
  return {
    configDir: config && posix.dirname(config),
    configName: config && posix.basename(config),
    listen: listen.length > 0 ? listen : undefined,
    adminListen: flagValue(args, '--admin-listen'),
    livenessListen: flagValue(args, '--liveness-listen'),
    hostsFile: onNode('--hosts-file'),
    resolvConf: onNode('--resolv-conf'),
    only: only.length > 0 ? only : undefined,
    api: flagValue(args, '--api'),
    minProbeInterval: flagValue(args, '--min-probe-interval'),
  };
}

export function flagsOfPod(pod: Pod): ManifestFlags {
  const container = (name: string): Container | undefined =>
    pod.spec?.containers?.find((each) => each.name === name);
  const { args = [], resources } = container('apilb') ?? {};
  const kubeconfig = pod.metadata?.annotations?.[KUBECONFIG_ANNOTATION];
  const flags = flagsOfArgs(args);
  return {
    ...flags,
    name: pod.metadata?.name,
    master: flags.listen?.some((address) => /^(0\.0\.0\.0|\[::\]):/.test(address)) ?? false,
    standby: container('standby') !== undefined,
    stateDir: hostPathOf(pod, 'state'),
    intercept: container('intercept')?.args?.[1],
    // The request is kept even if it is absent, since a higher one could make the kubelet evict workloads.
    cpu: String(resources?.requests?.cpu ?? 0),
    memory: resources?.limits?.memory,
    asRoot: pod.spec?.securityContext?.runAsUser === 0 && !pod.metadata?.annotations?.[ROOT_FOR_ANNOTATION],
    ...(kubeconfig && {
      kubeletCert: true,
      kubeletPkiDir: hostPathOf(pod, 'kubelet-pki'),
      caFile: hostPathOf(pod, 'cluster-ca'),
      serverName: endpointOf(serverOf(kubeconfig, KUBECONFIG_ANNOTATION).url).host,
    }),
  };
}
