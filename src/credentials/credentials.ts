import type { Logger } from 'pino';
import type { PreparedChange } from '../base/change.ts';
import { ROUTINE_SLACK, type Clock, type Timer } from '../base/clock.ts';
import type { Config } from '../config/types.ts';
import type { CredentialsStatus } from '../model/credentials.ts';
import { CredentialsReader, type Reading } from './reader.ts';
import type { ProbeIdentity } from './tls.ts';

export type { ProbeIdentity };

const FOLLOW_INTERVAL_MS = 2000;
/** The node's CA changes once in years, and looking for it takes several files. */
const NODE_CA_INTERVAL_MS = 15_000;

/** The identity that probes and discovery use, kept current as its files appear and rotate. */
export class Credentials {
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #usesNodeCa: boolean;
  #source: { settings: string; reader: CredentialsReader } | undefined;
  #current: ProbeIdentity = {};
  #status: CredentialsStatus = { ca: null, problems: [] };
  #timer: Timer | undefined;

  constructor({ clock, logger, usesNodeCa }: { clock: Clock; logger: Logger; usesNodeCa: boolean }) {
    this.#clock = clock;
    this.#logger = logger;
    this.#usesNodeCa = usesNodeCa;
  }

  get status(): CredentialsStatus {
    return this.#status;
  }

  /** The same object for as long as its content is the same. */
  get current(): ProbeIdentity {
    return this.#current;
  }

  /** Missing or damaged files are only warnings, since a joining kubelet needs the balancer in order to get them. */
  async prepare(config: Config): Promise<PreparedChange> {
    const { caFile, certFile, keyFile, tokenFile, serverName, verifyName } = config.healthCheck;
    const paths = [config.kubeconfig, caFile, certFile, keyFile, tokenFile];
    const settings = JSON.stringify([...paths, serverName, verifyName]);
    const reader =
      settings === this.#source?.settings
        ? this.#source.reader
        : new CredentialsReader({ ...config, usesNodeCa: this.#usesNodeCa });
    const reading = await reader.read();
    return {
      commit: () => {
        this.close();
        this.#source = { settings, reader };
        this.#adopt(reading);
        if (paths.some((path) => path !== undefined)) this.#follow(reader, FOLLOW_INTERVAL_MS);
        else if (this.#usesNodeCa) this.#follow(reader, NODE_CA_INTERVAL_MS);
      },
      abort: () => Promise.resolve(),
    };
  }

  close(): void {
    this.#timer?.cancel();
    this.#source = undefined;
  }

  #follow(reader: CredentialsReader, intervalMs: number): void {
    const source = this.#source;
    const read = (): void => {
      void reader.read().then((reading) => {
        if (source !== this.#source) return;
        this.#adopt(reading);
        this.#follow(reader, intervalMs);
      });
    };
    this.#timer = this.#clock.after(intervalMs, read, FOLLOW_INTERVAL_MS * ROUTINE_SLACK);
  }

  #adopt({ identity, ca, problems }: Reading): void {
    for (const { kind, message } of problems) {
      if (this.#status.problems.includes(message)) continue;
      if (kind === 'missing') this.#logger.info(`probe credentials: ${message}; it is used when it appears`);
      else this.#logger.warn(`probe credentials: ${message}`);
    }
    this.#status = { ca, problems: problems.map(({ message }) => message) };
    if (JSON.stringify(identity) === JSON.stringify(this.#current)) return;
    this.#current = identity;
    const { cert, token, serverName } = identity;
    const has = {
      verifies: ca !== null,
      ca: ca?.origin,
      certificate: cert !== undefined,
      bearer: token !== undefined,
    };
    this.#logger.info({ ...has, serverName }, 'probe credentials loaded');
  }
}
