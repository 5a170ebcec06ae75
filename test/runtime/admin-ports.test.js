import { existsSync } from 'node:fs';
import t from 'tap';
import { revoke } from '../../src/runtime/port.ts';
import { ask, loopback, occupy, open, shortFolder, startAdmin } from '../admin/harness.js';
import { freePort } from '../support/ports.js';

const REFUSED = { code: 'ECONNREFUSED' };
const linux = { skip: process.platform !== 'linux' && 'needs all of 127.0.0.0/8' };
const wildcard = (port) => ({ host: '0.0.0.0', port });
/** Reaches a wildcard bind, but not one to 127.0.0.1. */
const elsewhere = (port) => ({ host: '127.0.0.2', port });

t.test('a moved port takes over, and an open connection is still answered', async (t) => {
  const { admin, port, apply } = await startAdmin(t);
  const early = await open(t, port);
  const next = await freePort();
  await apply({ listen: loopback(next) });
  t.equal(admin.address, `127.0.0.1:${next}`);
  t.equal((await ask(next, '/livez')).code, 200);
  await t.rejects(ask(port, '/livez'), REFUSED);
  early.socket.write('GET /livez HTTP/1.1\r\n\r\n');
  t.match(await early.closed, /^HTTP\/1.1 200/);
});

t.test('an unchanged port stays, even when it is 0, and off closes it', async (t) => {
  const { admin, port, apply } = await startAdmin(t);
  await apply({ listen: loopback() });
  t.equal(admin.address, `127.0.0.1:${port}`);
  await apply({});
  t.equal(admin.address, null);
  await t.rejects(ask(port, '/livez'), REFUSED);
});

t.test('loopback becomes wildcard on the same port, and back', linux, async (t) => {
  const { port, apply } = await startAdmin(t);
  await apply({ listen: wildcard(port) });
  t.equal((await ask(elsewhere(port), '/livez')).code, 200);
  await apply({ listen: loopback(port) });
  await t.rejects(ask(elsewhere(port), '/livez'), REFUSED);
  t.equal((await ask(port, '/livez')).code, 200);
});

t.test('a wildcard that another program blocks leaves loopback serving', linux, async (t) => {
  const { admin, port, apply } = await startAdmin(t);
  await occupy(t, elsewhere(port));
  await t.rejects(apply({ listen: wildcard(port) }), new RegExp(`0.0.0.0:${port}`));
  t.equal(admin.address, `127.0.0.1:${port}`);
  t.equal((await ask(port, '/livez')).code, 200);
});

t.test('one taken port undoes the whole change', async (t) => {
  const { port, apply } = await startAdmin(t);
  const taken = (await occupy(t)).address().port;
  const next = await freePort();
  const socket = `${shortFolder(t)}/s`;
  const monitors = [{ listen: loopback(taken), path: '/up' }];
  await t.rejects(apply({ listen: loopback(next), socket, monitors }), new RegExp(`127.0.0.1:${taken}`));
  t.equal((await ask(port, '/livez')).code, 200);
  await t.rejects(ask(next, '/livez'), REFUSED);
  t.notOk(existsSync(socket));
});

t.test('a monitor answers on its own paths only, whatever the masters do', async (t) => {
  const port = await freePort();
  const monitor = (path) => ({ listen: loopback(port), path });
  const { status, apply } = await startAdmin(t, { monitors: [monitor('/a'), monitor('/b')] });
  status.ready = false;
  const codes = () => Promise.all(['/a', '/b', '/status'].map(async (path) => (await ask(port, path)).code));
  t.same(await codes(), [200, 200, 404]);
  await apply({ listen: loopback(port), monitors: [monitor('/b')] });
  t.same(await codes(), [404, 200, 200], 'and may share the admin port');
});

t.test('localhost is bound without a lookup, on IPv6 too where the host has it', async (t) => {
  const hasIpv6 = await occupy(t, { host: '::1', port: 0 }).then(Boolean, () => false);
  const port = await freePort();
  await startAdmin(t, { listen: { host: 'localhost', port } });
  t.equal((await ask(port, '/livez')).code, 200);
  if (hasIpv6) t.equal((await ask({ host: '::1', port }, '/livez')).code, 200);
});

t.test('close frees the port and ends idle connections', async (t) => {
  const { admin, port, clock } = await startAdmin(t);
  const idle = await open(t, port);
  await admin.close();
  await idle.closed;
  await t.rejects(ask(port, '/livez'), REFUSED);
  t.equal(clock.pending, 0);
});

t.test('a socket that another process has shut down listens again', linux, async (t) => {
  const port = await freePort();
  const { listeners, engine, listenersClock } = await startAdmin(t, { listen: loopback(port) });
  await revoke(engine, listeners.ports[0].socket);
  await t.rejects(ask(port, '/livez'), REFUSED);
  listenersClock.advance(5000);
  await new Promise(setImmediate);
  t.equal((await ask(port, '/livez')).code, 200);
});
