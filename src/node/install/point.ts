// The steps of an install that send the kubelet through apilb.
import { existsSync } from 'node:fs';
import type { Endpoint } from '../../base/endpoint.ts';
import { dialledHost } from '../../config/address.ts';
import { parseHosts } from '../../discovery/hosts-file.ts';
import { findComponents } from '../components.ts';
import { readIfThere } from '../host.ts';
import { endpointOf, findKubelet, reaches, type Server } from '../kubelet.ts';
import type { Desired } from './desired.ts';
import { statusAt } from './temporary-balancer.ts';
import { addLine, hostsLine, removeLine } from './hosts.ts';
import { readRecord, remember } from './record.ts';
import { commonName, currentServer, kubeletMove, urlOf } from './server.ts';
import type { Context, Step } from './transaction.ts';

const HOSTS_FILE = '/etc/hosts';

export interface Pointing {
  /** Where clients on the node should dial. */
  readonly endpoint: Endpoint;
  readonly hostsSteps: Step[];
  readonly kubeletSteps: Step[];
}

export async function planPointing(
  { listen, config }: Desired,
  socket: string,
  joins: boolean,
  context: Context,
): Promise<Pointing> {
  const { kubeconfig } = findKubelet();
  const now = existsSync(kubeconfig) ? currentServer(kubeconfig) : undefined;
  const [first = { host: '', port: 0 }] = listen;
  const local = { host: dialledHost(first.host), port: first.port };
  const isPointed = now !== undefined && (await reaches(now.url, listen));

  const usual = `api.${config.domain}`;
  const [listed = []] = parseHosts(readIfThere(HOSTS_FILE) ?? '', [usual]).values();
  // If the name leads to the masters today, taking it over would cut off whatever still uses it.
  const dialled = [...(now ? [now.url] : []), ...(await findComponents(listen)).map(({ server }) => server)];
  const isTaken =
    listed.length > 0 ? !listed.includes(local.host) : dialled.some((url) => endpointOf(url).host === usual);
  const name = config.domain && !isTaken ? usual : undefined;
  const endpoint = { ...local, host: name ?? local.host };

  const line = hostsLine(local.host, usual);
  const hosts: Step = {
    title: `add "${line}" to ${HOSTS_FILE}`,
    async apply() {
      await remember({ hosts: { file: HOSTS_FILE, line } });
      await addLine(HOSTS_FILE, line);
    },
    undo: () => removeLine(HOSTS_FILE, line),
  };

  async function choose(file: string): Promise<Server | undefined> {
    if (!existsSync(file) || (await reaches(currentServer(file).url, listen))) return undefined;
    const status = await statusAt(socket);
    if (!status) throw new Error(`nothing answers at ${socket}`);
    const tlsName = await commonName(status, file, name);
    // Only the first server is recorded, so that uninstall goes back to it and not to an earlier port of apilb's.
    await remember({ server: readRecord()?.server ?? currentServer(file) });
    return tlsName === name ? { url: urlOf(endpoint) } : { url: urlOf(local), tlsName };
  }
  const kubelet: Step = {
    title: `point ${kubeconfig} at apilb and restart the kubelet, ${joins ? 'if it bypasses apilb' : 'once a request has passed'}`,
    ...kubeletMove(choose, listen, context),
  };
  return {
    endpoint,
    hostsSteps: name !== undefined && listed.length === 0 && (joins || !isPointed) ? [hosts] : [],
    kubeletSteps: joins || (now && !isPointed) ? [kubelet] : [],
  };
}
