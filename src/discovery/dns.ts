import { Resolver } from 'node:dns/promises';
import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { canonicalIp } from '../base/endpoint.ts';
import { errorCode, isShortage } from '../base/errors.ts';
import { FollowedFile } from '../base/followed-file.ts';
import { namesToTry, parseResolvConf, type ResolvConf } from './resolv-conf.ts';

const QUERY_TIMEOUT_MS = 1000;
const QUERY_TRIES = 2;
const MAX_RESOLV_CONF_BYTES = 64 * 1024;
export const SYSTEM_RESOLV_CONF = '/etc/resolv.conf';

export type Family = 4 | 6;

const NO_NAME = 'ENOTFOUND';
const NO_RECORD = 'ENODATA';
/** The query was given up for reasons of our own, and says nothing about the name. */
const ABANDONED = 'ECANCELLED';
const CAUSES: Record<string, string> = {
  [NO_NAME]: 'DNS has no such name',
  [NO_RECORD]: 'DNS has no address for it',
  ETIMEOUT: "the name server doesn't answer",
  ECONNREFUSED: "the name server can't be reached",
  ESERVFAIL: 'the name server fails on it (SERVFAIL)',
  EREFUSED: 'the name server refuses to answer',
};

function outOfDescriptors(): boolean {
  try {
    closeSync(openSync(devNull, 'r'));
    return false;
  } catch (error) {
    return isShortage(errorCode(error));
  }
}

/** Asks name servers directly. `dns.lookup` would tie up the thread pool and can't be cancelled. */
export class Dns {
  readonly #nameservers: readonly string[] | undefined;
  readonly #files: FollowedFile<ResolvConf>[];
  #conf = parseResolvConf('');
  /** The name servers of a resolv.conf that c-ares doesn't read by itself. */
  #otherServers: readonly string[] | undefined;
  #resolver: Resolver | undefined;
  /** For each name, the full name that last gave its addresses. */
  readonly #foundAs = new Map<string, string>();

  /** Without `nameservers`, those of `resolvConf` are used. If that can't be read, the system's is. */
  constructor(nameservers: readonly string[] | undefined, resolvConf: string) {
    this.#nameservers = nameservers;
    this.#files = [...new Set([resolvConf, SYSTEM_RESOLV_CONF])].map(
      (path) => new FollowedFile(path, MAX_RESOLV_CONF_BYTES, parseResolvConf),
    );
  }

  /** Follows resolv.conf, which at boot is often written after the balancer has started. */
  async refresh(): Promise<void> {
    for (const file of this.#files) {
      try {
        const conf = await file.read();
        if (JSON.stringify(conf) !== JSON.stringify(this.#conf)) this.cancel();
        this.#conf = conf;
        this.#otherServers = file.path === SYSTEM_RESOLV_CONF ? undefined : conf.nameservers;
        return;
      } catch (error) {
        if (isShortage(errorCode(error))) return;
      }
    }
  }

  /**
   * Reports each family's addresses as they arrive, and an empty list for a family that the name is
   * known to lack. Resolves to the cause if DNS gave none at all.
   */
  async lookup(
    name: string,
    report: (family: Family, addresses: string[]) => void,
  ): Promise<string | undefined> {
    let cause: string | undefined;
    let searching = true;
    for (const candidate of namesToTry(name, this.#conf)) {
      if (!searching && candidate !== name) continue;
      const failures = await Promise.all([this.#ask(candidate, 4, report), this.#ask(candidate, 6, report)]);
      if (failures.includes(undefined)) {
        if (isAbsence(failures[0])) report(4, []);
        if (isAbsence(failures[1])) report(6, []);
        this.#foundAs.set(name, candidate);
        return undefined;
      }
      if (failures.includes(ABANDONED)) return undefined;
      const failure = failures.find((code) => !isAbsence(code));
      if (cause === undefined || (isAbsence(cause) && failure !== undefined)) cause = failure ?? failures[0];
      if (failure === undefined) continue;
      // The C library would try the next search domain. But this name worked before, and the next could be another
      // host's.
      if (candidate === this.#foundAs.get(name)) break;
      if (candidate !== name && failure !== 'ESERVFAIL') searching = false;
    }
    return CAUSES[cause ?? NO_NAME] ?? `DNS failed (${cause ?? ''})`;
  }

  /** Ends the queries that are under way. */
  cancel(): void {
    this.#resolver?.cancel();
    this.#resolver = undefined;
  }

  /** Resolves to an error code unless it reported addresses. */
  async #ask(
    name: string,
    family: Family,
    report: (family: Family, addresses: string[]) => void,
  ): Promise<string | undefined> {
    let records: string[];
    // A resolver made now couldn't read resolv.conf, and would ask 127.0.0.1 from then on.
    if (!this.#resolver && outOfDescriptors()) return ABANDONED;
    try {
      const resolver = this.#open();
      records = await (family === 4 ? resolver.resolve4(name) : resolver.resolve6(name));
    } catch (error) {
      const code = errorCode(error);
      // c-ares reports a socket that it couldn't open as a refusal.
      return code === 'ECONNREFUSED' && outOfDescriptors() ? ABANDONED : code;
    }
    if (records.length === 0) return NO_RECORD;
    // Servers rotate their answers, which must not look like a change.
    report(family, [...new Set(records.flatMap((record) => canonicalIp(record) ?? []))].sort());
    return undefined;
  }

  #open(): Resolver {
    if (this.#resolver) return this.#resolver;
    const resolver = new Resolver({ timeout: QUERY_TIMEOUT_MS, tries: QUERY_TRIES });
    const servers = this.#nameservers ?? this.#otherServers;
    if (servers) resolver.setServers(servers.length > 0 ? servers : ['127.0.0.1']);
    return (this.#resolver = resolver);
  }
}

function isAbsence(code: string | undefined): boolean {
  return code === NO_NAME || code === NO_RECORD;
}
