// The steps of an uninstall: the kubelet moves first, and then what the record lists is removed.
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { type Endpoint, isOwnAddress, overlap } from '../../base/endpoint.ts';
import { ConfigError, show } from '../../config/error.ts';
import type { Status } from '../../model/status.ts';
import { holdersOf, socketsOn } from '../../runtime/socket-table.ts';
import { DIAL_ADDRESSES, removeReturnPaths } from '../../transport/return-path.ts';
import { findComponents } from '../components.ts';
import { readIfThere, run } from '../host.ts';
import { isLocal } from '../intercept/address.ts';
import { endpointOf, findKubelet, reaches, type Server } from '../kubelet.ts';
import { flagsOfPod, parsePod } from '../manifest/read.ts';
import { fileStep, linkStep, linkTarget, removeIfEmpty, removeTree, unitStep } from './files.ts';
import { temporaryPids, statusAt, stopTemporaryBalancers } from './temporary-balancer.ts';
import { removeLine } from './hosts.ts';
import { releaseSteps, removeImage } from './image-store.ts';
import { COMMAND_LINK } from './install.ts';
import { digest, type InstallRecord, readRecord, RECORD_DIR } from './record.ts';
import {
  commonName,
  currentServer,
  describe,
  kubeletMove,
  urlOf,
  usableMasters,
  whyFails,
} from './server.ts';
import { SOCKET_UNIT_FILE, UNIT, UNIT_FILE } from './service.ts';
import { type Context, type Step, waitFor } from './transaction.ts';

export interface UninstallFlags {
  server?: string;
  force?: boolean;
  dryRun?: boolean;
  timeout: string;
}

/** The programs and hosts, other than the kubelet, that would lose their apiserver. */
async function otherClients(listen: readonly Endpoint[]): Promise<string[]> {
  const open = (await socketsOn(listen.map(({ port }) => port))).filter(({ state }) => state === 'open');
  const local = open.filter(({ remote }) => isOwnAddress(remote, listen));
  const outside = open.filter(
    (socket) =>
      isOwnAddress(socket.local, listen) && !local.some((each) => each.local.port === socket.remote.port),
  );
  const names = [
    ...(await findComponents(listen)).flatMap(({ name, usesApilb }) => (usesApilb ? name : [])),
    ...(await holdersOf(local)).map(({ program }) => program),
    ...outside.map(({ remote }) => remote.host),
  ];
  return [...new Set(names)].filter((name) => name !== 'kubelet');
}

/** The server for the kubelet: `--server`, or where it pointed before if that works without apilb, or else a master. */
async function serverWithoutApilb(
  flags: UninstallFlags,
  { server }: InstallRecord,
  status: Status | undefined,
  listen: readonly Endpoint[],
  kubeconfig: string,
): Promise<Server> {
  const wanted = flags.server === undefined ? server : { url: flags.server };
  const bypasses = wanted && !(await reaches(wanted.url, listen));
  if (bypasses && (await whyFails(wanted, kubeconfig)) === undefined) return wanted;
  if (flags.server !== undefined && !bypasses)
    throw new ConfigError(`--server: ${flags.server} is apilb itself`);
  const [master] = status ? usableMasters(status) : [];
  if (!status || !master)
    throw new Error('no server is known to work for the kubelet; name one with --server URL');
  const { url, tlsName = endpointOf(url).host } = currentServer(kubeconfig);
  return { url: flags.server ?? urlOf(master), tlsName: await commonName(status, kubeconfig, tlsName) };
}

