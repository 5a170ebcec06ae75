import { isIP, type OnReadOpts } from 'node:net';
import { checkServerIdentity, connect, createSecureContext } from 'node:tls';
import type { SecureContext, TLSSocket } from 'node:tls';
import type { Endpoint } from '../base/endpoint.ts';
import { describeDates, serverCertificate, type ServerCertificate } from './certificate.ts';

/** How probes and discovery verify a master and prove who they are. Keys and certificates are PEM text. */
export interface ProbeIdentity {
  /** With a CA, the server is always verified: against `serverName`, or else the backend's host. */
  readonly ca?: string;
  /**
   * The node's own CA, found when no `ca` is configured. It may be the wrong one, so a server that fails it is still
   * asked.
   */
  readonly nodeCa?: string;
  readonly cert?: string;
  readonly key?: string;
  /** Present only when `ca` is, and names are checked. */
  readonly token?: string;
  readonly serverName?: string;
  /** Without a `serverName`, a certificate for one of these will do in place of the backend's host. */
  readonly otherNames?: readonly string[];
  /** A certificate from the CA will do, whatever its names. */
  readonly anyName?: boolean;
}

/**
 * A Go client's ClientHello is about 1,500 bytes and needs two packets, so a path that drops large packets
 * fails it. Ours is padded to that size with protocol names that no server knows, and that all ignore.
 */
const PADDED_PROTOCOLS = ['http/1.1', ...[1, 2, 3, 4, 5].map((n) => `apilb-padding-${n}`.padEnd(232, '-'))];

/** The handshake completed, and the server's certificate failed verification. `code` is Node's. */
export class CertificateError extends Error {
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

const contexts = new WeakMap<ProbeIdentity, SecureContext>();

function contextOf(identity: ProbeIdentity): SecureContext {
  const { nodeCa, ca = nodeCa, cert, key } = identity;
  // An empty `ca` keeps Node from loading its public roots, which cost megabytes and verify no master.
  // Go trusts an intermediate CA without its root; OpenSSL does so only with a partial chain allowed.
  const options = { ca: ca ?? [], cert, key, allowPartialTrustChain: ca !== undefined };
  const context = contexts.get(identity) ?? createSecureContext(options);
  contexts.set(identity, context);
  return context;
}

/**
 * Dials `address` for the server called `host`. It always makes a full handshake, since a resumed session
 * would skip verification. Call `verifyServer` before writing: the handshake succeeds with any server.
 */
export function connectTls(
  { host, port }: Endpoint,
  address: string,
  identity: ProbeIdentity,
  onread?: OnReadOpts,
): TLSSocket {
  const { ca, serverName = host, otherNames = [], anyName = ca === undefined } = identity;
  return connect({
    host: address,
    port,
    ...(onread && { onread }),
    secureContext: contextOf(identity),
    // SNI can't carry an address.
    servername: isIP(serverName) ? '' : serverName,
    ALPNProtocols: PADDED_PROTOCOLS,
    rejectUnauthorized: false,
    checkServerIdentity: (_dialled, certificate) =>
      anyName || otherNames.some((name) => !checkServerIdentity(name, certificate))
        ? undefined
        : checkServerIdentity(serverName, certificate),
  }).setNoDelay();
}

/** Judges a completed handshake. `error` is why the server must not be trusted, which takes a configured CA. */
export function verifyServer(
  socket: TLSSocket,
  host: string,
  { ca, nodeCa, serverName = host }: ProbeIdentity,
): { certificate: ServerCertificate; error?: CertificateError | undefined } {
  const certificate = serverCertificate(socket);
  if ((ca ?? nodeCa) === undefined || socket.authorized) return { certificate };
  const code = String(socket.authorizationError);
  const reasons: Record<string, string> = {
    CERT_HAS_EXPIRED: "its CA's certificate has expired",
    CERT_NOT_YET_VALID: "its CA's certificate isn't valid yet; check the clocks",
    ERR_TLS_CERT_ALTNAME_INVALID: `its certificate isn't valid for ${serverName}`,
  };
  const untrusted =
    describeDates(certificate, Date.now()) ??
    reasons[code] ??
    `its certificate doesn't verify against ${ca === undefined ? "the node's" : 'the configured'} CA`;
  return {
    certificate: { ...certificate, untrusted },
    error: ca === undefined ? undefined : new CertificateError(code, untrusted),
  };
}
