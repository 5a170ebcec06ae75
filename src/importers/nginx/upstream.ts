import { show } from '../../config/error.ts';
import { NO_AFFINITY } from '../advice.ts';
import type { Backend, Translation } from '../translation.ts';
import type { Block } from './parser.ts';
import { named, readTime, splitParameter, checkAddress } from './values.ts';

const PARAMETERS = [
  'weight',
  'backup',
  'down',
  'resolve',
  'slow_start',
  'max_fails',
  'fail_timeout',
  'max_conns',
];
const DIRECTIVES = ['server', 'least_conn', 'least_time', 'hash', 'random', 'zone', 'resolver_timeout'];

/** A `server` line, or a `proxy_pass` that names an address. */
export function readServer(out: Translation, line: Block): void {
  const [address = '', ...parameters] = line.args;
  if (!checkAddress(out, line, address)) return;
  if (!/:\d+$/.test(address)) {
    const expected = line.name === 'server' ? 'host:port' : 'host:port or the name of an upstream';
    out.refuse(line, line.name, `expected ${expected}, got ${show(address)}`);
    return;
  }
  const backend: Backend = { address };
  for (const [name, value] of parameters.map(splitParameter)) {
    if (name === 'weight') backend.weight = out.count(line, name, value);
    else if (name === 'backup') backend.backup = true;
    else if (name === 'down') backend.drain = true;
    else if (name === 'slow_start') out.keepLimit(line, name, 'slowStart', readTime(out, line, name, value));
    else if (name === 'max_conns') out.ignoreCap(line, name, value);
    else if (name === 'max_fails' || name === 'fail_timeout')
      out.ignore(
        line,
        name,
        'apilb avoids a master from its first failed dial until its probes pass',
        'milder',
      );
    else if (name === 'server') out.refuse(line, 'server', 'expected a ; at its end');
    else if (name !== 'resolve') out.refuseUnknown(line, name, PARAMETERS);
    if (name === 'server') break;
  }
  out.backend(line, backend);
}

function readHash(out: Translation, line: Block): void {
  const variables = Array.from(
    (line.args[0] ?? '').matchAll(/\$\{?(?:binary_)?(\w+)/g),
    ([, name = '']) => name,
  );
  // Variables that are constant for a port don't affect which server is chosen.
  const varying = new Set(variables.filter((name) => !/^(server_(addr|port)|protocol|hostname)$/.test(name)));
  if (varying.has('remote_port') || varying.has('connection'))
    out.ignore(line, 'hash', 'its key differs for each connection, and apilb goes round robin');
  else if (varying.has('remote_addr')) out.set(line, 'balance', 'source');
  else if (varying.size === 0) out.set(line, 'balance', 'first');
  else out.ignore(line, 'hash', NO_AFFINITY, 'changes');
}

export function readUpstream(out: Translation, upstream: Block): void {
  if (named(upstream.children, 'server').length === 0)
    out.refuse(upstream, 'upstream', 'expected at least one server');
  for (const line of upstream.children ?? []) {
    const { name, args } = line;
    if (name === 'server') readServer(out, line);
    else if (name === 'least_conn' && args.length > 0) out.refuse(line, name, 'expected a ; at its end');
    else if (name === 'least_conn') out.set(line, 'balance', 'least-connections');
    else if (name === 'least_time') out.set(line, 'balance', 'nearest');
    else if (name === 'random' && args[0] === 'two') out.set(line, 'balance', 'least-connections');
    else if (name === 'hash') readHash(out, line);
    else if (name === 'random') out.ignore(line, name, 'apilb goes round robin');
    else if (DIRECTIVES.includes(name)) out.ignore(line, name);
    else if (name !== 'resolver') out.refuseUnknown(line, name, DIRECTIVES);
  }
}
