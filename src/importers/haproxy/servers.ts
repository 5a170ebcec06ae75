import { show } from '../../config/error.ts';
import { MAX_BACKENDS } from '../../config/schema.ts';
import type { Directive } from '../directive.ts';
import { KERNEL_TCP, REFUSED } from '../advice.ts';
import type { Translation, Severity } from '../translation.ts';
import { readAddress, readOptions, words, type Option, type OptionTable } from './values.ts';
import type { Section } from './sections.ts';

const SERVER_OPTIONS: OptionTable = {
  flags: words(`
    agent-check allow-0rtt backup check check-ssl disabled enabled force-sslv3 force-tlsv10 force-tlsv11
    force-tlsv12 force-tlsv13 no-agent-check no-backup no-check no-check-send-proxy no-check-ssl no-send-proxy
    no-send-proxy-v2 no-send-proxy-v2-ssl no-send-proxy-v2-ssl-cn no-ssl no-ssl-reuse no-sslv3 no-tfo
    no-tls-tickets no-tlsv10 no-tlsv11 no-tlsv12 no-tlsv13 non-stick ssl-reuse stick tfo tls-tickets`),
  valued: words(`
    agent-addr agent-inter agent-port agent-send alpn ca-file check-alpn check-proto check-sni ciphers
    ciphersuites cookie crl-file crt downinter error-limit fall fastinter guid id init-addr init-state inter
    max-reuse maxconn maxqueue minconn npn observe on-error on-marked-down on-marked-up pool-low-conn
    pool-max-conn pool-purge-delay port resolve-net resolve-opts resolve-prefer resolvers rise slowstart sni
    ssl-max-ver ssl-min-ver tcp-ut track verify verifyhost weight`),
  refused: [
    [/^ssl$/, REFUSED.backendTls],
    [/^(check-)?send-proxy|^proxy-v2-options$/, REFUSED.proxyProtocol],
    [/^(source|usesrc|namespace|socks4|check-via-socks4)$/, REFUSED.source],
    [/^(redir|proto|ws)$/, REFUSED.http],
    [/^addr$/, REFUSED.checkAddress],
  ],
};

const OPPOSITES = new Map([
  ['enabled', 'disabled'],
  ['no-backup', 'backup'],
  ['no-check', 'check'],
  ['no-check-ssl', 'check-ssl'],
]);

const OWN_CHECK = "only this server's own check decides its health; give it one that asks the same";
const EVERY_ADDRESS = 'apilb uses every address of a name';

/** Ignored server options that a client could notice, each with its note. The rest are about HTTP or a check's TLS. */
const NOTED = new Map<string, readonly [Severity, why: string]>([
  ['agent-check', ['changes', OWN_CHECK]],
  ['track', ['changes', OWN_CHECK]],
  ['check-proto', ['changes', 'probes speak HTTP/1.1']],
  ['crl-file', ['changes', 'probes do not look for revoked certificates']],
  ['downinter', ['changes', 'a master that is out is probed as often as the others']],
  [
    'init-state',
    ['changes', 'a master gets clients from its first good probe, and before that if no other can'],
  ],
  ['non-stick', ['changes', 'its clients stay with it while it is the best master for them']],
  ['on-marked-up', ['changes', 'a backup keeps its connections; to move them back, set rebalance in YAML']],
  ['resolve-net', ['changes', EVERY_ADDRESS]],
  ['resolve-prefer', ['changes', EVERY_ADDRESS]],
  ['tcp-ut', ['changes', KERNEL_TCP]],
]);

/** A server line with what it inherits from `default-server`. */
export class Server {
  readonly at: Directive;
  readonly #options = new Map<string, Option>();
  readonly #taken = new Set<string>();
  port: number | undefined;

  constructor(at: Directive, options: readonly Option[]) {
    this.at = at;
    for (const option of options) {
      const opposite = OPPOSITES.get(option.name);
      if (opposite === undefined) this.#options.set(option.name, option);
      else this.#options.delete(opposite);
    }
  }

  take(name: string): Option | undefined {
    this.#taken.add(name);
    return this.#options.get(name);
  }

