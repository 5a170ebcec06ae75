/** With a unit: `500ms`, `5s`, `1m30s`. */
type Duration = string;

type OneOrMore<T> = T | readonly T[];

export interface BackendInput {
  address: string;
  name?: string;
  weight?: number;
  backup?: boolean;
  drain?: boolean;
}

/** A config shaped like the YAML file. docs/configuration.md describes every key. */
export interface ConfigInput {
  listen?: OneOrMore<string | number>;
  /** Required, unless `discovery.dns` is set. */
  backends?: OneOrMore<string | number | BackendInput>;
  domain?: string;
  backendPort?: number;
  balance?: 'least-connections' | 'round-robin' | 'first';
  /** Or `off`. */
  slowStart?: Duration;
  replay?: boolean;
  engine?: 'auto' | 'splice' | 'stream';
  maxConnections?: number;
  kubeconfig?: string;
  resolver?: {
    hostsFile?: string;
    nameservers?: OneOrMore<string>;
    refresh?: Duration;
  };
  healthCheck?: {
    type?: 'https' | 'http' | 'tcp';
    path?: string;
    interval?: Duration;
    timeout?: Duration;
    rise?: number;
    fall?: number;
    port?: number;
    expectBody?: string;
    serverName?: string;
    caFile?: string;
    certFile?: string;
    keyFile?: string;
    tokenFile?: string;
  };
  /** `evict`, `drain`, `halfClose` and `idle` can be `off`. */
  timeouts?: {
    connect?: Duration;
    handshake?: Duration;
    evict?: Duration;
    drain?: Duration;
    halfClose?: Duration;
    idle?: Duration;
    shutdown?: Duration;
  };
  discovery?: {
    dns?: string;
    kubernetes?: boolean;
    cacheFile?: string;
    interval?: Duration;
  };
  admin?: {
    /** Or `off`. */
    listen?: string | number;
    socket?: string;
    monitors?: OneOrMore<{ listen: string | number; path?: string }>;
  };
  log?: {
    level?: 'trace' | 'debug' | 'info' | 'warn' | 'error' | 'fatal' | 'silent';
    connections?: boolean;
  };
}
