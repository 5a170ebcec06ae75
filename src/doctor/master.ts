import type { Config } from '../config/types.ts';
import { splitByAddress, type MasterAddress, type Member } from '../discovery/member.ts';
import { formatEndpoint, isOwnAddress } from '../base/endpoint.ts';
import type { ProbeIdentity } from '../credentials/credentials.ts';
import { checkDates, checkNames, type ClientNames } from './certificates.ts';
import { about, type Finding } from './finding.ts';
import { shakeHands, type Failure, type Handshake } from '../node/handshake.ts';
import { checkReadiness } from './readiness.ts';

export interface Context {
  readonly config: Config;
  readonly identity: ProbeIdentity;
  readonly clientNames: ClientNames;
}

/** What was found at one address of a master. */
export interface Visit {
  readonly name: string;
  readonly target: MasterAddress;
  readonly reached: boolean;
  readonly handshake?: Handshake;
  readonly findings: readonly Finding[];
}

const RENEWAL = 'Renew it (kubeadm certs renew apiserver) and restart the apiserver.';
const dialled = ({ address, port }: MasterAddress): string => formatEndpoint({ host: address, port });

function unreachable(name: string, target: MasterAddress, code: string, level: 'error' | 'warning'): Finding {
  const report = about('reach', name)[level];
  const message = `${dialled(target)} can't be reached`;
  if (code === 'ECONNREFUSED') {
    return report(
      `${message}: it refuses connections`,
      `Start the apiserver there, or check that its --secure-port is ${target.port} (backendPort).`,
    );
  }
  return report(
    `${message}: ${code === 'ETIMEDOUT' ? 'connecting timed out' : code}`,
    `Check that the master is up, that the address is right, and that routes and firewalls let TCP port ${target.port} through.`,
  );
}

function noTls(name: string, target: MasterAddress, { code }: Failure, { healthCheck }: Config): Finding {
  return about('reach', name)[healthCheck.type === 'https' ? 'error' : 'warning'](
    `${dialled(target)} accepts connections, but the TLS handshake ${code === 'ETIMEDOUT' ? 'gets no answer' : `fails (${code})`}`,
    "Check that backendPort is the apiserver's secure port, and that the apiserver is neither frozen nor still starting.",
  );
}

function checkCertificate(
  name: string,
  { chain: [leaf], untrusted }: Handshake,
  { identity, clientNames }: Context,
): Finding[] {
  const findings = [
    checkNames(leaf, name, clientNames),
    ...checkDates(leaf, name, 'its certificate', RENEWAL),
  ];
  if (untrusted === undefined || /EXPIRED|NOT_YET_VALID/.test(untrusted)) return findings;
  const report = about('ca', name);
  return [
    ...findings,
    identity.ca === undefined
      ? report.warning(
          `its certificate isn't from the node's CA (${untrusted})`,
          "Check that this master and this node belong to the same cluster, or name the cluster's CA in healthCheck.caFile.",
        )
      : report.error(
          `its certificate isn't from the configured CA (${untrusted})`,
          'Check that this master, and the kubeconfig or healthCheck.caFile, belong to the same cluster.',
        ),
  ];
}

async function visit(
  name: string,
  target: MasterAddress,
  context: Context,
): Promise<Visit & { failure?: Failure }> {
  const { config, identity, clientNames } = context;
  const { healthCheck } = config;
  if (isOwnAddress({ host: target.address, port: target.port }, config.listen)) {
    const loop = about('loop', name).error(
      `${dialled(target)} is this balancer's own address, so clients would go round in a loop`,
      `Set backendPort to the apiservers' own port (6444 where the balancer has 6443), or correct the address of ${target.host}.`,
    );
    return { name, target, reached: true, findings: [loop] };
  }
  const outcome = await shakeHands(target, {
    name: clientNames.names[0],
    ca: identity.ca ?? identity.nodeCa,
    timeoutMs: healthCheck.timeout,
  });
  const failure = 'stage' in outcome ? outcome : undefined;
  if (failure?.stage === 'connect') return { name, target, reached: false, failure, findings: [] };
  const handshake = 'stage' in outcome ? undefined : outcome;
  const findings =
    'stage' in outcome ? [noTls(name, target, outcome, config)] : checkCertificate(name, outcome, context);
  // An https probe of the same port could only fail for the reason that was just given.
  const doomed =
    healthCheck.type === 'https' &&
    (healthCheck.port ?? target.port) === target.port &&
    (!handshake || (handshake.untrusted !== undefined && identity.ca !== undefined));
  if (!doomed) findings.push(...(await checkReadiness(name, target, identity, healthCheck)));
  return { name, target, reached: true, handshake, findings };
}

/** Visits every address of a master. A dead address is only a warning while another one works. */
export async function examine(member: Member, context: Context): Promise<Visit[]> {
  const visits = await Promise.all(
    splitByAddress(member).flatMap(({ name, host, port, addresses }) =>
      addresses.map((address) => visit(name, { host, port, address }, context)),
    ),
  );
  const level = visits.some(({ reached }) => reached) ? 'warning' : 'error';
  return visits.map(({ failure, ...rest }) =>
    failure ? { ...rest, findings: [unreachable(rest.name, rest.target, failure.code, level)] } : rest,
  );
}
