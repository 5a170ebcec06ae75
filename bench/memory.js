import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, listOption, numberOption, progress, quickOption } from './lib/cli.js';
import { boldIf, figure, KIB, MIB, times } from './lib/format.js';
import { localPlace } from './lib/place.js';
import { median, sum } from './lib/stats.js';
import { installed } from './lib/subjects.js';
import { startSite } from './memory/site.js';

const FLOWS = new URL('lib/flows.js', import.meta.url);
const CROWD = new URL('memory/crowd.js', import.meta.url);
const MB = 1e6;
const TARGET = 120 * MIB;
const LEAST_RATIO = 0.8;
const LISTS = 5;
const BYSTANDERS = { idle: 20, bytesPerSecond: [256 * KIB, 4 * MIB] };

const pausing = (count, megabytes) => ({
  label: `${count} pause 2 to 3 s after each ${megabytes} MB`,
  begin: (clients) => clients('readAndPause', { count, bytes: megabytes * MB, pauseMs: [2000, 3000] }),
});
const steady = (count, more = '', bytesPerSecond = [0.4 * MB, 1.5 * MB]) => ({
  label: `${count.toLocaleString('en')} read steadily${more}`,
  begin: (clients, pace) =>
    clients('readSteadily', { count, bytesPerSecond: bytesPerSecond.map((rate) => rate * pace) }),
});

/** Honest clients. None may be reset. */
const CROWDS = {
  'pause-4': pausing(4, 15),
  'pause-30': pausing(30, 10),
  'steady-60': steady(60),
  'steady-200': steady(200),
  'steady-500': steady(500),
  upgrades: { ...steady(16, ' beside 5,000 watches, over six upgrades'), watches: 5000, upgrades: 6 },
  // The cores set this crowd's pace, so one round is noisy.
  'steady-2000': { ...steady(2000, ', masters 30 ms away'), masterMs: 30, rounds: 5 },
  'slow-2000': { ...steady(2000, ' at 8 to 30 kB/s, masters 30 ms away', [8000, 30_000]), masterMs: 30 },
};

/** Clients that stop for good. They may be reset, but the bystanders may not. */
const STALLS = {
  'never-read': {
    label: '1,500 never read',
    press: (clients) => clients('hold', { count: 1500, read: 0, atOnce: 50 }),
  },
  vanish: {
    label: '16, 30 ms away, vanish mid-download',
    async press(_, site) {
      const host = await site.node.link('clients', 30);
      const far = site.clientsOn(host, host.gateway);
      await far('hold', { count: 16, read: 0 });
      await far('readOn');
      await sleep(2000);
      await host.vanish();
    },
  },
  'near-end': {
    label: '48 stall near the end of a download',
    masterMs: 5,
    press: (clients) => clients('hold', { count: 48, size: 24 * MIB, read: 16 * MIB, atOnce: 4 }),
  },
  midway: {
    label: '12 stall at full speed, masters 30 ms away',
    masterMs: 30,
    press: (clients) => clients('hold', { count: 12, read: 32 * MIB }),
  },
};

const definition = {
  name: 'memory',
  description:
    'Peak memory in a 128 MiB limit under crowds of slow clients, beside HAProxy. Needs root and cc.',
  options: [
    listOption('--cases', 'what clients do', Object.keys({ ...CROWDS, ...STALLS })),
    listOption('--subjects', 'what to measure', ['splice', 'haproxy']),
    numberOption('--seconds', 'how long a crowd reads; stalls are watched for half as long', 10),
    numberOption('--pace', "multiplies the steady readers' rates", 1, { fraction: true }),
    quickOption({ subjects: ['splice'], seconds: 4 }),
  ],
};

async function watchCrowd(site, name, { begin, watches = 0, upgrades = 0 }, { seconds, pace }) {
  const [watching, clients] = [site.clientsOn(), site.clientsOn()];
  await watching('watch', { count: watches });
  await begin(clients, pace);
  const began = performance.now();
  async function upgrade() {
    for (let i = 0; i < upgrades && name === 'splice'; i++) await site.upgrade();
  }
  await Promise.all([sleep(seconds * 1000), upgrade()]);
  const { bytes, leastBytes, cut, ...rest } = await clients('tally');
  const taken = (performance.now() - began) / 1000;
  // A client learns of a reset only after what its own socket holds, so apilb's count is asked too.
  const reset = Math.max(cut + (await watching('tally')).cut, await site.shed());
  return { ...rest, reset, rate: bytes / taken, leastRate: leastBytes / taken };
}

