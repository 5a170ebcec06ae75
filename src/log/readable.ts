import { harmless, type Paint, type Style } from './terminal.ts';

interface Entry {
  time: string;
  level: string;
  msg?: unknown;
  [field: string]: unknown;
}

const LEVEL_STYLES: Record<string, Style> = { info: 'green', warn: 'yellow', error: 'red', fatal: 'red' };

function formatValue(value: unknown): string {
  return harmless(typeof value === 'string' && /^[^\s"]+$/.test(value) ? value : JSON.stringify(value));
}

/** Turns one of pino's lines into one for a person, in local time. */
export function readable(line: string, paint: Paint): string {
  const { time, level, msg = '', ...fields } = JSON.parse(line) as Entry;
  const date = new Date(time);
  const words = [
    paint('dim', `${date.toTimeString().slice(0, 8)}.${String(date.getMilliseconds()).padStart(3, '0')}`),
    paint(LEVEL_STYLES[level] ?? 'dim', formatValue(level).toUpperCase().padEnd(5)),
    typeof msg === 'string' ? harmless(msg) : formatValue(msg),
    ...Object.entries(fields).map(([key, value]) => paint('dim', `${harmless(key)}=`) + formatValue(value)),
  ];
  return `${words.join(' ')}\n`;
}
