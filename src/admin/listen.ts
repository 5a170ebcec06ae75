import { once } from 'node:events';
import { createServer, type ListenOptions, type Server, type Socket } from 'node:net';

/** Resolves once bound. Closing the server leaves the sockets that it accepted open. */
export async function listen(options: ListenOptions, accept: (socket: Socket) => void): Promise<Server> {
  const server = createServer({ allowHalfOpen: true, noDelay: true }, accept);
  await once(server.listen({ ...options, exclusive: true }), 'listening');
  // A failed accept, as when descriptors run out, costs that client alone.
  return server.on('error', () => undefined);
}
