// Each scenario gets `start()`, which gives a new process of the subject.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { SIZES } from '../lib/origin.js';
import { cpuMicroseconds, descriptors, peakResidentBytes, residentBytes } from '../lib/proc.js';
import { atMost, download, during, repeat } from '../lib/stand-ins.js';
import { median } from '../lib/stats.js';
import { kernelBytes } from './kernel.js';

const STARTS = 9;
const SAMPLES_AT_500 = 3;
const WARM_UP_CONNECTIONS = 2000;
const OPENING_AT_ONCE = 16;
const STORM_WIDTH = 1000;
const STALLED_READERS = 300;
const SETTLE_MS = 2000;

const oneRequest = async (port) => (await download(port, SIZES.small)).destroy();

async function fill(sockets, count, open) {
  const add = async () => sockets.push(await open());
  const { failed } = await repeat(OPENING_AT_ONCE, atMost(count - sockets.length), add);
  if (failed > 0) throw new Error(`${failed} of ${count} connections failed`);
}

function closeAll(sockets) {
  const lost = sockets.filter((socket) => socket.destroyed).length;
  for (const socket of sockets) socket.destroy();
  if (lost > 0) throw new Error(`${lost} connections ended while they were being measured`);
}

async function corePercent(pid, seconds) {
  await sleep(seconds * 500);
  const before = cpuMicroseconds(pid);
  await sleep(seconds * 1000);
  return (cpuMicroseconds(pid) - before) / seconds / 10_000;
}

async function startUp(start) {
  const times = [];
  while (times.length < STARTS) {
    const subject = await start();
    times.push(subject.startMs);
    await subject.stop();
  }
  return { startMs: median(times) };
}

/** Takes a process that holds ten connections through each of `counts`. */
async function grow({ pid, port }, sockets, counts) {
  // Compiling the code for a connection is paid once, so it isn't a cost of the first 500.
  await repeat(OPENING_AT_ONCE, atMost(WARM_UP_CONNECTIONS), () => oneRequest(port));
  await sleep(SETTLE_MS);
  const base = { bytes: residentBytes(pid), descriptors: descriptors(pid), connections: sockets.length };
  const result = {};
  for (const count of counts) {
    await fill(sockets, count, () => download(port, SIZES.small));
    await sleep(SETTLE_MS);
    const added = count - base.connections;
    result[`residentAt${count}`] = residentBytes(pid);
    result[`bytesEachAt${count}`] = (residentBytes(pid) - base.bytes) / added;
    result[`descriptorsEachAt${count}`] = (descriptors(pid) - base.descriptors) / added;
  }
  return result;
}

async function withTenConnections(start, measure) {
  const subject = await start();
  const sockets = [];
  await fill(sockets, 10, () => download(subject.port, SIZES.small));
  const result = await measure(subject, sockets);
  closeAll(sockets);
  await subject.stop();
  return result;
}

async function idle(start, seconds) {
  const result = await withTenConnections(start, async (subject, sockets) => ({
    cpuAt10: await corePercent(subject.pid, seconds),
    resident: residentBytes(subject.pid),
    ...(await grow(subject, sockets, [500, 5000])),
    cpuAt5000: await corePercent(subject.pid, seconds),
  }));
  // 500 connections take less than a garbage-collected heap moves by itself, so once isn't enough.
  const samplesAt500 = [result.bytesEachAt500];
  while (samplesAt500.length < SAMPLES_AT_500) {
    const again = await withTenConnections(start, (subject, sockets) => grow(subject, sockets, [500]));
    samplesAt500.push(again.bytesEachAt500);
  }
  return { ...result, samplesAt500, bytesEachAt500: median(samplesAt500) };
}

async function storm(start, seconds) {
  const { pid, port } = await start();
  const full = await repeat(STORM_WIDTH, during(seconds / 4), () => oneRequest(port));
  // Without TLS the client is fast enough to keep the subject's allocator busy.
  const bare = await repeat(STORM_WIDTH, during(seconds / 4), async () => {
    const socket = connect(port, '127.0.0.1');
    await once(socket, 'connect');
    await once(socket.resetAndDestroy(), 'close');
  });
  return {
    stormPeak: peakResidentBytes(pid),
    stormConnections: full.done + bare.done,
    stormFailures: full.failed + bare.failed,
  };
}

async function stalled(start, seconds) {
  const { pid, port } = await start();
  const sockets = [];
  await fill(sockets, STALLED_READERS, () => download(port, SIZES.endless, 1));
  await sleep(seconds * 500);
  const kernel = await kernelBytes(pid);
  closeAll(sockets);
  return { stalledPeak: peakResidentBytes(pid), stalledSockets: kernel.sockets, stalledPipes: kernel.pipes };
}

export const SCENARIOS = { start: startUp, idle, storm, stalled };
