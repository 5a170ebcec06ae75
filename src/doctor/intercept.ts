// Whether `apilb intercept` is in effect, judged by where connections really arrive. Its rules can be in place while
// another proxy acts first: Cilium's when a socket connects, and Antrea's in the pods' switch.
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { formatEndpoint, isOnThisHost, type Endpoint } from '../base/endpoint.ts';
import { errorCode } from '../base/errors.ts';
import { INTERCEPT_ADDRESSES, isLocal } from '../node/intercept/address.ts';
import { fetchReport } from '../node/intercept/report.ts';
import { parseProcEndpoint } from '../runtime/socket-table.ts';
import { about, type Finding } from './finding.ts';

const TIMEOUT_MS = 3000;
const TCP_LISTEN = '0A';
const OTHER_PROXY =
  "A CNI's own proxy, such as Cilium's or Antrea's, acts before intercept. Have it skip the kubernetes Service, or run without intercept.";

/** The clients that are connected to `address`, or have just been. */
async function clientsAt(address: string): Promise<Endpoint[]> {
  const tables = await Promise.all(
    ['tcp', 'tcp6'].map((name) => readFile(`/proc/net/${name}`, 'latin1').catch(() => '')),
  );
  return [...tables.join('').matchAll(/^ *\d+: (\S+) (\S+) (\S+)/gm)]
    .filter(([, local, , state]) => state !== TCP_LISTEN && parseProcEndpoint(local).host === address)
    .map(([, , remote]) => parseProcEndpoint(remote));
}

async function checkAddress(address: string): Promise<Finding> {
  const report = about('intercept', 'intercept');
  const { service, problem = '"apilb intercept" is not running, or is stuck' } =
    (await fetchReport(address)) ?? {};
  if (!service || problem !== null) {
    return report.warning(
      `it isn't in effect at ${address}, so pods use kube-proxy: ${problem ?? ''}`,
      'Mend that, or to remove it for good, run "apilb intercept --undo".',
    );
  }

  const target = formatEndpoint(service);
  const socket = connect({ host: service.host, port: service.port }).on('error', () => undefined);
  try {
    await once(socket, 'connect', { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const { localAddress, localPort } = socket;
    const clients = await clientsAt(address);
    if (!clients.some(({ host, port }) => host === localAddress && port === localPort))
      return report.warning(
        `it isn't in effect: a connection to ${target} did not arrive at apilb`,
        OTHER_PROXY,
      );
    const hosts = [...new Set(clients.map(({ host }) => host))];
    const pods = hosts.filter((host) => !isOnThisHost(host));
    if (pods.length > 0)
      return report.ok(
        `it is in effect: pods are connected to ${target} through apilb, ${pods[0] ?? ''} for one`,
      );
    return report.warning(
      `the node's own connections to ${target} arrive at apilb, but no pod is connected through it`,
      `Restart a pod on this node that uses the API, and look again. ${OTHER_PROXY}`,
    );
  } catch (error) {
    const cause = errorCode(error) === 'ABORT_ERR' ? 'ETIMEDOUT' : errorCode(error);
    return report.warning(
      `it isn't in effect: a connection to ${target} fails (${cause})`,
      `Check the node's firewall and its route to the Service. ${OTHER_PROXY}`,
    );
  } finally {
    socket.destroy();
  }
}

/** It needs no privilege. */
export async function checkIntercept(): Promise<Finding[]> {
  const addresses = INTERCEPT_ADDRESSES.filter(isLocal);
  if (addresses.length > 0) return Promise.all(addresses.map(checkAddress));
  return [about('intercept', 'intercept').ok('it is off, so pods reach the masters through kube-proxy')];
}
