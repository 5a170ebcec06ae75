// Subjects would take the apiservers' CPU from one another, so they go one after the other.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { startCluster } from '../test/e2e/lab/cluster.js';
import { addressOf, loopback, startBalancers } from './failover/trial.js';
import { cpuQuota } from './lib/cgroup.js';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { boldIf, figure } from './lib/format.js';
import { labPlace } from './lib/place.js';
import { loadOn } from './lib/remote.js';
import { shuffled, sum } from './lib/stats.js';
import { installed, isApilb, labelOf } from './lib/subjects.js';

const BALANCERS = 30;
const CLIENTS = 600;
const CONNECTIONS_LIMIT = 1.2;
// Long enough for every master to count as a witness again, which is when apilb can do the most harm.
// The peers wait as long, so that every storm meets masters that have rested alike.
const CALM_MS = 11_000;

const definition = {
  name: 'storm',
  description: `${CLIENTS} clients at once, through ${BALANCERS} balancers, to three starved apiservers. Needs root.`,
  options: [
    listOption(
      '--subjects',
      'balancers',
      ['haproxy', 'splice', 'stream', 'haproxy-tuned'],
      ['haproxy', 'splice', 'haproxy-tuned'],
    ),
    numberOption('--storms', 'storms a subject', 6),
    numberOption('--cores', "the apiservers' CPU quota in all, during a storm", 0.2, { fraction: true }),
  ],
};

/** Connections that the master's kernel has accepted, whether or not the apiserver got round to them. */
function accepted({ pid }) {
  const [names, values] = readFileSync(`/proc/${pid}/net/snmp`, 'utf8').match(/^Tcp:.*/gm);
  return Number(values.split(' ')[names.split(' ').indexOf('PassiveOpens')]);
}

async function storm({ masters, clients, limit, cores }, balancers) {
  const { name } = balancers[0];
  const addresses = balancers.map(loopback);
  const ips = masters.map(({ ip }) => ip);
  const calm = sleep(CALM_MS);
  for (const address of addresses) await clients('openWatches', { name, addresses: [address] }, ips, 1);
  await calm;
  const before = sum(masters.map(accepted));
  limit(cores);
  const requests = await clients('storm', addresses, CLIENTS).finally(() => limit());
  const connections = sum(masters.map(accepted)) - before;
  const { watches } = await clients('finish');
  return {
    failures: requests.filter(({ ok }) => !ok),
    slowestMs: Math.max(...requests.map(({ ms }) => ms)),
    connections,
    watches: watches.length,
    cut: watches.filter(({ closedAt }) => closedAt).length,
  };
}

const lost = (storms) => storms.map(({ failures }) => failures.length);

const HEAD = [
  'Subject',
  `Clients lost of ${CLIENTS}, by storm`,
  'Slowest',
  'Backend connections a client',
  'Watches cut',
];

function row(name, storms, reference) {
  const total = (key) => sum(storms.map((each) => each[key]));
  const each = total('connections') / storms.length / CLIENTS;
  const mark = (missed, text) => boldIf(isApilb(name) && missed, text);
  return [
    labelOf(name),
    mark(reference && sum(lost(storms)) > sum(lost(reference)), lost(storms).join(', ')),
    figure(Math.max(...storms.map(({ slowestMs }) => slowestMs)) / 1000, ' s'),
    mark(each > CONNECTIONS_LIMIT, each.toFixed(2)),
    mark(total('cut') > 0, `${total('cut')} of ${total('watches')}`),
  ];
}

await benchmark(definition, async (options, save) => {
  const { names, notes } = installed(options.subjects);
  progress('Starting three apiservers');
  const cluster = await startCluster({ keyType: 'ecdsa' });
  const backends = cluster.masters.map(addressOf);
  const clients = loadOn(cluster.node, new URL('failover/clients.js', import.meta.url));
  await clients('prepare', cluster.pki.token, backends[0]);
  const lab = { masters: cluster.masters, clients, limit: cpuQuota(cluster), cores: options.cores };

  async function stormThrough(name) {
    const balancers = await startBalancers(labPlace(cluster), Array(BALANCERS).fill(name), { backends });
    const result = await storm(lab, balancers);
    const logs = isApilb(name) ? balancers.map((balancer) => balancer.readLog()) : undefined;
    await Promise.all(balancers.map((balancer) => balancer.stop()));
    const { failures, connections, cut, slowestMs } = result;
    progress(
      `${name}: ${failures.length} lost, ${cut} cut, ${connections} connections, slowest ${slowestMs} ms`,
    );
    return { ...result, logs };
  }
  // The apiservers are slower in their first storm, whoever sends it.
  await stormThrough(names[0]);
  const results = Object.fromEntries(names.map((name) => [name, []]));
  const report = () => ({
    results,
    table: { head: HEAD, rows: names.map((name) => row(name, results[name], results.haproxy)) },
    notes,
  });
  for (let i = 0; i < options.storms; i++) {
    for (const name of shuffled(names)) {
      results[name].push(await stormThrough(name));
      save(report());
    }
  }
  await cluster.close();
  return report();
});
