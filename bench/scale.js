import { setTimeout as sleep } from 'node:timers/promises';
import { benchmark, numberOption, progress } from './lib/cli.js';
import { boldIf, figure, MIB } from './lib/format.js';
import { localPlace, reserveProxyCpu } from './lib/place.js';
import { cpuMicroseconds, residentBytes } from './lib/proc.js';
import { loadOn } from './lib/remote.js';
import { startSubject } from './lib/subjects.js';

const START_LIMIT_MS = 2000;
const CORES_LIMIT = 0.25;

const definition = {
  name: 'scale',
  description: 'What probing costs the balancer, with many masters and services.',
  options: [
    numberOption('--masters', 'masters, up to 250', 100),
    numberOption('--services', 'services beside the API', 20),
    numberOption('--seconds', 'length of the idle reading, which follows a wait as long', 10),
  ],
};

await benchmark(definition, async (options) => {
  const cpu = reserveProxyCpu();
  const place = localPlace();
  const hosts = Array.from({ length: options.masters }, (_, i) => `127.0.64.${i + 1}`);
  const ports = [];
  while (ports.length <= options.services) ports.push(await place.freePort());
  const masters = loadOn(place, new URL('scale/masters.js', import.meta.url));
  await masters('listen', hosts, ports);

  const services = {};
  for (const port of ports.slice(1))
    services[`s${port}`] = { listen: `127.0.0.1:${await place.freePort()}`, backendPort: port };
  const backends = hosts.map((host) => `${host}:${ports[0]}`);
  const subject = await startSubject('splice', place, { cpu, backends, settings: { services } });
  progress(`Listening after ${Math.round(subject.startMs)} ms`);

  await sleep(options.seconds * 1000);
  const read = async () => [performance.now(), cpuMicroseconds(subject.pid), await masters('requests')];
  const before = await read();
  await sleep(options.seconds * 1000);
  const [ms, cpuUs, probes] = (await read()).map((value, i) => value - before[i]);
  const status = await (await fetch(`http://127.0.0.1:${subject.adminPort}/status`)).json();
  const all = [status, ...status.services].flatMap((service) => service.backends);
  const results = {
    startMs: subject.startMs,
    cores: cpuUs / ms / 1000,
    probesPerSecond: (probes / ms) * 1000,
    residentBytes: residentBytes(subject.pid),
    ready: all.filter(({ state }) => state === 'ready').length,
  };
  const table = {
    head: ['Masters, services', 'Listening after', 'Probes a second', 'Cores', 'Resident', 'Ready'],
    rows: [
      [
        `${options.masters}, ${options.services}`,
        boldIf(results.startMs > START_LIMIT_MS, figure(results.startMs, ' ms')),
        figure(results.probesPerSecond),
        boldIf(results.cores > CORES_LIMIT, figure(results.cores)),
        figure(results.residentBytes / MIB, ' MiB'),
        `${figure(results.ready)} of ${figure(all.length)}`,
      ],
    ],
  };
  return { results, table };
});
