// Everything that `/metrics` exports. People's alerts depend on these names and labels: add, but never change.
import { Counter, Gauge, Registry } from 'prom-client';
import { BACKEND_STATES, type BackendStatus, isUsable } from '../model/backend.ts';
import type { ServiceStatus, Status } from '../model/status.ts';
import type { Answer } from './bounded-server.ts';
import type { BackendCounters, Counters, ServiceCounters } from './counters.ts';

interface Snapshot {
  status: Status;
  counters: Counters;
  lostLogLines: number;
}

interface ServiceSnapshot {
  status: Omit<ServiceStatus, 'name'>;
  counters: ServiceCounters;
}

interface Sample {
  value: number;
  labels?: Record<string, string>;
}

type Reading = number | boolean | Sample[];

interface Series<Of> {
  Kind: typeof Gauge | typeof Counter;
  name: string;
  help: string;
  labelNames: string[];
  read: (snapshot: Of) => Reading;
}

/** `signature` is a name and its labels, written as in PromQL: `name{label,label}`. */
function define(Kind: typeof Gauge | typeof Counter) {
  return <Of>(signature: string, help: string, read: (snapshot: Of) => Reading): Series<Of> => {
    const [name = '', ...labelNames] = signature.match(/\w+/g) ?? [];
    return { Kind, name, help, labelNames, read };
  };
}

const gauge = define(Gauge);
const counter = define(Counter);

function toSamples(reading: Reading, shared: Sample['labels'] = {}): Required<Sample>[] {
  const samples: Sample[] = Array.isArray(reading) ? reading : [{ value: Number(reading) }];
  return samples.map(({ value, labels }) => ({ value, labels: { ...shared, ...labels } }));
}

function perBackend(read: (backend: BackendStatus, counters: BackendCounters) => Reading) {
  return ({ status, counters }: ServiceSnapshot): Sample[] =>
    status.backends.flatMap((backend) =>
      toSamples(read(backend, counters.of(backend.name)), { backend: backend.name }),
    );
}

function by(label: string, counts: ReadonlyMap<string, number>): Sample[] {
  return [...counts].map(([key, value]) => ({ value, labels: { [label]: key } }));
}

function residentBytes(): Reading {
  try {
    return process.memoryUsage.rss();
  } catch {
    // Reading it takes a descriptor, and a scrape matters most when there are none.
    return [];
  }
}

const PROCESS_SERIES: Series<Snapshot>[] = [
  gauge(
    'apilb_build_info{version,engine,node_version}',
    'Always 1; the labels say what is running.',
    ({ status }) => [
      {
        value: 1,
        labels: { version: status.version, engine: status.engine, node_version: process.versions.node },
      },
    ],
  ),
  gauge(
    'apilb_engine_fallback',
    '1 if the stream engine is in use because splice could not load.',
    ({ status }) => status.engineFallback !== null,
  ),
  gauge(
    'apilb_splice_degraded',
    '1 while the splice engine copies bytes that it would otherwise splice.',
    ({ status }) => status.spliceDegraded !== null,
  ),
  counter('apilb_reloads_total{result}', 'Reloads, by result.', ({ counters }) =>
    by('result', counters.reloads),
  ),
  gauge(
    'apilb_last_reload_successful',
    '0 if the last reload failed and an older config is in force.',
    ({ status }) => status.lastReload?.ok ?? true,
  ),
  gauge(
    'apilb_last_good_config_in_use',
    '1 if the config was refused at start and the stored one is in force.',
    ({ status }) => status.lastGoodConfig !== null,
  ),
  gauge('apilb_discovery_successful{source}', '0 while discovery from the source is failing.', ({ status }) =>
    status.discovery.map(({ source, ok }) => ({ value: Number(ok), labels: { source } })),
  ),
  gauge(
    'apilb_standbys',
    'Other apilb processes that stand by for this one.',
    ({ status }) => status.standbys.length,
  ),
  gauge(
    'apilb_memory_budget_bytes',
    'Memory that socket buffers and pipes may hold.',
    ({ status }) => status.memory.budgetBytes,
  ),
  gauge(
    'apilb_memory_used_bytes',
    'Memory that counts against the budget.',
    ({ status }) => status.memory.usedBytes,
  ),
  gauge(
    'apilb_stalled_connections',
    'Connections that hold bytes for a peer that is not reading.',
    ({ status }) => status.memory.stalled,
  ),
  counter(
    'apilb_log_lines_lost_total',
    'Log lines dropped because the output was slow or failing.',
    ({ lostLogLines }) => lostLogLines,
  ),
  counter(
    'apilb_client_log_lines_left_out_total',
    'Lines of log.clients that were not written, because there were too many.',
    ({ status }) => status.clientLinesLeftOut,
  ),
  counter(
    'apilb_client_address_total{outcome}',
    "With clientAddress: keep, connections from other hosts, by whether the master saw the client's address (kept) or why not.",
    ({ status: { clientAddress: of } }) =>
      of ? by('outcome', new Map(Object.entries({ kept: of.kept, ...of.notKept }))) : [],
  ),
  counter('process_cpu_seconds_total', 'User and system CPU time.', () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  }),
  gauge('process_resident_memory_bytes', 'Resident memory.', residentBytes),
  gauge('process_start_time_seconds', 'When the process started, in Unix time.', () =>
    Math.round(performance.timeOrigin / 1000),
  ),
];

