import { isUsable } from '../model/backend.ts';
import type { Observer } from '../model/events.ts';
import type { Counters } from './counters.ts';
import { count } from './format.ts';
import type { History } from './history.ts';

/** Records one service's events in the metrics and the page's history. With no name, that is the default service. */
export function createRecorder(all: Counters, history: History, service?: string): Observer {
  const counters = service === undefined ? all.main : all.of(service);
  const subject = (name: string): string => (service === undefined ? name : `${name} (${service})`);
  let refused = false;
  return {
    dialled(backend, ms) {
      counters.of(backend).dialSeconds.observe(ms / 1000);
    },
    closed(backend, reason) {
      (backend === '' ? counters : counters.of(backend)).closes.add(reason);
      if (reason === 'shed') history.note('bad', subject('clients'), 'turned a client away', reason);
      else if (reason === 'shed_memory')
        history.note('warn', subject('memory'), 'reset a stalled connection', reason);
    },
    retried(backend, cause) {
      counters.of(backend).retries.add(cause);
    },
    probed(backend, ms, ok) {
      const counts = counters.of(backend);
      counts.probeSeconds.observe(ms / 1000);
      if (!ok) counts.probeFailures++;
      if (service === undefined) history.probed(backend, ms, ok);
    },
    stateChanged(backend, from, to, reason) {
      counters.of(backend).stateChanges++;
      // Every master passes through `unknown` at the start, which isn't worth an event on the page.
      if (to === 'unknown' || (from === 'unknown' && isUsable(to))) return;
      const tone = isUsable(to) ? 'good' : 'bad';
      const stillOut = !isUsable(from) && !isUsable(to);
      history.note(tone, subject(backend), `${from} → ${to}: ${reason}`, stillOut ? 'still out' : undefined);
    },
    evicted(backend, reason, connections, why) {
      counters.of(backend).evictions.add(reason);
      history.note('bad', subject(backend), `reset ${count(connections, 'connection')}: ${why}`);
    },
    forgot(backend) {
      counters.forget(backend);
      if (service === undefined) history.note('info', backend, 'no longer a backend');
    },
    reloaded({ ok, changes, error }) {
      all.reloads.add(ok ? 'success' : 'failure');
      if (!ok) history.note('bad', 'config', `refused: ${error ?? ''}`, 'refused');
      else if (changes.length > 0) history.note('info', 'config', `reloaded: ${changes.join('; ')}`);
      else if (refused) history.note('good', 'config', 'accepted again');
      refused = !ok;
    },
  };
}
