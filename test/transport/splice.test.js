// What only the splice engine does: sharing sockets with another process, and looking after pipes.
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, fstatSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Worker } from 'node:worker_threads';
import { buildSync } from 'esbuild';
import t from 'tap';
import { RECEIVED, SPLICED } from '../../src/model/meter.ts';
import { sendDatagram } from '../../src/transport/select.ts';
import { TUNING } from '../../src/transport/splice/addon.ts';
import { SpliceEngine } from '../../src/transport/splice/engine.ts';
import { collect, descriptors, dial, freePort, pattern, roundTrip, serve } from '../support/sockets.js';
import { sleep, until } from '../support/wait.js';
import { ENGINES, rig, settled } from './rig.js';

if (!ENGINES.splice) {
  t.plan(0, 'needs Linux');
  process.exit();
}

const MIB = 1024 * 1024;
const folder = mkdtempSync(join(tmpdir(), 'apilb-splice-'));
t.teardown(() => rmSync(folder, { recursive: true }));
// First, because esbuild keeps sockets to its own process.
const bundle = join(folder, 'engine.cjs');
buildSync({
  entryPoints: ['src/transport/splice/engine.ts'],
  outfile: bundle,
  bundle: true,
  platform: 'node',
  define: { 'import.meta.url': JSON.stringify(new URL('../../src/base/package.ts', import.meta.url).href) },
});
const descriptorsBefore = descriptors('socket') + descriptors('/memfd');
let sockets = 0;

/** Two engines, and a channel between them. */
async function twoEngines(t, overrides) {
  const ends = [await rig(t, ENGINES.splice, overrides), await rig(t, ENGINES.splice, overrides)];
  const path = join(folder, `${sockets++}.sock`);
  ends[0].engine.handover.serve(path, (channel) => (ends[0].channel = channel));
  ends[1].channel = ends[1].engine.handover.connect(path);
  await until(() => ends[0].channel);
  return ends;
}

/** Moves the newest link, with its record of events. */
async function move(from, to) {
  const { link, events } = from.links.pop();
  const { state, fds } = from.engine.handover.freeze(link);
  await from.channel.send(state, fds);
  const delivery = await to.channel.receive();
  const adopted = to.engine.handover.adopt({ state: delivery.message, fds: delivery.fds });
  from.engine.handover.forget(link);
  to.engine.handover.thaw(adopted, to.own(adopted, events), to.meter);
  return adopted;
}

await t.test('a link moved to and fro mid-stream, and half-closed, loses and repeats nothing', async (t) => {
  let [from, to] = await twoEngines(t);
  const { client, server, events } = await from.pair();
  const [up, down] = [pattern(3 * MIB, 1), pattern(12 * MIB, 2)];
  client.end(up);
  server.write(down);
  await settled(() => from.meter[RECEIVED]);
  const results = Promise.all([collect(server), collect(client)]);
  client.on('data', () => client.pause());
  for (let i = 0; i < 40; i++, client.resume(), await sleep(i % 3)) {
    const link = await move(from, to);
    [from, to] = [to, from];
    if (i === 0) t.same(link.clientAddress(), { host: '127.0.0.1', port: client.localPort });
  }
  t.same([from.engine.grants.handedOver, to.engine.grants.handedOver], [0, 1]);
  client.on('data', () => client.resume()).resume();
  await until(() => from.links.at(-1).link.traffic().received === down.length);
  server.end();
  const [upward, downward] = await results;
  t.ok(upward.bytes.equals(up) && downward.bytes.equals(down));
  t.same([upward.how, downward.how], ['end', 'end']);
  t.same(events, ['connected', 'answered', 'finished client', 'finished backend']);
});

await t.test('a handover that is given up leaves the link as it was', async (t) => {
  const [old, successor] = await twoEngines(t);
  const { client, server, link } = await old.pair();
  server.end(pattern(8 * MIB));
  await settled(() => old.meter[RECEIVED]);
  const { state, fds } = old.engine.handover.freeze(link);
  const { handover } = successor.engine;
  handover.forget(handover.adopt({ state, fds: fds.map((fd) => handover.dup(fd)) }));
  t.throws(() => handover.adopt({ state: { version: 99 }, fds: [handover.dup(fds[0])] }), /version 99/);
  old.engine.handover.thaw(link, old.own(link), old.meter);
  t.ok((await collect(client)).bytes.equals(pattern(8 * MIB)));
});

await t.test('a link keeps its first flight, and a dial under way, when it moves', async (t) => {
  const [from, to] = await twoEngines(t, { lost() {} });
  const { client, server } = await from.pair();
  client.write('hello');
  await once(server, 'data');
  const link = await move(from, to);
  t.equal(String(link.firstFlight()), 'hello');
  link.dial(from.origin, to.meter);
  await move(to, from);
  const second = await from.nextServer();
  second.pipe(second);
  t.equal(String((await once(client, 'data'))[0]), 'hello');
  t.same(from.links.at(-1).events, ['connected', 'connected', 'answered']);
});

