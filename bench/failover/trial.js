import { setTimeout as sleep } from 'node:timers/promises';
import { loadOn } from '../lib/remote.js';
import { isApilb, startSubject } from '../lib/subjects.js';

export const OUTAGE_MS = 10_000;
export const SHIM = new URL('shim.js', import.meta.url);
export const REQUESTS_PER_SECOND = 20;
const WATCHES_PER_MASTER = 2;
/** A master that is 600 ms away takes three round trips to pass its first probe. */
const FIRST_PROBES_MS = 2500;
const LEAD_IN_MS = 3000;

export const addressOf = ({ ip, port }) => `${ip}:${port}`;
export const loopback = ({ port }) => `127.0.0.1:${port}`;

/** `setup` may be a function of the subject's name. */
export async function startBalancers(place, names, setup) {
  const balancers = [];
  for (const name of names)
    balancers.push(await startSubject(name, place, typeof setup === 'function' ? setup(name) : setup));
  await sleep(FIRST_PROBES_MS);
  return balancers;
}

/** Starts a shim on `master`. It has the `ip` and `port` to give the balancers instead. */
export async function shimBefore({ cluster }, master, behaviour = 'ok', pair = cluster.pki.server) {
  const call = loadOn(master, SHIM);
  const { ip } = master;
  const port = await call('listen', { ip, port: master.port }, pair);
  const pid = await call('pid');
  await call('behave', behaviour);
  return { ip, port, behave: (value) => call('behave', value), signal: (name) => process.kill(pid, name) };
}

/**
 * Puts new balancers side by side under one fault, each with its own clients, and returns what they saw,
 * by subject. The fault is to the first master. `fault` lasts as long as the observation, and may call
 * `began()` to say when it took hold; `repair` follows the last request. The balancers dial `through`, and
 * `setup(name)` adds to their configs. In a `quiet` trial there are no new requests.
 */
export async function trial(
  lab,
  {
    through = lab.masters,
    watched = lab.masters,
    leadInMs = LEAD_IN_MS,
    quiet,
    setup,
    direct,
    before,
    fault,
    repair,
  },
) {
  const { masters, place, clients, names } = lab;
  const backends = through.map(addressOf);
  const balancers = await startBalancers(place, names, (name) => ({ backends, ...setup?.(name) }));
  const targets = balancers.map(({ name, adminPort, ...balancer }) => ({
    name,
    addresses: [loopback(balancer)],
    adminPort: isApilb(name) ? adminPort : undefined,
  }));
  if (direct) targets.push({ name: 'direct', addresses: backends });
  const watchedIps = watched.map(({ ip }) => ip);
  await Promise.all(targets.map((target) => clients('openWatches', target, watchedIps, WATCHES_PER_MASTER)));
  await before?.(balancers, targets);
  let faultAt = Date.now();
  if (!quiet) await clients('startRequests', targets, REQUESTS_PER_SECOND);
  await sleep(leadInMs);
  if (leadInMs > 0) faultAt = Date.now();

  await fault({ began: () => (faultAt = Date.now()) });
  const faultMs = Date.now() - faultAt;
  const { lagMs, ...records } = await clients('finish');
  await Promise.all(balancers.map((balancer) => balancer.stop()));
  await repair?.();
  await Promise.all(masters.map((master) => master.ready()));

  const relative = ({ startedAt, closedAt, ...record }) => ({
    ...record,
    victim: record.master === masters[0].ip,
    startedAt: startedAt && startedAt - faultAt,
    closedAt: closedAt && closedAt - faultAt,
  });
  const seenBy = ({ name }, i) => {
    const own = (list) => list.filter((record) => record.name === name).map(relative);
    const seen = {
      // One that began earlier was an open connection, which no balancer can move.
      requests: own(records.requests).filter(({ startedAt }) => startedAt >= 0),
      watches: own(records.watches),
      writes: own(records.writes),
      ...(isApilb(name) && { statuses: own(records.statuses), log: balancers[i].readLog() }),
    };
    return [name, { ...seen, faultAt, faultMs, lagMs }];
  };
  return Object.fromEntries(targets.map(seenBy));
}

/** A trial in which a shim before the first master takes up `behaviour` for `ms`. */
export async function misbehave(lab, behaviour, { ms = OUTAGE_MS, initially, ...options } = {}) {
  const shim = await shimBefore(lab, lab.masters[0], initially);
  return trial(lab, {
    ...options,
    through: lab.masters.with(0, shim),
    fault: () => Promise.all([shim.behave(behaviour), sleep(ms)]),
  });
}

/** A trial in which `victim` is stopped for `ms`. */
export function freeze(lab, { victim = lab.masters[0], ms = OUTAGE_MS, ...options } = {}) {
  return trial(lab, {
    ...options,
    async fault() {
      victim.signal('SIGSTOP');
      await sleep(ms);
    },
    repair: () => victim.signal('SIGCONT'),
  });
}

/** A trial in which the first master drops all packets, or those that `match` as in `Host.dropPackets`. */
export function dropPackets(lab, match, options) {
  const [victim] = lab.masters;
  return trial(lab, {
    ...options,
    async fault({ began }) {
      await victim.dropPackets(match);
      began();
      await sleep(OUTAGE_MS);
    },
    repair: () => victim.heal(),
  });
}
