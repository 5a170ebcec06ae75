import { dialledHost } from '../config/address.ts';
import { ConfigError } from '../config/error.ts';
import { type ConfigFlags, findStateDir, loadAdmin } from '../importers/load.ts';
import type { Endpoint } from '../base/endpoint.ts';

/** Where the static pod and the systemd unit put it. */
const DEFAULT_SOCKET = '/var/lib/apilb/control.sock';

/** An admin port, or the path of a control socket. */
export type AdminAddress = Endpoint | string;

const namesSocket = (flags: ConfigFlags): boolean => (flags.controlSocket ?? flags.stateDir) !== undefined;

/** A balancer that refused its file may be running on the last good config, so the state directory is tried. */
async function readAdmin(flags: ConfigFlags): ReturnType<typeof loadAdmin> {
  try {
    return await loadAdmin(flags);
  } catch (error) {
    const stateDir = await findStateDir(flags);
    if (stateDir === undefined && flags.controlSocket === undefined) throw error;
    const { adminListen = 'off', controlSocket } = flags;
    return loadAdmin({ adminListen, controlSocket, stateDir });
  }
}

/** Where to read the status, in the order to try. Once told where, it tries no default: that may be another balancer's. */
export async function locateStatus(flags: ConfigFlags): Promise<AdminAddress[]> {
  const { listen, socket } = await readAdmin(flags);
  const sockets = socket === undefined ? [] : [socket];
  if (socket !== undefined && namesSocket(flags) && flags.adminListen === undefined) return sockets;
  if (!listen || listen.port === 0) {
    if (socket !== undefined) return sockets;
    if (!namesSocket(flags)) return [DEFAULT_SOCKET];
    throw new ConfigError('nowhere to ask: the admin port and the control socket are both off');
  }
  const port = { host: dialledHost(listen.host), port: listen.port };
  if (namesSocket(flags)) return [port, ...sockets];
  if (flags.adminListen !== undefined) return [port];
  return [port, ...(flags.config === undefined ? [DEFAULT_SOCKET] : sockets)];
}

/** The control socket, as a list of one, since requests take a list of addresses. */
export async function locateControl(flags: ConfigFlags): Promise<string[]> {
  const { socket } = await readAdmin(flags);
  if (socket !== undefined) return [socket];
  if (namesSocket(flags))
    throw new ConfigError('--control-socket: this command needs the path of the control socket');
  if (flags.adminListen !== undefined && flags.config === undefined) {
    throw new ConfigError(
      'the admin port is read-only: give --control-socket PATH or --state-dir DIR, not --admin-listen',
    );
  }
  return [DEFAULT_SOCKET];
}
