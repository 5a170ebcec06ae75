// Ports for tests that run side by side. Between choosing a port and listening on it, another test file could take
// it too. So each process first claims a block of them, by holding the block's first port number for UDP.
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { socketsOn } from '../../src/runtime/socket-table.ts';

/** Below the pods' liveness ports, and the range that the kernel hands out by itself. */
const FIRST = 10_000;
const BLOCKS = 95;
const BLOCK_PORTS = 200;

async function claimBlock() {
  for (let block = 0; block < BLOCKS; block++) {
    const first = FIRST + ((process.pid + block) % BLOCKS) * BLOCK_PORTS;
    const claim = createSocket('udp4');
    claim.bind(first).unref();
    try {
      await once(claim, 'listening');
      return first;
    } catch {
      claim.close();
    }
  }
  throw new Error(`over ${BLOCKS} test processes are running`);
}

const first = await claimBlock();
const block = Array.from({ length: BLOCK_PORTS }, (_, i) => first + i);
// The block's last user may have left closed connections, which apilb would take for recent clients.
const used = new Set((await socketsOn(block)).flatMap(({ local, remote }) => [local.port, remote.port]));
const left = block.filter((port) => !used.has(port));

/** A port that is free, and that no other test will be given. */
export async function freePort() {
  while (left.length > 0) {
    const port = left.shift();
    const server = createServer();
    try {
      await once(server.listen(port), 'listening');
    } catch {
      continue;
    }
    await once(server.close(), 'close');
    return port;
  }
  throw new Error(`this test file has used up its ${BLOCK_PORTS} ports`);
}
