import type { Endpoint } from '../base/endpoint.ts';
import { findComponents } from '../node/components.ts';
import { about, type Finding } from './finding.ts';

/** Whether the kubelet, kube-proxy, the scheduler and the controller manager on this node go through apilb. */
export async function checkComponents(listen: readonly Endpoint[]): Promise<Finding[]> {
  return (await findComponents(listen)).map(({ name, kubeconfig, server, usesApilb }) => {
    const report = about('bypass', name);
    if (usesApilb) return report.ok('it goes through apilb');
    const remedy =
      name === 'kubelet'
        ? 'Run "apilb install", which points it at apilb.'
        : `Point ${kubeconfig} at apilb and restart it, as "Other components" in docs/cluster.md shows.`;
    return report.warning(`it bypasses apilb, for ${server}`, remedy);
  });
}
