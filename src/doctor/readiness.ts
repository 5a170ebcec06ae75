import { formatEndpoint } from '../base/endpoint.ts';
import type { HealthCheckConfig } from '../config/types.ts';
import type { ProbeIdentity } from '../credentials/tls.ts';
import type { MasterAddress } from '../discovery/member.ts';
import { SocketProbeConnection } from '../health/probe-connection.ts';
import type { ProbeRequest, ProbeResult } from '../health/result.ts';
import { about, type Finding, type Reporter } from './finding.ts';

function remedyFor(checks: readonly string[]): string {
  if (checks.length === 0)
    return 'Check healthCheck.path and expectBody, and read the log of what answers there.';
  if (checks.includes('shutdown')) return 'It is shutting down. Start it again once it has stopped.';
  if (checks.some((name) => name.startsWith('etcd')))
    return 'Check etcd, and the way to it from that master.';
  return "Read that apiserver's log. If it has only just started, try again.";
}

function explain(result: ProbeResult, request: ProbeRequest, report: Reporter): Finding {
  const { type, path, address, port } = request;
  const dialled = formatEndpoint({ host: address, port });
  const asks = type === 'http' || type === 'https';
  if (result.kind === 'good')
    return report.ok(asks ? `${path} answers ${result.status ?? 200}` : `${dialled} accepts connections`);
  if (result.kind === 'failed')
    return report.error(`it isn't ready: ${result.reason}`, remedyFor(result.checks));
  if (result.kind === 'denied') {
    return report.warning(
      `probes are answered with ${result.status}, so apilb sees that it lives but not whether it is ready`,
      result.status === 401
        ? `${request.headers ? 'Check healthCheck.headers, or set' : 'Set'} kubeconfig to a credential that the apiserver accepts, such as the kubelet's, or healthCheck.certFile and keyFile.`
        : `If it has only just started, try again. Otherwise let the probes' user GET ${path}, as the role system:public-info-viewer does for /readyz.`,
    );
  }
  if (result.code === 'ERR_TLS_CERT_ALTNAME_INVALID') {
    return report.error(
      `probes refuse it: ${result.reason}`,
      "Add that name to its certificate, or set healthCheck.serverName to a name that every master's has.",
    );
  }
  return !asks
    ? report.error(
        `the probe of ${dialled} fails: ${result.reason}`,
        'Start that service, or correct its port (backendPort or healthCheck.port).',
      )
    : report.error(
        `the probe of ${path} at ${formatEndpoint(request)} fails: ${result.reason}`,
        "Check the healthCheck settings, that master's load and its etcd.",
      );
}

/** Sends one probe, with the code that the balancer probes with. */
export async function checkReadiness(
  subject: string,
  target: MasterAddress,
  identity: ProbeIdentity,
  { type, path, headers, expectStatus, expectBody, timeout, port = target.port }: HealthCheckConfig,
): Promise<Finding[]> {
  const request = { ...target, type, port, path, headers, expectStatus, expectBody };
  const connection = new SocketProbeConnection({ current: identity });
  let deadline;
  const result = await new Promise<ProbeResult>((done) => {
    deadline = setTimeout(done, timeout, { kind: 'timeout', reason: `no answer within ${timeout / 1000}s` });
    connection.ask(request, { connected: () => undefined, heard: () => undefined, done });
  });
  clearTimeout(deadline);
  connection.hangUp();
  const refusal = about('credentials', subject).warning(
    "it answers the probes' credential with 401",
    'Renew the certificate or token, and check that it belongs to this cluster.',
  );
  return [
    ...(connection.credentialRefused ? [refusal] : []),
    explain(result, request, about('ready', subject)),
  ];
}
