// What a running intercept tells `apilb doctor`, which has no privilege and may be in another container. The two share
// the node's network, and an abstract Unix socket belongs to that.
import { connect, createServer } from 'node:net';
import { json } from 'node:stream/consumers';
import type { Endpoint } from '../../base/endpoint.ts';

const TIMEOUT_MS = 3000;
const SUN_PATH_BYTES = 108;

export interface Report {
  readonly service: Endpoint;
  /** Why it isn't intercepting. */
  readonly problem: string | null;
}

/** Node 20 pads such a name and later versions don't, so it is padded here for both. */
const socketFor = (address: string): string => `\0apilb-intercept-${address}`.padEnd(SUN_PATH_BYTES, '\0');

/** Gives a function that starts to answer, unless it does already. It may take several calls: another intercept can hold the name. */
export function reporter(address: string, report: () => Report): () => void {
  const server = createServer((socket) => {
    socket.on('error', () => undefined).end(JSON.stringify(report()), () => socket.destroy());
  });
  server.on('error', () => undefined).unref();
  return () => {
    if (!server.listening) server.listen(socketFor(address));
  };
}

/** Undefined if no intercept runs for `address`. */
export function fetchReport(address: string): Promise<Report | undefined> {
  const socket = connect({ path: socketFor(address), signal: AbortSignal.timeout(TIMEOUT_MS) });
  return (json(socket) as Promise<Report>).catch(() => undefined);
}
