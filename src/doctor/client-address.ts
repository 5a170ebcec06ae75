import { describeNotKept, type ClientAddressStatus, type NotKeptReason } from '../model/client-address.ts';
import { about, type Finding } from './finding.ts';

const REMEDIES: Record<NotKeptReason, string> = {
  no_local_master:
    "On a master, list it in backends by one of this host's addresses. Elsewhere, set clientAddress: hide.",
  unhealthy: "Check this host's apiserver.",
  drained: 'Run "apilb undrain" when it should take clients again.',
  no_privilege:
    'Run "apilb install" again, print the manifest with --keep-client-address, or give the service CAP_NET_ADMIN.',
  no_route:
    'It needs policy routing, and for an apiserver that is bound to one address, nftables with its NAT.',
  engine: 'Use the splice engine.',
  address: 'If clients use both IPv4 and IPv6, bind the apiserver to every address.',
  dial_failed: 'Check that the firewall accepts what arrives on lo, and that nothing keeps deleting routes.',
  moved: "Check this host's apiserver.",
};

/** With `clientAddress: keep`, whether it works now, and how often it hasn't. */
export function checkClientAddress(status: ClientAddressStatus | null | undefined): Finding[] {
  if (!status) return [];
  const { backend, problem, kept, notKept, repairs } = status;
  const report = about('client-address', 'clientAddress');
  const history = [
    `${kept} kept`,
    ...describeNotKept(status),
    ...(repairs > 0 ? [`${repairs} repairs of its routes`] : []),
  ];
  const counts = `Connections so far: ${history.join('; ')}`;
  if (problem)
    return [
      report.warning(`addresses are not being kept: ${problem.detail}. ${counts}`, REMEDIES[problem.reason]),
    ];
  // `problem` is unset for these faults, which show only in the counts of clients that met them.
  const hidden = (['dial_failed', 'no_route', 'address'] as const).find((reason) => notKept[reason] > kept);
  return hidden
    ? [report.warning(`most addresses were not kept. ${counts}`, REMEDIES[hidden])]
    : [report.ok(`${backend ?? ''} sees the addresses of clients from other hosts. ${counts}`)];
}
