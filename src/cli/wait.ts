import { setTimeout as sleep } from 'node:timers/promises';
import { parseDuration } from '../config/duration.ts';
import { ConfigError, show } from '../config/error.ts';
import type { ConfigFlags } from '../importers/load.ts';
import { errorMessage } from '../base/errors.ts';
import { harmless } from '../log/terminal.ts';
import { isUsable } from '../model/backend.ts';
import { fetchStatus } from '../remote/client.ts';
import { locateStatus } from '../remote/locate.ts';
import { indent } from './table.ts';

const POLL_MS = 200;
/** The last try, or the only one with `--timeout 0s`, still gets time for an answer. */
const LEAST_ANSWER_MS = 1000;

/** Returns once the balancer, which may not have started yet, has a usable master. */
export async function wait(options: ConfigFlags & { timeout: string }): Promise<number> {
  const timeoutMs = options.timeout === 'off' ? Infinity : parseDuration(options.timeout);
  if (timeoutMs === undefined) {
    throw new ConfigError(
      `--timeout: expected a duration with a unit, like 30s or 5m, or off, got ${show(options.timeout)}`,
    );
  }
  const addresses = await locateStatus(options);
  const deadline = performance.now() + timeoutMs;
  const leftMs = (): number => Math.ceil(deadline - performance.now());

  for (;;) {
    let why: string;
    try {
      const { ready, backends } = await fetchStatus(addresses, Math.max(leftMs(), LEAST_ANSWER_MS));
      if (ready) {
        const usable = backends.filter(({ state }) => isUsable(state));
        const names = usable
          .filter(({ removed }) => !removed || usable.every((each) => each.removed))
          .map(({ name }) => name);
        process.stdout.write(`ready; usable masters: ${harmless(names.join(', '))}\n`);
        return 0;
      }
      why = backends.map(({ name, state, reason }) => `${name} is ${state}: ${reason}`).join('\n');
    } catch (error) {
      why = errorMessage(error);
    }
    if (leftMs() <= 0) {
      process.stderr.write(
        `no usable master after ${options.timeout}:\n${indent(why || 'there are no backends')}\n`,
      );
      return 1;
    }
    await sleep(Math.max(Math.min(POLL_MS, leftMs()), 0));
  }
}
