import type { Timer } from '../base/clock.ts';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import { errorMessage } from '../base/errors.ts';
import type { ProbeIdentity } from '../credentials/credentials.ts';
import { Throttle } from '../log/throttle.ts';
import { BACKEND_STATES, isUsable } from '../model/backend.ts';
import { HttpClient } from '../credentials/http-client.ts';
import type { DiscoveryOptions } from './options.ts';
import { fetchMasters, ListRefused, type ListKind } from './master-list.ts';
import { addressesOf, type MasterAddress } from './member.ts';

const REQUEST_TIMEOUT_MS = 5000;
const MAX_MASTERS_A_POLL = 3;
/** Until the first list, a failure is most likely a master that is still starting. */
const FIRST_RETRY_MS = 1000;
const MAX_BACKOFF_INTERVALS = 8;
const MAX_RETRY_AFTER_MS = 5 * 60_000;
/** A forbidden request is an audit event on every node, so a new Role is noticed only this often. */
const SLICE_RETRY_MS = 30 * 60_000;
const WARNING_INTERVAL_MS = 5 * 60_000;

const keyOf = ({ address, port }: MasterAddress): string => formatEndpoint({ host: address, port });

interface PollEvents {
  listed(masters: Endpoint[]): void;
  failed(error: string): void;
}

/** Polls the known masters for the list of all of them. */
export class KubernetesPoller {
  readonly #options: DiscoveryOptions;
  readonly #events: PollEvents;
  readonly #warnings: Throttle;
  readonly interval: number;
  #kept: { client: HttpClient; target: MasterAddress; identity: ProbeIdentity } | undefined;
  #timer: Timer | undefined;
  #request: AbortController | undefined;
  #closed = false;
  #kind: ListKind | undefined;
  #sliceRetryAt = 0;
  #failures = 0;
  /** Targets that failed since the last list, the longest ago first. */
  readonly #failed = new Set<string>();
  /** How things stood at the last poll, if it failed. */
  #failedPoll: { identity: ProbeIdentity; usable: boolean } | undefined;

  constructor(options: DiscoveryOptions, interval: number, events: PollEvents) {
    this.#options = options;
    this.interval = interval;
    this.#events = events;
    this.#warnings = new Throttle(options.clock, WARNING_INTERVAL_MS);
  }

  start(): void {
    void this.#poll();
  }

  /** Cuts a back-off short if its cause may be gone: the credentials changed, or a master became usable. */
  retryIfChanged(): void {
    if (!this.#failedPoll) return;
    const { identity, usable } = this.#failedPoll;
    if (identity !== this.#options.credentials.current || (!usable && this.#anyUsable())) void this.#poll();
  }

  close(): void {
    this.#closed = true;
    this.#failedPoll = undefined;
    this.#timer?.cancel();
    this.#request?.abort();
    this.#kept?.client.close();
  }

  async #poll(): Promise<void> {
    this.#timer?.cancel();
    this.#failedPoll = undefined;
    const before = { identity: this.#options.credentials.current, usable: this.#anyUsable() };
    let retryAfterMs;
    let problem = 'there is no master to ask';
    for (const target of this.#targets().slice(0, MAX_MASTERS_A_POLL)) {
      const outcome = await this.#ask(target, before.identity).catch((error: unknown) => ({ error }));
      if (this.#closed) return;
      if (!('error' in outcome)) {
        this.#accept(outcome.kind, outcome.masters);
        return;
      }
      problem = `can't list the masters at ${formatEndpoint(target)}: ${errorMessage(outcome.error)}`;
      this.#noteFailure(target, problem, before.usable || outcome.error instanceof ListRefused);
      // The others would most likely refuse too, and an overloaded cluster needs no more requests.
      if (outcome.error instanceof ListRefused) {
        retryAfterMs = outcome.error.retryAfterMs;
        break;
      }
    }
    this.#failedPoll = before;
    this.#backOff(retryAfterMs);
    this.#events.failed(problem);
  }

  #anyUsable(): boolean {
    return this.#options.backends().some(({ state }) => isUsable(state));
  }

  /**
   * Best state first, except that targets that fail take turns. Among equals the kept connection wins,
   * and otherwise chance spreads the nodes over the masters.
   */
  #targets(): MasterAddress[] {
    const failed = [...this.#failed];
    const kept = this.#kept && keyOf(this.#kept.target);
    return this.#options
      .backends()
      .filter(({ state }) => state !== 'looping')
      .flatMap((backend) =>
        addressesOf(backend).map((target) => ({
          target,
          unusable: Number(!isUsable(backend.state)),
          turn: failed.indexOf(keyOf(target)),
          rank: BACKEND_STATES.indexOf(backend.state) + (backend.removed ? BACKEND_STATES.length : 0),
          luck: keyOf(target) === kept ? -1 : Math.random(),
        })),
      )
      .sort((a, b) => a.unusable - b.unusable || a.turn - b.turn || a.rank - b.rank || a.luck - b.luck)
      .map(({ target }) => target);
  }

  async #ask(target: MasterAddress, identity: ProbeIdentity): ReturnType<typeof fetchMasters> {
    const { clock } = this.#options;
    if (this.#kept?.identity !== identity || JSON.stringify(this.#kept.target) !== JSON.stringify(target)) {
      this.#kept?.client.close();
      this.#kept = { client: new HttpClient(target, identity), target, identity };
    }
    const request = (this.#request = new AbortController());
    const deadline = clock.after(REQUEST_TIMEOUT_MS, () => request.abort());
    const first = clock.now() < this.#sliceRetryAt ? 'Endpoints' : 'EndpointSlice';
    try {
      const list = await fetchMasters(this.#kept.client, first, request.signal);
      if (list.kind !== first)
        this.#sliceRetryAt = list.kind === 'Endpoints' ? clock.now() + SLICE_RETRY_MS : 0;
      return list;
    } catch (error) {
      throw request.signal.aborted ? new Error(`no answer within ${REQUEST_TIMEOUT_MS / 1000}s`) : error;
    } finally {
      deadline.cancel();
    }
  }

  #accept(kind: ListKind, masters: Endpoint[]): void {
    if (kind !== this.#kind)
      this.#options.logger.info(`discovery reads the masters from the ${kind} default/kubernetes`);
    this.#kind = kind;
    this.#failures = 0;
    this.#failed.clear();
    this.#pollAfter(this.interval * (1 - 0.2 * Math.random()));
    this.#events.listed(masters);
  }

  #noteFailure(target: MasterAddress, problem: string, notable: boolean): void {
    this.#failed.delete(keyOf(target));
    this.#failed.add(keyOf(target));
    // An unreachable master is logged only at debug level, since the probes already report it.
    const loud = notable && this.#warnings.pass('') !== undefined;
    this.#options.logger[loud ? 'warn' : 'debug'](`discovery ${problem}`);
  }

  #backOff(retryAfterMs: number | undefined): void {
    const starting = this.#kind === undefined && retryAfterMs === undefined;
    const base = starting ? Math.min(FIRST_RETRY_MS, this.interval) : this.interval;
    const ceiling = Math.min(base * 2 ** ++this.#failures, this.interval * MAX_BACKOFF_INTERVALS);
    const floor = Math.max(ceiling / 2, Math.min(retryAfterMs ?? 0, MAX_RETRY_AFTER_MS));
    this.#pollAfter(floor + (Math.random() * ceiling) / 2);
  }

  #pollAfter(ms: number): void {
    this.#timer = this.#options.clock.after(ms, () => void this.#poll());
  }
}
