import { once } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { BIN } from '../support/cli.js';
import { isRunning } from './lab/run.js';
import { until } from './lab/wait.js';

/** Gives a lab host an IPv6 address, as `host.ip6`. */
export async function addIpv6(host) {
  host.ip6 = `fd00:99::${host.ip.split('.').at(-1)}`;
  await host.run('ip', ['address', 'add', `${host.ip6}/64`, 'dev', 'eth0', 'nodad']);
}

export async function stop(child) {
  if (isRunning(child)) await Promise.all([once(child, 'exit'), child.kill('SIGKILL')]);
}

let started = 0;

/** Starts apilb on `host` with no capability but `capability`. It takes over from one that is running there. */
export async function startKeeper(t, cluster, host, config, capability = ',+net_admin') {
  const name = `apilb-${++started}`;
  const [file, stateDir] = [
    join(cluster.dir, `${name}.yaml`),
    join(cluster.dir, `state-${t.name.replace(/\W+/g, '').slice(0, 24)}`),
  ];
  mkdirSync(stateDir, { recursive: true });
  const write = (changes) =>
    writeFileSync(file, JSON.stringify({ clientAddress: 'keep', stateDir, ...config, ...changes }));
  write();
  const limits = [`--bounding-set=-all${capability}`, '--inh-caps=-all', '--no-new-privs'];
  const child = host.spawn(
    'setpriv',
    [...limits, process.execPath, BIN, 'run', '--replace', '--config', file],
    { log: name },
  );
  t.teardown(() => stop(child));
  const admin = (path) => host.run('curl', ['-sSf', `http://127.0.0.1:6445${path}`]);
  const log = () => readFileSync(child.logFile, 'utf8');
  const command = (...args) => host.run(process.execPath, [BIN, ...args, '--config', file]);
  const status = async () => JSON.parse(await admin('/status'));
  const shows = (check) =>
    until(async () => {
      if (!isRunning(child)) throw new Error(`apilb exited:\n${log()}`);
      const now = await status().catch(() => undefined);
      return now?.pid === child.pid && now.phase === 'serving' && check(now) && now;
    }, `the status to have ${check}`);
  await shows(({ backends }) => backends.every(({ state }) => state === 'ready'));
  return {
    child,
    log,
    status,
    shows,
    command,
    metrics: () => admin('/metrics'),
    lines: (msg) =>
      log()
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line))
        .filter((line) => line.msg === msg),
    keeping: () => shows(({ clientAddress }) => clientAddress.problem === null),
    reload: (changes) => (write(changes), command('reload')),
  };
}
