import { pino, type Logger } from 'pino';
import { Balancer } from './runtime/balancer.ts';
import { hashConfig, type Revision } from './runtime/revision.ts';
import type { ConfigInput } from './config/types.ts';
import { parseConfig } from './config/parse.ts';
import type { BackendState, BackendStatus } from './model/backend.ts';
import type { ReloadStatus, Status } from './model/status.ts';

export type { BackendState, BackendStatus, ConfigInput, ReloadStatus, Status };

type LogMethod = (fields: object, message?: string) => void;

export interface Options {
  /** A pino logger. Without one, nothing is logged. Its own level applies, not `log.level`. */
  logger?: Record<'debug' | 'info' | 'warn' | 'error', LogMethod>;
}

export interface EmbeddedBalancer {
  /** Resolves once it is listening. If it rejects, nothing is left open. It rejects after `close`. */
  start(): Promise<void>;
  /** Applies a whole new config, or rejects and leaves the old one in force. */
  reload(config: ConfigInput): Promise<ReloadStatus>;
  /** Throws until it has started. */
  status(): Status;
  /** Stops listening and gives open connections `timeouts.shutdown` to finish. */
  close(): Promise<void>;
}

function revisionOf(input: ConfigInput): Revision {
  return { config: parseConfig(input), hash: hashConfig(input) };
}

/**
 * A balancer inside your own process. `config` has the shape of the YAML file; a mistake in it
 * throws an error whose `code` is `APILB_CONFIG`. It touches no signal and no global.
 */
export function createBalancer(config: ConfigInput, options: Options = {}): EmbeddedBalancer {
  let current = revisionOf(config);
  let starting: Promise<Balancer> | undefined;
  let running: Balancer | undefined;
  let closed = false;
  const logger = (options.logger ?? pino({ enabled: false }, { write: () => undefined })) as Logger;

  function started<Value>(value: Value | undefined): Value {
    if (value === undefined) throw new Error('the balancer has not been started');
    return value;
  }

  return {
    async start() {
      if (closed) throw new Error('the balancer is closed; create a new one to start again');
      starting ??= Balancer.start(current, {
        logger,
        lostLogLines: () => 0,
        reread: () => current,
        onConfig: (applied) => (current = applied),
      });
      try {
        running = await starting;
      } catch (error) {
        starting = undefined;
        throw error;
      }
    },
    reload: async (next) => (await started(starting)).reload(() => revisionOf(next)),
    status: () => started(running).status(),
    async close() {
      closed = true;
      await (await starting?.catch(() => undefined))?.close();
    },
  };
}
