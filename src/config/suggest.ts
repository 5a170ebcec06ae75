import leven from 'leven';

const MAX_WORD_CHARS = 40;

const fold = (word: string): string => word.toLowerCase().replace(/[-_\s]/g, '');

/** The known word that `word` is most likely a slip for, if any is close. */
export function closest(word: string, known: readonly string[]): string | undefined {
  if (word.length > MAX_WORD_CHARS) return undefined;
  const typed = fold(word);
  let best: string | undefined;
  let bestDistance = Math.max(2, Math.floor(typed.length / 3)) + 1;
  for (const candidate of known) {
    const distance = leven(typed, fold(candidate));
    if (distance < bestDistance && distance < typed.length) [best, bestDistance] = [candidate, distance];
  }
  if (best !== undefined || typed.length < 4) return best;
  return known.find((candidate) => fold(candidate).startsWith(typed) || typed.startsWith(fold(candidate)));
}
