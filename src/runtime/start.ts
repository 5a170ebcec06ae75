// What a balancer does when its config or its ports fail it at the start.
import { overlap, type Endpoint } from '../base/endpoint.ts';
import { errorCode, errorMessage } from '../base/errors.ts';
import { ConfigError } from '../config/error.ts';
import type { Config } from '../config/types.ts';
import { Balancer, type BalancerOptions } from './balancer.ts';
import type { MayWait } from './listeners.ts';
import type { Revision } from './revision.ts';
import type { LastGood } from './state/last-good.ts';

/** Starts on the last good config if `first` is a refusal or can't be applied. If both fail, the first error stands. */
export async function startOrFallBack(
  first: Revision | ConfigError,
  stored: Promise<LastGood | undefined>,
  options: BalancerOptions,
): Promise<Balancer> {
  try {
    if (first instanceof ConfigError) throw first;
    return await Balancer.start(first, options);
  } catch (error) {
    const lastGood = errorCode(error) === 'APILB_RUNNING' ? undefined : await stored;
    const same = 'config' in first && JSON.stringify(first.config) === JSON.stringify(lastGood?.config);
    if (!lastGood || same) throw error;
    const fallback = { savedAt: lastGood.savedAt, error: errorMessage(error) };
    const balancer = await Balancer.start({ ...lastGood, fallback }, options).catch(() => undefined);
    if (!balancer) throw error;
    options.logger.error(
      fallback,
      'the config was refused, so this is running on the last good config; fix the file and reload',
    );
    return balancer;
  }
}

/**
 * Waits for a busy port only if a predecessor may hold it: the last good config has it, or there is none. Otherwise
 * the config is wrong.
 */
export function waitsForPredecessor(lastGood: LastGood | undefined): MayWait {
  const addressesOf = ({ listen, services, admin }: Config): Endpoint[] =>
    [listen, ...[...services, ...admin.monitors, admin].map((each) => each.listen ?? [])].flat();
  return (address, code) =>
    code === 'EADDRINUSE' && (!lastGood || addressesOf(lastGood.config).some((old) => overlap(old, address)));
}
