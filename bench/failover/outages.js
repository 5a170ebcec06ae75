// Rows in which a master stops serving, or loses etcd.
import { appendFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { isApilb } from '../lib/subjects.js';
import * as check from './checks.js';
import { startSchedulers } from './schedulers.js';
import { dropPackets, freeze, OUTAGE_MS, trial } from './trial.js';

/** One for each of the shutdown rows, so that neither must first restart its apiserver. */
export const SHUTDOWN_DELAYS_MS = { m1: 10_000, m2: 70_000 };
const PAUSES = 6;
const PAUSE_MS = 1500;
const BETWEEN_PAUSES_MS = 2000;
const PAST_LEASE_MS = 25_000;
const RECOVERY_GAP_MS = 10_000;
const WRITERS = 8;
const SILENT_CHECKS = [
  check.noneFail,
  check.noneSlowerThan(1500),
  check.freedWithin(3200),
  check.othersUntouched,
];

function killed(lab) {
  const [victim] = lab.masters;
  return trial(lab, {
    fault: () => Promise.all([victim.stop(), sleep(OUTAGE_MS)]),
    repair: () => lab.start(victim),
  });
}

function paused(lab) {
  const [victim] = lab.masters;
  return trial(lab, {
    async fault() {
      for (let i = 0; i < PAUSES; i++) {
        victim.signal('SIGSTOP');
        await sleep(PAUSE_MS);
        victim.signal('SIGCONT');
        await sleep(BETWEEN_PAUSES_MS);
      }
    },
  });
}

/** HAProxy is given the three addresses, as its `server-template` would make of the name. */
function oneName(lab) {
  appendFileSync(lab.cluster.node.hostsFile, lab.masters.map(({ ip }) => `${ip} all.infra.local\n`).join(''));
  return freeze(lab, {
    setup: (name) => isApilb(name) && { backends: [`all.infra.local:${lab.masters[0].port}`] },
  });
}

async function loneEtcd(lab) {
  const [victim] = lab.masters;
  const schedulers = await startSchedulers(lab);
  const kept = {};
  const seen = await trial(lab, {
    async fault({ began }) {
      await victim.dropEtcd();
      began();
      await sleep(PAST_LEASE_MS);
    },
    async repair() {
      const since = Date.now() - PAST_LEASE_MS / 2;
      for (const name of lab.names) kept[name] = await schedulers.keptLease(name, since);
      await schedulers.stop();
      await victim.heal();
    },
  });
  for (const name of lab.names) seen[name].scheduler = kept[name];
  return seen;
}

function allEtcd(lab) {
  const { masters } = lab;
  return trial(lab, {
    direct: true,
    async fault() {
      await Promise.all(masters.map((master) => master.dropEtcd()));
      for (const master of masters) {
        await sleep(RECOVERY_GAP_MS);
        await master.heal();
      }
      await Promise.all(masters.map((master) => master.ready()));
      await sleep(RECOVERY_GAP_MS);
    },
  });
}

function shutDown(lab, { before, atSignal }) {
  const [victim] = lab.masters;
  return trial(lab, {
    before,
    async fault({ began }) {
      await atSignal?.();
      began();
      victim.signal('SIGTERM');
      await sleep(SHUTDOWN_DELAYS_MS[victim.name] + 5000);
    },
    repair: () => victim.stop().then(() => lab.start(victim)),
  });
}

/** The writes outlast the announcement, and finish after the apiserver has stopped accepting. */
const shortShutdown = (lab) =>
  shutDown(lab, {
    atSignal: () => lab.clients('startSlowWrites', lab.masters[0].ip, SHUTDOWN_DELAYS_MS.m1 + 2000),
  });

function longShutdown(lab) {
  const [m1, m2, m3] = lab.masters;
  const before = (_, targets) =>
    Promise.all(targets.map((target) => lab.clients('startWriters', target, m2.ip, WRITERS)));
  return shutDown({ ...lab, masters: [m2, m1, m3] }, { before });
}

export const OUTAGES = {
  killed: {
    label: 'Killed',
    run: killed,
    checks: [check.noneFail, check.freedWithin(500), check.othersUntouched],
  },
  frozen: { label: 'Frozen', run: freeze, checks: SILENT_CHECKS },
  dropped: { label: 'Cut off the network', run: dropPackets, checks: SILENT_CHECKS },
  reloaded: {
    label: 'Frozen after a reload',
    run: (lab) =>
      freeze(lab, { before: (balancers) => Promise.all(balancers.map((balancer) => balancer.reload())) }),
    checks: SILENT_CHECKS,
  },
  'one-name': {
    label: 'Frozen; one name has all three addresses',
    run: oneName,
    checks: [...SILENT_CHECKS, check.healthByAddress],
  },
  paused: {
    label: `Paused for 1.5 s, ${PAUSES} times`,
    run: paused,
    checks: [check.noneFail, check.allUntouched],
  },
  shutdown: {
    label: 'Shuts down over 10 s',
    run: shortShutdown,
    checks: [check.noneFail, check.avoidedWithin(1200), check.writesFinish, check.othersUntouched],
  },
  'long-shutdown': {
    label: 'Shuts down over 70 s, with writers',
    long: true,
    run: longShutdown,
    checks: [check.noneFail, check.writesFinish, check.freedWithin(20_000), check.othersUntouched],
  },
  'lone-etcd': {
    label: 'Loses etcd',
    long: true,
    run: loneEtcd,
    checks: [
      check.failureCount,
      check.avoidedWithin(5000),
      check.freedWithin(9000),
      check.keepsLease,
      check.othersUntouched,
    ],
  },
  'all-etcd': {
    label: 'All lose etcd, and recover 10 s apart',
    long: true,
    run: allEtcd,
    checks: [check.noMoreFailuresThanDirect, check.noneUnanswered, check.allUntouched],
  },
};
