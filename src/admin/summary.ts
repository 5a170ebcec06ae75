// What a status means, in words. The page, its tab's title and `apilb status` only lay this out.
import { type BackendStatus, isUsable } from '../model/backend.ts';
import type { CredentialsStatus } from '../model/credentials.ts';
import type { ServiceStatus, Status } from '../model/status.ts';
import { count, formatAge, formatBytes, formatTime } from './format.ts';
import { are, noticesOf, TONES, type Notice, type Tone } from './notices.ts';

export type { Notice, Tone };

/** The same threshold as in deploy/prometheus/alerts.yaml. */
const EXPIRY_WARNING_MS = 14 * 24 * 3_600_000;

export interface Verdict {
  tone: Tone;
  headline: string;
}

export interface MasterSummary {
  backend: BackendStatus;
  tone: Tone;
  marks: string[];
  /** When it went out, was drained, or else entered its state. The one that matters most is first. */
  times: { label: string; time: string }[];
  reason: string;
}

export interface ServiceSummary extends Verdict {
  facts: string[];
  /** Those that need attention are first, and removed ones last. */
  masters: MasterSummary[];
}

export interface Summary extends ServiceSummary {
  notices: Notice[];
  services: (ServiceSummary & { name: string })[];
}

type Service = Omit<ServiceStatus, 'name'>;
type Trouble = (backend: BackendStatus) => boolean;
type IsNews = (backend: BackendStatus, trouble: Trouble) => boolean;

const worst = (...tones: Tone[]): Tone => TONES.find((tone) => tones.includes(tone)) ?? 'good';
const isOut = ({ state, removed }: BackendStatus): boolean =>
  !removed && !isUsable(state) && state !== 'unknown';
const isReachable = ({ reachable, state }: BackendStatus): boolean => reachable ?? isUsable(state);
const isDrained = ({ state, drained, removed }: BackendStatus): boolean =>
  !removed && isUsable(state) && drained;
const isFailingClients = ({ state, removed, reachable, losesClients }: BackendStatus): boolean =>
  !removed && isUsable(state) && (losesClients || reachable === false);

function wordFor({ state, refusesNewConnections, certificateProblem }: BackendStatus): string {
  if (!refusesNewConnections) return state;
  return certificateProblem ? 'showing a bad certificate' : 'failing new connections';
}

/** What is wrong with these masters, in a phrase for each kind of trouble. */
function describeTroubles(backends: BackendStatus[], isNews: IsNews = () => true): string[] {
  const those = (has: Trouble): BackendStatus[] => backends.filter((each) => has(each) && isNews(each, has));
  const out = those(isOut);
  const [word = '', ...otherWords] = new Set(out.map(wordFor));
  const phrases: [BackendStatus[], string][] = [
    [out, otherWords.length > 0 ? 'out' : word],
    [those(isFailingClients), 'losing clients'],
    [those(isDrained), 'drained'],
  ];
  return phrases.flatMap(([some, what]) => (some.length > 0 ? are(some, what) : []));
}

/**
 * The headline for a service's masters. It goes first by whether clients get through, since probes can fail on a
 * master that serves and pass on one that doesn't.
 */
function judgeMasters({ ready, backends }: Service): Verdict {
  const current = backends.filter(({ removed }) => !removed);
  const usable = current.filter(({ state }) => isUsable(state));
  const tally = `${usable.length} of ${count(current.length, 'master')} usable`;
  const troubles = describeTroubles(current);
  const verdict = (tone: Tone, ...parts: string[]): Verdict => ({ tone, headline: parts.join('; ') });

  if (usable.some(isReachable)) return verdict(troubles.length > 0 ? 'warn' : 'good', tally, ...troubles);
  if (backends.some(isReachable))
    return verdict(
      'warn',
      `Traffic still passes, to ${ready && usable.length === 0 ? 'the old' : 'unready'} masters`,
      tally,
    );
  if (usable.length > 0 && usable.every(({ certificateProblem }) => certificateProblem))
    return verdict('bad', "Clients refuse every master's certificate");
  if (usable.length > 0) return verdict('bad', 'No master can be reached, though probes pass');
  if (current.some(({ state }) => state === 'unknown')) return verdict('info', 'Checking the masters', tally);
  return verdict('bad', 'No master can be reached', tally, ...troubles);
}

