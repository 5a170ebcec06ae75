import { dirname, resolve } from 'node:path';
import { formatStatuses } from '../../config/http.ts';
import type { Place } from '../directive.ts';
import type { Translation } from '../translation.ts';
import { readCheckRules, type CheckRules } from './check-rules.ts';
import { readCheckTiming } from './check-timing.ts';
import type { Option } from './values.ts';
import type { Section } from './sections.ts';
import { sharedOption, type Server } from './servers.ts';

type Global = (name: string) => string | undefined;

/** Reads an option that decides what is probed. apilb probes all masters alike, so it refuses servers that differ. */
function uniform(
  out: Translation,
  servers: readonly Server[],
  name: string,
  of: (server: Server) => unknown,
): Option | undefined {
  const values = servers.map(of);
  const odd = servers.find((_, index) => values[index] !== values[0]);
  if (odd)
    out.refuse(
      odd.at,
      name,
      'servers differ in it, and apilb probes every master in the same way; give them all the same',
    );
  return servers[0]?.take(name);
}

function readPort(out: Translation, servers: readonly Server[], rules: CheckRules): void {
  if (rules.port) {
    if (servers.some(({ port }) => port !== rules.port?.value))
      out.set(rules.port.at, 'healthCheck.port', rules.port.value);
    return;
  }
  const portOf = (server: Server): string => server.take('port')?.value ?? String(server.port);
  if (servers.every((server) => portOf(server) === String(server.port))) return;
  uniform(out, servers, 'port', portOf);
  const option = sharedOption(out, servers, 'port');
  if (option) out.set(option, 'healthCheck.port', out.count(option, 'port', option.value));
}

/**
 * The name to verify certificates against: `check-sni`, which HAProxy both sends and verifies, or else `verifyhost`.
 */
function readServerName(
  out: Translation,
  servers: readonly Server[],
  { sni }: CheckRules,
): { at: Place; value?: string } | undefined {
  const options = servers.map((server) =>
    [server.take('check-sni'), server.take('verifyhost')].find(Boolean),
  );
  const [first] = options;
  if (sni ?? options.every((option) => option?.value === first?.value))
    return sni ?? (first && { at: first, value: first.value });
  const given = options.find(Boolean);
  if (given)
    out.ignore(
      given,
      given.name,
      'servers differ in it, so any name from the CA will do; give them all one, like kubernetes',
      'changes',
    );
  return undefined;
}

function readCredentials(
  out: Translation,
  servers: readonly Server[],
  rules: CheckRules,
  global: Global,
): void {
  const pathOf = (option: Option, base: string): string =>
    resolve(dirname(option.file), global(base) ?? '', option.value ?? '');
  const verify = sharedOption(out, servers, 'verify')?.value ?? global('ssl-server-verify');
  const ca = verify === 'none' ? undefined : sharedOption(out, servers, 'ca-file');
  const name = readServerName(out, servers, rules);
  const cert = sharedOption(out, servers, 'crt');
  if (name) out.set(name.at, 'healthCheck.serverName', name.value);
  if (cert) out.set(cert, 'healthCheck.certFile', pathOf(cert, 'crt-base'));
  if (!ca) return;
  if (ca.value?.startsWith('@')) out.refuse(ca, 'ca-file', "expected the cluster's CA file");
  out.set(ca, 'healthCheck.caFile', pathOf(ca, 'ca-base'));
  // HAProxy compares a certificate's names only with one that the file gives.
  if (!name) out.set(ca, 'healthCheck.verifyName', false);
}

export function readChecks(out: Translation, backend: Section, all: readonly Server[], global: Global): void {
  const servers = all.filter((server) => server.take('check'));
  const unchecked = all.find((server) => !server.take('check'));
  if (unchecked)
    out.remark('milder', unchecked.at, unchecked.at.name, 'it has no check, but apilb probes every server');
  const check = servers[0]?.take('check');
  if (!check) return;

  const rules = readCheckRules(out, backend);
  const { protocol, path, body, statuses, headers } = rules;
  const checkSsl = uniform(out, servers, 'check-ssl', (server) => server.take('check-ssl') !== undefined);
  const tls = rules.tls ?? checkSsl !== undefined;
  const isHello = protocol?.value === 'hello';
  const type = path ? (tls ? 'https' : 'http') : tls || isHello ? 'tls' : 'tcp';
  out.keep(protocol?.at ?? checkSsl ?? check, 'check', 'healthCheck.type', type);
  if (path) {
    // `keep` may advise /readyz. That suits only an apiserver, and a check without TLS can't be of one.
    if (tls) out.keep(path.at, 'check path', 'healthCheck.path', path.value);
    else out.set(path.at, 'healthCheck.path', path.value);
  }
  if (headers) out.set(headers.at, 'healthCheck.headers', Object.fromEntries(headers.value));
  if (statuses) out.set(statuses.at, 'healthCheck.expectStatus', formatStatuses(statuses.value));
  if (body) out.set(body.at, 'healthCheck.expectBody', body.value);
  readPort(out, servers, rules);
  readCheckTiming(out, check, backend, servers);
  if (tls) readCredentials(out, servers, rules, global);
}
