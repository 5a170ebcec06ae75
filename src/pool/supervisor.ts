import { findObjection, findRefusal } from '../health/certificates.ts';
import { decide, isLeaving, isPending, type Action } from '../health/eviction.ts';
import type { Situation } from '../health/master.ts';
import { Prober } from '../health/prober.ts';
import type { ProberOptions } from '../health/prober-options.ts';
import { Rounds } from '../health/rounds.ts';
import { allAreBusy } from '../health/witness.ts';
import type { Observer } from '../model/events.ts';
import type { Backend } from './backend.ts';
import { Drain } from './drain.ts';
import type { PoolLog } from './pool-log.ts';

export interface SupervisorOptions extends Omit<ProberOptions, 'situation' | 'observed' | 'rounds'> {
  readonly observer: Observer;
  readonly log: PoolLog;
  readonly situation: (backend: Backend, now?: number) => Situation;
  /** A probe has changed what is known of it. */
  readonly observed: (backend: Backend) => void;
}

/** Keeps a prober for each backend, and carries out what the health rules decide. */
export class Supervisor {
  readonly #options: SupervisorOptions;
  readonly #probers = new Map<Backend, Prober>();
  readonly #rounds = new Rounds();

  constructor(options: SupervisorOptions) {
    this.#options = options;
  }

  /** Gives each of these a prober, which `schedule` starts, and stops any other's. */
  watch(backends: readonly Backend[]): void {
    for (const [backend, prober] of this.#probers) {
      if (backends.includes(backend)) continue;
      prober.close();
      this.#probers.delete(backend);
    }
    for (const backend of backends) if (!this.#probers.has(backend)) this.#addProber(backend);
  }

  schedule(): void {
    for (const prober of this.#probers.values()) prober.schedule();
  }

  restart(backend: Backend): void {
    this.#probers.get(backend)?.close();
    this.#probers.get(backend)?.schedule();
  }

  /** Brings its state up to date with the evidence. */
  settle(backend: Backend, now: number): void {
    const { observer, log } = this.#options;
    const situation = this.#options.situation(backend, now);
    const reason = findRefusal(situation);
    if (reason !== undefined) backend.health.observe({ type: 'certificate-refused', reason }, now);
    backend.health.observe({ type: 'certificate-compared', objection: findObjection(situation) }, now);

    const from = backend.state;
    backend.sampleTraffic(now);
    backend.settle(now);
    if (backend.state !== from) observer.stateChanged(backend.name, from, backend.state, backend.reason);
    log.state(backend);
  }

  /** Returns whether they should be applied again soon. */
  applyRules(backend: Backend, now: number): boolean {
    const situation = this.#options.situation(backend, now);
    backend.drain = isLeaving(situation)
      ? (backend.drain ?? new Drain(now, this.#options.random))
      : undefined;
    for (const action of decide(situation)) this.act(action, backend, now);
    backend.drain?.pause(now);
    this.#probers.get(backend)?.fresh.poll(now, allAreBusy(situation.masters, now));
    return isPending(situation);
  }

  act(action: Action, backend: Backend, now: number): void {
    switch (action.type) {
      case 'ping':
        return this.#probers.get(backend)?.ping();
      case 'stop-pings':
        return this.#probers.get(backend)?.stopPings();
      case 'probe':
        return this.#probers.get(backend)?.hurry(action.since);
      case 'flows-settled':
        return backend.health.observe(action, now);
      case 'seek-witness':
        for (const [other, prober] of this.#probers)
          if (other !== backend && other.usable) prober.hurry(action.since);
        return;
      case 'shake-hands':
        for (const [other, { fresh }] of this.#probers) if (action.with.includes(other)) fresh.hurry(now);
        return;
      case 'drain':
        return backend.drain?.advance(backend.connections, action.ms, now);
      case 'evict':
        return this.#evict(action, backend, now);
    }
  }

  #evict({ reason, why, only }: Action & { type: 'evict' }, backend: Backend, now: number): void {
    const verdict = reason === 'evicted_silent' ? 'silent' : 'unready';
    if (!only) backend.health.observe({ type: 'evicted', verdict, reason: why }, now);
    this.settle(backend, now);
    const connections = [...backend.connections].filter((each) => only?.has(each) ?? true);
    this.#options.log.evicted(backend, reason, why, connections.length);
    this.#options.observer.evicted(backend.name, reason, connections.length, why);
    for (const connection of connections) connection.cut(reason);
  }

  #addProber(backend: Backend): void {
    const { observer, log, situation, observed } = this.#options;
    const prober = new Prober(backend, {
      ...this.#options,
      rounds: this.#rounds,
      situation: () => situation(backend),
      observed: (result, ms = 0) => {
        if (result?.kind === 'local') log.shortage(result.reason);
        else if (result) observer.probed(backend.name, ms, result.kind === 'good');
        observed(backend);
      },
    });
    this.#probers.set(backend, prober);
  }
}
