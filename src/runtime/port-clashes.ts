// A port that another program holds is worth waiting for if that is HAProxy, nginx or an older apilb. If it is the
// node's own apiserver or k3s, taking the port while that restarts would keep it from ever starting again.
import { once } from 'node:events';
import { connect, type PeerCertificate } from 'node:tls';
import { object, optional, record, string, type infer as Infer } from 'zod/mini';
import type { Clock } from '../base/clock.ts';
import {
  covers,
  formatEndpoint,
  isLoopback,
  isOnThisHost,
  overlap,
  type Endpoint,
} from '../base/endpoint.ts';
import { errorCode } from '../base/errors.ts';
import type { StateFile } from '../base/state-file.ts';
import { dialledHost } from '../config/address.ts';
import type { Member } from '../discovery/member.ts';
import { bindError, type Bind } from './port.ts';
import { holdersOf, socketsOn, type TcpSocket } from './socket-table.ts';
import type { StateDir } from './state/directory.ts';

const EXAMINE_MS = 2000;
const HANDSHAKE_MS = 1000;
const APISERVER = "this node's kube-apiserver";
/** On loopback, k3s and RKE2 keep these for their apiserver, or for their own balancer in front of it. */
const RANCHER_PORTS = [6443, 6444];

/** Whose port it is. `master` is that apiserver's name among the backends. */
const CLASH = object({ owner: string(), master: optional(string()) });
type Clash = Infer<typeof CLASH>;

interface Master extends Endpoint {
  readonly name: string;
}

async function certificateAt({ host, port }: Endpoint): Promise<Partial<PeerCertificate>> {
  const socket = connect({ host: dialledHost(host), port, rejectUnauthorized: false });
  try {
    await once(socket, 'secureConnect', { signal: AbortSignal.timeout(HANDSHAKE_MS) });
    return socket.getPeerCertificate();
  } catch {
    return {};
  } finally {
    socket.destroy();
  }
}

/**
 * Works out whether `holder`, the listener on a wanted port, belongs to the control plane. A balancer shows the same
 * certificates as the apiservers behind it, and in a pod `program` is unknown, so this goes mostly by which sockets
 * exist. `masters` are this host's masters that listen nowhere else.
 */
async function identify(
  holder: Endpoint,
  program: string,
  masters: readonly Master[],
): Promise<Clash | undefined> {
  if (/^(haproxy|nginx|apilb)/.test(program)) return undefined;
  const [rancher] = /^(k3s|rke2)/.exec(program) ?? [];
  if (rancher) return { owner: rancher };
  const master = masters.find(({ host }) => covers(holder, { host, port: holder.port }));
  const apiserver = { owner: APISERVER, master: master?.name };
  if (program === 'kube-apiserver' || master?.port === holder.port) return apiserver;

  const mayBeRancher = isLoopback(holder.host) && RANCHER_PORTS.includes(holder.port);
  if (!master && !mayBeRancher) return undefined;
  const { issuer, subjectaltname = '' } = await certificateAt(holder);
  const [, owner] = /^(k3s|rke2)-server-ca@/.exec(String(issuer?.CN)) ?? [];
  if (owner && mayBeRancher) return { owner };
  // The apiserver isn't on `backendPort`, and what holds this port has its certificate.
  return master && subjectaltname.split(', ').includes(`IP Address:${master.host}`) ? apiserver : undefined;
}

/** The addresses that the node's own control plane uses. They are stored, since just after a reboot they look free. */
export class PortClashes {
  readonly #clock: Clock;
  readonly #members: () => readonly Member[];
  readonly #file: StateFile<{ addresses: Record<string, Clash> }> | undefined;
  /** This and `#examinedAt` are keyed by `host:port`. */
  readonly #clashes = new Map<string, Clash>();
  readonly #examinedAt = new Map<string, number>();
  /** The program of the socket that was examined last, since finding it means reading all of /proc. */
  #program = { inode: '', name: '' };

  constructor(clock: Clock, members: () => readonly Member[], dir: StateDir | undefined) {
    this.#clock = clock;
    this.#members = members;
    this.#file = dir?.file('clashes.json', object({ addresses: record(string(), CLASH) }));
  }

  async load(): Promise<void> {
    const { addresses = {} } = (await this.#file?.load()) ?? {};
    for (const [address, clash] of Object.entries(addresses)) this.#clashes.set(address, clash);
  }

  /** Called on a reload, since the operator may have moved the apiserver or the balancer to another port. */
  forget(): void {
    this.#examinedAt.clear();
    for (const address of this.#clashes.keys()) this.#set(address, undefined);
  }

  /** Calls `open`, unless the address is the control plane's. That is an `EADDRINUSE` error with `isClash` set. */
  async guard<Opened>(bind: Bind, open: () => Promise<Opened>): Promise<Opened> {
    const address = formatEndpoint(bind);
    if (this.#clashes.has(address)) await this.#examineIfDue(bind);
    try {
      if (!this.#clashes.has(address)) return await open();
    } catch (error) {
      if (errorCode(error) === 'EADDRINUSE') await this.#examineIfDue(bind);
      if (!this.#clashes.has(address)) throw error;
    }
    const forget = `reload${this.#file ? `, or delete ${this.#file.path} and restart` : ''}`;
    const cause = `the port is in use by ${this.#clashes.get(address)?.owner ?? ''}, so apilb leaves it alone, even while that restarts. Give ${bind.key} another port. If the owner has gone for good, ${forget}`;
    throw Object.assign(bindError(bind, 'EADDRINUSE', cause), { isClash: true });
  }

  /** Only the first check of who holds a port is awaited. Later ones mustn't delay binding it once it is free. */
  async #examineIfDue(bind: Bind): Promise<void> {
    const address = formatEndpoint(bind);
    const last = this.#examinedAt.get(address);
    if (last !== undefined && this.#clock.now() - last < EXAMINE_MS) return;
    this.#examinedAt.set(address, this.#clock.now());
    const examined = this.#examine(bind);
    if (last === undefined) await examined;
  }

  async #examine(bind: Bind): Promise<void> {
    const address = formatEndpoint(bind);
    const local = this.#members()
      .flatMap(({ name, addresses, port }) => addresses.map((host) => ({ name, host, port })))
      .filter(({ host }) => isOnThisHost(host));
    const sockets = await socketsOn([bind.port, ...local.map(({ port }) => port)], true);
    const isElsewhere = (master: Master): boolean =>
      sockets.some((socket) => covers(socket.local, master) && !overlap(socket.local, bind));
    const holder = sockets.find((socket) => overlap(socket.local, bind));
    const known = this.#clashes.get(address);
    if (holder) {
      const masters = local.filter((master) => !isElsewhere(master));
      const clash = await identify(holder.local, await this.#programOf(holder), masters);
      // A known clash is kept if the owner isn't recognised this time, since it may be starting or stopping.
      if (clash) return this.#set(address, clash);
    }
    if (local.some((master) => master.name === known?.master && isElsewhere(master)))
      this.#set(address, undefined);
  }

  async #programOf(socket: TcpSocket): Promise<string> {
    const { inode } = socket;
    if (this.#program.inode !== inode)
      this.#program = { inode, name: (await holdersOf([socket]))[0]?.program ?? '' };
    return this.#program.name;
  }

  #set(address: string, clash: Clash | undefined): void {
    if (clash) this.#clashes.set(address, clash);
    else this.#clashes.delete(address);
    this.#file?.save({ addresses: Object.fromEntries(this.#clashes) });
  }
}
