import { safeParse, type core, type ZodMiniType } from 'zod/mini';
import { complete } from './complete.ts';
import { findConflicts } from './conflicts.ts';
import { combinedError, formatPath, type KeyPath, type Mistake } from './error.ts';
import { isSection } from './nodes.ts';
import { schema, settings, type Settings } from './schema.ts';
import type { Config } from './types.ts';
import { explainUnknownKey } from './unknown-key.ts';

/** Where an input came from. */
export interface Origin {
  /** Relative paths start here. */
  readonly folder: string;
  /** The file and line, or the flag, that set the key at `path`. */
  locate(path: KeyPath): string | undefined;
}

const MAX_MISTAKES = 100;

function toMistakes(issue: core.$ZodIssue): Mistake[] {
  const path = issue.path as KeyPath;
  if (issue.code !== 'unrecognized_keys') return [{ path, message: issue.message }];
  return issue.keys
    .slice(0, MAX_MISTAKES)
    .map((key) => ({ path: [...path, key], message: explainUnknownKey(path, key) }));
}

/** The top-level settings that are right in themselves, so that their conflicts are reported in the same go. */
function soundSettings(input: unknown): Partial<Settings> {
  if (!isSection(input)) return {};
  const sound: Record<string, unknown> = {};
  for (const [key, node] of Object.entries<ZodMiniType>(settings)) {
    const result = safeParse(node, input[key]);
    if (result.success) sound[key] = key === 'backends' ? (result.data ?? []) : result.data;
  }
  return sound;
}

/** Validates a config that is shaped like the YAML file. The ConfigError lists every mistake. */
export function parseConfig(input: unknown, origin?: Origin): Config {
  // One parse doesn't repay compiling a parser.
  const result = safeParse(schema, input, { jitless: true });
  const mistakes = result.success
    ? findConflicts({ ...result.data, backends: result.data.backends ?? [] })
    : [...result.error.issues.flatMap(toMistakes), ...findConflicts(soundSettings(input))];
  if (result.success && mistakes.length === 0) return complete(result.data, origin?.folder ?? '.');

  const located = mistakes
    .slice(0, MAX_MISTAKES)
    .map((mistake) => ({ ...mistake, place: origin?.locate(mistake.path) ?? '' }));
  const lineOf = (place: string): number => Number(/:(\d+)$/.exec(place)?.[1] ?? Number.MAX_SAFE_INTEGER);
  located.sort((a, b) => lineOf(a.place) - lineOf(b.place));
  throw combinedError(
    located.map(({ place, path, message }) => [place, formatPath(path), message].filter(Boolean).join(': ')),
  );
}
