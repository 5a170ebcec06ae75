import { once } from 'node:events';
import https from 'node:https';
import net from 'node:net';
import { createCa } from '../../test/support/pki.js';

let probes = 0;

/** Each host answers https on the first port, and only accepts on the others. */
export async function listen(hosts, [apiPort, ...ports]) {
  const pair = createCa().issue();
  const answer = (_, response) => response.end(String(++probes));
  const accept = (socket) => {
    probes++;
    socket.on('error', () => {}).resume();
  };
  for (const host of hosts) {
    await once(https.createServer(pair, answer).listen(apiPort, host), 'listening');
    for (const port of ports) await once(net.createServer(accept).listen(port, host), 'listening');
  }
}

export const requests = () => probes;
