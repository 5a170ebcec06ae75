import type { Endpoint } from '../base/endpoint.ts';
import { parseListen } from '../config/address.ts';
import { formatDuration, MAX_DURATION_MS } from '../config/duration.ts';
import { closest, ConfigError, MAX_LISTED, printable, show } from '../config/error.ts';
import { DEFAULT_MAX_CONNECTIONS, MAX_BACKENDS, MAX_BINDS } from '../config/schema.ts';
import type { Monitor } from '../config/types.ts';
import { weakness } from './advice.ts';
import { fail, type Place } from './directive.ts';

/** For each severity in one section, so that a huge file can't fill the heap with remarks. */
const MAX_REMARKS = 100;
/** The longest host name, a final dot and a port. */
const MAX_ADDRESS_CHARS = 260;
export const DEFAULT_OVERDUE_MS = 1000;
const DEFAULT_HANDSHAKE_MS = 9000;
/** A `maxconn` below this is taken for a deliberate cap, and gets a stronger note. A higher one is just sizing. */
const DELIBERATE_MAXCONN = 1000;

export const TOO_MANY_BINDS: string = `more than the limit of ${MAX_BINDS} addresses to listen on`;

/** What a monitor answers on one path. */
export interface Answer extends Pick<Monitor, 'path' | 'prefix' | 'status'> {
  readonly body?: string | undefined;
  /** It fails unless each of these HAProxy backends has that many usable servers. */
  readonly needs?: ReadonlyMap<string, number> | undefined;
}

export interface Bind extends Endpoint {
  readonly at: Place;
  readonly v6only: boolean;
  /** Its connections begin with a PROXY header. */
  readonly proxied?: boolean;
  /** Set if the bind is a monitor's. */
  readonly answer?: Answer | undefined;
}

export interface Backend {
  name?: string;
  /** `host:port`, in lower case. */
  address: string;
  weight?: number;
  backup?: boolean;
  drain?: boolean;
}

/**
 * How much a remark matters. `refused` stops the import. `changes` is a difference that clients can notice. `weakens`
 * is a kept setting that makes failover worse, and is reported only for the API. `milder` is a difference that only
 * spares clients a failure, a wait or a cut. `harmless` is one that no client can notice.
 */
export type Severity = 'refused' | 'changes' | 'weakens' | 'milder' | 'harmless';

export interface Remark {
  readonly at: Place;
  readonly subject: string;
  readonly message: string;
}

/** The apilb settings for one section of an HAProxy or nginx file, and the remarks on it. */
export class Translation {
  readonly at: Place;
  /** As messages call it, like `frontend api`. */
  readonly title: string;
  /** What `--only` and `--api` can call it, besides its ports. The first names the service. */
  readonly names: readonly string[];
  /** A service proxies its binds, and a monitor answers health checks on them. A page, such as stats, isn't served. */
  role: 'service' | 'monitor' | 'page' = 'service';
  /** The HAProxy backend that a service leads to, by which a monitor counts its servers. */
  backendName: string | undefined;
  readonly binds: Bind[] = [];
  readonly backends: { at: Place; value: Backend }[] = [];
  /** By dotted key, like `timeouts.connect`. */
  readonly settings = new Map<string, { at: Place; value: unknown }>();
  readonly #remarks = new Map<Severity, Map<string, Remark>>();

  constructor(at: Place, title = '', names: readonly string[] = []) {
    this.at = at;
    this.title = title;
    this.names = names;
    // Both programs go round robin unless told otherwise.
    this.set(at, 'balance', 'round-robin');
  }