const SERVICE_SERIES: Series<ServiceSnapshot>[] = [
  gauge('ready', '1 while some backend is usable.', ({ status }) => status.ready),
  gauge('open_connections', 'Open client connections.', ({ status }) => status.connections),
  gauge(
    'max_connections',
    'The limit in force on open client connections.',
    ({ status }) => status.maxConnections,
  ),
  counter(
    'connections_closed_total{backend,reason}',
    'Client connections that ended, by close reason.',
    (snapshot) => [
      ...by('reason', snapshot.counters.closes),
      ...perBackend((_, { closes }) => by('reason', closes))(snapshot),
    ],
  ),
  gauge(
    'backend_info{backend,address,source}',
    "Always 1; the labels give the backend's address and where it came from.",
    perBackend(({ address, source }) => [{ value: 1, labels: { address, source } }]),
  ),
  gauge(
    'backend_state{backend,state}',
    "1 for the backend's state and 0 for the others.",
    perBackend((backend) =>
      BACKEND_STATES.map((state) => ({ value: Number(state === backend.state), labels: { state } })),
    ),
  ),
  gauge(
    'backend_usable{backend}',
    '1 while the backend is ready or unverified.',
    perBackend(({ state }) => isUsable(state)),
  ),
  gauge(
    'backend_drained{backend}',
    '1 while the backend is drained, by the config or by command.',
    perBackend(({ drained }) => drained),
  ),
  gauge(
    'backend_removed{backend}',
    '1 while the backend is kept although it is no longer configured or discovered.',
    perBackend(({ removed }) => removed),
  ),
  gauge(
    'backend_refuses_new_connections{backend}',
    '1 while the backend serves its open connections but fails new ones.',
    perBackend(({ refusesNewConnections }) => refusesNewConnections),
  ),
  gauge(
    'backend_certificate_expiry_timestamp_seconds{backend}',
    "When the backend's certificate expires, in Unix time.",
    perBackend(({ certificateExpiresAt: at }) => (at === null ? [] : Date.parse(at) / 1000)),
  ),
  counter(
    'backend_state_changes_total{backend}',
    "Changes of the backend's state.",
    perBackend((_, { stateChanges }) => stateChanges),
  ),
  gauge(
    'backend_open_connections{backend}',
    'Open connections to the backend.',
    perBackend(({ connections }) => connections),
  ),
  counter(
    'backend_connections_total{backend}',
    'Connections given to the backend.',
    perBackend(({ connectionsTotal }) => connectionsTotal),
  ),
  counter(
    'backend_sent_bytes_total{backend}',
    'Bytes sent to the backend, open connections included.',
    perBackend(({ bytes }) => bytes.sent),
  ),
  counter(
    'backend_received_bytes_total{backend}',
    'Bytes received from the backend, open connections included.',
    perBackend(({ bytes }) => bytes.received),
  ),
  counter(
    'backend_spliced_bytes_total{backend}',
    'Bytes, sent or received, that were moved without a copy.',
    perBackend(({ bytes }) => bytes.spliced),
  ),
  counter(
    'backend_probe_failures_total{backend}',
    'Probes that did not find the backend ready.',
    perBackend((_, { probeFailures }) => probeFailures),
  ),
  counter(
    'backend_retries_total{backend,cause}',
    'Connections that left the backend for another, by cause.',
    perBackend((_, { retries }) => by('cause', retries)),
  ),
  counter(
    'backend_evictions_total{backend,reason}',
    "Times that the backend's open connections were reset, by reason.",
    perBackend((_, { evictions }) => by('reason', evictions)),
  ),
];

/** `apilb_NAME` is of the default service alone. The others share `apilb_service_NAME`, with a `service` label. */
function forAllServices(series: Series<ServiceSnapshot>): Series<Snapshot>[] {
  const { name, labelNames, read } = series;
  return [
    {
      ...series,
      name: `apilb_${name}`,
      read: ({ status, counters }) => read({ status, counters: counters.main }),
    },
    {
      ...series,
      name: `apilb_service_${name}`,
      labelNames: ['service', ...labelNames],
      read: ({ status: { services }, counters }) =>
        services.flatMap((status) =>
          toSamples(read({ status, counters: counters.of(status.name) }), { service: status.name }),
        ),
    },
  ];
}

/** The registry behind `/metrics`. Each collector starts afresh, so a backend that is gone leaves no series. */
export class Metrics {
  readonly #registry = new Registry();
  #snapshot: Snapshot | undefined;

  constructor({ histograms }: Counters) {
    for (const { Kind, read, ...config } of [...PROCESS_SERIES, ...SERVICE_SERIES.flatMap(forAllServices)]) {
      const collect = (): void => {
        metric.reset();
        // A metric without labels is reset to a sample of zero, but a reading may have no sample.
        metric.remove({});
        if (!this.#snapshot) return;
        for (const { value, labels } of toSamples(read(this.#snapshot))) metric.inc(labels, value);
      };
      const metric = new Kind({ ...config, collect, registers: [this.#registry] });
    }
    for (const histogram of histograms) this.#registry.registerMetric(histogram);
  }

  async scrape(snapshot: Snapshot): Promise<Answer> {
    this.#snapshot = snapshot;
    const body = await this.#registry.metrics();
    return { status: 200, body, headers: { 'Content-Type': this.#registry.contentType } };
  }
}
