// Whether clients would refuse a master's certificate. The node's clock and the CA that was found on it may
// themselves be wrong, so a certificate counts against a master only while another master's passes.
import { isUsable } from '../model/backend.ts';
import { certificateDates, EVIDENCE, isAbandoned, judgeProbes, recent, type Known } from './evidence.ts';
import type { Situation } from './master.ts';

/**
 * How long a certificate that clients refused counts against its master, before a few clients are sent to try again.
 */
const REFUSAL_MS = 10 * 60_000;
/** A certificate counts as expired this much early, since masters are reviewed only every two seconds. */
const EXPIRY_LEAD_MS = 2500;

function refusalOf({ refusal }: Known, now: number): string | undefined {
  return refusal && now - refusal.at < REFUSAL_MS ? refusal.reason : undefined;
}

/** What is wrong with its certificate. `findObjection` decides whether that puts the master out. */
export function certificateProblem(known: Known, now: number): string | undefined {
  return (
    certificateDates(known, now + EXPIRY_LEAD_MS) ?? known.certificate?.untrusted ?? refusalOf(known, now)
  );
}

/** The evidence on the other masters that clients could go to instead. */
function alternatives({ master, masters, now }: Situation): Known[] {
  return masters
    .filter((other) => other !== master && other.dialable)
    .map(({ health }) => health[EVIDENCE])
    .filter(
      (known) =>
        known.certificate !== undefined &&
        isUsable(judgeProbes(known).state) &&
        refusalOf(known, now) === undefined,
    );
}

/**
 * Why clients refuse it, if two facts agree: they abandon its handshakes and finish others', and its certificate
 * differs from those. Either alone proves nothing: CAs are rotated a master at a time, and anyone can hang up.
 */
export function findRefusal(situation: Situation): string | undefined {
  const { master, now } = situation;
  const known = master.health[EVIDENCE];
  const { certificate } = known;
  if (!certificate || !isAbandoned(known, now) || refusalOf(known, now) !== undefined) return undefined;
  const others = alternatives(situation);
  const accepted = others
    .filter((other) => other.finishedHandshakes > 0 && recent(other.abandoned, now) === 0)
    .flatMap((other) => other.certificate ?? []);
  const [first] = accepted;
  if (!first) return undefined;
  if (accepted.every(({ issuer }) => issuer !== certificate.issuer))
    return "clients refuse its certificate, which is from another CA than the other masters'";
  // Each master has names of its own too, so only one that they all share can be the one that clients dial.
  const lacking = first.names.find(
    (name) =>
      !certificate.names.includes(name) && others.every((other) => other.certificate?.names.includes(name)),
  );
  return lacking && `clients refuse its certificate, which lacks the name ${lacking.slice(0, 253)}`;
}

/** Its certificate's problem, if that should keep clients away. */
export function findObjection(situation: Situation): string | undefined {
  const { master, now } = situation;
  const known = master.health[EVIDENCE];
  const problem = certificateProblem(known, now);
  if (problem === undefined) return undefined;
  const refused = refusalOf(known, now) !== undefined;
  const dated = certificateDates(known, now + EXPIRY_LEAD_MS) !== undefined;
  const untrusted = known.certificate?.untrusted !== undefined;
  const passes = (other: Known): boolean => {
    // Clients' behaviour outranks the node's CA, which may be the wrong one and trust only the master that they
    // refuse.
    if (certificateProblem(other, now) !== undefined) return refused && !isAbandoned(other, now);
    return !isAbandoned(other, now) || dated || (untrusted && other.finishedHandshakes > 0);
  };
  return alternatives(situation).some(passes) ? problem : undefined;
}
