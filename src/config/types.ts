import type { Endpoint } from '../base/endpoint.ts';
import type { Input, Output } from './nodes.ts';
import type { policy, schema } from './schema.ts';

/** A config shaped like the YAML file. docs/configuration.md describes every key. */
export type ConfigInput = Omit<NonNullable<Input<typeof schema>>, '$schema'>;

/** What the schema gives: each setting checked on its own. */
export type Settings = Output<typeof schema>;

export interface NamedEndpoint extends Endpoint {
  /** It was written with a final dot, so no search domain applies. */
  readonly absolute?: boolean;
}

export interface BackendConfig extends NamedEndpoint, Omit<Settings['backends'][number], 'address' | 'name'> {
  /** Unique. What the user wrote (`m1`), unless the entry has a `name`. */
  readonly name: string;
}

type SharedKey = keyof typeof policy | 'listen' | 'backendPort' | 'timeouts';

/** What the top level, which is the default service, and each entry of `services` both have. */
export interface ServiceConfig extends Pick<Settings, SharedKey> {
  readonly backends: readonly BackendConfig[];
  readonly healthCheck: Settings['healthCheck'] & { readonly overdue: number };
  /** `maxConnections` was not set in the config, so lowering it needs no warning. */
  readonly maxConnectionsIsDefault: boolean;
}

/** An entry of `services`, with all that it inherits filled in. */
export interface NamedService extends ServiceConfig {
  readonly name: string;
  /** `backends` are the default service's, under the same names, on `backendPort`. Discovered masters join them. */
  readonly inheritsBackends: boolean;
}

/**
 * A validated config with every default filled in. Durations are milliseconds, and `off` is
 * `Infinity` for a limit and 0 for `slowStart`. File paths are absolute. Host names are in lower
 * case with `domain` applied, and IP addresses are canonical.
 */
export interface Config
  extends
    ServiceConfig,
    Omit<Settings, '$schema' | keyof ServiceConfig | 'discovery' | 'admin' | 'services'> {
  readonly discovery: Omit<Settings['discovery'], 'dns'> & { readonly dns?: NamedEndpoint };
  readonly admin: Omit<Settings['admin'], 'socket'> & { readonly socket?: string };
  readonly services: readonly NamedService[];
}

export type HealthCheckConfig = Config['healthCheck'];
export type Timeouts = Config['timeouts'];
export type Monitor = Config['admin']['monitors'][number];