await t.test('a channel keeps order and descriptors together, whatever the size', async (t) => {
  const [a, b] = await twoEngines(t);
  t.same(a.channel.peer, { pid: process.pid, uid: process.geteuid(), gid: process.getegid() });
  const large = 'é\n'.repeat(MIB / 2);
  const copy = a.engine.handover.dup(a.listener.fd);
  const sent = [a.channel.send(large), a.channel.send({ n: 1 }, Array(250).fill(copy)), a.channel.send(null)];
  closeSync(copy);
  t.ok((await b.channel.receive()).message === large);
  const { message, fds } = await b.channel.receive();
  t.same([message, fds.length, fstatSync(fds[249]).ino], [{ n: 1 }, 250, fstatSync(a.listener.fd).ino]);
  fds.forEach((fd) => closeSync(fd));
  await Promise.all(sent);
  a.channel.close();
  await t.rejects(b.channel.send('late'), { code: 'EPIPE' });
  t.same([await b.channel.receive(), await b.channel.receive()], [{ message: null, fds: [] }, undefined]);
  t.throws(() => a.engine.handover.connect(join(folder, 'none')), { code: 'ENOENT' });
  t.throws(() => a.engine.handover.connect('x'.repeat(200)), { code: 'ENAMETOOLONG' });
});

await t.test('a shared listener queues, refuses while keeping its port, and ends for all', async (t) => {
  const [a, b] = await twoEngines(t);
  const address = { host: '127.0.0.1', port: await freePort() };
  const first = await a.engine.listen(address, false, a.acceptor);
  await first.setMode('refusing');
  await t.rejects(
    serve(t, () => {}, address),
    { code: 'EADDRINUSE' },
  );
  await t.rejects(b.engine.listen({ ...address, host: '0.0.0.0' }, false, {}), { code: 'EADDRINUSE' });

  const second = await b.engine.adoptListener(b.engine.handover.dup(first.fd), b.acceptor, 'queueing');
  await t.rejects(dial(t, address.port), { code: 'ECONNREFUSED' });
  await first.setMode('accepting');
  await first.setMode('queueing');
  await dial(t, address.port);
  await second.setMode('accepting');
  await b.nextServer();
  t.equal(a.links.length, 0);

  first.close(true);
  await t.rejects(dial(t, address.port), { code: 'ECONNREFUSED' });
  await until(() => dial(t, address.port).catch(() => false));
  t.ok(await b.nextServer(), 'an engine that still accepts on it makes it listen again');
  second.close();
});

await t.test('an address that the host lacks is bound only when asked', async (t) => {
  const { engine } = await rig(t, ENGINES.splice);
  const address = { host: '192.0.2.1', port: 0 };
  await t.rejects(engine.listen(address, false, {}), { code: 'EADDRNOTAVAIL' });
  t.equal((await engine.listen(address, false, {}, true)).address.host, address.host);
});

await t.test('a datagram reaches a Unix socket, named or abstract', async (t) => {
  const receive = `
import socket, sys
own = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
own.bind(sys.argv[1].replace('@', '\\0'))
print(flush=True)
print(own.recv(99).decode(), end='')`;
  for (const path of [join(folder, 'notify'), `@${folder}`]) {
    const { stdout } = spawn('python3', ['-Sc', receive, path]);
    await once(stdout, 'data');
    sendDatagram(path, 'READY=1');
    t.equal(String((await once(stdout, 'data'))[0]), 'READY=1');
  }
});

await t.test('a stalled download gives up its pipe to a moving one', async (t) => {
  const { pair, meter } = await rig(t, () => new SpliceEngine(undefined, { ...TUNING, pipes: 1 }));
  const [stalled, moving] = [await pair(), await pair()];
  stalled.server.end(pattern(8 * MIB, 1));
  await settled(() => meter[RECEIVED]);
  const before = meter[SPLICED];
  moving.server.end(pattern(4 * MIB, 2));
  t.ok((await collect(moving.client)).bytes.equals(pattern(4 * MIB, 2)));
  t.ok(meter[SPLICED] - before > 2 * MIB);
  t.ok((await collect(stalled.client)).bytes.equals(pattern(8 * MIB, 1)));
});

await t.test('a download that can have only a tiny pipe is copied, with one warning', async (t) => {
  const warnings = [];
  const open = () => new SpliceEngine((text) => warnings.push(text), { ...TUNING, pipeBytes: 8192 });
  const { pair, meter, engine } = await rig(t, open);
  const { client, server } = await pair();
  t.equal(engine.degraded(), null);
  server.end(pattern(4 * MIB));
  t.ok((await collect(client)).bytes.equals(pattern(4 * MIB)));
  t.same([meter[SPLICED], warnings.length], [0, 1]);
  t.match(engine.degraded(), 'fs.pipe-user-pages-soft');
});

await t.test('a FIN that waits to be acknowledged is not counted as a byte', async (t) => {
  const seen = [];
  const { pair } = await rig(t, ENGINES.splice, { finished: (link) => seen.push(link.progress()) });
  const { client, server, link } = await pair();
  // After a few exchanges, the server's kernel delays its acknowledgements.
  server.on('data', () => server.write('.'));
  for (let i = 0; i < 20; i++) await roundTrip(client, '.');
  await until(() => link.progress().delivered === 40);
  client.end();
  t.has(await until(() => seen[0]), { delivered: 40, pending: 0 });
});

