import type { Observer } from '../observer.ts';
import { isUsable } from '../status.ts';
import type { History } from './history.ts';
import type { Tally } from './tally.ts';

/** Files what the balancer reports under the metrics and the page. */
export function createRecorder(tally: Tally, history: History): Observer {
  return {
    dialled(backend, ms) {
      tally.of(backend).dials.add(ms);
    },
    closed(backend, reason) {
      (backend === '' ? tally : tally.of(backend)).closes.add(reason);
    },
    retried(backend, cause) {
      tally.of(backend).retries.add(cause);
    },
    probed(backend, ms, ok) {
      const counts = tally.of(backend);
      counts.probes.add(ms);
      if (!ok) counts.probeFailures++;
      history.probed(backend, ms, ok);
    },
    stateChanged(backend, from, to, reason) {
      tally.of(backend).stateChanges++;
      const severity = isUsable(to) ? 'good' : to === 'unknown' ? 'info' : 'bad';
      history.note(severity, backend, `${from} → ${to}: ${reason}`);
    },
    evicted(backend, reason, connections) {
      tally.of(backend).evictions.add(reason);
      history.note(
        'bad',
        backend,
        `reset ${connections} connection${connections === 1 ? '' : 's'} (${reason})`,
      );
    },
    forgot(backend) {
      tally.forget(backend);
      history.note('info', backend, 'no longer a backend');
    },
    reloaded({ ok, changes, error }) {
      tally.reloads.add(ok ? 'success' : 'failure');
      if (ok) history.note('info', '', `reloaded: ${changes.join('; ') || 'nothing changed'}`);
      else history.note('bad', '', `reload failed: ${error ?? ''}`);
    },
  };
}
