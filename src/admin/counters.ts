import { Histogram } from 'prom-client';
import type { CloseReason, RetryCause } from '../model/events.ts';

/** Counts by label. The labels given at the start are exported at zero, so that a rate sees their first event. */
class Counts<Label extends string> extends Map<Label, number> {
  constructor(labels: readonly Label[]) {
    super(labels.map((label) => [label, 0]));
  }

  add(label: Label): void {
    this.set(label, (this.get(label) ?? 0) + 1);
  }
}

type Durations = Histogram.Internal<string>;

export class BackendCounters {
  readonly retries = new Counts<RetryCause>(['dial_failed', 'dial_slow', 'closed', 'quiet']);
  readonly evictions = new Counts<CloseReason>(['evicted_silent', 'evicted_etcd']);
  readonly closes = new Counts<CloseReason>([
    'client_closed',
    'backend_closed',
    'client_reset',
    'backend_reset',
    'handshake_timeout',
    'evicted_silent',
    'evicted_etcd',
    'drained',
    'shed_memory',
  ]);
  probeFailures = 0;
  stateChanges = 0;
  readonly dialSeconds: Durations;
  readonly probeSeconds: Durations;

  constructor(dialSeconds: Durations, probeSeconds: Durations) {
    this.dialSeconds = dialSeconds;
    this.probeSeconds = probeSeconds;
  }
}

/** The histograms of the default service, or the pair that all other services share. */
function createHistograms(prefix: string, labelNames: string[]): Record<'dials' | 'probes', Histogram> {
  // Few buckets, because every node of a cluster exports them for every master.
  const histogram = (name: string, help: string, buckets: number[]): Histogram =>
    new Histogram({ name: prefix + name, help, buckets, labelNames, registers: [] });
  return {
    dials: histogram(
      'backend_dial_duration_seconds',
      'Time to connect to the backend for a client.',
      [0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1],
    ),
    probes: histogram(
      'backend_probe_duration_seconds',
      'Time that probes of the backend took, failed ones included.',
      [0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 1, 5],
    ),
  };
}

type Histograms = ReturnType<typeof createHistograms>;

export class ServiceCounters {
  /** The close reasons of connections that never had a backend. */
  readonly closes = new Counts<CloseReason>([
    'no_backend',
    'handshake_timeout',
    'shed',
    'denied',
    'client_limit',
    'bad_proxy_header',
    'proxy_header_timeout',
  ]);
  readonly #backends = new Map<string, BackendCounters>();
  readonly #histograms: Histograms;
  readonly #labels: Record<string, string>;

  constructor(histograms: Histograms, labels: Record<string, string>) {
    this.#histograms = histograms;
    this.#labels = labels;
  }

  /** The first call for a backend starts its series at zero. */
  of(backend: string): BackendCounters {
    let counters = this.#backends.get(backend);
    if (counters) return counters;
    const { dials, probes } = this.#histograms;
    const labels = { ...this.#labels, backend };
    dials.zero(labels);
    probes.zero(labels);
    counters = new BackendCounters(dials.labels(labels), probes.labels(labels));
    this.#backends.set(backend, counters);
    return counters;
  }

  forget(backend: string): void {
    this.#backends.delete(backend);
    for (const histogram of Object.values(this.#histograms)) histogram.remove({ ...this.#labels, backend });
  }

  forgetAll(): void {
    for (const backend of this.#backends.keys()) this.forget(backend);
  }
}

/** The events that metrics.ts exports. Counts are plain numbers, which it collects at each scrape. */
export class Counters {
  readonly reloads = new Counts(['success', 'failure']);
  readonly #ofMain = createHistograms('apilb_', ['backend']);
  readonly #ofServices = createHistograms('apilb_service_', ['service', 'backend']);
  readonly histograms = [this.#ofMain, this.#ofServices].flatMap((pair) => Object.values(pair));
  /** The default service. */
  readonly main = new ServiceCounters(this.#ofMain, {});
  readonly #services = new Map<string, ServiceCounters>();

  of(service: string): ServiceCounters {
    let counters = this.#services.get(service);
    if (!counters)
      this.#services.set(service, (counters = new ServiceCounters(this.#ofServices, { service })));
    return counters;
  }

  forget(service: string): void {
    this.#services.get(service)?.forgetAll();
    this.#services.delete(service);
  }
}
