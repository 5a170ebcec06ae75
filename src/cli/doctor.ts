import { count } from '../admin/format.ts';
import type { Finding } from '../doctor/finding.ts';
import { examineNode } from '../doctor/index.ts';
import type { ConfigFlags } from '../importers/load.ts';
import { harmless, painter } from '../log/terminal.ts';

const COLOURS = { ok: 'green', warning: 'yellow', error: 'red' } as const;
const LEVEL_WIDTH = 9;

function render(findings: readonly Finding[]): string {
  const paint = painter(process.stdout.isTTY);
  const subjects = [...new Set(findings.map(({ subject }) => subject))];
  const lines = subjects
    .flatMap((each) => findings.filter(({ subject }) => subject === each))
    .flatMap(({ level, subject, message, remedy }) => [
      paint(COLOURS[level], level.padEnd(LEVEL_WIDTH)) + harmless(`${subject}: ${message}`),
      ...(remedy === undefined ? [] : [`${' '.repeat(LEVEL_WIDTH)}-> ${harmless(remedy)}`]),
    ]);
  const counts = ['error', 'warning'].map((word) =>
    count(findings.filter(({ level }) => level === word).length, word),
  );
  return [...lines, '', counts.join(', ')].join('\n');
}

/** Prints each finding with its remedy, and fails if any is an error. */
export async function doctor({ json, ...flags }: ConfigFlags & { json?: boolean }): Promise<number> {
  const { findings, notes, configIsRefused } = await examineNode(flags);
  for (const note of notes) process.stderr.write(`${note}\n`);
  const ok = findings.every(({ level }) => level !== 'error');
  process.stdout.write(`${json ? JSON.stringify({ ok, findings }, null, 2) : render(findings)}\n`);
  return configIsRefused ? 2 : Number(!ok);
}
