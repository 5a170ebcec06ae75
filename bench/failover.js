import { startCluster } from '../test/e2e/lab/cluster.js';
import { CERTIFICATES } from './failover/certificates.js';
import { NEW_CONNECTIONS } from './failover/new-connections.js';
import { OPEN_CONNECTIONS } from './failover/open-connections.js';
import { OUTAGES, SHUTDOWN_DELAYS_MS } from './failover/outages.js';
import { PROBES } from './failover/probes.js';
import { benchmark, listOption, numberOption, progress } from './lib/cli.js';
import { boldIf } from './lib/format.js';
import { labPlace } from './lib/place.js';
import { loadOn } from './lib/remote.js';
import { installed, isApilb, labelOf } from './lib/subjects.js';

/** A row's `run(lab)` gives records by subject, which its `checks` judge. One that is `long` takes over a minute. */
const ROWS = { ...OUTAGES, ...OPEN_CONNECTIONS, ...NEW_CONNECTIONS, ...CERTIFICATES, ...PROBES };
const MAX_CLIENT_LAG_MS = 250;

const definition = {
  name: 'failover',
  description: 'What clients see when real apiservers fail, through apilb and HAProxy. Needs root.',
  options: [
    listOption('--rows', 'faults', Object.keys(ROWS)),
    listOption(
      '--subjects',
      'balancers',
      ['splice', 'stream', 'haproxy', 'haproxy-tuned'],
      ['splice', 'haproxy', 'haproxy-tuned'],
    ),
    numberOption('--clusters', 'clusters that work through the rows side by side', 1),
  ],
};

async function startLab(names) {
  const cluster = await startCluster({ keyType: 'ecdsa', start: false });
  const { masters } = cluster;
  const start = (master) =>
    master.start([`--shutdown-delay-duration=${SHUTDOWN_DELAYS_MS[master.name] ?? 0}ms`]);
  await Promise.all(masters.map(start));
  const clients = loadOn(cluster.node, new URL('failover/clients.js', import.meta.url));
  await clients('prepare', cluster.pki.token, `${masters[2].ip}:${masters[2].port}`);
  return { cluster, masters, start, clients, names, place: labPlace(cluster) };
}

/** For each check, its verdict by subject. Targets are apilb's own, so only it can miss one. */
function judge(checks, seen, names) {
  const verdict = (check, name) => {
    const { met = true, ...outcome } = check(seen[name], seen);
    return [name, { ...outcome, missed: isApilb(name) && !met }];
  };
  return checks.map((check) => Object.fromEntries(names.map((name) => verdict(check, name))));
}

function detailRows(id, verdicts, names) {
  return verdicts.map((bySubject, i) => [
    i === 0 ? id : '',
    bySubject[names[0]].what,
    bySubject[names[0]].target ?? '',
    ...names.map((name) => boldIf(bySubject[name].missed, bySubject[name].text)),
  ]);
}

function summaryCell(verdicts, name) {
  const shown = verdicts.map((bySubject) => bySubject[name]).filter(({ brief, missed }) => brief ?? missed);
  return shown.map(({ brief, what, text, missed }) => boldIf(missed, brief ?? `${what}: ${text}`)).join('; ');
}

await benchmark(definition, async (options, save) => {
  const { names, notes } = installed(options.subjects);
  const queue = options.rows.toSorted((a, b) => Boolean(ROWS[b].long) - Boolean(ROWS[a].long));
  const [results, samples] = [{}, {}];

  function report() {
    const done = options.rows.filter((id) => id in results);
    const lagOf = (id) => samples[id][names[0]].lagMs;
    const stalls = done
      .filter((id) => lagOf(id) > MAX_CLIENT_LAG_MS)
      .map((id) => `"${ROWS[id].label}" (${Math.round(lagOf(id))} ms)`);
    return {
      results,
      details: {
        head: ['Row', 'Measure', 'Target', ...names.map(labelOf)],
        rows: done.flatMap((id) => detailRows(id, results[id], names)),
      },
      table: {
        head: ['One master of three', ...names.map(labelOf)],
        rows: done.map((id) => [ROWS[id].label, ...names.map((name) => summaryCell(results[id], name))]),
      },
      notes: stalls.length > 0 ? [...notes, `The clients stalled in ${stalls.join(', ')}.`] : notes,
      samples,
      failed: done.length < options.rows.length,
    };
  }
  async function runRow(lab, id) {
    samples[id] = await ROWS[id].run(lab);
    results[id] = judge(ROWS[id].checks, samples[id], names);
    progress(`${id}: ${names.map((name) => summaryCell(results[id], name)).join(' | ')}`);
    save(report());
  }
  async function work(lab) {
    for (let id; (id = queue.shift());) {
      try {
        await runRow(lab, id);
      } catch (error) {
        notes.push(`"${ROWS[id].label}" couldn't be measured: ${error.message}`);
        progress(notes.at(-1));
        // The fault may still be in force, so the next row gets a new cluster.
        await lab.cluster.close();
        lab = await startLab(names);
      }
    }
    await lab.cluster.close();
  }
  progress('Starting the apiservers');
  const labs = await Promise.all(Array.from({ length: options.clusters }, () => startLab(names)));
  await Promise.all(labs.map(work));
  return report();
});
