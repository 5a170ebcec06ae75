import { setTimeout as sleep } from 'node:timers/promises';
import { isatty } from 'node:tty';
import type { ConfigFlags } from '../importers/load.ts';
import { errorCode, errorMessage } from '../base/errors.ts';
import { openOutput, type Output } from '../log/output.ts';
import { painter } from '../log/terminal.ts';
import { fetchRawStatus, fetchStatus } from '../remote/client.ts';
import { locateStatus } from '../remote/locate.ts';
import { formatStatus } from './table.ts';
import { sharesLimit } from './shared-limit.ts';

const WATCH_MS = 1000;
const RETRY_MS = 100;
const UNREAD_MS = 5000;
const CLEAR_SCREEN = '\x1b[H\x1b[J';

/**
 * Resolves to whether anyone is still reading. `| head` closes the pipe, but `kubectl exec` leaves it open
 * when it is interrupted, so there the only sign is that it fills.
 */
async function print(output: Output, text: string): Promise<boolean> {
  let [bytes, refusals] = [Buffer.from(text), 0];
  while (bytes.length > 0) {
    try {
      bytes = bytes.subarray(await output(bytes));
      refusals = 0;
    } catch (error) {
      if (errorCode(error) !== 'EAGAIN') return false;
      if (++refusals * RETRY_MS > UNREAD_MS && sharesLimit()) return false;
      await sleep(RETRY_MS);
    }
  }
  return true;
}

/** Shows the backends. Its exit status says whether the balancer answered; `wait` says whether it is ready. */
export async function status(options: ConfigFlags & { json?: boolean; watch?: boolean }): Promise<number> {
  const { json = false, watch = false } = options;
  const addresses = await locateStatus(options);
  const terminal = isatty(1);
  const read = async (): Promise<string> => {
    if (json) return `${JSON.stringify(await fetchRawStatus(addresses), null, watch ? 0 : 2)}\n`;
    return formatStatus(await fetchStatus(addresses), Date.now(), painter(terminal));
  };
  const output = openOutput(1);
  if (!watch) return (await print(output, await read())) ? 0 : 1;

  const redraw = terminal && !json && process.env.TERM !== 'dumb';
  for (;;) {
    // If the balancer is restarting, show the error and keep watching.
    const frame = await read().catch((error: unknown) => {
      if (!json) return `${errorMessage(error)}\n`;
      process.stderr.write(`${errorMessage(error)}\n`);
      return '';
    });
    if (!(await print(output, redraw ? CLEAR_SCREEN + frame : json ? frame : `${frame}\n`))) return 0;
    await sleep(WATCH_MS);
  }
}
