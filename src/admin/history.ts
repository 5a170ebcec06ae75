import type { Clock } from '../base/clock.ts';
import type { BackendState, BackendStatus } from '../model/backend.ts';
import type { Status } from '../model/status.ts';
import type { Tone } from './summary.ts';

export const STEP_MS = 2000;
export const WINDOW_MS = 5 * 60_000;
export const MAX_EVENTS = 50;
const MAX_EVENT_CHARACTERS = 500;

export interface Sample {
  at: number;
  state: BackendState;
  connections: number;
  bytesPerSecond: number;
  /** The slowest answered probe since the sample before. */
  probeMs: number | null;
}

interface Track {
  /** Each `ip:port` that the samples are of. */
  addresses: string[];
  samples: Sample[];
  bytes: number;
  probeMs: number | null;
}

export interface RecentEvent {
  /** Unix time in milliseconds. */
  at: number;
  tone: Tone;
  /** A master's name, or a word such as `config`. */
  subject: string;
  text: string;
  /** Consecutive events of one subject and kind are merged into one line, which has the last one's text. */
  kind?: string;
  repeats: number;
}

/** What the page shows. */
export interface Report {
  status: Status;
  /** Unix time in milliseconds. The page takes ages from this, as the browser's clock may differ. */
  at: number;
  /** The present on the monotonic clock that `Sample.at` uses. */
  now: number;
  windowMs: number;
  tracks: { name: string; samples: Sample[] }[];
  /** Newest first. */
  events: RecentEvent[];
}

function addressesOf({ address, resolved }: BackendStatus): string[] {
  const port = address.slice(address.lastIndexOf(':'));
  return resolved.map((ip) => (ip.includes(':') ? `[${ip}]` : ip) + port);
}

/** The last minutes of each master, and recent events. It samples when probes end, so it needs no timer. */
export class History {
  readonly #clock: Clock;
  readonly #status: () => Status;
  readonly #backends: () => BackendStatus[];
  readonly #events: RecentEvent[] = [];
  #tracks = new Map<string, Track>();
  #sampledAt = -Infinity;

  /** `backends` gives the default service's backends. Sampling uses it because `status` costs far more. */
  constructor(clock: Clock, status: () => Status, backends: () => BackendStatus[]) {
    this.#backends = backends;
    this.#clock = clock;
    this.#status = status;
  }

  probed(backend: string, ms: number, ok: boolean): void {
    const track = this.#tracks.get(backend);
    // An unverified backend answers every probe with 401 or 403. Those count here, or it would have no latency chart.
    const answered = ok || track?.samples.at(-1)?.state === 'unverified';
    if (track && answered) track.probeMs = Math.max(track.probeMs ?? 0, Math.round(ms * 10) / 10);
    if (this.#clock.now() - this.#sampledAt >= STEP_MS) this.#update(this.#backends());
  }

  note(tone: Tone, subject: string, text: string, kind?: string): void {
    const events = this.#events;
    const last = events.find((event) => event.subject === subject);
    const repeated = kind !== undefined && last?.kind === kind;
    if (repeated) events.splice(events.indexOf(last), 1);
    const short = text.length > MAX_EVENT_CHARACTERS ? `${text.slice(0, MAX_EVENT_CHARACTERS)}…` : text;
    events.unshift({
      at: Date.now(),
      tone,
      subject,
      text: short,
      kind,
      repeats: repeated ? last.repeats + 1 : 1,
    });
    if (events.length <= MAX_EVENTS) return;

    // The subject with the most events loses its oldest, so a flapping master can't push out the rest.
    const counts = new Map<string, number>();
    for (const event of events) counts.set(event.subject, (counts.get(event.subject) ?? 0) + 1);
    const most = Math.max(...counts.values());
    events.splice(
      events.findLastIndex((event) => counts.get(event.subject) === most),
      1,
    );
  }

  report(withTracks: boolean): Report {
    const status = this.#status();
    this.#update(status.backends);
    return {
      status,
      at: Date.now(),
      now: Math.round(this.#clock.now()),
      windowMs: WINDOW_MS,
      tracks: withTracks ? [...this.#tracks].map(([name, { samples }]) => ({ name, samples })) : [],
      events: this.#events,
    };
  }

  /** Keeps one track for each backend, and adds a sample to each if one is due. */
  #update(backends: readonly BackendStatus[]): void {
    const at = Math.round(this.#clock.now());
    const elapsedMs = at - this.#sampledAt;
    const due = elapsedMs >= STEP_MS;
    if (due) this.#sampledAt = at;

    const tracks = new Map<string, Track>();
    for (const backend of backends) {
      const { name, state, connections } = backend;
      const bytes = backend.bytes.sent + backend.bytes.received;
      const track = this.#continued(backend) ?? {
        addresses: addressesOf(backend),
        samples: [],
        bytes,
        probeMs: null,
      };
      tracks.set(name, track);
      if (!due) continue;
      const { samples, probeMs } = track;
      const bytesPerSecond = Math.round((Math.max(bytes - track.bytes, 0) * 1000) / elapsedMs);
      samples.push({ at, state, connections, bytesPerSecond, probeMs });
      while (samples[0] && at - samples[0].at > WINDOW_MS) samples.shift();
      track.bytes = bytes;
      track.probeMs = null;
    }
    this.#tracks = tracks;
  }

  /** The backend's track so far, unless its name now leads to another machine. */
  #continued(backend: BackendStatus): Track | undefined {
    const track = this.#tracks.get(backend.name);
    const addresses = addressesOf(backend);
    if (!track || addresses.length === 0) return track;
    if (track.addresses.length > 0 && !track.addresses.some((old) => addresses.includes(old))) {
      this.note('info', backend.name, `moved from ${track.addresses.join(', ')} to ${addresses.join(', ')}`);
      return undefined;
    }
    track.addresses = addresses;
    return track;
  }
}
