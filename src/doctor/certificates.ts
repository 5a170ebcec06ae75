import type { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { authorityKeyId } from '../credentials/certificate.ts';
import { certificates } from '../credentials/pem.ts';
import type { CredentialProblem, Reading } from '../credentials/reader.ts';
import { about, type Finding } from './finding.ts';
import type { Handshake } from '../node/handshake.ts';

const DAY_MS = 24 * 3600_000;
const EXPIRY_WARNING_DAYS = 30;

const oneLine = (distinguishedName: string | undefined): string =>
  distinguishedName?.replaceAll('\n', ', ') ?? 'no name';

/** `what` is the certificate in words, and `renewal` says how to get a new one. */
export function checkDates(
  certificate: X509Certificate,
  subject: string,
  what: string,
  renewal: string,
): Finding[] {
  const report = about('certificate', subject);
  const [from, to] = [new Date(certificate.validFrom), new Date(certificate.validTo)];
  const days = (to.getTime() - Date.now()) / DAY_MS;
  if (days < 0) return [report.error(`${what} expired at ${to.toISOString()}`, renewal)];
  if (from.getTime() > Date.now()) {
    const remedy = "Set this host's clock, or the issuer's.";
    return [report.error(`${what} isn't valid until ${from.toISOString()}`, remedy)];
  }
  if (days > EXPIRY_WARNING_DAYS) return [];
  const left = days < 2 ? `${Math.round(days * 24)} hours` : `${Math.round(days)} days`;
  return [report.warning(`${what} expires in ${left}, at ${to.toISOString()}`, renewal)];
}

/** Whether the certificate is valid for `name`. As in Go's clients, the Common Name doesn't count. */
function certifies(certificate: X509Certificate, name: string): boolean {
  const options = { subject: 'never', partialWildcards: false } as const;
  return (isIP(name) ? certificate.checkIP(name) : certificate.checkHost(name, options)) !== undefined;
}

/** The names that clients dial: the one in their kubeconfig, or else the likely ones, best first. */
export interface ClientNames {
  readonly names: readonly [string, ...string[]];
  readonly certain: boolean;
}

export function checkNames(
  certificate: X509Certificate,
  subject: string,
  { names, certain }: ClientNames,
): Finding {
  const report = about('certificate', subject);
  const match = names.find((name) => certifies(certificate, name));
  if (match !== undefined) return report.ok(`its certificate is valid for ${match}`);
  const remedy = `Add ${names[0]} to the subject alternative names (kubeadm: apiServer.certSANs), issue the certificate again and restart the apiserver.`;
  const { subjectAltName } = certificate;
  if (!subjectAltName) {
    return report.error(
      `its certificate has only a Common Name (${oneLine(certificate.subject)}), which Kubernetes clients ignore`,
      remedy,
    );
  }
  return certain
    ? report.error(
        `its certificate lacks ${names[0]}, the name that clients dial; it has ${subjectAltName}`,
        remedy,
      )
    : report.warning(
        `its certificate has none of the names that clients are likely to dial (${names.join(', ')}); it has ${subjectAltName}`,
        `${remedy} If clients dial another name, pass their kubeconfig with --kubeconfig.`,
      );
}

interface Authority {
  readonly name: string;
  readonly keyId?: string;
}

function authorityOf({ chain }: Handshake): Authority {
  const issued = chain.findLast((certificate) => !certificate.verify(certificate.publicKey));
  return issued
    ? { name: oneLine(issued.issuer), keyId: authorityKeyId(issued) }
    : {
        name: `itself, ${oneLine(chain[0].subject)}`,
        keyId: chain[0].fingerprint.replaceAll(':', '').toLowerCase(),
      };
}

/** `hasCa` says whether the handshakes were judged against a CA. */
export function compareAuthorities(
  masters: readonly { name: string; handshake: Handshake }[],
  hasCa: boolean,
): Finding[] {
  const groups: { authority: Authority; names: Set<string> }[] = [];
  for (const { name, handshake } of masters) {
    const authority = authorityOf(handshake);
    const same = groups.find(
      ({ authority: { name: other, keyId } }) =>
        other === authority.name && (!keyId || !authority.keyId || keyId === authority.keyId),
    );
    if (same) same.names.add(name);
    else groups.push({ authority, names: new Set([name]) });
  }
  if (masters.length < 2) return [];
  const report = about('ca', 'backends');
  if (groups.length === 1) return [report.ok("the masters' certificates are from one CA")];
  const described = groups.map(({ authority: { name, keyId }, names }) => {
    return `${[...names].join(', ')} signed by ${name}${keyId ? ` (key ${keyId.slice(0, 8)})` : ''}`;
  });
  const message = `the masters have different CAs: ${described.join('; ')}`;
  return [
    hasCa && masters.every(({ handshake }) => handshake.untrusted === undefined)
      ? report.warning(message, 'The CA bundle in use trusts them all. Make sure that every client has it.')
      : report.error(
          message,
          "Remove masters of another cluster from backends, or issue their certificates from this cluster's CA.",
        ),
  ];
}

const REMEDIES: Record<CredentialProblem['kind'], string> = {
  missing:
    'That is normal until the kubelet has joined, and apilb uses it when it appears. Otherwise correct the path.',
  damaged: "Repair the file, and make sure that apilb's user may read it.",
  withheld:
    'Set healthCheck.caFile, or give the kubeconfig a certificate-authority and no insecure-skip-tls-verify.',
  unsupported: "Use a kubeconfig with a certificate or a token, such as the kubelet's.",
};

export function checkCaInUse({ ca }: Reading): Finding {
  const report = about('ca', 'credentials');
  if (ca) return report.ok(`probes verify masters with ${ca.found ? "the node's CA, " : ''}${ca.origin}`);
  return report.ok(
    'no CA is configured, and none was found on this node; probes check only the dates of certificates',
  );
}

export function checkCredentials({ identity, problems }: Reading): Finding[] {
  const report = about('credentials', 'credentials');
  const findings = problems.map(({ kind, message }) =>
    report[kind === 'damaged' ? 'error' : 'warning'](message, REMEDIES[kind]),
  );
  const [own] = identity.cert === undefined ? [] : certificates(identity.cert, '');
  if (own) {
    const renewal = 'Renew it. A kubelet renews its own if rotateCertificates is on, and apilb follows.';
    findings.push(...checkDates(own, 'credentials', "the probes' certificate", renewal));
  }
  // A bundle may keep a retired CA, so it is as good as its longest-lived one.
  const [ca] = (identity.ca === undefined ? [] : certificates(identity.ca, '')).sort(
    (a, b) => Date.parse(b.validTo) - Date.parse(a.validTo),
  );
  if (ca) findings.push(...checkDates(ca, 'credentials', "the CA's certificate", "Rotate the cluster's CA."));
  return findings;
}
