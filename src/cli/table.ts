// Text from the balancer may come from a master or a file, so none of it reaches the terminal raw.
import { type MasterSummary, type ServiceSummary, summarize, type Tone } from '../admin/summary.ts';
import { harmless, type Paint, type Style } from '../log/terminal.ts';
import { isUsable } from '../model/backend.ts';
import type { Status } from '../model/status.ts';

const STYLES: Record<Tone, Style> = { good: 'green', info: 'dim', warn: 'yellow', bad: 'red' };

type Cell = string | { text: string; style: Style };

export function formatTable(headings: string[], rows: Cell[][], paint: Paint): string[] {
  const textOf = (cell: Cell = ''): string => harmless(typeof cell === 'string' ? cell : cell.text);
  const widths = headings.map((heading, column) =>
    rows.reduce((width, row) => Math.max(width, textOf(row[column]).length), heading.length),
  );
  const line = (row: Cell[]): string =>
    row
      .map((cell, column) => {
        const padded = textOf(cell).padEnd(widths[column] ?? 0);
        return typeof cell === 'string' ? padded : paint(cell.style, padded);
      })
      .join('  ')
      .trimEnd();
  return [paint('bold', line(headings)), ...rows.map(line)];
}

function cells({ backend, tone, marks, times, reason }: MasterSummary): Cell[] {
  const { name, address, state, connections, probeMs } = backend;
  const [since, ...otherTimes] = times;
  return [
    name,
    address,
    { text: [state, ...marks].join(','), style: STYLES[tone] },
    `${since?.label.includes('at least') ? 'at least ' : ''}${since?.time ?? ''}`,
    String(connections),
    probeMs === null || !isUsable(state) ? '-' : `${probeMs.toFixed(probeMs < 10 ? 1 : 0)}ms`,
    [reason, ...otherTimes.map(({ label, time }) => `${label} ${time}`)].join('; '),
  ];
}

function formatService(
  prefix: string,
  { tone, headline, facts, masters }: ServiceSummary,
  paint: Paint,
): string[] {
  return [
    paint(STYLES[tone], harmless(prefix + headline)),
    harmless(facts.join(', ')),
    '',
    ...formatTable(
      ['NAME', 'ADDRESS', 'STATE', 'SINCE', 'CONNS', 'PROBE', 'REASON'],
      masters.map(cells),
      paint,
    ),
  ];
}

export function formatStatus(status: Status, now: number, paint: Paint): string {
  const summary = summarize(status, now);
  const blocks = [
    formatService('', summary, paint),
    ...summary.services.map((service) => formatService(`Service ${service.name}: `, service, paint)),
    ...summary.notices.map(({ tone, text, detail }) => [
      paint(STYLES[tone], harmless(text) + (detail ? ':' : '.')),
      ...(detail ? [indent(detail)] : []),
    ]),
  ];
  return `${blocks.map((lines) => lines.join('\n')).join('\n\n')}\n`;
}

export function indent(text: string): string {
  return text
    .split('\n')
    .map((line) => `  ${harmless(line)}`)
    .join('\n');
}
