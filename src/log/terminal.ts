const SGR = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 } as const;

export type Style = keyof typeof SGR;
export type Paint = (style: Style, text: string) => string;

/** Escapes each character that could move the cursor, start an escape sequence or reorder a line on a terminal. */
export function harmless(text: string): string {
  return text.replace(/[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu, (character) =>
    character === '\n' ? '\\n' : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Colours text on a terminal, unless `NO_COLOR` or `TERM=dumb` says not to. */
export function painter(isTerminal: boolean): Paint {
  if (!isTerminal || process.env.NO_COLOR || process.env.TERM === 'dumb') return (_style, text) => text;
  return (style, text) => `\x1b[${SGR[style]}m${text}\x1b[0m`;
}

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
