// Rows in which probes mislead: a master fails them yet serves, or freezes while the others look unwell.
import { join } from 'node:path';
import { existingHost } from '../lib/network.js';
import { localPlace } from '../lib/place.js';
import { loadOn } from '../lib/remote.js';
import * as check from './checks.js';
import { addressOf, freeze, misbehave, SHIM, shimBefore } from './trial.js';

const PAST_DRAIN_MS = 65_000;
const FREED_MS = 15_000;
const LONG_FREEZE = { ms: FREED_MS + 1000 };
const FAR_MS = 600;
const CHECKS = [check.noneFail, check.noneSlowerThan(), check.freedWithin(FREED_MS)];

function brokenReadyz(behaviour) {
  return {
    label: `/readyz ${behaviour} while it serves on`,
    long: true,
    checks: [
      check.noneFail,
      check.avoidedWithin(2200),
      check.freedBetween(30_000, 62_000),
      check.othersUntouched,
    ],
    run: (lab) => misbehave(lab, behaviour, { ms: PAST_DRAIN_MS }),
  };
}

const shimsBefore = (lab, masters, behaviour) =>
  Promise.all(masters.map((master) => shimBefore(lab, master, behaviour)));

async function othersSlow(lab) {
  const [victim, ...others] = lab.masters;
  return freeze(lab, { ...LONG_FREEZE, through: [victim, ...(await shimsBefore(lab, others, 'slow'))] });
}

async function othersUnready(lab) {
  const [victim, ...others] = lab.masters;
  const shims = await shimsBefore(lab, others);
  const before = () => Promise.all(shims.map((shim) => shim.behave('fails')));
  return freeze(lab, { ...LONG_FREEZE, through: [victim, ...shims], before });
}

/** The balancers dial across a delayed link. From its far end, a Unix socket leads back to each master. */
async function othersFar(lab) {
  const [victim, ...others] = lab.masters;
  const node = existingHost(localPlace(), lab.cluster.node);
  const far = await node.link('far', FAR_MS);
  const [farEnd, nearEnd] = [far, node].map((host) => loadOn(host, SHIM));
  const through = [victim];
  for (const [i, { name, ip, port }] of others.entries()) {
    const socket = { path: join(lab.cluster.dir, `${name}.sock`) };
    await nearEnd('forward', socket, { host: ip, port });
    await farEnd('forward', { host: far.ip, port: port + i }, socket);
    through.push({ ip: far.ip, port: port + i });
  }
  return freeze(lab, { ...LONG_FREEZE, through }).finally(() => node.close());
}

function othersDrained(lab) {
  const [victim, ...others] = lab.masters;
  return freeze(lab, {
    ...LONG_FREEZE,
    watched: [victim],
    setup: () => ({ drained: others.map(addressOf) }),
  });
}

async function unauthorised(lab) {
  const through = await shimsBefore(lab, lab.masters, '401');
  return freeze(lab, { through, victim: through[0] });
}

export const PROBES = {
  'readyz-hangs': brokenReadyz('hangs'),
  'readyz-fails': brokenReadyz('fails'),
  'others-slow': {
    label: 'Frozen; others take 0.8 s a probe',
    run: othersSlow,
    checks: [...CHECKS, check.othersUntouched],
  },
  'others-unready': {
    label: 'Frozen; others fail a check',
    run: othersUnready,
    checks: [...CHECKS, check.othersUntouched],
  },
  'others-far': {
    label: `Frozen; others ${FAR_MS} ms away`,
    run: othersFar,
    checks: [...CHECKS, check.othersUntouched],
  },
  'others-drained': { label: 'Frozen; others drained', run: othersDrained, checks: CHECKS },
  'probes-401': {
    label: 'Frozen; all answer probes with 401',
    run: unauthorised,
    checks: [check.noneFail, check.warnsOnceOfCredentials, check.freedWithin(3200), check.othersUntouched],
  },
};
