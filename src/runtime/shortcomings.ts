import { formatEndpoint, overlap } from '../base/endpoint.ts';
import type { Config } from '../config/types.ts';
import type { Engine } from '../transport/transport.ts';
import type { Replace } from './coordinator.ts';
import type { SharedSocket } from './port.ts';

const NO_EXCHANGE = "ports are taken as they are released, and open connections don't move";

interface StartOptions {
  readonly replace?: Replace | undefined;
  readonly takeoverPrefix?: string | undefined;
  readonly activated?: readonly SharedSocket[];
}

/** Warnings about features that this engine or these flags can't provide. `listens` are all the config's addresses. */
export function* shortcomings(
  config: Config,
  listens: Config['listen'],
  { engine, fallback }: { engine: Engine; fallback?: string },
  { replace, takeoverPrefix, activated = [] }: StartOptions,
): Iterable<string> {
  if (fallback !== undefined) yield `falling back to the stream engine: ${fallback}`;
  const refuses = [config, ...config.services].some(({ whenAllDown }) => whenAllDown === 'refuse');
  const lacks = [
    ...(replace || config.stateDir !== undefined ? [`has no takeover or standby, so ${NO_EXCHANGE}`] : []),
    ...(refuses ? ["can't keep a port from other programs while it refuses clients"] : []),
  ];
  if (!engine.handover && lacks.length > 0) yield `the stream engine ${lacks.join('; and it ')}`;
  else if (replace && takeoverPrefix === undefined)
    yield `a takeover needs --state-dir; without one, ${NO_EXCHANGE}`;
  for (const socket of activated) {
    if (listens.some((listen) => overlap(listen, socket))) continue;
    yield `systemd passed in ${formatEndpoint(socket)}, which the config doesn't list, so its clients get no answer`;
  }
}
