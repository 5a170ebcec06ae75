import { readFile } from 'node:fs/promises';
import { basename } from 'node:path';
import { isOnThisHost } from '../base/endpoint.ts';
import { dialledHost } from '../config/address.ts';
import type { Config } from '../config/types.ts';
import type { ConfigFlags } from '../importers/load.ts';
import { isUsable } from '../model/backend.ts';
import type { Status } from '../model/status.ts';
import { readIfThere } from '../node/host.ts';
import { readRecord } from '../node/install/record.ts';
import { findKubelet } from '../node/kubelet.ts';
import { flagsOfPod, isOwnPod, parsePod } from '../node/manifest/read.ts';
import { fetchStatus } from '../remote/client.ts';
import { checkClientAddress } from './client-address.ts';
import { about, type Finding } from './finding.ts';

const TIMEOUT_MS = 3000;

/** The balancer that answers at this admin port or control socket, if one does. */
export function findRunning({ listen, socket }: Config['admin']): Promise<Status | undefined> {
  const ports = listen?.port ? [{ host: dialledHost(listen.host), port: listen.port }] : [];
  const addresses = [
    ...ports.filter(({ host }) => isOnThisHost(host)),
    ...(socket === undefined ? [] : [socket]),
  ];
  return fetchStatus(addresses, TIMEOUT_MS).catch(() => undefined);
}

/** Whether the balancer is in another PID namespace, in which case its pid names some other program here. */
export async function isInAnotherContainer({ pid }: Status): Promise<boolean> {
  const command = await readFile(`/proc/${String(pid)}/cmdline`, 'utf8').catch(() => undefined);
  if (command === undefined) return false;
  const words = command.split('\0').map((word) => basename(word));
  return !/^node/.test(words[0] ?? '') && !words.some((word) => /^apilb(\.cjs)?$/.test(word));
}

/** The flags of a pod that `install` made, with the node's paths for the pod's. Nothing for any other container. */
export function flagsOnNode({ flags }: Status): ConfigFlags | undefined {
  const runner = process.geteuid?.() === 0 ? readRecord()?.runner : undefined;
  const pod = parsePod((runner && readIfThere(runner)) ?? '');
  if (!isOwnPod(pod)) return undefined;
  const { hostsFile, resolvConf, stateDir, kubeletCert } = flagsOfPod(pod);
  const kubeconfig = kubeletCert ? findKubelet().kubeconfig : undefined;
  return {
    ...flags,
    hostsFile,
    resolvConf,
    stateDir,
    kubeconfig,
  };
}

/** What only the running balancer knows to be wrong. */
export function checkRunning(running: Status): Finding[] {
  const { abandoned, unresolved, backends, phase, phaseReason, stateDir, stateDirHung } = running;
  const findings = [...checkRunningConfig(running), ...checkClientAddress(running.clientAddress)];
  for (const { address, at } of abandoned) {
    findings.push(
      about('port', 'listen').warning(
        `the balancer stopped listening on ${address} at ${at}, while clients were using it; they are refused when they reconnect`,
        `Put ${address} back in listen. Or point its clients, such as the kubelet, at the new address, and reload again to clear this.`,
      ),
    );
  }
  if (phase === 'waiting') {
    const remedy = 'Give listen a port of its own, unless apilb is replacing the program that has this one.';
    findings.push(about('port', 'listen').warning(`the balancer is waiting: ${phaseReason ?? ''}`, remedy));
  }
  const usable = backends.filter(({ state }) => isUsable(state));
  if (usable.length > 0 && usable.every(({ removed }) => removed)) {
    findings.push(
      about('config', 'backends').error(
        `no configured master is usable, so the balancer uses those that last worked: ${usable.map(({ address }) => address).join(', ')}`,
        'Correct backends, backendPort or the name server.',
      ),
    );
  }
  for (const { name, addresses } of unresolved.filter((each) => each.addresses.length > 0)) {
    const message = `it has stopped resolving for the balancer, which keeps ${addresses.join(', ')}`;
    findings.push(about('name', name).warning(message, 'Put it back in DNS or in the hosts file.'));
  }
  if (stateDirHung) {
    const message = `the disk of ${stateDir ?? ''} isn't answering, so nothing is saved and no upgrade can take over`;
    findings.push(about('config', 'stateDir').warning(message, 'Look for I/O errors in the kernel log.'));
  }
  return findings;
}

/** Whether the running balancer has the config that its file holds. */
function checkRunningConfig({ lastGoodConfig, lastReload }: Status): Finding[] {
  const report = about('config', 'config');
  const remedy = 'Correct the config until "apilb check" passes, then run "apilb reload".';
  const cause = lastReload?.error ?? '';
  if (lastGoodConfig) {
    const message = `the balancer runs on its last good config, saved at ${lastGoodConfig.savedAt}, because its own was refused: ${cause}`;
    return [report.error(message, remedy)];
  }
  if (lastReload?.ok !== false) return [];
  return [
    report.warning(
      `the balancer refused a reload at ${lastReload.at}, and kept its config: ${cause}`,
      remedy,
    ),
  ];
}