  noteIgnored(out: Translation): void {
    for (const [name, option] of this.#options) {
      if (this.#taken.has(name)) continue;
      const [severity, why] = NOTED.get(name) ?? [];
      if (name === 'maxconn') out.ignoreCap(option, name, option.value);
      else if (name === 'init-addr' && /[\d:]/.test(option.value ?? ''))
        out.ignore(
          option,
          name,
          'a name that does not resolve has no address; put it in the hosts file',
          'changes',
        );
      else out.ignore(option, name, why, severity);
    }
  }
}

const addressOf = ({ name, args }: Directive): string | undefined => args[name === 'server' ? 1 : 2];

/** With no port, or an offset like +1, HAProxy starts from the port that the client dialled. */
export function followsClientPort(backend: Section): boolean {
  const servers = [...backend.find('server'), ...backend.find('server-template')];
  return servers.some((line) => !/:\d+$/.test(addressOf(line) ?? ''));
}

function portOf(out: Translation, at: Directive, text: string): number | undefined {
  if (/^\d{1,5}$/.test(text)) return Number(text);
  if (/^([-+]\d{1,5})?$/.test(text)) return (out.binds[0]?.port ?? 0) + Number(text);
  out.refuse(at, at.name, `expected a port after the last colon, got ${show(text)}`);
  return undefined;
}

function addServer(out: Translation, server: Server): void {
  const { at } = server;
  const isTemplate = at.name === 'server-template';
  const written = readAddress(out, at, at.name, addressOf(at));
  server.port = written && portOf(out, at, written.port);
  if (!written || server.port === undefined) return;
  const address = `${written.host}:${server.port}`;
  const option = server.take('weight');
  const weight = option && out.count(option, 'weight', option.value);
  const [backup, drain] = [server.take('backup') !== undefined, server.take('disabled') !== undefined];
  // A `server-template` can become `discovery.dns`, which holds one name and has no weight, backup or drain.
  const isPlain = !backup && !drain && (weight ?? 1) === 1 && !out.settings.has('discovery.dns');
  if (written.host === '')
    out.refuse(at, at.name, "expected the master's address; a wildcard is not supported");
  else if (written.host.startsWith('_'))
    out.refuse(at, at.name, 'SRV records are not supported; use a name with A or AAAA records');
  else if (isTemplate && isPlain) out.set(at, 'discovery.dns', address.toLowerCase());
  else out.backend(at, { name: at.args[0], address, weight, backup, drain });
}

export function readServers(out: Translation, backend: Section): Server[] {
  const lines = ['default-server', 'server', 'server-template'].flatMap((name) => backend.take(name));
  const excess = lines.filter(({ name }) => name !== 'default-server')[MAX_BACKENDS];
  if (excess) {
    out.refuse(excess, excess.name, `more than the limit of ${MAX_BACKENDS} servers`);
    return [];
  }
  const servers: Server[] = [];
  // A default-server line applies only to the servers below it.
  const inherited = new Map<string, Option>();
  let unused: Directive | undefined;
  for (const line of backend.directives) {
    if (line.name === 'default-server') {
      unused ??= line;
      for (const option of readOptions(out, line, 0, SERVER_OPTIONS)) {
        inherited.delete(option.name);
        inherited.set(option.name, option);
      }
    } else if (line.name === 'server' || line.name === 'server-template') {
      const own = readOptions(out, line, line.name === 'server' ? 2 : 3, SERVER_OPTIONS);
      const server = new Server(line, [...inherited.values(), ...own]);
      addServer(out, server);
      servers.push(server);
      unused = undefined;
    }
  }
  const [, spare] = servers.filter((server) => server.take('backup'));
  if (spare && !backend.hasOption('allbackups'))
    out.note(
      spare.at,
      'backup',
      'HAProxy uses only the first backup, and apilb all of them; list only one to keep that',
    );
  if (servers.length === 0)
    out.note(
      backend.header,
      backend.title,
      'it has no servers, so it serves nobody until a reload adds some',
    );
  else if (unused) out.ignore(unused, unused.name, 'no server follows it');
  return servers;
}

/** apilb has one value for all masters, so the first that is given wins. */
export function sharedOption(out: Translation, servers: readonly Server[], name: string): Option | undefined {
  const given = servers.map((server) => server.take(name)).filter((option) => option !== undefined);
  const [first] = given;
  for (const other of given.filter(({ value }) => value !== first?.value)) {
    out.ignore(
      other,
      name,
      `apilb has one value for all masters, and takes the one on line ${first?.line ?? 0}; give them all the same`,
      'changes',
    );
  }
  return first;
}
