const SGR = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 } as const;

export type Style = keyof typeof SGR;
export type Paint = (style: Style, text: string) => string;

/** Spells out whatever could move the cursor, start an escape sequence or reorder a line. */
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
