import type { TLSSocket } from 'node:tls';

/** The DER of the authorityKeyIdentifier extension's OID. Node has no getter for the extension. */
const AUTHORITY_KEY_OID = Buffer.from('0603551d23', 'hex');

/** What a server showed in a handshake. Times are Unix milliseconds. */
export interface ServerCertificate {
  readonly fingerprint: string;
  readonly validFrom: number;
  readonly validTo: number;
  /** Equal for certificates that are known to be from one CA. */
  readonly issuer: string;
  readonly names: readonly string[];
  /** Why it fails against the CA in use, if there is one. */
  readonly untrusted?: string | undefined;
}

/** Tells CAs of one name apart: kubeadm calls every one "kubernetes". */
export function authorityKeyId({ raw }: { readonly raw: Buffer }): string | undefined {
  const at = raw.indexOf(AUTHORITY_KEY_OID);
  if (at < 0) return undefined;
  // OCTET STRING { SEQUENCE { [0] keyIdentifier, ... } }
  const value = raw.subarray(at + AUTHORITY_KEY_OID.length).toString('hex');
  const [, length, rest] = /^04(?:81)?..30(?:81)?..80(..)(.*)/.exec(value) ?? [];
  return length === undefined ? undefined : rest?.slice(0, 2 * parseInt(length, 16));
}

export function serverCertificate(socket: TLSSocket): ServerCertificate {
  const certificate = socket.getPeerCertificate();
  const { fingerprint256: fingerprint, subjectaltname } = certificate;
  return {
    fingerprint,
    validFrom: Date.parse(certificate.valid_from),
    validTo: Date.parse(certificate.valid_to),
    issuer: authorityKeyId(certificate) ?? fingerprint,
    names: subjectaltname?.split(', ').map((entry) => entry.slice(entry.indexOf(':') + 1)) ?? [],
  };
}

/** What is wrong with its dates at this Unix time. */
export function describeDates({ validFrom, validTo }: ServerCertificate, at: number): string | undefined {
  if (validTo <= at) return `its certificate expired at ${new Date(validTo).toISOString()}`;
  if (validFrom <= at) return undefined;
  return `its certificate isn't valid until ${new Date(validFrom).toISOString()}; check the clocks`;
}
