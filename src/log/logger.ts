import { isatty } from 'node:tty';
import { type Logger, pino } from 'pino';
import { openOutput, type Output } from './output.ts';
import { Sink } from './sink.ts';
import { painter, readable } from './terminal.ts';

const STDOUT = 1;

export interface Log {
  readonly logger: Logger;
  readonly lostLines: () => number;
  /** Waits `withinMs`, and a second at most, for the last lines to get out. Follow it with `process.exit`. */
  readonly close: (withinMs?: number) => Promise<void>;
}

/** The command's log: JSON on standard output, or plain lines when that is a terminal. */
export function createLog(output: Output = openOutput(STDOUT)): Log {
  const sink = new Sink(output, (lost) => {
    logger.warn({ lost, lostTotal: sink.lost }, 'log lines were lost because the output was slow or failing');
  });
  const paint = isatty(STDOUT) ? painter(true) : undefined;
  const logger = pino(
    { base: null, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) } },
    { write: (line) => sink.write(paint ? readable(line, paint) : line) },
  );

  return {
    logger,
    lostLines: () => sink.lost,
    async close(withinMs) {
      await sink.drain(withinMs);
      if (!sink.writing) return;
      // At exit Node waits for its thread pool, so a write that is stuck on a hung disk would block it for ever.
      process.once('exit', () => {
        if (sink.writing) process.kill(process.pid, 'SIGKILL');
      });
    },
  };
}
