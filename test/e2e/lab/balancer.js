import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { BIN } from '../../support/cli.js';
import { until } from './wait.js';
import { isRunning } from './run.js';

/** Runs the built command on a lab host with the YAML `config`, until every master is ready. */
export async function startBalancer(cluster, host, config) {
  const file = join(cluster.dir, `${host.name}-apilb.yaml`);
  writeFileSync(file, config);
  const child = host.spawn(process.execPath, [BIN, 'run', '--config', file], { log: `${host.name}-apilb` });
  const log = () => readFileSync(child.logFile, 'utf8');
  const admin = (path) => host.run('curl', ['-sSf', `http://127.0.0.1:6445${path}`]);
  const status = async () => JSON.parse(await admin('/status'));

  const balancer = {
    log,
    stop() {
      child.kill('SIGKILL');
      return until(() => !isRunning(child));
    },
    status,
    headline: async () => (await host.run(process.execPath, [BIN, 'status'])).split('\n')[0],
    backend: async (name) => (await status()).backends.find((backend) => backend.name === name),

    /** How many connections have ended for a reason that matches the pattern. */
    async closed(reason) {
      const series = new RegExp(`^apilb_\\w*closed\\w*\\{.*reason="(?:${reason})".*\\} (\\d+)$`, 'gm');
      return [...(await admin('/metrics')).matchAll(series)].reduce((total, [, n]) => total + Number(n), 0);
    },

    allReady: () =>
      until(async () => {
        if (child.exitCode !== null) throw new Error(`apilb exited:\n${log()}`);
        const backends = (await status().catch(() => undefined))?.backends ?? [];
        return backends.length > 0 && backends.every(({ state }) => state === 'ready');
      }, `every master to be ready on ${host.name}`),
  };
  await balancer.allReady();
  return balancer;
}
