import { access, constants } from 'node:fs/promises';
import type { Config } from '../config/types.ts';
import { HttpClient } from '../credentials/http-client.ts';
import { readCache } from '../discovery/cache.ts';
import { SYSTEM_RESOLV_CONF } from '../discovery/dns.ts';
import { fetchMasters, masterAt } from '../discovery/master-list.ts';
import { discoveredMember, type MasterAddress, type Member } from '../discovery/member.ts';
import { lookupName, NameResolver } from '../discovery/resolver.ts';
import { formatEndpoint } from '../base/endpoint.ts';
import { errorMessage } from '../base/errors.ts';
import type { ProbeIdentity } from '../credentials/credentials.ts';
import { about, type Finding } from './finding.ts';

const LIST_TIMEOUT_MS = 5000;
const MAX_MASTERS_ASKED = 3;
const FILE_REMEDY = "Correct the path, and make sure that apilb's user may read the file.";

export interface Found {
  readonly members: Member[];
  readonly findings: Finding[];
}

/** The configured masters and those of `discovery.dns`, as the balancer would resolve them now. */
export async function resolveMembers({ backends, resolver, discovery: { dns } }: Config): Promise<Found> {
  const names = new NameResolver();
  const wanted = [...backends, ...(dns ? [{ ...dns, name: 'discovery.dns' }] : [])];
  names.configure(resolver, wanted.map(lookupName));
  await names.refresh();
  await names.settled();
  const { hostsFileProblem } = names;
  names.close();

  const findings = wanted.flatMap((each) => {
    const { name, host } = each;
    const { addresses, problem = `${host} doesn't resolve` } = names.get(lookupName(each));
    const report = about('name', name);
    if (addresses.includes(host)) return [];
    return addresses.length > 0
      ? report.ok(`${host} is ${addresses.join(', ')}`)
      : report.error(
          problem,
          `Add ${host} to ${resolver.hostsFile} or to DNS, or correct the name or the domain setting.`,
        );
  });
  if (hostsFileProblem !== undefined) {
    findings.unshift(about('name', 'resolver.hostsFile').warning(hostsFileProblem, FILE_REMEDY));
  }
  // The system's own file may well be absent, and then there is nothing else to read.
  if (resolver.resolvConf !== SYSTEM_RESOLV_CONF) {
    await access(resolver.resolvConf, constants.R_OK).catch((error: unknown) => {
      const message = `${SYSTEM_RESOLV_CONF} is used in its place (${errorMessage(error)})`;
      findings.unshift(about('name', 'resolver.resolvConf').warning(message, FILE_REMEDY));
    });
  }
  const expanded = dns
    ? names.get(lookupName(dns)).addresses.flatMap((address) => masterAt(address, dns.port) ?? [])
    : [];
  const members = [
    ...backends.map((backend): Member => ({
      ...backend,
      source: 'config',
      addresses: names.get(lookupName(backend)).addresses,
    })),
    ...expanded.map((master) => discoveredMember(master, 'dns')),
  ];
  return { members, findings };
}

export async function cachedMembers(path: string): Promise<Found> {
  try {
    const members = (await readCache(path)).map((master) => discoveredMember(master, 'cache'));
    return { members, findings: [] };
  } catch (error) {
    const finding = about('discovery', 'discovery.cacheFile').warning(
      `${path} is ignored: ${errorMessage(error)}`,
      "Delete it, and make sure that apilb's user may write to its folder.",
    );
    return { members: [], findings: [finding] };
  }
}

/** The masters that the first of `targets` to give a list names. */
export async function listedMembers(
  targets: readonly MasterAddress[],
  identity: ProbeIdentity,
): Promise<Found> {
  const report = about('discovery', 'discovery.kubernetes');
  let cause = 'no master can be asked';
  for (const target of targets.slice(0, MAX_MASTERS_ASKED)) {
    const client = new HttpClient(target, identity);
    try {
      const signal = AbortSignal.timeout(LIST_TIMEOUT_MS);
      const { kind, masters } = await fetchMasters(client, 'EndpointSlice', signal);
      const members = masters.map((master) => discoveredMember(master, 'kubernetes'));
      const listed = masters.map(formatEndpoint).join(', ') || 'no master';
      return { members, findings: [report.ok(`the ${kind} default/kubernetes lists ${listed}`)] };
    } catch (error) {
      cause = `${formatEndpoint(target)}: ${errorMessage(error)}`;
    } finally {
      client.close();
    }
  }
  const remedy =
    'It needs a master that answers, and a credential that may GET the EndpointSlice or Endpoints default/kubernetes.';
  return { members: [], findings: [report.warning(`new masters won't be learnt (${cause})`, remedy)] };
}
