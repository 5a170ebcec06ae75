import { once } from 'node:events';
import { get } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Option } from 'commander';
import { until } from '../test/support/wait.js';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { boldIf, figure } from './lib/format.js';
import { localPlace } from './lib/place.js';
import { allowedCpus } from './lib/proc.js';
import { loadOn } from './lib/remote.js';
import { quantile } from './lib/stats.js';
import { startSubject } from './lib/subjects.js';

const NEW_PER_SECOND = 100;
const DOWNLOADS = 2;
const SETTLE_MS = 1000;
const RELEASE_WATCH_MS = 1000;
const STATUS_DEADLINE_MS = 30_000;
const STARVED_DEADLINE_MS = 300_000;
const STATUS_GAP_MS = 100;
const SETTINGS = { healthCheck: { type: 'tcp' }, timeouts: { shutdown: '100ms' } };

const replacing = (stateDir) => ({ flags: ['--replace', '--state-dir', stateDir] });

function untilStatus(address, holds, deadlineMs = STATUS_DEADLINE_MS) {
  const read = async () =>
    json((await once(get({ ...address, path: '/status', agent: false }), 'response'))[0]);
  return until(() => read().then(holds, () => false), `a status with ${holds}`, deadlineMs, STATUS_GAP_MS);
}

/** One port, its master and its clients, for processes that replace each other. */
async function startSite() {
  const place = localPlace();
  const host = '127.0.0.1';
  const backends = [
    `${host}:${await loadOn(place, new URL('lib/flows.js', import.meta.url))('serve', host)}`,
  ];
  const clients = loadOn(place, new URL('lib/waits.js', import.meta.url));
  const [port, adminPort] = [await place.freePort(), await place.freePort()];
  const setup = { backends, port, adminPort, settings: SETTINGS };
  let directories = 0;
  return {
    clients,
    spawn: place.spawn,
    address: { host, port },
    adminAddress: { host, port: adminPort },
    start: (name, options) => startSubject(name, place, { ...setup, ...options }),
    /** A new one, which remembers no crashes. */
    stateDir: () => join(place.dir, `state-${directories++}`),
    servedBy: ({ pid }, connections = 0) =>
      untilStatus(
        { host, port: adminPort },
        (now) => now.pid === pid && now.ready && now.connections >= connections,
      ),
  };
}

/** What clients meet in a takeover or, given a `signal`, when the successor then gets that. */
async function exchange(site, { connections }, signal) {
  const { clients, address, servedBy } = site;
  const flags = replacing(site.stateDir());
  const old = await site.start('splice', flags);
  await servedBy(old);
  await clients('keepOpen', address, connections, DOWNLOADS);
  if (!signal) await clients('start', address, NEW_PER_SECOND);
  const successor = await site.start('splice', flags);
  await servedBy(successor, connections);
  if (signal) {
    await clients('start', address, NEW_PER_SECOND);
    await sleep(SETTLE_MS);
    successor.signal(signal);
    await servedBy(old, signal === 'SIGTERM' ? connections : 0);
  }
  await sleep(SETTLE_MS);
  const { newWaits, openWaits, failed, cut } = await clients('finish');
  await old.stop();
  await successor.stop();
  return { longestMs: quantile([...newWaits, ...openWaits], 1), failed, cut };
}

/** How long the traffic port or the admin port is closed when the old process can't hand anything over. */
async function release(site, { old: bundle }) {
  const old = await site.start('stream', { bundle });
  const stateDir = site.stateDir();
  const successor = await site.start('splice', replacing(stateDir));
  await untilStatus({ socketPath: join(stateDir, 'control.sock') }, ({ phase }) => phase === 'waiting');
  await sleep(SETTLE_MS * Math.random());
  const watching = [site.address, site.adminAddress].map((at) =>
    site.clients('longestClosed', at, RELEASE_WATCH_MS),
  );
  await sleep(RELEASE_WATCH_MS / 4);
  old.signal('SIGTERM');
  const longestMs = Math.max(...(await Promise.all(watching)));
  await site.servedBy(successor);
  await Promise.all([old.stop(), successor.stop()]);
  return { longestMs };
}

/** An upgrade in which both processes get about 2% of a core, as the default pod does on a busy node. */
async function starved(site, { connections }) {
  const { clients, address, adminAddress } = site;
  const cpu = allowedCpus().at(-1);
  const options = { ...replacing(site.stateDir()), cpu, launcher: ['nice', '-n', '17'] };
  const old = await site.start('splice', options);
  await clients('keepOpen', address, connections, 0);
  const hog = site.spawn('taskset', ['-c', String(cpu), 'sh', '-c', 'while :; do :; done']);
  const successor = await site.start('splice', options);
  await untilStatus(adminAddress, ({ pid }) => pid === successor.pid, STARVED_DEADLINE_MS);
  const from = performance.now();
  old.signal('SIGTERM');
  await until(
    () => old.readLog().includes('"stopped"'),
    'the old process to end',
    STARVED_DEADLINE_MS,
    STATUS_GAP_MS,
  );
  const handoverMs = performance.now() - from;
  hog.kill();
  await clients('start', address, NEW_PER_SECOND);
  await sleep(SETTLE_MS);
  const { cut } = await clients('finish');
  await Promise.all([old.stop(), successor.stop()]);
  return { handoverMs, cut };
}

/** `keeps` marks those in which no open connection may be cut. */
const EVENTS = {
  takeover: { label: 'A successor takes over', limitMs: 500, keeps: true, run: exchange },
  stopped: {
    label: 'It is stopped, and hands back',
    limitMs: 500,
    keeps: true,
    run: (...args) => exchange(...args, 'SIGTERM'),
  },
  killed: { label: 'It is killed', limitMs: 1000, run: (...args) => exchange(...args, 'SIGKILL') },
  release: { label: 'The old process can only release its ports', limitMs: 50, run: release },
  starved: { label: 'A takeover and a stop, on 2% of a core', keeps: true, run: starved },
};

const definition = {
  name: 'takeover',
  description: 'How long clients wait while one apilb replaces another.',
  options: [
    // A starved round takes minutes.
    listOption(
      '--events',
      'what happens',
      Object.keys(EVENTS),
      Object.keys(EVENTS).filter((id) => id !== 'starved'),
    ),
    numberOption('--connections', 'open connections', 5000),
    numberOption('--rounds', 'times that each happens', 3),
    new Option(
      '--old <file>',
      'the bundle that only releases its ports (default: this one, on the stream engine)',
    ),
  ],
};

function row({ label, limitMs, keeps }, rounds) {
  const worst = (key) => Math.max(...rounds.map((round) => round[key]));
  const [longestMs, failed, cut] = ['longestMs', 'failed', 'cut'].map(worst);
  return [
    label,
    boldIf(longestMs > limitMs, figure(longestMs)),
    figure(limitMs),
    boldIf(failed > 0, figure(failed)),
    boldIf(keeps && cut > 0, figure(cut)),
  ];
}

await benchmark(definition, async (options) => {
  const site = await startSite();
  const results = {};
  for (const id of options.events) {
    results[id] = [];
    while (results[id].length < options.rounds) {
      results[id].push(await EVENTS[id].run(site, options));
      progress(`${id}: ${JSON.stringify(results[id].at(-1))}`);
    }
  }
  const head = ['Event', 'Longest wait, ms', 'Target', 'New connections failed', 'Open ones cut'];
  return { results, table: { head, rows: options.events.map((id) => row(EVENTS[id], results[id])) } };
});
