// Rows in which a master's open connections stop working, and nothing tells their clients so.
import { setTimeout as sleep } from 'node:timers/promises';
import { isApilb } from '../lib/subjects.js';
import * as check from './checks.js';
import { addressOf, dropPackets, freeze, misbehave, shimBefore, trial } from './trial.js';

const FREED_MS = 15_000;
const STOPPING_MS = 20_000;
const TUNNELS_MS = 5000;
const SELDOM = { interval: '10s', freedMs: 4000 };
const PAST_MS = 3000;

/** The flows that are open lose every packet, as when the address has moved behind a firewall. New ones work. */
function moved(lab) {
  const [victim] = lab.masters;
  return trial(lab, {
    async fault({ began }) {
      const open = await victim.run('ss', ['-Htn', `sport = :${victim.port} and dst ${lab.cluster.node.ip}`]);
      const ports = `{ ${Array.from(open.matchAll(/:(\d+)\s*$/gm), ([, port]) => port).join()} }`;
      await victim.dropPackets({ arriving: `tcp sport ${ports}`, leaving: `tcp dport ${ports}` });
      began();
      await lab.clients('startSlowWrites', victim.ip, 0);
      await sleep(FREED_MS + PAST_MS);
    },
    repair: () => victim.heal(),
  });
}

function stopping(lab) {
  const before = (_, targets) =>
    Promise.all(targets.map((target) => lab.clients('startWriters', target, lab.masters[0].ip, 2)));
  return misbehave(lab, 'stopping', { ms: STOPPING_MS + PAST_MS, initially: 'answering', before });
}

/** The clients use a second port of the masters. HAProxy serves only that one. */
async function tunnels(lab) {
  const through = await Promise.all(lab.masters.map((master) => shimBefore(lab, master)));
  const setups = {};
  for (const name of lab.names.filter(isApilb)) {
    const [port, apiPort] = [await lab.place.freePort(), await lab.place.freePort()];
    const services = { tunnels: { listen: `127.0.0.1:${port}`, backends: through.map(addressOf) } };
    const settings = { listen: `127.0.0.1:${apiPort}`, services };
    setups[name] = { port, backends: lab.masters.map(addressOf), settings };
  }
  return dropPackets(lab, undefined, { through, setup: (name) => setups[name] });
}

/** With no new connection to meet the freeze, only a request on an open one can prompt a probe. */
function seldomProbed(lab) {
  const [master] = lab.masters;
  const victim = {
    signal(name) {
      master.signal(name);
      if (name === 'SIGSTOP') void lab.clients('startSlowWrites', master.ip, 0);
    },
  };
  const setup = () => ({ settings: { healthCheck: { interval: SELDOM.interval } } });
  return freeze(lab, { victim, setup, quiet: true });
}

export const OPEN_CONNECTIONS = {
  moved: {
    label: 'Its address moves, and open flows vanish',
    run: moved,
    checks: [check.noneFail, check.freedWithin(FREED_MS), check.othersUntouched],
  },
  stuck: {
    label: 'Sticks in shutdown',
    run: (lab) => misbehave(lab, 'sticks', { ms: FREED_MS + PAST_MS }),
    checks: [check.noneFail, check.freedWithin(FREED_MS), check.othersUntouched],
  },
  stopping: {
    label: 'Announces shutdown, and answers 503',
    run: stopping,
    checks: [
      check.failureCount,
      check.avoidedWithin(1200),
      check.freedWithin(STOPPING_MS),
      check.othersUntouched,
    ],
  },
  tunnels: {
    label: "Goes dark with another service's connections",
    run: tunnels,
    checks: [check.noneFail, check.freedWithin(TUNNELS_MS), check.othersUntouched],
  },
  seldom: {
    label: `Frozen, with \`interval: ${SELDOM.interval}\` and no new clients`,
    run: seldomProbed,
    checks: [check.freedWithin(SELDOM.freedMs), check.othersUntouched],
  },
};
