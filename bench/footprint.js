import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { boldIf, figure, KIB, MIB } from './lib/format.js';
import { SIZES } from './lib/origin.js';
import { localPlace } from './lib/place.js';
import { anonymousBytes, cpuMicroseconds, peakResidentBytes, residentBytes } from './lib/proc.js';
import { atMost, download, during, repeat, startStandIns } from './lib/stand-ins.js';
import { median } from './lib/stats.js';
import { installed, isApilb, labelOf, PROXIES, startSubject } from './lib/subjects.js';

const STARTS = 21;
const FEW = 10;
const MANY = 5000;
const SERVICES = 10;
const WARM_UP_CONNECTIONS = 1000;
const OPENING_AT_ONCE = 16;
const STORM_WIDTH = 1000;
const STORM_SECONDS = 2;
const SETTLE_MS = 2000;

const definition = {
  name: 'footprint',
  description: 'Resident memory, idle CPU and start-up time before three TLS stand-in masters.',
  options: [
    listOption(
      '--subjects',
      'what to measure',
      [...PROXIES, 'floor-node'],
      ['splice', 'floor-node', 'haproxy', 'nginx'],
    ),
    numberOption('--seconds', 'length of the idle reading, which follows a wait a quarter as long', 60),
  ],
};

// Key, label, what to divide by, and apilb's target.
const ROWS = [
  ['startMs', 'Listening after, ms', 1, 150],
  ['resident', 'Resident when idle, MiB', MIB, 50 * MIB],
  ['anonymous', 'Of that, not program files, MiB', MIB],
  ['cpu', 'CPU when idle, % of a core', 1, 0.25],
  ['serviceBytes', `Each of ${SERVICES} more idle services, KiB`, KIB, MIB],
  ['bytesEach', `Each of ${figure(MANY)} idle connections, KiB`, KIB],
  ['stormPeak', 'Peak resident in a connection storm, MiB', MIB],
];

const oneRequest = async (port) => (await download(port, SIZES.small)).destroy();

async function open(port, count) {
  const sockets = [];
  const add = async () => sockets.push(await download(port, SIZES.small));
  const { failed } = await repeat(OPENING_AT_ONCE, atMost(count), add);
  if (failed > 0) throw new Error(`${failed} of ${count} connections failed`);
  return sockets;
}

function closeAll(sockets) {
  const lost = sockets.filter((socket) => socket.destroyed).length;
  for (const socket of sockets) socket.destroy();
  if (lost > 0) throw new Error(`${lost} connections ended while they were being measured`);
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

async function idle({ pid, port }, seconds) {
  const sockets = await open(port, FEW);
  await sleep(seconds * 250);
  const before = cpuMicroseconds(pid);
  await sleep(seconds * 1000);
  const result = {
    cpu: (cpuMicroseconds(pid) - before) / seconds / 10_000,
    resident: residentBytes(pid),
    anonymous: anonymousBytes(pid),
  };
  closeAll(sockets);
  return result;
}

async function idleWithServices(place, name, backends, seconds) {
  const services = {};
  for (let i = 0; i < SERVICES; i++)
    services[`port${i}`] = { listen: `127.0.0.1:${await place.freePort()}`, backends };
  const subject = await startSubject(name, place, { backends, settings: { services } });
  return (await idle(subject, seconds).finally(subject.stop)).resident;
}

async function manyConnections({ pid, port }) {
  // Compiling the code for a connection is paid once, so it isn't a cost of each.
  await repeat(OPENING_AT_ONCE, atMost(WARM_UP_CONNECTIONS), () => oneRequest(port));
  await sleep(SETTLE_MS);
  const before = residentBytes(pid);
  const sockets = await open(port, MANY);
  await sleep(SETTLE_MS);
  const bytesEach = (residentBytes(pid) - before) / MANY;
  closeAll(sockets);
  return { bytesEach };
}

async function storm({ pid, port }) {
  const full = await repeat(STORM_WIDTH, during(STORM_SECONDS), () => oneRequest(port));
  // Without TLS the client is fast enough to keep the subject's allocator busy.
  const bare = await repeat(STORM_WIDTH, during(STORM_SECONDS), async () => {
    const socket = connect(port, '127.0.0.1');
    await once(socket, 'connect');
    await once(socket.resetAndDestroy(), 'close');
  });
  return { stormPeak: peakResidentBytes(pid), stormFailures: full.failed + bare.failed };
}

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  const place = localPlace();
  const backends = (await startStandIns(place)).map(({ address }) => address);
  const start = (name) => startSubject(name, place, { backends });
  const results = Object.fromEntries(names.map((name) => [name, {}]));
  async function inNewProcess(name, scenario) {
    const subject = await start(name);
    Object.assign(results[name], await scenario(subject, options.seconds).finally(subject.stop));
  }

  progress('Idle');
  async function measureIdle(name) {
    const [withServices] = await Promise.all([
      isApilb(name) ? idleWithServices(place, name, backends, options.seconds) : NaN,
      inNewProcess(name, idle),
    ]);
    results[name].serviceBytes = (withServices - results[name].resident) / SERVICES;
  }
  await Promise.all(names.map(measureIdle));
  for (const name of names) {
    progress(labelOf(name));
    Object.assign(results[name], await startUp(() => start(name)));
    await inNewProcess(name, manyConnections);
    await inNewProcess(name, storm);
    const { stormFailures } = results[name];
    if (stormFailures > 0) notes.push(`${labelOf(name)} failed ${stormFailures} connections in the storm.`);
  }
  const table = {
    head: ['Figure', ...names.map(labelOf)],
    rows: ROWS.map(([key, label, unit, target]) => [
      label,
      ...names.map((name) =>
        boldIf(name === 'splice' && results[name][key] > target, figure(results[name][key] / unit)),
      ),
    ]),
  };
  return { results, table, notes };
});
