// Choosing a server for the kubelet, proving that it works, and moving the kubelet to it.
import { readFileSync } from 'node:fs';
import { type Endpoint, formatEndpoint, isOwnAddress } from '../../base/endpoint.ts';
import { errorMessage } from '../../base/errors.ts';
import { HttpClient, type Target } from '../../credentials/http-client.ts';
import { type Material, parseKubeconfig } from '../../credentials/kubeconfig.ts';
import type { ProbeIdentity } from '../../credentials/tls.ts';
import { isUsable } from '../../model/backend.ts';
import type { Status } from '../../model/status.ts';
import { holdersOf, socketsOn } from '../../runtime/socket-table.ts';
import { run } from '../host.ts';
import { endpointOf, findKubelet, reaches, type Server, serverOf, withServer } from '../kubelet.ts';
import { putFile } from './files.ts';
import { type Context, type Step, waitUntilSteady } from './transaction.ts';

const REQUEST_MS = 10_000;
/** How long to let a restarted kubelet run. Until it has listed its pods, it misses the removal of a manifest. */
const KUBELET_START_MS = 5000;

export const urlOf = (endpoint: Endpoint): string => `https://${formatEndpoint(endpoint)}`;

export const describe = ({ url, tlsName }: Server): string =>
  tlsName ? `${url}, verified as ${tlsName}` : url;

export function currentServer(kubeconfig: string): Server {
  return serverOf(readFileSync(kubeconfig, 'utf8'), kubeconfig);
}

function identityOf(kubeconfig: string): ProbeIdentity {
  const { ca, cert, key, token, unsupported } = parseKubeconfig(readFileSync(kubeconfig, 'utf8'), kubeconfig);
  if (!ca) throw new Error(`${kubeconfig} has no CA, so no server can be verified`);
  if (unsupported) throw new Error(`${kubeconfig} logs in with "${unsupported}", which apilb can't try`);
  const read = (material?: Material): string | undefined =>
    material && ('text' in material ? material.text : readFileSync(material.path, 'utf8'));
  return { ca: read(ca), cert: read(cert), key: read(key), token: read(token)?.trim() };
}

/** Makes a request that needs the kubeconfig's credentials. It rejects unless the server's certificate has `name`. */
async function ask(target: Target, name: string, kubeconfig: string): Promise<void> {
  const client = new HttpClient(target, { ...identityOf(kubeconfig), serverName: name });
  const { status } = await client
    .request({ path: '/api' }, AbortSignal.timeout(REQUEST_MS))
    .finally(() => client.close());
  if (status !== 200) throw new Error(`the apiserver answered ${status}`);
}

/** Why a request with this kubeconfig fails at `server`, if it does. */
export function whyFails({ url, tlsName }: Server, kubeconfig: string): Promise<string | undefined> {
  const target = endpointOf(url);
  return ask(target, tlsName ?? target.host, kubeconfig).then(() => undefined, errorMessage);
}

export function usableMasters({ backends }: Status): Endpoint[] {
  return backends
    .filter(({ state, removed }) => isUsable(state) && !removed)
    .map(({ address, resolved }) => ({ ...endpointOf(address), ...(resolved[0] && { host: resolved[0] }) }));
}

/** The first name that every usable master is verified under: `preferred`, a usual one, or the kubelet's present one. */
export async function commonName(status: Status, kubeconfig: string, preferred?: string): Promise<string> {
  const { url, tlsName = endpointOf(url).host } = currentServer(kubeconfig);
  // One master's own name or address may be in every certificate today, and missing from the next master's.
  const usual = ['kubernetes.default.svc', 'kubernetes', tlsName, 'localhost'];
  const failures = new Set<string>();
  for (const name of new Set(preferred === undefined ? usual : [preferred, ...usual])) {
    const tries = usableMasters(status).map(async (master) =>
      ask(master, name, kubeconfig).then(
        () => [],
        (error: unknown) => `${formatEndpoint(master)}: ${errorMessage(error)}`,
      ),
    );
    const failed = (await Promise.all(tries)).flat();
    if (failed.length === 0) return name;
    for (const each of failed) failures.add(each);
  }
  throw new Error([`a request with ${kubeconfig} doesn't pass at every master`, ...failures].join('\n  '));
}

async function restartKubelet(
  url: string,
  listen: readonly Endpoint[],
  { timeoutMs }: Context,
): Promise<void> {
  await run('systemctl', 'restart', 'kubelet');
  const { port } = endpointOf(url);
  const toApilb = await reaches(url, listen);
  const look = async (): Promise<{ state: string; obstacle: string | undefined }> => {
    const sockets = (await socketsOn([port])).filter(
      ({ state, remote }) =>
        state === 'open' && remote.port === port && isOwnAddress(remote, listen) === toApilb,
    );
    const kubelet = (await holdersOf(sockets)).find(({ program }) => program === 'kubelet');
    return { state: kubelet?.pid ?? '', obstacle: kubelet ? undefined : 'see journalctl -u kubelet' };
  };
  await waitUntilSteady(`the kubelet to connect to ${url}`, look, KUBELET_START_MS, timeoutMs);
}

/**
 * The `apply` and `undo` of pointing the kubelet at a server. `choose` gives that, or nothing to leave the kubelet
 * alone.
 */
export function kubeletMove(
  choose: (kubeconfig: string) => Promise<Server | undefined>,
  listen: readonly Endpoint[],
  context: Context,
): Pick<Step, 'apply' | 'undo'> {
  let undo: (() => Promise<unknown>) | undefined;
  return {
    async apply() {
      const { kubeconfig, running } = findKubelet();
      const server = await choose(kubeconfig);
      if (!server) return;
      const why = await whyFails(server, kubeconfig);
      if (why !== undefined)
        throw new Error(`a request with ${kubeconfig} fails at ${describe(server)}: ${why}`);
      context.say(`  a request with ${kubeconfig} passed at ${describe(server)}`);
      const before = readFileSync(kubeconfig, 'utf8');
      undo = async () => {
        await putFile(kubeconfig, before);
        if (running) await run('systemctl', 'restart', 'kubelet');
      };
      await putFile(kubeconfig, withServer(before, kubeconfig, server));
      if (running) await restartKubelet(server.url, listen, context);
    },
    undo: () => undo?.(),
  };
}