await t.test(
  "the tail of a stream stays measured until it is sent, and outlives its sender's reset",
  async (t) => {
    const { pair, meter, engine } = await rig(t, ENGINES.splice);
    const { client, server, link, events } = await pair();
    let size = 0;
    // Each piece settles before the next, so that the rest is sure to fit in the send queue.
    const blocked = () => engine.grants.measure()[0]?.waitedMs > 100;
    while (!blocked()) {
      server.write(pattern(8 * 1024));
      size += 8 * 1024;
      await until(() => meter[RECEIVED] === size && (link.progress().pending === 0 || blocked()));
    }
    server.write(pattern(20_000));
    size += 20_000;
    await until(() => meter[RECEIVED] === size);
    server.end();
    await once(server, 'finish');
    await until(() => link.progress().stalled);
    server.resetAndDestroy();
    await sleep(50);
    t.same(events, ['connected', 'answered']);
    const { how, bytes } = await collect(client);
    t.same([how, bytes.length], ['end', size]);
  },
);

const LISTEN = `
const { SpliceEngine } = require(${JSON.stringify(bundle)});
const listen = (engine, acceptor) => engine.listen({ host: '127.0.0.1', port: 0 }, false, acceptor);`;

await t.test('a worker thread that ends takes its listeners with it', async (t) => {
  const source = `${LISTEN}
listen(new SpliceEngine(), {}).then(({ port }) => require('node:worker_threads').parentPort.postMessage(port));`;
  const worker = new Worker(source, { eval: true, execArgv: [] });
  const [port] = await once(worker, 'message');
  await worker.terminate();
  await t.rejects(dial(t, port), { code: 'ECONNREFUSED' });
});

// Fails the system call that FAIL names, FAIL_TIMES times after letting FAIL_AFTER pass.
const SHIM = `
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
static int fails(const char *name, int error) {
  static int calls;
  if (strcmp(getenv("FAIL"), name)) return 0;
  errno = error;
  return ++calls > atoi(getenv("FAIL_AFTER")) && calls <= atoi(getenv("FAIL_AFTER")) + atoi(getenv("FAIL_TIMES"));
}
long splice(int a, void *b, int c, void *d, size_t e, unsigned f) {
  return fails("splice", EINVAL) ? -1 : syscall(SYS_splice, a, b, c, d, e, f);
}
int accept4(int a, void *b, void *c, int d) {
  return fails("accept", EMFILE) ? -1 : syscall(SYS_accept4, a, b, c, d);
}`;
const shim = join(folder, 'shim.so');
execFileSync('cc', ['-shared', '-fPIC', '-o', shim, '-xc', '-'], { input: SHIM });

/** Downloads twice through an engine in a process whose system calls fail. */
async function downloadUnder(t, FAIL, FAIL_AFTER, FAIL_TIMES) {
  const origin = await serve(t, (socket) => socket.end(pattern(2 * MIB)));
  const source = `${LISTEN}
const [warnings, meter, sizes, started] = [[], new Float64Array(5), [], performance.now()];
const events = { connected() {}, answered() {}, finished() {} };
const accepted = (link) => (link.dial(${JSON.stringify({ host: origin.host, port: origin.port })}, meter), events);
listen(new SpliceEngine((text) => warnings.push(text)), { accepted }).then(async ({ port }) => {
  while (sizes.length < 2) sizes.push(Buffer.concat(await net.connect(port, '127.0.0.1').toArray()).length);
  console.log(JSON.stringify({ warnings, sizes, spliced: meter[${SPLICED}], ms: performance.now() - started }));
  process.exit();
});`;
  const LD_PRELOAD = `${process.env.LD_PRELOAD ?? ''} ${shim}`;
  const env = { ...process.env, NODE_OPTIONS: '', LD_PRELOAD, FAIL, FAIL_AFTER, FAIL_TIMES };
  return JSON.parse((await promisify(execFile)(process.execPath, ['-e', source], { env })).stdout);
}

for (const [after, where] of ['into', 'out of'].entries()) {
  await t.test(
    `a refused splice ${where} a pipe is reported, and only that download is copied`,
    async (t) => {
      const { warnings, sizes, spliced } = await downloadUnder(t, 'splice', after, 1);
      t.match(warnings, [/EINVAL/]);
      t.same(sizes, [2 * MIB, 2 * MIB]);
      t.ok(spliced > MIB);
    },
  );
}

await t.test('an accept that keeps failing is tried again later, not in a loop', async (t) => {
  const { sizes, ms } = await downloadUnder(t, 'accept', 0, 6);
  t.same(sizes, [2 * MIB, 2 * MIB]);
  t.ok(ms >= 250);
});

await t.test('no descriptor is left', async (t) => {
  t.ok(await until(() => descriptors('socket') + descriptors('/memfd') <= descriptorsBefore));
});
