import type { Config } from '../config/types.ts';
import { mergeMembers, type Member } from '../discovery/member.ts';
import { CredentialsReader } from '../credentials/reader.ts';
import type { Status } from '../model/status.ts';
import { endpointOf } from '../node/kubelet.ts';
import { countBackends, fitConnections, measureResources, type Resources } from '../proxy/limits.ts';
import { spliceProblem } from '../transport/select.ts';
import { checkCaInUse, checkCredentials, compareAuthorities, type ClientNames } from './certificates.ts';
import { checkComponents } from './components.ts';
import { about, type Finding } from './finding.ts';
import { checkIntercept } from './intercept.ts';
import { examine, type Context, type Visit } from './master.ts';
import { cachedMembers, listedMembers, resolveMembers, type Found } from './members.ts';
import { checkPorts } from './ports.ts';
import { checkService } from './services.ts';

/** `problem` is why the splice engine can't be used, if it can't. */
export function checkEngine({ engine }: Pick<Config, 'engine'>, problem: string | undefined): Finding {
  const report = about('engine', 'engine');
  if (engine === 'stream') return report.ok('the stream engine is configured');
  if (problem === undefined) return report.ok('the splice engine loads');
  const remedy =
    'On Linux, install a C compiler, make and python3, then run "npm rebuild" where apilb is installed.';
  return engine === 'splice'
    ? report.error(`apilb won't start, because ${problem}`, `${remedy} Or set engine: auto.`)
    : report.warning(`the stream engine will be used, at more CPU, because ${problem}`, remedy);
}

/** A default `maxConnections` that is lowered to this or more is no cause for a warning. */
const AMPLE_CONNECTIONS = 4096;

export function checkConnectionLimit(config: Config, resources: Resources): Finding {
  const { maxConnections, maxConnectionsIsDefault } = config;
  const backends = countBackends(config);
  const report = about('descriptors', 'maxConnections');
  const { limit, why } = fitConnections(maxConnections, backends, resources);
  if (why === undefined) return report.ok(`the descriptor and memory limits allow ${limit} connections`);
  if (maxConnectionsIsDefault && limit >= AMPLE_CONNECTIONS)
    return report.ok(`${why} allows ${limit} connections`);
  const ample = 2 ** Math.ceil(Math.log2(2 * maxConnections + 1024));
  const byMemory = fitConnections(maxConnections, backends, { ...resources, descriptors: Infinity });
  const raise =
    byMemory.limit === limit
      ? "Raise it (the pod's --memory, or MemoryMax in the unit)"
      : `Raise it to ${ample} (LimitNOFILE in the unit of apilb or of the container runtime, or ulimit -n)`;
  return report.warning(
    `${why} allows only ${limit} of the ${maxConnections} connections`,
    `${raise}, or lower maxConnections.`,
  );
}

/** Doctor may run outside the balancer's cgroup, so a running balancer's own memory limit is the one that counts. */
function resourcesOf(running: Status | undefined): Resources {
  const own = measureResources();
  return running ? { ...own, memoryBytes: running.memory.limitBytes ?? Infinity } : own;
}

function namesThatClientsDial(
  { domain, listen, healthCheck }: Config,
  fromKubeconfig: string | undefined,
): ClientNames {
  const known = fromKubeconfig ?? healthCheck.serverName;
  if (known !== undefined) return { names: [known], certain: true };
  const bound = listen.map(({ host }) => host).filter((host) => host !== '0.0.0.0' && host !== '::');
  const usual = domain ? [`api.${domain}`] : [];
  const [first = '', ...others] = new Set([...usual, ...bound, '127.0.0.1', 'localhost']);
  return { names: [first, ...others], certain: false };
}

/** Visits the masters that the balancer would have, in the order in which it would learn of them. */
async function surveyMasters(
  context: Context,
): Promise<{ members: Member[]; visits: Visit[]; findings: Finding[] }> {
  const { config, identity } = context;
  const candidates: Member[] = [];
  const visits: Visit[] = [];
  const findings: Finding[] = [];
  const take = async (found: Found): Promise<void> => {
    const seen = mergeMembers(candidates, config.listen).members.length;
    candidates.push(...found.members);
    const fresh = mergeMembers(candidates, config.listen).members.slice(seen);
    const made = (await Promise.all(fresh.map((member) => examine(member, context)))).flat();
    visits.push(...made);
    findings.push(...found.findings, ...made.flatMap((visit) => visit.findings));
  };
  const answering = (): Visit[] => visits.filter(({ handshake }) => handshake);

  await take(await resolveMembers(config));
  const { cacheFile, kubernetes, dns } = config.discovery;
  if (cacheFile !== undefined && (kubernetes || dns)) {
    const cached = await cachedMembers(cacheFile);
    // The cache may hold masters that are on their way out; they matter only if nobody else answers.
    await take(answering().length > 0 ? { ...cached, members: [] } : cached);
  }
  const targets = answering().map(({ target }) => target);
  if (kubernetes) await take(await listedMembers(targets, identity));
  const { members, twins } = mergeMembers(candidates, config.listen);
  for (const [name, twin] of twins) {
    const message = `it has the same address as ${twin}, so the two are one backend`;
    findings.push(about('name', name).warning(message, 'Correct its address, or remove it from backends.'));
  }
  return { members, visits, findings };
}

/** Checks a config against this host and the real masters. It changes nothing. */
export async function diagnose(config: Config, running?: Status): Promise<Finding[]> {
  const reading = await new CredentialsReader({ ...config, usesNodeCa: true }).read();
  const { identity } = reading;
  const clientNames = namesThatClientsDial(config, reading.clientName);
  const { members, visits, findings } = await surveyMasters({ config, identity, clientNames });
  const shaken = visits.flatMap(({ name, handshake }) => (handshake ? { name, handshake } : []));
  const all = [
    checkEngine(config, spliceProblem()),
    checkConnectionLimit(config, resourcesOf(running)),
    ...(await checkPorts(config, visits, running)),
    checkCaInUse(reading),
    ...checkCredentials(reading),
    ...findings,
    ...compareAuthorities(shaken, reading.ca !== null),
    ...(await Promise.all(config.services.map((service) => checkService(service, config, members)))).flat(),
    ...(await checkComponents(running?.listen.map(endpointOf) ?? config.listen)),
    ...(await checkIntercept()),
  ];
  // A master with several addresses often has the same finding for each, which is shown once.
  return [...new Map(all.map((finding) => [JSON.stringify(finding), finding])).values()];
}
