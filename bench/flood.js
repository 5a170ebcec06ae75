import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, listOption, numberOption } from './lib/cli.js';
import { boldIf, figure } from './lib/format.js';
import { startNode } from './lib/network.js';
import { labPlace, localPlace, reserveProxyCpu } from './lib/place.js';
import { loadOn } from './lib/remote.js';
import { interleave } from './lib/rounds.js';
import { median, quantile, sum } from './lib/stats.js';
import { installed, labelOf, startSubject } from './lib/subjects.js';

const ALLOWED = '10.96.0.0/24';
// An address of the node's own namespace, so that the flood needs no link and yet isn't from loopback.
const OUTSIDER = '10.97.0.1';
const FLOOD_WIDTH = 64;
const OWN_PER_SECOND = 200;

const definition = {
  name: 'flood',
  description: "The node's own clients while `allow` refuses a flood of others. Needs root.",
  options: [
    listOption('--subjects', 'what to measure', ['splice', 'stream', 'haproxy'], ['splice', 'haproxy']),
    numberOption('--rounds', 'rounds', 7),
    numberOption('--seconds', 'length of the calm, and of the flood', 1),
  ],
};

/** Connects as fast as it is refused, and gives the refusals a second. It gets only the CPU that others leave. */
async function flood(node, port, seconds) {
  const wrk = ['wrk', '-t1', `-c${FLOOD_WIDTH}`, `-d${seconds}`, `http://${OUTSIDER}:${port}/`];
  const report = await node.run('chrt', ['--idle', '0', ...wrk]);
  const errors = /Socket errors:(.*)/.exec(report)?.[1].match(/\d+/g);
  if (!errors) throw new Error(`Nobody was refused:\n${report}`);
  return sum(errors.map(Number)) / seconds;
}

await benchmark(definition, async ({ seconds, ...options }) => {
  const { names, notes } = installed(options.subjects);
  const cpu = reserveProxyCpu();
  const local = localPlace();
  const node = await startNode(local);
  await node.run('ip', ['address', 'add', `${OUTSIDER}/32`, 'dev', 'lo']);
  const host = '127.0.0.1';
  const backends = [`${host}:${await loadOn(node, new URL('lib/flows.js', import.meta.url))('serve', host)}`];
  const clients = loadOn(node, new URL('lib/waits.js', import.meta.url));
  const setup = {
    host: '0.0.0.0',
    backends,
    allow: ALLOWED,
    settings: { healthCheck: { type: 'tcp' } },
    cpu,
  };
  const place = labPlace({ dir: local.dir, node });
  const subjects = await Promise.all(names.map((name) => startSubject(name, place, setup)));

  async function ownClientsDuring(port, work) {
    await clients('start', { host, port }, OWN_PER_SECOND);
    const refusals = await work();
    return { refusals, ...(await clients('finish')) };
  }
  const sample = async ({ port }) => ({
    valid: true,
    calm: await ownClientsDuring(port, () => sleep(seconds * 1000)),
    flood: await ownClientsDuring(port, () => flood(node, port, seconds)),
  });
  await interleave('Warming up', 1, subjects, sample);
  const rounds = await interleave('Flood', options.rounds, subjects, sample);

  const results = names.map((name) => {
    const all = (phase, key) => rounds.flatMap((round) => round[name][phase][key]);
    const waits = (phase) => [0.5, 0.99].map((q) => quantile(all(phase, 'newWaits'), q));
    const [refusals, failed] = [median(all('flood', 'refusals')), sum(all('flood', 'failed'))];
    return { name, refusals, calm: waits('calm'), flood: waits('flood'), failed };
  });
  const table = {
    head: ['Subject', 'Refused a second', 'Calm: p50, p99 ms', 'Flood: p50, p99 ms', 'Failed'],
    rows: results.map(({ name, refusals, failed, ...waits }) => [
      labelOf(name),
      figure(refusals),
      ...[waits.calm, waits.flood].map((pair) => pair.map((ms) => figure(ms)).join(', ')),
      boldIf(failed > 0, failed),
    ]),
  };
  return { results, table, notes };
});
