import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { request } from 'node:http';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ControlSocket } from '../../src/admin/control-socket.ts';
import { AdminServer } from '../../src/admin/server.ts';
import { adminListens } from '../../src/runtime/control.ts';
import { Listeners } from '../../src/runtime/listeners.ts';
import { openEngine } from '../../src/transport/select.ts';
import { FakeClock } from '../support/fake-clock.js';
import { backend, sampleStatus } from './samples.js';

export const loopback = (port = 0) => ({ host: '127.0.0.1', port });

export { backend, sampleStatus };

/** Short, unlike `t.testdir()`, because a socket's path may not be long. */
export function shortFolder(t) {
  const folder = mkdtempSync(join(tmpdir(), 'apilb-'));
  t.teardown(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** The admin ports and the control socket on a fake clock, in front of a `status` that the test may edit. */
export async function startAdmin(t, config = {}, control = {}) {
  const clock = new FakeClock();
  const status = sampleStatus();
  const server = new AdminServer({
    clock,
    control: { connections: () => [], ...control },
    status: () => status,
    backends: () => status.backends,
    lostLogLines: () => 7,
  });
  const logger = { info() {}, warn() {} };
  const { engine } = openEngine('auto', logger.warn);
  const listenersClock = new FakeClock();
  const listeners = new Listeners({ engine, clock: listenersClock, logger, activated: [], onOpened() {} });
  const socket = new ControlSocket((client) => server.serveControl(client));
  let closed;
  const admin = {
    observer: server.observer,
    get address() {
      return listeners.ports.find(({ bind }) => bind.key === 'admin.listen')?.address ?? null;
    },
    close: () =>
      (closed ??= listeners.close().then(() => [socket, server, engine].forEach((part) => part.close()))),
  };
  t.teardown(() => admin.close());
  async function apply(next) {
    const change = await socket.prepare(next.socket);
    await listeners
      .configure(adminListens({ monitors: [], ...next }, server))
      .then(change.commit, async (error) => {
        await change.abort();
        throw error;
      });
  }
  await listeners.serve();
  await apply({ listen: loopback(), ...config });
  return {
    listeners,
    listenersClock,
    engine,
    admin,
    server,
    clock,
    status,
    apply,
    port: Number(admin.address?.split(':').at(-1)),
  };
}

/** `where` is a port on 127.0.0.1, an endpoint, or a socket's path. */
export async function ask(where, path, method = 'GET') {
  const address =
    typeof where === 'string' ? { socketPath: where } : typeof where === 'number' ? loopback(where) : where;
  const [response] = await once(request({ ...address, path, method, agent: false }).end(), 'response');
  const body = Buffer.concat(await response.toArray()).toString();
  return { code: response.statusCode, headers: response.headers, body };
}

/** A bare connection. `closed` gives all that it received. */
export async function open(t, where) {
  const socket = connect(typeof where === 'string' ? where : loopback(where)).on('error', () => {});
  t.teardown(() => socket.destroy());
  let received = '';
  socket.on('data', (chunk) => (received += chunk));
  const closed = new Promise((resolve) => socket.on('close', () => resolve(received)));
  await once(socket, 'connect');
  return { socket, closed };
}

export async function occupy(t, options = loopback()) {
  const server = createServer((socket) => socket.destroy());
  t.teardown(() => server.close());
  await once(server.listen(options), 'listening');
  return server;
}

/** A program's path, and tap options that skip without it. CI must have it. */
export function needs(program) {
  const path = spawnSync('sh', ['-c', `command -v ${program}`], { encoding: 'utf8' }).stdout.trim();
  return { path, options: { skip: !path && !process.env.CI && `${program} is not on PATH` } };
}
