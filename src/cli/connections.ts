import { BlockList, isIPv6 } from 'node:net';
import { isatty } from 'node:tty';
import { formatAge, formatBytes } from '../admin/format.ts';
import type { ServiceConnection } from '../admin/routes.ts';
import { parseCidr } from '../config/address.ts';
import { ConfigError, show } from '../config/error.ts';
import type { ConfigFlags } from '../importers/load.ts';
import { harmless, painter } from '../log/terminal.ts';
import { allBackends, fetchConnections, fetchStatus, isNamed } from '../remote/client.ts';
import { locateControl } from '../remote/locate.ts';
import { formatTable } from './table.ts';

export interface ConnectionsFlags extends ConfigFlags {
  json?: boolean;
  service?: string;
  master?: string;
  client?: string;
  source?: string;
  stalled?: boolean;
}

const HEADINGS = ['CLIENT', 'SERVICE', 'MASTER', 'SOURCE', 'AGE', 'SENT', 'RECEIVED', 'STALLED'];

const familyOf = (ip: string): 'ipv4' | 'ipv6' => (isIPv6(ip) ? 'ipv6' : 'ipv4');

function splitPort(text: string): { host: string; port?: string } {
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+))(?::(\d+))?$/.exec(text) ?? [];
  return { host: bracketed ?? plain ?? text, port };
}

/** `wanted` is an address, an address and port, or a CIDR. */
function addressFilter(flag: string, wanted: string | undefined): (endpoint: string | null) => boolean {
  if (wanted === undefined) return () => true;
  const { host, port } = splitPort(wanted.trim());
  const [network, bits] = parseCidr(host)?.split('/') ?? [];
  if (network === undefined) {
    throw new ConfigError(`${flag}: expected an IP address, ADDRESS:PORT or a CIDR, got ${show(wanted)}`);
  }
  const subnet = new BlockList();
  subnet.addSubnet(network, Number(bits), familyOf(network));
  return (endpoint) => {
    const its = splitPort(endpoint ?? '');
    return (
      (port === undefined || Number(port) === Number(its.port)) && subnet.check(its.host, familyOf(its.host))
    );
  };
}

/** A misspelt name would otherwise look like one with no connections. */
function checkName(flag: string, wanted: string | undefined, names: string[]): void {
  if (wanted === undefined || names.some((name) => isNamed(name, wanted))) return;
  throw new ConfigError(
    `${flag}: nothing is named ${show(wanted)}; there are ${harmless([...new Set(names)].join(', '))}`,
  );
}

function cells({
  client,
  service,
  backend,
  source,
  ageMs,
  sent,
  received,
  stalled,
}: ServiceConnection): string[] {
  const bytes = [sent, received].map(formatBytes);
  return [
    client ?? '-',
    service,
    backend ?? '-',
    source ?? '-',
    formatAge(ageMs),
    ...bytes,
    stalled ? 'yes' : 'no',
  ];
}

/** Lists the open connections that pass every filter, oldest first. */
export async function connections(flags: ConnectionsFlags): Promise<number> {
  const { service, master } = flags;
  const clientFits = addressFilter('--client', flags.client);
  const sourceFits = addressFilter('--source', flags.source);
  const sockets = await locateControl(flags);
  const [all, status] = await Promise.all([fetchConnections(sockets), fetchStatus(sockets)]);
  checkName('--service', service, ['default', ...status.services.map(({ name }) => name)]);
  checkName(
    '--master',
    master,
    allBackends(status).map(({ name }) => name),
  );

  const chosen = all
    .filter((each) => service === undefined || isNamed(each.service, service))
    .filter((each) => master === undefined || isNamed(each.backend ?? '', master))
    .filter((each) => clientFits(each.client) && sourceFits(each.source) && (each.stalled || !flags.stalled))
    .sort((a, b) => b.ageMs - a.ageMs);
  const text = flags.json
    ? JSON.stringify(chosen, null, 2)
    : formatTable(HEADINGS, chosen.map(cells), painter(isatty(1))).join('\n');
  // Ignore EPIPE, as when `| head` closes the pipe.
  process.stdout.on('error', () => undefined).write(`${text}\n`);
  return 0;
}
