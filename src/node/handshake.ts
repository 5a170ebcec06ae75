import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { connect, isIP } from 'node:net';
import * as tls from 'node:tls';
import type { MasterAddress } from '../discovery/member.ts';
import { errorCode } from '../base/errors.ts';

export interface Handshake {
  /** What the master presents, its own certificate first. */
  readonly chain: readonly [X509Certificate, ...X509Certificate[]];
  /** OpenSSL's reason why the chain fails against the CA that was given, names aside. */
  readonly untrusted?: string;
}

export interface Failure {
  readonly stage: 'connect' | 'tls';
  readonly code: string;
}

/** Connects as a client that dials `name` would, to look at the certificate. It sends no credential. */
export async function shakeHands(
  { address, port }: MasterAddress,
  { name, ca, timeoutMs }: { name: string; ca: string | undefined; timeoutMs: number },
): Promise<Handshake | Failure> {
  const signal = AbortSignal.timeout(Math.ceil(timeoutMs));
  const socket = connect({ host: address, port });
  let stage: Failure['stage'] = 'connect';
  let secure: tls.TLSSocket | undefined;
  try {
    await once(socket, 'connect', { signal });
    stage = 'tls';
    secure = tls.connect({
      socket,
      ca,
      allowPartialTrustChain: ca !== undefined,
      servername: isIP(name) ? '' : name,
      rejectUnauthorized: false,
      checkServerIdentity: () => undefined,
    });
    await once(secure, 'secureConnect', { signal });
    let link = secure.getPeerCertificate(true);
    const chain: [X509Certificate, ...X509Certificate[]] = [new X509Certificate(link.raw)];
    // The last link has no issuer, or is its own.
    while ((link.issuerCertificate as unknown) && link.issuerCertificate !== link) {
      link = link.issuerCertificate;
      chain.push(new X509Certificate(link.raw));
    }
    return {
      chain,
      untrusted: ca === undefined || secure.authorized ? undefined : String(secure.authorizationError),
    };
  } catch (error) {
    return { stage, code: signal.aborted ? 'ETIMEDOUT' : errorCode(error) };
  } finally {
    secure?.destroy();
    socket.destroy();
  }
}
