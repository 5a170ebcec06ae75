import { describeBackend, describeMonitor } from '../config/diff.ts';
import { loadConfig, type ConfigFlags } from '../importers/load.ts';
import { formatEndpoint } from '../base/endpoint.ts';

/** Validates the config and shows what it comes to. It binds nothing and looks no name up. */
export async function check(flags: ConfigFlags & { quiet?: boolean }): Promise<number> {
  const { config, notes } = await loadConfig(flags);
  if (flags.quiet) return 0;
  for (const note of notes) process.stderr.write(`${note}\n`);
  const { dns } = config.discovery;
  const lines = [
    `${flags.config ?? 'The configuration'} is valid`,
    `  listen   ${config.listen.map(formatEndpoint).join(', ')}`,
    ...config.backends.map((backend) => `  backend  ${backend.name} (${describeBackend(backend)})`),
    ...(dns ? [`  backend  every address of ${formatEndpoint(dns)}`] : []),
    ...(config.allow ? [`  allow    ${[...config.allow, 'loopback'].join(', ')}`] : []),
    ...config.services.flatMap(({ name, listen, backends, backendPort, inheritsBackends, allow }) => [
      `  service  ${name}`,
      `    listen   ${listen.map(formatEndpoint).join(', ')}`,
      ...backends.map((backend) => `    backend  ${backend.name} (${describeBackend(backend)})`),
      ...(inheritsBackends && (dns || config.discovery.kubernetes)
        ? [`    backend  every discovered master, on port ${backendPort}`]
        : []),
      ...(allow ? [`    allow    ${[...allow, 'loopback'].join(', ')}`] : []),
    ]),
    ...config.admin.monitors.map((monitor) => `  monitor  ${describeMonitor(monitor)}`),
  ];
  process.stdout.write(`${lines.join('\n')}\n`);
  return 0;
}
