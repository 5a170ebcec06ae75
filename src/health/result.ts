import { getSystemErrorMap } from 'node:util';
import { errorCode, errorMessage, isShortage } from '../base/errors.ts';
import { isExpectedStatus } from '../config/http.ts';
import type { HealthCheckConfig } from '../config/types.ts';
import type { ServerCertificate } from '../credentials/certificate.ts';
import type { HttpResponse } from '../credentials/http-response.ts';
import { CertificateError } from '../credentials/tls.ts';

/** What came of one probe. */
export type ProbeResult =
  | { readonly kind: 'good'; readonly status?: number }
  /** It answered 401 or 403: it lives, and won't say whether it is ready. */
  | { readonly kind: 'denied'; readonly status: number }
  /** It answered, and is not ready. `checks` are the ones that its answer lists as failing. */
  | { readonly kind: 'failed'; readonly reason: string; readonly checks: readonly string[] }
  /**
   * No answer. `refused` and `broken` still show that the host is there; `unreachable` and `timeout`
   * don't. `local` is the balancer's own shortage, and says nothing of the master.
   */
  | {
      readonly kind: 'refused' | 'broken' | 'unreachable' | 'timeout' | 'local';
      readonly reason: string;
      /** Node's code for it, if the master's certificate failed verification. */
      readonly code?: string;
    };

export function isAnswer({ kind }: ProbeResult): boolean {
  return kind === 'good' || kind === 'denied' || kind === 'failed';
}

/** Whether the master refused the connection or cut it short. A certificate that apilb rejects doesn't count. */
export function isRebuff(result: ProbeResult): boolean {
  return result.kind === 'broken'
    ? result.code === undefined
    : ['refused', 'unreachable'].includes(result.kind);
}

export interface ProbeRequest extends Pick<
  HealthCheckConfig,
  'type' | 'headers' | 'expectStatus' | 'expectBody'
> {
  /** The IP address to dial, and the name that it was found under. */
  readonly address: string;
  readonly host: string;
  readonly port: number;
  /** `*` asks `OPTIONS *`, which an apiserver answers without authentication, audit or etcd. */
  readonly path: string;
}

export interface ProbeEvents {
  connected(): void;
  /** A TLS handshake has completed, whether or not the certificate passes verification. */
  certificate?(certificate: ServerCertificate): void;
  /** Bytes have come from the peer. */
  heard(): void;
  done(result: ProbeResult): void;
}

/** One kept connection that carries one probe at a time. It keeps no deadline; its owner does. */
export interface ProbeConnection {
  /** Never calls `events.done` before returning. */
  ask(request: ProbeRequest, events: ProbeEvents): void;
  /** Drops the connection and any probe on it, which gets no more events. */
  hangUp(): void;
}

const MAX_CHECKS_NAMED = 8;
const UNREACHABLE = ['EHOSTUNREACH', 'ENETUNREACH', 'EHOSTDOWN', 'ENETDOWN', 'ETIMEDOUT', 'EAFNOSUPPORT'];

/** Only check names are taken from the body, so nothing else that a peer sends reaches a log. */
export function judgeResponse(
  { path, expectStatus, expectBody }: ProbeRequest,
  { status, body }: HttpResponse,
): ProbeResult {
  if (isExpectedStatus(status, expectStatus)) {
    if (expectBody === undefined || body.includes(expectBody)) return { kind: 'good', status };
    return { kind: 'failed', reason: `${path} answered without ${JSON.stringify(expectBody)}`, checks: [] };
  }
  if (status === 401 || status === 403) return { kind: 'denied', status };
  const checks = Array.from(body.matchAll(/^\[-\]([\w./-]{1,80})/gm), ([, name = '']) => name);
  const named = checks.length > 0 ? `; failing: ${checks.slice(0, MAX_CHECKS_NAMED).join(', ')}` : '';
  return { kind: 'failed', reason: `${path} answered ${status}${named}`, checks };
}

/** `connection reset by peer`, where Node's message is `read ECONNRESET`. */
function inWords(error: unknown): string {
  const { errno } = error as NodeJS.ErrnoException;
  return getSystemErrorMap().get(errno ?? 0)?.[1] ?? errorMessage(error).slice(0, 200);
}

export function judgeError({ address, port }: ProbeRequest, error: unknown): ProbeResult {
  const code = errorCode(error);
  if (code === 'ECONNREFUSED') return { kind: 'refused', reason: `connection refused on port ${port}` };
  // EADDRNOTAVAIL means no source port is free or, for IPv6, that this host has no such address.
  if (UNREACHABLE.includes(code) || (code === 'EADDRNOTAVAIL' && address.includes(':'))) {
    return { kind: 'unreachable', reason: `${address} can't be reached: ${inWords(error)}` };
  }
  if (isShortage(code) || code === 'EADDRNOTAVAIL') return { kind: 'local', reason: code };
  if (error instanceof CertificateError) return { kind: 'broken', reason: error.message, code };
  if (code === 'APILB_BAD_RESPONSE') return { kind: 'broken', reason: errorMessage(error) };
  if (code === 'EPROTO' || code.startsWith('ERR_SSL_')) {
    return { kind: 'broken', reason: `the TLS handshake failed; does port ${port} speak https?` };
  }
  return { kind: 'broken', reason: `the probe failed: ${inWords(error)}` };
}