function summarizeMaster(backend: BackendStatus, now: number): MasterSummary {
  const { state, drained, removed, outSince, drainedSince, silentSince, removedSince } = backend;
  const { certificateExpiresAt, certificateProblem, outSinceAtLeast } = backend;
  const times = [];
  if (removedSince) times.push({ label: 'removed since', time: formatTime(removedSince, now) });
  if (outSince)
    times.push({ label: `out ${outSinceAtLeast ? 'at least ' : ''}since`, time: formatTime(outSince, now) });
  if (drainedSince) times.push({ label: 'drained since', time: formatTime(drainedSince, now) });
  if (times.length === 0) times.push({ label: 'since', time: formatTime(backend.since, now) });

  const reasons = [backend.reason];
  if (silentSince && (state === 'silent' || state === 'unready')) {
    reasons.unshift(`silent for ${formatAge(now - Date.parse(silentSince))}`);
  }
  const validMs = certificateExpiresAt ? Date.parse(certificateExpiresAt) - now : Infinity;
  const expiring = validMs < EXPIRY_WARNING_MS;
  if (certificateProblem && !backend.reason.includes(certificateProblem)) reasons.push(certificateProblem);
  if (expiring && validMs > 0) reasons.push(`its certificate expires in ${formatAge(validMs)}`);
  if (backend.losesClients) reasons.push('its connections end early, so it gets fewer');

  let tone: Tone = 'good';
  if (removed || state === 'unknown') tone = 'info';
  else if (isOut(backend)) tone = 'bad';
  else if (drained || expiring || isFailingClients(backend) || state === 'unverified') tone = 'warn';
  const marks = (['drained', 'removed', 'backup'] as const).filter((mark) => backend[mark]);
  return { backend, tone, marks, times, reason: reasons.join('; ') };
}

function summarizeService(service: Service, now: number): ServiceSummary {
  const { listen, connections, maxConnections, turningAway, backends } = service;
  const verdict = judgeMasters(service);
  const obstacle = turningAway
    ? `Turning clients away: ${turningAway}`
    : listen.length === 0 && 'Not listening';
  const rank = ({ backend, tone }: MasterSummary): number =>
    backend.removed ? TONES.length : TONES.indexOf(tone);
  return {
    ...(obstacle ? { tone: 'bad', headline: `${obstacle}; ${verdict.headline}` } : verdict),
    facts: [
      listen.length > 0 ? `on ${listen.join(', ')}` : 'not listening',
      `${count(connections, 'connection')} (limit ${maxConnections})`,
    ],
    masters: backends.map((backend) => summarizeMaster(backend, now)).sort((a, b) => rank(a) - rank(b)),
  };
}

/** What a service adds to the headline. It leaves out a master's trouble that was already named for the API. */
function serviceTroubles(service: ServiceStatus, status: Status): string[] {
  const { name, ready, listen, turningAway, backends } = service;
  if (listen.length === 0) return [`${name} is not listening`];
  if (turningAway) return [`${name} is turning clients away`];
  if (judgeMasters(service).tone === 'bad') return [`no master can be reached for ${name}`];
  if (!ready && backends.some(isOut)) return [`${name} has no usable master`];
  const isNews: IsNews = (backend, has) =>
    !status.backends.some((each) => each.name === backend.name && has(each));
  return describeTroubles(backends, isNews).map((text) => `${text} for ${name}`);
}

/** Like `probes verify with /etc/kubernetes/pki/ca.crt`. */
function describeCa({ ca }: CredentialsStatus): string {
  return ca
    ? `probes verify with ${ca.found ? "the node's CA, " : ''}${ca.origin}`
    : 'no CA was found for probes';
}

/** The headline of a process that isn't serving, which replaces the one about the masters. */
function judgePhase({ phase, phaseReason, connections }: Status): Verdict | undefined {
  const why = phaseReason ? `: ${phaseReason}` : '';
  if (phase === 'stopping')
    return { tone: 'bad', headline: `Stopping; ${count(connections, 'connection')} left` };
  if (phase === 'handing-over')
    return { tone: 'info', headline: `Handing over; ${count(connections, 'connection')} left` };
  if (phase === 'standby') return { tone: 'info', headline: `Standing by${why}` };
  if (phase === 'waiting') return { tone: 'warn', headline: `Waiting to listen${why}` };
  return undefined;
}

/** `now` is Unix time in milliseconds. */
export function summarize(status: Status, now: number): Summary {
  const { memory, engine, version, startedAt } = status;
  const main = summarizeService(status, now);
  const notices = noticesOf(status, now);
  const troubles = [
    ...status.services.flatMap((service) => serviceTroubles(service, status)),
    ...notices.flatMap(({ brief }) => brief ?? []),
  ];
  const serving: Verdict = {
    tone: worst(main.tone, troubles.length > 0 ? 'warn' : 'good'),
    headline: [main.headline, ...troubles].join('; '),
  };
  const buffers = `buffers ${formatBytes(memory.usedBytes)} of ${formatBytes(memory.budgetBytes)}`;
  return {
    ...(judgePhase(status) ?? serving),
    facts: [
      ...main.facts,
      describeCa(status.credentials),
      ...(memory.budgetBytes > 0 ? [buffers] : []),
      `apilb ${version}`,
      `${engine} engine`,
      `started ${formatAge(now - Date.parse(startedAt))} ago`,
    ],
    masters: main.masters,
    notices,
    services: status.services.map((service) => ({ name: service.name, ...summarizeService(service, now) })),
  };
}