export async function planUninstall(flags: UninstallFlags, context: Context): Promise<Step[]> {
  if (flags.server !== undefined && !(flags.server.startsWith('https://') && URL.canParse(flags.server))) {
    throw new ConfigError(
      `--server: expected a URL like https://m1.infra.local:6443, got ${show(flags.server)}`,
    );
  }
  const record = readRecord();
  if (!record) {
    context.say('"apilb install" has made nothing on this node.');
    return [];
  }
  const { runner, controlSocket, proxy, config, hosts } = record;
  if (runner === UNIT_FILE && existsSync(SOCKET_UNIT_FILE)) {
    throw new ConfigError(`${SOCKET_UNIT_FILE} would keep the port open; disable and remove it first`);
  }
  const { kubeconfig } = findKubelet();
  const status = await statusAt(controlSocket);
  const listen = status?.listen.map(endpointOf) ?? record.listen;

  // If HAProxy or nginx is put back, it serves those clients, so nobody is cut off.
  const others = flags.force || proxy ? [] : await otherClients(listen);
  if (others.length > 0)
    throw new Error(`apilb is in use by ${others.join(', ')}. Point them elsewhere first, or add --force`);
  const steps: Step[] = [];
  const usesApilb = existsSync(kubeconfig) && (await reaches(currentServer(kubeconfig).url, listen));
  if (usesApilb && (!proxy || record.server || flags.server !== undefined)) {
    const server = await serverWithoutApilb(flags, record, status, listen, kubeconfig);
    const title = `point ${kubeconfig} at ${describe(server)}, and restart the kubelet`;
    steps.push({ title, finishes: true, ...kubeletMove(() => Promise.resolve(server), listen, context) });
  }

  const remove = (what: string, apply: () => unknown): Step => ({ title: `remove ${what}`, apply });
  async function isStopped(): Promise<string | undefined> {
    const sockets = status
      ? await socketsOn(
          listen.map(({ port }) => port),
          true,
        )
      : [];
    const isOpen = sockets.some(({ local }) => listen.some((each) => overlap(each, local)));
    return isOpen || (await statusAt(controlSocket)) ? 'it is still running' : undefined;
  }
  const { intercept } = flagsOfPod(parsePod(readIfThere(runner) ?? ''));
  const keptAddresses = DIAL_ADDRESSES.some(isLocal);
  const undoIntercept = (): Promise<string> => run(COMMAND_LINK, 'intercept', '--undo');
  const present = config && readIfThere(config.file);
  const isEdited = config !== undefined && present !== undefined && digest(present) !== config.written;
  if (isEdited) context.say(`Keeping ${config.file}, which isn't all install's work.`);
  const ownsLink = record.programs.includes(dirname(dirname(linkTarget(COMMAND_LINK) ?? '')));
  const removals: Step[] = [
    ...releaseSteps(),
    ...(temporaryPids().length > 0
      ? [{ title: 'stop the temporary balancer', apply: stopTemporaryBalancers }]
      : []),
    ...(runner === UNIT_FILE ? unitStep(UNIT, undefined) : fileStep(runner, undefined)),
    { title: 'wait for apilb to stop', apply: () => waitFor('apilb to stop', isStopped, context.timeoutMs) },
    ...(intercept ? [remove("intercept's address and nftables table", undoIntercept)] : []),
    ...(keptAddresses ? [remove('the routes and rules of clientAddress: keep', removeReturnPaths)] : []),
    ...(proxy ? fileStep(proxy.file, proxy.text) : []),
    ...(hosts
      ? [remove(`"${hosts.line}" from ${hosts.file}`, () => removeLine(hosts.file, hosts.line))]
      : []),
    ...(config && !isEdited ? fileStep(config.file, undefined) : []),
    ...record.images.map((image) => remove(image, () => removeImage(image, record.storeTool))),
    ...(ownsLink ? linkStep(COMMAND_LINK, record.link) : []),
    ...[...record.stateDirs, ...record.programs].map((path) => remove(path, () => removeTree(path))),
    ...record.folders
      .toReversed()
      .map((path) => remove(`${path}, if it is empty`, () => removeIfEmpty(path))),
    remove(RECORD_DIR, () => removeTree(RECORD_DIR)),
  ];
  return [...steps, ...removals.map((step) => ({ ...step, commits: true }))];
}
