const UNIT_MS: Record<string, number> = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };
const PART = /(\d+(?:\.\d+)?|\.\d+) ?(ms|s|m|h|d) ?/gy;

/** Node's timers overflow a little above this. */
export const MAX_DURATION_MS: number = 24 * 86_400_000;

/** Milliseconds in `500ms`, `1.5s` or `1m30s`. Anything else, a bare number included, gives undefined. */
export function parseDuration(text: string): number | undefined {
  const trimmed = text.trim();
  let ms = 0;
  let read = 0;
  for (const [part, amount, unit = ''] of trimmed.matchAll(PART)) {
    ms += Number(amount) * (UNIT_MS[unit] ?? 0);
    read += part.length;
  }
  return read > 0 && read === trimmed.length ? Math.round(ms) : undefined;
}

/** The inverse of `parseDuration`, in the largest unit that is exact. */
export function formatDuration(ms: number): string {
  if (ms === Infinity) return 'off';
  if (ms === 0) return '0s';
  const [unit, size] = Object.entries(UNIT_MS).find(([, each]) => ms % each === 0) ?? ['ms', 1];
  return `${ms / size}${unit}`;
}
