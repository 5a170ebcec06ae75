// What a running intercept tells `apilb doctor`, which has no privilege and may be in another container. They use an
// abstract Unix socket, which every container on the node's network can reach.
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

/** Node 20 pads an abstract socket's name with NULs and later versions don't. Padding it here lets them meet. */
const socketFor = (address: string): string => `\0apilb-intercept-${address}`.padEnd(SUN_PATH_BYTES, '\0');

/**
 * Gives a function that starts listening, if it hasn't yet. Call it repeatedly: another intercept may still hold the
 * name.
 */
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
