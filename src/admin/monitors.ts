import type { Monitor } from '../config/types.ts';
import { isUsable } from '../model/backend.ts';
import type { Status } from '../model/status.ts';
import { type Answer, text } from './bounded-server.ts';

/** As HAProxy's `nbsrv` counts: no drained master, and backups only while no other master is usable. */
function countUsable(status: Status, service: string | undefined): number {
  const { backends = [] } =
    service === undefined ? status : (status.services.find(({ name }) => name === service) ?? {});
  const usable = backends.filter(({ state, drained, removed }) => isUsable(state) && !drained && !removed);
  return usable.filter(({ backup }) => !backup).length || usable.length;
}

/** Of the monitors that match a request, those with the longest path answer it together. */
export function answerMonitors(matching: readonly Monitor[], status: () => Status): Answer {
  const longest = Math.max(...matching.map(({ path }) => path.length));
  const monitors = matching.filter(({ path }) => path.length === longest);
  if (monitors.some(({ service, minUsable }) => minUsable && countUsable(status(), service) < minUsable))
    return text(503, 'too few masters are usable');
  return { status: monitors[0]?.status ?? 200, body: monitors[0]?.body ?? 'ok\n' };
}
