import { parse } from 'yaml';
import type { Endpoint } from '../base/endpoint.ts';
import { flagValue, processes, readIfThere } from './host.ts';
import { reaches, serverOf } from './kubelet.ts';

const PROGRAMS = ['kubelet', 'kube-proxy', 'kube-scheduler', 'kube-controller-manager'];

/** A part of Kubernetes that runs on this node. */
export interface Component {
  readonly name: string;
  /** As it sees the path, which may be in a container. */
  readonly kubeconfig: string;
  readonly server: string;
  readonly usesApilb: boolean;
}

/** Finds the running components. That needs root and the host's PID namespace, so in a pod it finds none. */
export async function findComponents(listen: readonly Endpoint[]): Promise<Component[]> {
  const components: Component[] = [];
  for (const { pid, program, args } of processes().filter((each) => PROGRAMS.includes(each.program))) {
    const read = (file: string | undefined): string =>
      (file && readIfThere(`/proc/${pid}/root/${file}`)) ?? '';
    try {
      const config = parse(read(flagValue(args, '--config'))) as {
        clientConnection?: { kubeconfig?: string };
      } | null;
      const kubeconfig = config?.clientConnection?.kubeconfig ?? flagValue(args, '--kubeconfig') ?? '';
      const server = flagValue(args, '--master') ?? serverOf(read(kubeconfig), kubeconfig).url;
      components.push({ name: program, kubeconfig, server, usesApilb: await reaches(server, listen) });
    } catch {
      // It has no kubeconfig yet, or has ended.
    }
  }
  return components;
}
