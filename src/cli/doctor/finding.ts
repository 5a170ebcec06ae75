import { harmless, painter } from '../../log/terminal.ts';

export type Check =
  | 'config'
  | 'engine'
  | 'descriptors'
  | 'port'
  | 'credentials'
  | 'name'
  | 'loop'
  | 'reach'
  | 'ready'
  | 'certificate'
  | 'ca'
  | 'discovery'
  | 'bypass'
  | 'intercept';

export interface Finding {
  /** An error stops traffic or a master from being used. A warning is a weakness, or trouble to come. */
  readonly level: 'ok' | 'warning' | 'error';
  readonly check: Check;
  /** A backend's name, a config key, or `host`. */
  readonly subject: string;
  readonly message: string;
  /** Present unless the level is `ok`. */
  readonly remedy?: string;
}

export interface Reporter {
  readonly ok: (message: string) => Finding;
  readonly warning: (message: string, remedy: string) => Finding;
  readonly error: (message: string, remedy: string) => Finding;
}

/** Makes the findings of one check about one subject. */
export function about(check: Check, subject: string): Reporter {
  return {
    ok: (message) => ({ level: 'ok', check, subject, message }),
    warning: (message, remedy) => ({ level: 'warning', check, subject, message, remedy }),
    error: (message, remedy) => ({ level: 'error', check, subject, message, remedy }),
  };
}

const COLOURS = { ok: 'green', warning: 'yellow', error: 'red' } as const;
const LEVEL_WIDTH = 9;

export function render(findings: readonly Finding[]): string {
  const paint = painter(process.stdout.isTTY);
  const subjects = [...new Set(findings.map(({ subject }) => subject))];
  const lines = subjects
    .flatMap((each) => findings.filter(({ subject }) => subject === each))
    .flatMap(({ level, subject, message, remedy }) => [
      paint(COLOURS[level], level.padEnd(LEVEL_WIDTH)) + harmless(`${subject}: ${message}`),
      ...(remedy === undefined ? [] : [`${' '.repeat(LEVEL_WIDTH)}-> ${harmless(remedy)}`]),
    ]);
  const counts = ['error', 'warning'].map((word) => {
    const count = findings.filter(({ level }) => level === word).length;
    return `${count} ${word}${count === 1 ? '' : 's'}`;
  });
  return [...lines, '', counts.join(', ')].join('\n');
}
