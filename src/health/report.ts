// What the status says of a master's health. The headline is made from this.
import type { BackendStatus } from '../model/backend.ts';
import { certificateProblem } from './certificates.ts';
import {
  certificateDates,
  EVIDENCE,
  failsOnlyNewConnections,
  isAbandoned,
  recent,
  YOUNG_MS,
} from './evidence.ts';
import type { Known } from './evidence.ts';
import type { Situation } from './master.ts';

/** After this many lost clients in a row, while another master has lost none, the status says that it loses clients. */
const LOSING_RUN = 5;
/** This many clients in a row without an answer outweigh probes that pass. */
const UNANSWERED_RUN = 3;

type Report = Pick<
  BackendStatus,
  | 'reachable'
  | 'losesClients'
  | 'refusesNewConnections'
  | 'certificateProblem'
  | 'certificateExpiresAt'
  | 'certificateNames'
  | 'probeMs'
>;

function clientsRefuseCertificate(known: Known, now: number): boolean {
  const { certificate, objection, answeredClientAt, finishedHandshakes, abandoned, expiresAt } = known;
  if (objection !== undefined) return true;
  if (certificateDates(known, now) === undefined)
    return certificate?.untrusted !== undefined && isAbandoned(known, now) && finishedHandshakes === 0;
  // The node's own clients share its clock, so they refuse it unless the last one was seen not to.
  const since = Math.max(abandoned.at, expiresAt <= now ? expiresAt : -Infinity);
  return isAbandoned(known, now) || finishedHandshakes === 0 || answeredClientAt <= since;
}

export function report({ master, masters, now }: Situation): Report {
  const known = master.health[EVIDENCE];
  const { certificate, probeMs } = known;
  // Probes can fail, or hang, on a master that serves.
  const answers = master.health.takesClients(now) || known.answersNewConnections;
  const failsClients =
    recent(known.unanswered, now) >= UNANSWERED_RUN && known.unanswered.at > known.certificateSeenAt;
  const keepsClients = ({ health: { [EVIDENCE]: other } }: typeof master): boolean =>
    other.finishedHandshakes > 0 && now - other.lost.at >= YOUNG_MS;
  const reachable = master.dialable && answers && !failsClients && !clientsRefuseCertificate(known, now);
  return {
    reachable: master.state === 'unknown' && !reachable ? null : reachable,
    losesClients: recent(known.lost, now) >= LOSING_RUN && masters.some(keepsClients),
    refusesNewConnections: master.dialable && failsOnlyNewConnections(known),
    certificateProblem: certificateProblem(known, now) ?? null,
    certificateExpiresAt: certificate ? new Date(certificate.validTo).toISOString() : null,
    certificateNames: certificate ? [...certificate.names] : null,
    probeMs: probeMs === undefined ? null : Math.round(probeMs * 10) / 10,
  };
}
