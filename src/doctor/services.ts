import { formatEndpoint, isOwnAddress } from '../base/endpoint.ts';
import type { Config, NamedService } from '../config/types.ts';
import { CredentialsReader } from '../credentials/reader.ts';
import { splitByAddress, type Member } from '../discovery/member.ts';
import { checkCredentials } from './certificates.ts';
import { about, type Finding } from './finding.ts';
import { resolveMembers } from './members.ts';
import { checkReadiness } from './readiness.ts';

/** The members of one service. The default service has already reported on the names that it inherits. */
async function membersOf(
  service: NamedService,
  config: Config,
  masters: readonly Member[],
): ReturnType<typeof resolveMembers> {
  if (service.inheritsBackends)
    return { members: masters.map((master) => ({ ...master, port: service.backendPort })), findings: [] };
  return resolveMembers({
    ...config,
    backends: service.backends,
    discovery: { ...config.discovery, dns: undefined },
  });
}

/** Probes each backend of a service. It may be no apiserver, so its certificate isn't examined. */
export async function checkService(
  service: NamedService,
  config: Config,
  masters: readonly Member[],
): Promise<Finding[]> {
  const { healthCheck } = service;
  const reading = await new CredentialsReader({ healthCheck }).read();
  const { members, findings } = await membersOf(service, config, masters);
  const binds = [config, ...config.services].flatMap(({ listen }) => listen);
  const probes = members.flatMap(splitByAddress).flatMap(({ name, host, port, addresses }) =>
    addresses.map(async (address) => {
      const dialled = { host: address, port };
      if (!isOwnAddress(dialled, binds))
        return checkReadiness(name, { host, port, address }, reading.identity, healthCheck);
      return about('loop', name).error(
        `${formatEndpoint(dialled)} is this balancer's own address, so clients would go round in a loop`,
        "Give the service's listen another port or address than its backends have.",
      );
    }),
  );
  return [...checkCredentials(reading), ...findings, ...(await Promise.all(probes)).flat()].map(
    (finding) => ({
      ...finding,
      subject: `${service.name}/${finding.subject}`,
    }),
  );
}
