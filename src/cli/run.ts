import { join, resolve } from 'node:path';
import { systemClock } from '../base/clock.ts';
import type { Endpoint } from '../base/endpoint.ts';
import { errorMessage } from '../base/errors.ts';
import { parseListen } from '../config/address.ts';
import { ConfigError } from '../config/error.ts';
import { findStateDir, loadConfig, type ConfigFlags, type LoadedConfig } from '../importers/load.ts';
import { createLog } from '../log/logger.ts';
import type { BalancerOptions } from '../runtime/balancer.ts';
import { hashConfig, type Revision } from '../runtime/revision.ts';
import { startOrFallBack, waitsForPredecessor } from '../runtime/start.ts';
import { StateDir } from '../runtime/state/directory.ts';
import { loadLastGood } from '../runtime/state/last-good.ts';
import { activatedSockets, notifySystemd } from '../runtime/systemd.ts';
import { ConfigFiles } from '../runtime/config-files.ts';
import { Pids, type PidFlags } from '../runtime/pids.ts';
import type { Signals } from './signals.ts';
import { allowOptimizing, onChurn, tuneForEngine } from './v8.ts';

/** Of `timeouts.shutdown`, leaving the rest for the exit itself. */
const EXIT_SHARE = 0.95;
const LEAST_FLUSH_MS = 50;
const PATH_FLAGS =
  /^(config|moreConfigs|stateDir|hostsFile|resolvConf|kubeconfig|controlSocket|cacheFile|prefix)$/;

export interface RunFlags extends ConfigFlags, PidFlags {
  watch?: boolean;
  replace?: boolean;
  livenessListen?: string;
}

export async function run(flags: RunFlags, signals: Signals): Promise<number> {
  if (flags.watch && flags.config === undefined)
    throw new ConfigError('--watch needs a file: add --config FILE');
  const liveness = livenessAddress(flags);
  const log = createLog();
  const { logger } = log;
  const files = new ConfigFiles();
  const load = (): Promise<LoadedConfig> => files.track((beforeRead) => loadConfig(flags, beforeRead));
  const first = await load().catch((error: unknown) => {
    if (error instanceof ConfigError) return error;
    throw error;
  });
  const refused = first instanceof ConfigError;
  const folder = refused ? await findStateDir(flags) : first.config.stateDir;
  const stateDir = folder === undefined ? undefined : new StateDir(folder, logger);
  const stored = Promise.resolve(stateDir && loadLastGood(stateDir, flags, logger));
  // A start waits for a hung disk only if its config was refused, since the stored one is then all that it has.
  const lastGood = await (refused ? stored : stateDir?.waitFor(stored));
  if (refused && !lastGood) {
    await log.close();
    throw first;
  }

  function noted({ config, notes, input, fileValue }: LoadedConfig): Revision {
    for (const note of notes) logger.warn(note);
    return { config, input, hash: flags.config === undefined ? null : hashConfig(fileValue) };
  }
  const reread = async (): Promise<Revision> => noted(await load());
  const pids = new Pids(flags, logger);
  const replaces = pids.replaces || flags.replace;
  let pidWritten: Promise<void> | undefined;
  let shutdownMs = 0;
  let exitBy = Infinity;

  const options: BalancerOptions = {
    logger,
    lostLogLines: () => log.lostLines(),
    reread,
    stateDir,
    liveness,
    flags: withAbsolutePaths(flags),
    activated: activatedSockets(logger),
    // HAProxy's command line has no state directory, so its old and new processes meet beside their shared pid file.
    takeoverPrefix:
      folder === undefined ? flags.pidFile && resolve(`${flags.pidFile}.takeover`) : join(folder, 'takeover'),
    replace: replaces
      ? { mayWait: waitsForPredecessor(pids.replaces ? undefined : lastGood), asReload: pids.replaces }
      : undefined,
    onConfig({ config }) {
      logger.level = config.log.level;
      shutdownMs = config.timeouts.shutdown;
    },
    onClosed: onChurn(systemClock, allowOptimizing),
    onServing() {
      pidWritten = pids.write().then(() => pids.stopPredecessors());
    },
  };

  try {
    if (!refused) logger.level = first.config.log.level;
    const balancer = await startOrFallBack(refused ? first : noted(first), stored, options);
    const { engine, phase } = balancer.status();
    tuneForEngine(engine);
    if (phase === 'waiting') pids.stopPredecessors();
    await pidWritten;
    notifySystemd('READY=1', logger);

    // Signals that arrive during a reload are merged into one more reload, which reads the file as it is by then.
    let queued = false;
    const reload = (): void => {
      if (queued) return;
      queued = true;
      const read = (): Promise<Revision> => {
        queued = false;
        return reread();
      };
      balancer.reload(read).catch(() => undefined); // it has been logged
    };
    const watcher = flags.watch ? files.watch(systemClock, reload) : undefined;

    await new Promise<void>((stopped) => {
      let stopping = false;
      signals.handle({
        reload,
        stop(signal) {
          logger.info({ signal, connections: balancer.status().connections }, 'stopping');
          if (!stopping) notifySystemd('STOPPING=1', logger);
          const closed = stopping ? balancer.destroy() : balancer.close();
          void Promise.all([closed, pids.remove()]).then(() => stopped());
          stopping = true;
          // Exit at the deadline even if `close` hasn't resolved, since it waits for files that may be on a hung
          // disk.
          void balancer.leave().then(() => {
            const leftMs = shutdownMs * EXIT_SHARE;
            exitBy = Math.min(exitBy, systemClock.now() + leftMs);
            systemClock.after(leftMs, stopped);
          });
        },
      });
    });
    watcher?.cancel();
    logger.info('stopped');
    return 0;
  } catch (error) {
    logger.fatal(errorMessage(error));
    throw error;
  } finally {
    // At exit Node waits for its thread pool, so a file operation that is stuck on a hung disk would block it for
    // ever.
    process.once('exit', () => stateDir?.hung && process.kill(process.pid, 'SIGKILL'));
    await log.close(Math.max(exitBy - systemClock.now(), LEAST_FLUSH_MS));
  }
}

function livenessAddress({ livenessListen }: RunFlags): Endpoint | undefined {
  try {
    return livenessListen === undefined ? undefined : parseListen(livenessListen, 0);
  } catch (error) {
    throw new ConfigError(`--liveness-listen: ${errorMessage(error)}`);
  }
}

/** The flags for `/status`. Paths are made absolute because `doctor`, which reads them, may run in another folder. */
function withAbsolutePaths(flags: RunFlags): Record<string, unknown> {
  const absolute = (path: unknown): unknown =>
    Array.isArray(path)
      ? path.map(absolute)
      : typeof path === 'string' && path !== 'off'
        ? resolve(path)
        : path;
  return Object.fromEntries(
    Object.entries(flags).map(([name, value]) => [name, PATH_FLAGS.test(name) ? absolute(value) : value]),
  );
}
