import { createBalancer } from '../../src/index.ts';
import { startMaster } from './master.js';
import { until } from './wait.js';

export const ENGINE_NAMES = process.platform === 'linux' ? ['splice', 'stream'] : ['stream'];

/** Free ports, and never a question to this machine's name server. */
export const ISOLATED = {
  listen: '127.0.0.1:0',
  admin: { listen: 'off' },
  resolver: { hostsFile: '/dev/null', nameservers: [] },
};

export async function startMasters(t, ...names) {
  const masters = await Promise.all(names.map((name) => startMaster({ name })));
  t.teardown(() => Promise.all(masters.map((master) => master.close())));
  return masters;
}

export const backendsOf = (servers) => servers.map(({ name, address }) => ({ name, address }));

/** The library's balancer, closed when the test ends. `reload` takes only what differs. */
export async function startBalancer(t, config) {
  const logs = [];
  const log = (level) => (fields, msg) =>
    logs.push(typeof fields === 'string' ? { level, msg: fields } : { level, msg, ...fields });
  const logger = Object.fromEntries(['debug', 'info', 'warn', 'error'].map((level) => [level, log(level)]));
  const whole = (changes) => ({
    ...ISOLATED,
    ...config,
    ...changes,
    timeouts: { shutdown: '50ms', ...config.timeouts, ...changes?.timeouts },
  });
  const balancer = createBalancer(whole(), { logger });
  await balancer.start();
  t.teardown(() => balancer.close());

  const backend = (name) => balancer.status().backends.find((each) => each.name === name);
  return {
    logs,
    backend,
    status: () => balancer.status(),
    close: () => balancer.close(),
    reload: (changes) => balancer.reload(whole(changes)),
    port: Number(balancer.status().listen[0].split(':').at(-1)),
    allReady: () => until(() => balancer.status().backends.every(({ state }) => state === 'ready')),
    reaches: (name, state) =>
      until(() => backend(name).state === state && backend(name), `${name} to be ${state}`),
    closes: () => logs.filter(({ msg }) => msg === 'connection'),
  };
}
