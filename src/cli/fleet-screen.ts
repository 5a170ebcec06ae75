// A fleet's report on one screen, however many nodes there are and whatever they answer.
import { count } from '../admin/format.ts';
import { groupBy, nameNodes } from '../fleet/groups.ts';
import { isFault, type MasterReport, type Problem, type Report, type View } from '../fleet/report.ts';
import { harmless, type Paint } from '../log/terminal.ts';
import { formatTable } from './table.ts';

const MAX_MASTERS = 9;
/** Of one kind of problem. */
const MAX_LINES = 4;
const MAX_NAME = 40;
const MAX_WIDTH = 240;

const TITLES: Record<Problem['kind'], string> = {
  'no-usable-master': 'No usable master',
  'not-serving': 'Not serving',
  'no-balancer': 'No balancer',
  unreachable: 'No status',
  'config-refused': 'Config refused',
  'other-version': 'Another version',
  'other-config': 'Another configHash',
};

function cut(text: string, width: number): string {
  const safe = harmless(text);
  return safe.length > width ? `${safe.slice(0, width - 3)}...` : safe;
}

function stateOf({ state, drained, removed }: View): string {
  return [state, ...(drained ? ['drained'] : []), ...(removed ? ['removed'] : [])].join('+');
}

const seenBy = ({ views }: MasterReport): number => views.reduce((sum, { nodes }) => sum + nodes.length, 0);

function masterTable(masters: readonly MasterReport[], paint: Paint): string[] {
  const total = masters.reduce((sum, { connections }) => sum + connections, 0);
  const rows = masters.map(({ name, connections, views }) => [
    cut(name, MAX_NAME),
    String(connections),
    total > 0 ? `${Math.round((100 * connections) / total)}%` : '-',
    {
      text: views.map((view) => `${stateOf(view)} on ${view.nodes.length}`).join(', '),
      style: views.some(isFault) ? ('yellow' as const) : ('green' as const),
    },
  ]);
  return formatTable(['MASTER', 'CONNS', 'SHARE', 'SEEN FROM THE NODES'], rows, paint);
}

export function formatReport(report: Report, paint: Paint, columns = 0): string[] {
  const { ok, nodes, serving, version, configHash, problems, masters, probes } = report;
  // A line may wrap once.
  const line = (text: string): string =>
    cut(text, columns > 0 ? Math.min(2 * columns, MAX_WIDTH) : MAX_WIDTH);
  // The report lists first the masters that most nodes know. One that only a single node knows is left out of the
  // table.
  const shared = masters.filter((master) => seenBy(master) > 1);
  const shown = (shared.length > 0 ? shared : masters)
    .slice(0, MAX_MASTERS)
    .sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true }));
  const hidden = masters.slice(shown.length);
  const knowers = [...new Set(hidden.flatMap(({ views }) => views.flatMap((view) => view.nodes)))];
  const more = `and ${hidden.length} more on ${nameNodes(knowers)}${hidden.some(({ views }) => views.some(isFault)) ? ', not all usable' : ''}; --json has each`;
  const facts = [
    `${serving} of ${count(nodes, 'node')} serving`,
    ...(version === null ? [] : [`apilb ${version}`]),
    ...(configHash === null ? [] : [`configHash ${configHash}`]),
  ];
  const faults = shown.flatMap(({ name, views }) =>
    views
      .filter(isFault)
      .map(
        ({ state, nodes, label, reason }) =>
          `${cut(name, MAX_NAME)} is ${state} from ${nameNodes(nodes, label)}: ${reason}`,
      ),
  );
  const findings = groupBy(problems, ({ kind }) => kind)
    .sort(([a], [b]) => Object.keys(TITLES).indexOf(a) - Object.keys(TITLES).indexOf(b))
    .flatMap(([kind, all]) => {
      const title = TITLES[kind as Problem['kind']];
      const listed = all.length > MAX_LINES ? all.slice(0, MAX_LINES - 1) : all;
      const rest = all.slice(listed.length).flatMap((each) => each.nodes);
      return [
        ...listed.map(({ nodes, label, detail }) => `${title} on ${nameNodes(nodes, label)}: ${detail}`),
        ...(rest.length > 0 ? [`${title} on ${nameNodes(rest)}: they differ; --json has each`] : []),
      ];
    });
  const advice = `The cluster has outgrown its probe interval: probes cost each master about ${probes.cores} cores. Run "apilb fleet install", which sets ${probes.neededInterval} on workers.`;
  const blocks = [
    [paint(ok ? 'green' : serving < nodes ? 'red' : 'yellow', line(facts.join(', ')))],
    [...(shown.length > 0 ? masterTable(shown, paint) : []), ...(hidden.length > 0 ? [line(more)] : [])],
    [...faults, ...findings, ...(probes.outgrown ? [advice] : [])].map(line),
  ];
  return blocks
    .filter((lines) => lines.length > 0)
    .flatMap((lines, index) => (index > 0 ? ['', ...lines] : lines));
}
