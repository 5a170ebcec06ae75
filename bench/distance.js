import { memoryLimit } from './lib/cgroup.js';
import { benchmark, listOption, numberOption, progress, quickOption } from './lib/cli.js';
import { boldIf, figure, MIB, times } from './lib/format.js';
import { startNode } from './lib/network.js';
import { labPlace, localPlace } from './lib/place.js';
import { loadOn } from './lib/remote.js';
import { interleave, invalidRoundNotes } from './lib/rounds.js';
import { median, pairedRatio, validValues } from './lib/stats.js';
import { installed, isApilb, labelOf, PROXIES, startSubject } from './lib/subjects.js';

const FLOWS = new URL('lib/flows.js', import.meta.url);
const REFERENCE = 'haproxy-splice';
const LIMIT = 1.15;
const POD_MEMORY = 128 * MIB;
const LIST = 10 * MIB;
// Endless downloads would take the host to tcp_mem's pressure mark, where the kernel shrinks every window.
const STALLED = { count: 50, size: 5 * MIB, read: 1 };
// A transfer that takes less is repeated, and the median is its sample.
const SAMPLE_MS = 120;

/** `beside` are connections that are opened first and held. The others make a grid with `--round-trips`. */
const NAMED = {
  seventh: {
    label: '30 ms: a 10 MiB list, after six others have listed and now watch',
    roundTripMs: 30,
    far: 'master',
    beside: { count: 6, size: LIST },
    transfer: { size: LIST },
  },
  twelve: {
    label: '5 ms: twelve 5 MiB lists at once',
    roundTripMs: 5,
    far: 'master',
    transfer: { size: 5 * MIB, count: 12 },
  },
};
const PATHS = {
  down: { label: 'from a far master', far: 'master', verb: 'get' },
  up: { label: 'to a far master', far: 'master', verb: 'put' },
  'client-down': { label: 'to a far client', far: 'client', verb: 'get' },
  'client-up': { label: 'from a far client', far: 'client', verb: 'put' },
};

const definition = {
  name: 'distance',
  description: 'Time for lists and uploads over a delayed link, beside splicing HAProxy. Needs root and cc.',
  options: [
    listOption('--cases', 'what to send', Object.keys({ ...NAMED, ...PATHS })),
    listOption('--round-trips', 'milliseconds', ['0.2', '1', '5', '30', '80'], ['0.2', '5', '30', '80']),
    listOption('--stalled', 'stalled readers beside the transfer', ['0', String(STALLED.count)]),
    listOption('--subjects', 'what to compare with it', PROXIES, ['splice']),
    numberOption('--rounds', 'rounds a case', 5),
    quickOption({
      cases: ['seventh', 'twelve', 'down', 'up'],
      roundTrips: ['0.2', '30'],
      rounds: 3,
    }),
  ],
};

function chosenCases({ cases, roundTrips, stalled }) {
  const grid = roundTrips.flatMap((ms) =>
    stalled.flatMap((readers) =>
      cases
        .filter((id) => id in PATHS)
        .map((path) => ({
          label: `${ms} ms: 10 MiB ${PATHS[path].label}, ${readers} stalled`,
          path,
          roundTripMs: Number(ms),
          far: PATHS[path].far,
          beside: readers === '0' ? undefined : STALLED,
          transfer: { verb: PATHS[path].verb, size: LIST },
        })),
    ),
  );
  return [...cases.filter((id) => id in NAMED).map((id) => NAMED[id]), ...grid];
}

/** The subjects on a node, with either the master or the clients at the other end of a link. */
async function startSite(local, names, { roundTripMs, far }) {
  const node = await startNode(local);
  const remote = await node.link('far', roundTripMs);
  const [master, clients] = (far === 'master' ? [remote, node] : [node, remote]).map((on) =>
    loadOn(on, FLOWS),
  );
  const [masterIp, host] = far === 'master' ? [remote.ip, '127.0.0.1'] : ['127.0.0.1', remote.gateway];
  const backends = [`${masterIp}:${await master('serve', masterIp)}`];
  const setup = { host, backends, settings: { healthCheck: { type: 'tcp' } } };
  const place = labPlace({ dir: local.dir, node });
  const launcher = (name) => (isApilb(name) ? memoryLimit(POD_MEMORY).launcher : []);
  const subjects = await Promise.all(
    names.map((name) => startSubject(name, place, { ...setup, launcher: launcher(name) })),
  );
  const call = (method, { port }, options) => clients(method, { host, port }, options);
  await Promise.all(subjects.map((subject) => call('transfer', subject, { size: MIB })));
  return { subjects, remote, call, release: () => clients('release'), close: () => node.close() };
}