  remarks(severity: Severity): Remark[] {
    return [...(this.#remarks.get(severity)?.values() ?? [])];
  }

  remark(severity: Severity, at: Place, subject: string, message: string): void {
    const remarks = this.#remarks.get(severity) ?? new Map<string, Remark>();
    this.#remarks.set(severity, remarks);
    if (remarks.size < (severity === 'refused' ? MAX_LISTED : MAX_REMARKS)) {
      const shown = printable(subject);
      // A `milder` remark is keyed by its text, so that one which applies to every server line appears once.
      const key = severity === 'milder' ? message : `${at.file}:${at.line}`;
      if (!remarks.has(`${key}:${shown}`)) remarks.set(`${key}:${shown}`, { at, subject: shown, message });
    } else if (!remarks.has(''))
      remarks.set('', { at, subject: '...', message: 'more lines like these are not listed' });
  }

  /** For what apilb does differently. `message` ends with the fix, if there is one. */
  note(at: Place, subject: string, message: string): void {
    this.remark('changes', at, subject, message);
  }

  ignore(at: Place, subject: string, why?: string, severity: Severity = 'harmless'): void {
    this.remark(severity, at, subject, why === undefined ? 'ignored' : `ignored; ${why}`);
  }

  refuse(at: Place, subject: string, why: string): void {
    this.remark('refused', at, subject, why);
  }

  refuseUnknown(at: Place, word: string, known: readonly string[]): void {
    // The key '' marks a full list. This remark would be dropped, so skip the slow search for a similar word.
    if (this.#remarks.get('refused')?.has('')) return;
    const near = closest(word, known);
    const advice =
      near === undefined
        ? "apilb can't tell whether it is safe to ignore; remove it if it is"
        : `did you mean "${near}"?`;
    this.refuse(at, word, `unknown keyword; ${advice}`);
  }

  /** A whole number, or undefined after a refusal. */
  count(at: Place, subject: string, text: string | undefined): number | undefined {
    if (text !== undefined && /^\d{1,10}$/.test(text)) return Number(text);
    this.refuse(at, subject, `expected a whole number, got ${show(text)}`);
    return undefined;
  }

  set(at: Place, key: string, value: unknown): void {
    if (value !== undefined) this.settings.set(key, { at, value });
  }

  get(key: string): unknown {
    return this.settings.get(key)?.value;
  }

  /** Sets what the file's `subject` asks for, with a note if that weakens failover. */
  keep(at: Place, subject: string, key: string, value: string | number | undefined): void {
    if (value === undefined) return;
    this.set(at, key, value);
    const harm = weakness(key, value);
    if (harm !== undefined)
      this.remark('weakens', at, subject, `kept as ${key}: ${printable(String(value))}, but ${harm}`);
  }

  /**
   * Keeps a time limit. 0 means no limit in HAProxy and nginx, so it becomes `off`, as does one above apilb's
   * maximum.
   */
  keepLimit(at: Place, subject: string, key: string, ms: number | undefined): void {
    if (ms === undefined) return;
    this.keep(at, subject, key, formatDuration(ms === 0 || ms > MAX_DURATION_MS ? Infinity : ms));
  }

  keepDuration(at: Place, subject: string, key: string, ms: number | undefined): void {
    if (ms === 0) this.ignore(at, subject, `${key} can't be 0, so its default applies`);
    else if (ms !== undefined) this.keep(at, subject, key, formatDuration(Math.min(ms, MAX_DURATION_MS)));
  }

  /**
   * A connect timeout limits only the dial. `healthCheck.overdue` defaults to `timeouts.connect`, so it is pinned
   * here.
   */
  keepConnectTimeout(at: Place, subject: string, ms: number | undefined): void {
    if (ms === undefined) return;
    this.keepDuration(at, subject, 'healthCheck.overdue', DEFAULT_OVERDUE_MS);
    this.keepDuration(at, subject, 'timeouts.connect', ms);
    // `timeouts.handshake` covers all dials together, so it must be longer than one of them.
    if (ms >= DEFAULT_HANDSHAKE_MS)
      this.keepDuration(at, subject, 'timeouts.handshake', ms + DEFAULT_HANDSHAKE_MS);
  }

  /** HAProxy queues clients past `maxconn` and apilb resets them, so a value below apilb's default is not taken. */
  keepMaxconn(at: Place, limit: number): void {
    if (limit > DEFAULT_MAX_CONNECTIONS) this.set(at, 'maxConnections', limit);
    else {
      const why = `HAProxy queues clients past ${limit}, and apilb serves them; to reset them instead, set maxConnections in YAML`;
      this.ignore(at, 'maxconn', why, limit < DELIBERATE_MAXCONN ? 'changes' : 'milder');
    }
  }

  /** Notes a connection limit on one server or one bind, which apilb doesn't have. */
  ignoreCap(at: Place, subject: string, limit: string | undefined): void {
    if (Number(limit) === 0) return this.ignore(at, subject);
    const why = 'apilb has no such limit, so it never queues a client or moves it on from a full server';
    this.ignore(
      at,
      subject,
      why,
      Number(limit) < DELIBERATE_MAXCONN || this.get('balance') === 'first' ? 'changes' : 'milder',
    );
  }

  /** `address` is in apilb's form. Undefined after a refusal. */
  bind(at: Place, subject: string, address: string, v6only: boolean): Bind | undefined {
    try {
      return { ...parseListen(address), at, v6only };
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      this.refuse(at, subject, error.message);
      return undefined;
    }
  }

  listen(bind: Bind): void {
    if (this.binds.push(bind) > MAX_BINDS) fail(bind.at, TOO_MANY_BINDS);
  }

  backend(at: Place, { name, address: written, weight = 1, backup, drain }: Backend): void {
    if (written.length > MAX_ADDRESS_CHARS)
      return this.refuse(at, 'server', `expected a host name of up to 253 characters, got ${show(written)}`);
    const address = written.toLowerCase();
    if (this.backends.length === MAX_BACKENDS)
      return this.refuse(at, 'server', `more than the limit of ${MAX_BACKENDS} servers`);
    if (this.backends.some(({ value }) => value.address === address))
      return this.ignore(at, 'server', `${printable(address)} is already listed`);
    const drained = drain === true || weight === 0;
    if (drained)
      this.note(
        at,
        'server',
        'kept with drain: true, so it is still tried when no other can be reached; remove it to prevent that',
      );
    const value = {
      ...(name !== undefined && { name }),
      address,
      ...(weight > 1 && { weight }),
      ...(backup === true && { backup }),
      ...(drained && { drain: true }),
    };
    this.backends.push({ at, value });
  }
}
