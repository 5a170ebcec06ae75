import { setTimeout as sleep } from 'node:timers/promises';
import { isApilb, startSubject } from '../lib/subjects.js';

const REQUESTS_PER_SECOND = 20;
const WATCHES_PER_MASTER = 2;
const FIRST_PROBES_MS = 1500;
const LEAD_IN_MS = 5000;

export const addressOf = ({ ip, port }) => `${ip}:${port}`;
export const loopback = ({ port }) => `127.0.0.1:${port}`;

export async function startBalancers(place, names, setup) {
  const balancers = [];
  for (const name of names) balancers.push(await startSubject(name, place, setup));
  await sleep(FIRST_PROBES_MS);
  return balancers;
}

/**
 * Puts new balancers side by side under one fault, each with its own clients, and returns what they saw,
 * by subject. The fault is to the first master. `fault` lasts as long as the observation, and may call
 * `began()` to say when it took hold; `repair` follows the last request.
 */
export async function trial({ cluster, place, clients, names }, { backends, direct, before, fault, repair }) {
  backends ??= cluster.masters.map(addressOf);
  const balancers = await startBalancers(place, names, { backends });
  const targets = balancers.map((balancer) => ({ name: balancer.name, addresses: [loopback(balancer)] }));
  if (direct) targets.push({ name: 'direct', addresses: backends });
  const masters = cluster.masters.map(({ ip }) => ip);
  for (const target of targets) await clients('openWatches', target, masters, WATCHES_PER_MASTER);
  await before?.(balancers);
  await clients('startRequests', targets, REQUESTS_PER_SECOND);
  await sleep(LEAD_IN_MS);

  let faultAt = Date.now();
  await fault({ began: () => (faultAt = Date.now()) });
  const faultMs = Date.now() - faultAt;
  const records = await clients('finish');
  await Promise.all(balancers.map((balancer) => balancer.stop()));
  await repair?.();
  await Promise.all(cluster.masters.map((master) => master.ready()));

  const relative = ({ startedAt, closedAt, ...record }) => ({
    ...record,
    victim: record.master === masters[0],
    startedAt: startedAt && startedAt - faultAt,
    closedAt: closedAt && closedAt - faultAt,
  });
  const seenBy = ({ name }, i) => {
    const own = (list) => list.filter((record) => record.name === name).map(relative);
    const log = isApilb(name) ? balancers[i].readLog() : undefined;
    const { watches, writes, lagMs } = records;
    // One that began earlier was an open connection, which no balancer can move.
    const requests = records.requests.filter(({ startedAt }) => startedAt >= faultAt);
    return [
      name,
      { requests: own(requests), watches: own(watches), writes: own(writes), faultMs, lagMs, log },
    ];
  };
  return Object.fromEntries(targets.map(seenBy));
}
