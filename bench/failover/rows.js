// The faults. Each row's `run` gives records by subject, which its `checks` judge.
import { setTimeout as sleep } from 'node:timers/promises';
import { loadOn } from '../lib/remote.js';
import * as check from './checks.js';
import { overload } from './overload.js';
import { startSchedulers } from './schedulers.js';
import { addressOf, trial } from './trial.js';

export const SHUTDOWN_DELAY_MS = 10_000;
const OUTAGE_MS = 10_000;
const AT_ONCE_MS = 500;
const PAUSES = 6;
const PAUSE_MS = 1500;
const BETWEEN_PAUSES_MS = 2000;
const PAST_DRAIN_MS = 65_000;
const PAST_LEASE_MS = 25_000;
const RECOVERY_GAP_MS = 10_000;

const victimOf = ({ cluster }) => cluster.masters[0];

const SILENT_CHECKS = [
  check.noneFail,
  check.noneSlowerThan(1500),
  check.endBetween(0, 3200),
  check.othersUntouched,
];

function freeze(lab, before) {
  return trial(lab, {
    before,
    async fault() {
      victimOf(lab).signal('SIGSTOP');
      await sleep(OUTAGE_MS);
    },
    repair: () => victimOf(lab).signal('SIGCONT'),
  });
}

function killed(lab) {
  return trial(lab, {
    fault: () => Promise.all([victimOf(lab).stop(), sleep(OUTAGE_MS)]),
    repair: () => victimOf(lab).start(),
  });
}

function dropped(lab) {
  return trial(lab, {
    async fault({ began }) {
      await victimOf(lab).dropPackets();
      began();
      await sleep(OUTAGE_MS);
    },
    repair: () => victimOf(lab).heal(),
  });
}

function paused(lab) {
  return trial(lab, {
    async fault() {
      for (let i = 0; i < PAUSES; i++) {
        victimOf(lab).signal('SIGSTOP');
        await sleep(PAUSE_MS);
        victimOf(lab).signal('SIGCONT');
        await sleep(BETWEEN_PAUSES_MS);
      }
    },
  });
}

function brokenReadyz(behaviour) {
  return {
    label: `/readyz ${behaviour} while it serves on`,
    checks: [
      check.noneFail,
      check.avoidedWithin(2200),
      check.endBetween(30_000, 60_000),
      check.othersUntouched,
    ],
    async run(lab) {
      const [victim, ...others] = lab.cluster.masters;
      const shim = loadOn(victim, new URL('shim.js', import.meta.url));
      const port = await shim('listen', { ip: victim.ip, port: victim.port, pki: lab.cluster.pki });
      return trial(lab, {
        backends: [{ ip: victim.ip, port }, ...others].map(addressOf),
        fault: () => Promise.all([shim('setReadyz', behaviour), sleep(PAST_DRAIN_MS)]),
      });
    },
  };
}

async function loneEtcd(lab) {
  const schedulers = await startSchedulers(lab);
  const kept = {};
  const seen = await trial(lab, {
    async fault({ began }) {
      await victimOf(lab).dropEtcd();
      began();
      await sleep(PAST_LEASE_MS);
    },
    async repair() {
      const since = Date.now() - PAST_LEASE_MS / 2;
      for (const name of lab.names) kept[name] = await schedulers.keptLease(name, since);
      await schedulers.stop();
      await victimOf(lab).heal();
    },
  });
  for (const name of lab.names) seen[name].scheduler = kept[name];
  return seen;
}

function shutdown(lab) {
  const victim = victimOf(lab);
  return trial(lab, {
    async fault({ began }) {
      // These outlast the announcement, and finish after the apiserver has stopped accepting.
      await lab.clients('startSlowWrites', victim.ip, SHUTDOWN_DELAY_MS + 2000);
      began();
      victim.signal('SIGTERM');
      await sleep(SHUTDOWN_DELAY_MS + 5000);
    },
    repair: () => victim.stop().then(() => victim.start()),
  });
}

function allEtcd(lab) {
  const { masters } = lab.cluster;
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

async function unauthorised(lab) {
  await Promise.all(lab.cluster.masters.map((m) => m.stop().then(() => m.start(['--anonymous-auth=false']))));
  return freeze(lab);
}

export const ROWS = {
  killed: {
    label: 'Killed',
    run: killed,
    checks: [check.noneFail, check.endBetween(0, AT_ONCE_MS), check.othersUntouched],
  },
  frozen: { label: 'Frozen', run: freeze, checks: SILENT_CHECKS },
  dropped: { label: 'All packets dropped', run: dropped, checks: SILENT_CHECKS },
  reloaded: {
    label: 'Frozen after a reload',
    run: (lab) => freeze(lab, (balancers) => Promise.all(balancers.map((balancer) => balancer.reload()))),
    checks: SILENT_CHECKS,
  },
  paused: {
    label: `Paused for 1.5 s, ${PAUSES} times`,
    run: paused,
    checks: [check.noneFail, check.allUntouched],
  },
  'readyz-hangs': brokenReadyz('hangs'),
  'readyz-fails': brokenReadyz('fails'),
  'lone-etcd': {
    label: 'It alone loses etcd',
    run: loneEtcd,
    checks: [check.avoidedWithin(2200), check.endBetween(0, 8000), check.keepsLease, check.othersUntouched],
  },
  shutdown: {
    label: 'Announces shutdown',
    run: shutdown,
    checks: [check.noneFail, check.avoidedWithin(1200), check.writesFinish, check.othersUntouched],
  },
  'all-etcd': {
    label: 'All lose etcd, and recover 10 s apart',
    run: allEtcd,
    checks: [check.noMoreFailuresThanDirect, check.noneUnanswered, check.allUntouched],
  },
  overload,
  // Last, because it leaves the apiservers with other flags.
  'probes-401': {
    label: 'All answer probes with 401, and one freezes',
    run: unauthorised,
    checks: [check.noneFail, check.warnsOnceOfCredentials, check.endBetween(0, 3200), check.othersUntouched],
  },
};
