// How the splice engine gives memory and turns to its flows.
import { execFileSync } from 'node:child_process';
import { release } from 'node:os';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import t from 'tap';
import { RECEIVED } from '../../src/model/meter.ts';
import { TUNING } from '../../src/transport/splice/addon.ts';
import { SpliceEngine } from '../../src/transport/splice/engine.ts';
import { findProgram } from '../e2e/lab/programs.js';
import { collect, pattern, roundTrip } from '../support/sockets.js';
import { until } from '../support/wait.js';
import { ENGINES, flood, rig, settled } from './rig.js';

if (!ENGINES.splice) {
  t.plan(0, 'needs Linux');
  process.exit();
}

const KIB = 1024;
const MIB = 1024 * KIB;

async function rigWithPool(t, bytes, open = ENGINES.splice) {
  const parts = await rig(t, open);
  const { grants } = parts.engine;
  const resize = (to = bytes, onGrowth = () => {}) => grants.resize(to, onGrowth);
  resize();
  return {
    ...parts,
    resize,
    held: () => grants.measure().reduce((sum, flow) => sum + flow.bytes, 0),
    async pairs(count) {
      const all = [];
      while (all.length < count) all.push(await parts.pair());
      return all;
    },
    async readAndStall(client, size) {
      const end = parts.meter[RECEIVED] + size;
      client.resume();
      await until(() => parts.meter[RECEIVED] > end);
      client.pause();
      await settled(() => parts.meter[RECEIVED]);
    },
  };
}

await t.test('a crowd that stalls holds little, and then gets every byte', async (t) => {
  const { pairs, held, meter } = await rigWithPool(t, MIB / 2);
  const crowd = await pairs(40);
  for (const [i, { server }] of crowd.entries()) server.end(pattern(MIB, i + 1));
  await settled(() => meter[RECEIVED] || NaN);
  t.ok(held() < crowd.length * 80 * KIB, `${held()} bytes are held`);
  const results = await Promise.all(crowd.map(({ client }) => collect(client)));
  t.ok(results.every(({ how, bytes }, i) => how === 'end' && bytes.equals(pattern(MIB, i + 1))));
});

const ss = findProgram('ss');

function receiveBufferFor({ port }) {
  const socket = execFileSync(ss, ['-tmn', 'dport', '=', `:${port}`], { encoding: 'utf8' });
  return Number(/\brb(\d+)/.exec(socket)[1]);
}

const isOldKernel = release().localeCompare('5.14', 'en', { numeric: true }) < 0;
const cannotLock = !ss || isOldKernel || Boolean(process.env.APILB_OLD_KERNEL);

await t.test('a buffer that grew before its first grant is cut back', { skip: cannotLock }, async (t) => {
  // Beside so small a usual size, the kernel's initial one stands for a buffer that has grown.
  const open = () => new SpliceEngine(undefined, { ...TUNING, usualBufferBytes: 32 * KIB, freePart: 100 });
  const { pair, origin, resize, meter } = await rigWithPool(t, 64 * MIB, open);
  const { client, server } = await pair();
  server.pipe(server);
  await roundTrip(client, 'x');
  resize(4 * MIB);
  server.write(pattern(TUNING.copyBytes + KIB));
  await until(() => meter[RECEIVED] > TUNING.copyBytes + KIB);
  t.ok(receiveBufferFor(origin) < 96 * KIB, `its buffer is ${receiveBufferFor(origin)} bytes`);
});

await t.test('with the pool empty, full readers get the smallest buffers', { skip: !ss }, async (t) => {
  const { pairs, origin, readAndStall } = await rigWithPool(t, 0);
  const [{ client, server }] = await pairs(1);
  flood(server);
  const buffer = () => receiveBufferFor(origin);
  // A buffer shrinks only as it is read from, so the reader takes a little at a time.
  for (let i = 0; i < 20 && buffer() >= TUNING.leastBufferBytes; i++) await readAndStall(client, 1);
  t.ok(buffer() <= TUNING.leastBufferBytes / 2, `its buffer is ${buffer()} bytes`);
  client.resume();
  t.ok(await until(() => buffer() >= TUNING.leastBufferBytes * 0.9), 'and it grows when the reader keeps up');
});