async function watchStall(site, { press }, { seconds }) {
  const clients = site.clientsOn();
  async function listMs() {
    const taken = [];
    while (taken.length < LISTS) taken.push(await clients('transfer', { size: 10 * MIB }));
    return median(taken);
  }
  await clients('startBystanders', BYSTANDERS);
  const calmListMs = await listMs();
  await press(clients, site);
  const [pressedListMs] = await Promise.all([listMs(), sleep(seconds * 500)]);
  return { calmListMs, pressedListMs, cut: await clients('bystandersCut'), reset: await site.shed() };
}

const mib = (bytes) => figure(bytes / MIB);
const withPeer = (own, peer) => (peer === undefined ? own : `${own} (${peer})`);

function crowdCells(own, peer) {
  const ratio = (key) =>
    peer ? boldIf(own[key] / peer[key] < LEAST_RATIO, times(own[key] / peer[key])) : undefined;
  const waitS = ({ longestWaitMs }) => figure(longestWaitMs / 1000);
  return [
    boldIf(own.reset > 0, own.reset),
    withPeer(figure(own.rate / MB), ratio('rate')),
    withPeer(figure(own.leastRate / MB), ratio('leastRate')),
    withPeer(waitS(own), peer && waitS(peer)),
    '–',
  ];
}

function stallCells({ reset, cut, calmListMs, pressedListMs }) {
  return [
    cut > 0 ? `**${reset}, and ${cut} bystanders**` : reset,
    '–',
    '–',
    '–',
    times(pressedListMs / calmListMs),
  ];
}

const faultOf = (result) => result?.error ?? (result?.corrupt > 0 ? 'wrong bytes' : undefined);

function row(id, own, peer) {
  const fault = faultOf(own) ?? faultOf(peer);
  const peak = withPeer(boldIf(own.total > TARGET, mib(own.total)), peer && mib(peer.total));
  if (fault) return [peak, `**${fault}**`, '–', '–', '–', '–'];
  return [peak, ...(id in CROWDS ? crowdCells(own, peer) : stallCells(own))];
}

/** Median rates, and the worst of everything else. */
function combine(rounds) {
  if (rounds.length === 1) return rounds[0];
  const all = (key) => rounds.map((round) => round[key]);
  return {
    ...rounds.reduce((worst, each) => (each.total > worst.total ? each : worst)),
    error: all('error').find(Boolean),
    corrupt: sum(all('corrupt')),
    reset: sum(all('reset')),
    rate: median(all('rate')),
    leastRate: median(all('leastRate')),
    longestWaitMs: Math.max(...all('longestWaitMs')),
  };
}

await benchmark(definition, async (options) => {
  const { names, notes } = installed(options.subjects);
  const local = localPlace();
  const [results, samples, rows] = [[], [], []];
  async function measure(id, each, name) {
    const site = await startSite(local, name, id in CROWDS ? CROWD : FLOWS, each.masterMs ?? 0);
    const work = id in CROWDS ? watchCrowd(site, name, each, options) : watchStall(site, each, options);
    const { log, ...result } = await site.peakDuring(work);
    samples.push({ id, name, log });
    const parts = ['resident', 'kernel', 'sockets', 'pipes'].map((part) => `${part} ${mib(result[part])}`);
    progress(`${id}, ${name}: ${row(id, result).join(' | ')} (${parts.join(', ')})`);
    return { id, name, ...result };
  }
  for (const id of options.cases) {
    const each = CROWDS[id] ?? STALLS[id];
    const subjects = (id in CROWDS ? names : names.slice(0, 1)).map((name) => ({ name, rounds: [] }));
    for (let i = 0; i < (each.rounds ?? 1); i++)
      for (const { name, rounds } of subjects) rounds.push(await measure(id, each, name));
    const measured = subjects.map(({ rounds }) => combine(rounds));
    results.push(...measured);
    rows.push([each.label, ...row(id, ...measured)]);
  }
  const head = [
    'Clients',
    'Peak, MiB',
    'Reset',
    'All, MB/s',
    'The slowest, MB/s',
    'Longest wait, s',
    "A new list's time",
  ];
  return { results, table: { head, rows }, notes, samples, failed: results.some(faultOf) };
});
