import { Socket, type AddressInfo } from 'node:net';
import type { Logger } from 'pino';
import { errorMessage } from '../base/errors.ts';
import { sendDatagram } from '../transport/select.ts';
import type { SharedSocket } from './port.ts';

const FIRST_LISTEN_FD = 3;

/** The TCP sockets that socket activation has passed to this process. See sd_listen_fds(3). */
export function activatedSockets(logger: Logger): SharedSocket[] {
  const { LISTEN_PID, LISTEN_FDS } = process.env;
  const count = Number(LISTEN_PID) === process.pid ? Number(LISTEN_FDS) : 0;
  const sockets: SharedSocket[] = [];
  for (let fd = FIRST_LISTEN_FD; fd < FIRST_LISTEN_FD + count; fd++) {
    try {
      // This Socket is only a way to call getsockname. It is never closed, since that would close the descriptor.
      const { address, port } = new Socket({
        fd,
        readable: false,
        writable: false,
      }).address() as Partial<AddressInfo>;
      if (address === undefined || port === undefined) throw new Error("it isn't a TCP socket");
      sockets.push({ fd, host: address, port, ipv6Only: false, activated: true });
    } catch (error) {
      logger.warn(`ignoring descriptor ${fd} from systemd: ${errorMessage(error)}`);
    }
  }
  return sockets;
}

/** Tells systemd of a change of state, if it asked to be told. See sd_notify(3). */
export function notifySystemd(state: 'READY=1' | 'STOPPING=1', logger: Logger): void {
  const path = process.env.NOTIFY_SOCKET;
  try {
    if (path) sendDatagram(path, state);
  } catch (error) {
    logger.warn(`can't send ${state} to systemd, which Type=notify needs: ${errorMessage(error)}`);
  }
}