await t.test('a download gives up memory as the pool shrinks, and earns it back', async (t) => {
  const { pair, held, resize, readAndStall } = await rigWithPool(t, 64 * MIB);
  const { client, server } = await pair();
  flood(server);
  await readAndStall(client, 20 * MIB);
  resize(MIB / 2);
  await readAndStall(client, 30 * MIB);
  t.ok(held() < MIB / 2, `${held()} bytes are held`);
  t.ok(resize(64 * MIB) < MIB / 2);
  client.resume();
  t.ok(await until(() => resize() > MIB / 2));
});

await t.test('downloads that stall one after another stay within the pool, and leave some', async (t) => {
  const { pairs, held, resize, readAndStall } = await rigWithPool(t, 16 * MIB);
  for (const { client, server } of await pairs(6)) {
    flood(server);
    await readAndStall(client, 8 * MIB);
  }
  t.ok(held() < 16 * MIB && resize() < 16 * MIB, `${held()} bytes are held, and ${resize()} granted`);
});

await t.test('a grant ends when its flow goes quiet or closes, and a watch has none', async (t) => {
  const { pairs, resize, meter } = await rigWithPool(t, MIB);
  const [quiet, closing, watch] = await pairs(3);
  quiet.client.resume();
  quiet.server.write(pattern(8 * MIB));
  await until(() => meter[RECEIVED] === 8 * MIB && resize() === 0);
  flood(closing.server);
  await until(() => resize() > 0);
  closing.link.reset();
  watch.server.pipe(watch.server);
  for (let i = 0; i < 100; i++) await roundTrip(watch.client, 'x'.repeat(500));
  t.equal(resize(), 0);
});

await t.test('the growth of grants is reported once', async (t) => {
  const open = () => new SpliceEngine(undefined, { ...TUNING, alarmBytes: KIB });
  const { pair, resize, readAndStall } = await rigWithPool(t, 64 * MIB, open);
  let calls = 0;
  resize(64 * MIB, () => calls++);
  const { client, server } = await pair();
  flood(server);
  await readAndStall(client, 20 * MIB);
  t.equal(calls, 1);
});

await t.test('so is the memory that idle links take', async (t) => {
  const open = () => new SpliceEngine(undefined, { ...TUNING, alarmBytes: 3 * TUNING.linkBytes });
  const { pairs, resize } = await rigWithPool(t, 64 * MIB, open);
  let calls = 0;
  resize(64 * MIB, () => calls++);
  await pairs(3);
  t.equal(calls, 0);
  await pairs(1);
  t.equal(await until(() => calls), 1);
});

await t.test('many downloads move only a little in each round, and all get turns', async (t) => {
  const open = () => new SpliceEngine(undefined, { ...TUNING, stayMs: 0, pipeBytes: 64 * KIB });
  const { pairs, meter } = await rigWithPool(t, 256 * MIB, open);
  const crowd = await pairs(40);
  for (const { client } of crowd) client.resume();
  for (const { server } of crowd) flood(server);
  let most = 0;
  while (crowd.some(({ client }) => client.bytesRead < 2 * MIB)) {
    const before = meter[RECEIVED];
    await setImmediate();
    most = Math.max(most, meter[RECEIVED] - before);
  }
  t.ok(most <= 2 * TUNING.turnBytes + crowd.length * 2 * TUNING.copyBytes, `${most} bytes in a round`);
});

// Refuses SO_BUF_LOCK, and caps buffers at Linux's default for net.core.rmem_max and wmem_max.
const OLD_KERNEL = `
#define _GNU_SOURCE
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
  static const int most = 212992;
  if (level == SOL_SOCKET && name == 72) return errno = ENOPROTOOPT, -1;
  if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) && *(int *)value > most) value = &most;
  return syscall(SYS_setsockopt, fd, level, name, value, size);
}
int getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
  if (level == SOL_SOCKET && name == 72) return errno = ENOPROTOOPT, -1;
  return syscall(SYS_getsockopt, fd, level, name, value, size);
}`;

if (!process.env.APILB_OLD_KERNEL) {
  const shim = join(t.testdir(), 'old-kernel.so');
  execFileSync('cc', ['-shared', '-fPIC', '-o', shim, '-xc', '-'], { input: OLD_KERNEL });
  const env = {
    ...process.env,
    APILB_OLD_KERNEL: '1',
    LD_PRELOAD: `${process.env.LD_PRELOAD ?? ''} ${shim}`,
  };
  const args = [...process.execArgv, process.argv[1]];
  await t.spawn(
    process.execPath,
    args,
    { env },
    'all of that, with buffers that stay set as before Linux 5.14',
  );
}
