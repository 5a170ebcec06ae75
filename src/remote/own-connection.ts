// Finds the connection that carries this command's own output. Under `kubectl exec` that may pass through the very
// master that is being drained, so `drain --wait` must not wait for it.
import { setTimeout as sleep } from 'node:timers/promises';
import type { ConnectionStatus } from '../model/backend.ts';

/** The lengths of the pieces. They differ, so that repeating traffic, such as a ping, can't be mistaken for them. */
const PIECES = [3, 5, 7, 9, 11, 13];
/** Not all need match, since a ping or a delayed piece can add to another's count. */
const LEAST_MATCHES = 4;
const TRAVEL_MS = 250;

/**
 * Prints a text of at least 48 characters in pieces, and gives the clients whose connections carried them. Those
 * are encrypted, but each grows by the length of the piece and a fixed amount of framing.
 */
export async function traceOutput(
  text: string,
  list: () => Promise<readonly ConnectionStatus[]>,
): Promise<string[]> {
  const read = async (): Promise<Map<string | null, number>> =>
    new Map((await list()).map(({ client, sent, received }) => [client, sent + received]));
  const framings = new Map<string, number[]>();
  let [rest, before] = [Buffer.from(`${text}\n`), await read()];
  for (const length of PIECES) {
    process.stdout.write(rest.subarray(0, length));
    rest = rest.subarray(length);
    await sleep(TRAVEL_MS);
    const after = await read();
    for (const [client, bytes] of after) {
      const framing = bytes - (before.get(client) ?? bytes) - length;
      if (client && framing >= 0) framings.set(client, [...(framings.get(client) ?? []), framing]);
    }
    before = after;
  }
  process.stdout.write(rest);
  const isSteady = (seen: number[]): boolean =>
    seen.some((framing) => seen.filter((each) => each === framing).length >= LEAST_MATCHES);
  return [...framings].flatMap(([client, seen]) => (isSteady(seen) ? client : []));
}