async function measure(
  { subjects, remote, call, release },
  { label, roundTripMs, beside, transfer },
  rounds,
) {
  if (beside) {
    await Promise.all(subjects.map((subject) => call('hold', subject, beside)));
    await remote.untilQuiet(250 + 2 * roundTripMs); // Until the stalled readers' buffers are full.
  }
  async function sample(subject) {
    const [began, taken] = [performance.now(), []];
    try {
      while (performance.now() - began < SAMPLE_MS) taken.push(await call('transfer', subject, transfer));
    } catch (error) {
      progress(`${labelOf(subject.name)}: ${error.message}`);
      return { valid: false };
    }
    return { valid: true, ms: median(taken) };
  }
  // On a short link the two cores set the pace, and a round is noisy.
  const repeats = roundTripMs < 1 ? 9 : roundTripMs < 10 ? 3 : 1;
  return interleave(label, rounds * repeats, subjects, sample).finally(release);
}

const marked = (value) => boldIf(value > LIMIT, times(value));

/** One row for each named case, and one for each round trip with the worst of its cases. */
function summaryTable(results, compared) {
  const groups = new Map();
  for (const result of results) {
    const title = result.path ? `${result.roundTripMs} ms: one 10 MiB transfer` : result.label;
    groups.set(title, [...(groups.get(title) ?? []), result]);
  }
  const range = (values, show) =>
    [...new Set([Math.min(...values), Math.max(...values)].map(show))].join(' to ');
  return {
    head: ['Round trip and case', `${labelOf(REFERENCE)}, ms`, ...compared.map(labelOf)],
    rows: [...groups].map(([title, group]) => [
      title,
      range(
        group.map(({ ms }) => ms[REFERENCE]),
        (ms) => figure(ms),
      ),
      ...compared.map((name) =>
        range(
          group.map(({ ratios }) => ratios[name]),
          marked,
        ),
      ),
    ]),
  };
}

await benchmark(definition, async (options) => {
  const { names, notes } = installed([...new Set([...options.subjects, REFERENCE])]);
  if (!names.includes(REFERENCE)) throw new Error('This benchmark compares with HAProxy.');
  const compared = names.filter((name) => name !== REFERENCE);
  const local = localPlace();
  const cases = chosenCases(options);
  const siteOf = ({ roundTripMs, far, path, label }) => (path ? `${roundTripMs} ${far}` : label);
  const results = [];
  for (const key of new Set(cases.map(siteOf))) {
    const here = cases.filter((each) => siteOf(each) === key);
    const site = await startSite(local, names, here[0]);
    for (const each of here) {
      const rounds = await measure(site, each, options.rounds);
      const by = (list, value) => Object.fromEntries(list.map((name) => [name, value(name)]));
      const ms = by(names, (name) => median(validValues(rounds, name, 'ms')));
      const ratios = by(compared, (name) => pairedRatio(rounds, name, REFERENCE, 'ms').median);
      results.push({ label: each.label, path: each.path, roundTripMs: each.roundTripMs, ms, ratios });
      notes.push(...invalidRoundNotes(each.label, rounds));
      progress(`${each.label}: ${compared.map((name) => `${name} ${times(ratios[name])}`).join(', ')}`);
    }
    await site.close();
  }
  const details = {
    head: ['Case', `${labelOf(REFERENCE)}, ms`, ...compared.map(labelOf)],
    rows: results.map(({ label, ms, ratios }) => [
      label,
      figure(ms[REFERENCE]),
      ...compared.map((name) => marked(ratios[name])),
    ]),
  };
  const failed = results.some(({ ms }) => Object.values(ms).some(Number.isNaN));
  return { results, details, table: summaryTable(results, compared), notes, failed };
});
