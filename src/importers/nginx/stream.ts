import { keepAccess, keepProxiedBinds } from '../access.ts';
import { REFUSED, RETRIES } from '../advice.ts';
import type { WordBudget } from '../directive.ts';
import { Translation, type Severity } from '../translation.ts';
import type { Block } from './parser.ts';
import { readServer, readUpstream } from './upstream.ts';
import { named, readListen, readTime, soleArgument, splitParameter } from './values.ts';

/** Matched against a directive's name and first argument. */
const REFUSALS: readonly (readonly [RegExp, string])[] = [
  [/^proxy_protocol (?!off$)/, REFUSED.proxyProtocol],
  [/^proxy_ssl (?!off$)/, REFUSED.backendTls],
  [/^proxy_bind (?!off$)/, REFUSED.source],
  [/^(limit_conn |proxy_(down|up)load_rate (?!0$))/, REFUSED.limits],
  [/^(js_|\w+_by_lua)/, REFUSED.scripts],
  [/^(return|pass|server_name) /, REFUSED.routing],
  [/^location /, REFUSED.http],
];

const IGNORED = `
  access_log error_log geo health_check_timeout limit_conn_log_level limit_conn_zone log_format
  map map_hash_bucket_size map_hash_max_size open_log_file_cache preread_buffer_size preread_timeout proxy_bind
  proxy_buffer_size proxy_download_rate proxy_half_close proxy_next_upstream proxy_next_upstream_tries
  proxy_next_upstream_timeout proxy_protocol proxy_protocol_timeout proxy_requests proxy_responses proxy_socket_keepalive proxy_ssl
  proxy_upload_rate resolver_timeout set split_clients status_zone tcp_nodelay variables_hash_bucket_size
  variables_hash_max_size`
  .trim()
  .split(/\s+/);

const READ = [
  'listen',
  'proxy_pass',
  'proxy_connect_timeout',
  'proxy_timeout',
  'resolver',
  'allow',
  'deny',
  'set_real_ip_from',
  'health_check',
];

/** Notes for ignored directives, matched like `REFUSALS`. No client can notice the ones that aren't listed. */
const REMARKS: readonly (readonly [RegExp, Severity, why: string])[] = [
  [/^proxy_next_upstream(_\w+ 0| on)$/, 'harmless', RETRIES],
  [/^proxy_next_upstream/, 'milder', RETRIES],
  [
    /^(\w+_log|log_format) /,
    'harmless',
    'apilb logs to standard output, and log.connections gives a line for each connection',
  ],
  [/^(proxy_half_close|proxy_socket_keepalive|tcp_nodelay) on/, 'harmless', 'in apilb it is always on'],
  [/^(proxy_half_close|proxy_socket_keepalive|tcp_nodelay) /, 'milder', 'in apilb it is always on'],
  [
    /^(ssl_preread on|preread_timeout )/,
    'milder',
    'apilb dials a master without waiting for the client to speak',
  ],
];

function refuseOrNote(out: Translation, line: Block): void {
  const { name, args } = line;
  if (READ.includes(name)) return;
  const start = `${name} ${args[0] ?? ''}`;
  const why = REFUSALS.find(([pattern]) => pattern.test(start))?.[1];
  if (why !== undefined) out.refuse(line, name, why);
  else if (IGNORED.includes(name) || /^(proxy_)?ssl_/.test(name)) {
    const [, severity, remark] = REMARKS.find(([pattern]) => pattern.test(start)) ?? [];
    out.ignore(line, name, remark, severity);
  } else out.refuseUnknown(line, name, [...READ, 'server', 'upstream', ...IGNORED]);
}

/** nginx asks its `resolver` only for servers marked `resolve`. The system resolves the others. */
function readResolver(out: Translation, lines: readonly Block[], upstream: Block | undefined): void {
  const [line] = [...named(upstream?.children, 'resolver'), ...named(lines, 'resolver')];
  if (!line) return;
  if (!named(upstream?.children, 'server').some(({ args }) => args.includes('resolve'))) {
    out.ignore(line, line.name, 'it applies only to servers with "resolve"; the system resolves the others');
    return;
  }
  out.set(
    line,
    'resolver.nameservers',
    line.args.filter((each) => !each.includes('=')),
  );
  for (const [name, value] of line.args.filter((each) => each.includes('=')).map(splitParameter)) {
    if (name === 'valid') out.keepDuration(line, name, 'resolver.refresh', readTime(out, line, name, value));
    else if (value === 'off')
      out.ignore(line, `resolver ${name}`, 'apilb uses every address of a name', 'changes');
    else out.ignore(line, `resolver ${name}`);
  }
}

/** The first rule that matches decides, and a client that matches none may connect. */
function readAccess(out: Translation, lines: readonly Block[]): void {
  const rules = lines.map((line) => ({ line, range: soleArgument(out, line) ?? '' }));
  const denial = lines.find(({ name }) => name === 'deny');
  if (!denial) return lines.forEach((line) => out.ignore(line, line.name, 'nobody is turned away'));
  const ranges = rules.map(({ range }) => range).filter((range) => range !== 'all' && range !== 'unix:');
  keepAccess(
    out,
    denial,
    'deny',
    new Set(ranges),
    (matched) => rules.find(({ range }) => range === 'all' || matched.includes(range))?.line.name !== 'deny',
  );
}

/** nginx reads every header, but takes the address in it only from `set_real_ip_from`. */
function readOuterBalancers(out: Translation, lines: readonly Block[]): void {
  const sources = named(lines, 'set_real_ip_from');
  const trusted = sources.map((line) => soleArgument(out, line) ?? '').filter((range) => range !== 'unix:');
  keepProxiedBinds(out, 'listen proxy_protocol', trusted.length > 0 ? trusted : undefined);
  const [denial] = named(lines, 'deny');
  if (!out.get('acceptProxy'))
    for (const line of sources) out.ignore(line, line.name, 'no listen has proxy_protocol');
  else if (denial && trusted.length === 0)
    out.refuse(
      denial,
      'deny',
      "without set_real_ip_from, this tests the outer balancer's address, and allow would test the one in its PROXY header; add set_real_ip_from, or remove it",
    );
}

/** The active check of nginx's commercial edition. Unless told otherwise, one failure counts. */
function readHealthCheck(out: Translation, line: Block): void {
  out.set(line, 'healthCheck.fall', 1);
  for (const [name, value] of line.args.map(splitParameter)) {
    if (name === 'interval')
      out.keepDuration(line, name, 'healthCheck.interval', readTime(out, line, name, value));
    else if (name === 'fails') out.keep(line, name, 'healthCheck.fall', out.count(line, name, value));
    else if (name === 'passes') out.keep(line, name, 'healthCheck.rise', out.count(line, name, value));
    else if (name === 'port') {
      out.set(line, 'healthCheck.port', out.count(line, name, value));
      out.set(line, 'healthCheck.type', 'tcp');
    } else out.ignore(line, `health_check ${name}`, "apilb's probe has no such setting", 'changes');
  }
}

/** The target of a `proxy_pass` for clients of `port`, with `$server_port` and variables mapped from it filled in. */
function targetFor(written: string, port: number, stream: readonly Block[]): string {
  return written.replace(/\$(?:\{(\w+)\}|(\w+))/g, (variable, braced?: string, bare?: string) => {
    const name = `$${braced ?? bare ?? ''}`;
    if (name === '$server_port') return String(port);
    const entries = named(stream, 'map').find(
      ({ args }) => args[0] === '$server_port' && args[1] === name,
    )?.children;
    if (entries?.some((entry) => entry.name.startsWith('~'))) return variable;
    return [...named(entries, String(port)), ...named(entries, 'default')][0]?.args[0] ?? variable;
  });
}

function readRoute(
  server: Block,
  stream: readonly Block[],
  target: string,
  ports: readonly number[],
  budget: WordBudget,
): Translation {
  const own = server.children ?? [];
  // A server's own directive replaces the inherited one. Its access rules replace them all.
  const family = ({ name }: Block): string => (name === 'deny' ? 'allow' : name);
  const replaced = new Set(['server', 'upstream', ...own.map(family)]);
  const lines = [...own, ...stream.filter((line) => !replaced.has(family(line)))];
  const [pass, again] = named(own, 'proxy_pass');
  const upstream = named(stream, 'upstream').find(
    ({ args }) => args[0]?.toLowerCase() === target.toLowerCase(),
  );
  budget.spend(server, [...lines, ...(upstream?.children ?? [])]);
  const listens = named(own, 'listen');
  const name = upstream?.args[0] ?? `port-${ports[0] ?? ''}`;
  const out = new Translation(server, `server ${name}`, [name]);

  if (listens.length === 0) out.refuse(server, 'server', 'expected a listen in it');
  for (const listen of listens)
    for (const bind of readListen(out, listen)) if (ports.includes(bind.port)) out.listen(bind);
  for (const line of lines) refuseOrNote(out, line);
  readAccess(
    out,
    lines.filter((line) => family(line) === 'allow'),
  );
  readOuterBalancers(out, lines);
  readResolver(out, lines, upstream);
  for (const line of named(own, 'health_check')) readHealthCheck(out, line);
  const timeOf = (line: Block): number | undefined => readTime(out, line, line.name, soleArgument(out, line));
  for (const line of named(lines, 'proxy_connect_timeout'))
    out.keepConnectTimeout(line, line.name, timeOf(line));
  for (const line of named(lines, 'proxy_timeout'))
    out.keepLimit(line, line.name, 'timeouts.idle', timeOf(line));

  if (again) out.refuse(again, again.name, 'expected only one');
  if (!pass) out.refuse(server, 'server', 'expected a proxy_pass in it');
  else if (soleArgument(out, pass) === undefined) return out;
  else if (upstream) readUpstream(out, upstream);
  else if (/^(https?|grpcs?):\/\//.test(target)) out.refuse(pass, pass.name, REFUSED.http);
  else if (/\$[a-z_]/.test(target)) out.refuse(pass, `proxy_pass ${target}`, REFUSED.routing);
  else if (pass.args.length === 1) readServer(out, { ...pass, args: [target] });
  return out;
}

/**
 * One translation for each target that a `server` block's ports lead to, and for its PROXY and plain ports apart.
 * `stream` is the contents of the enclosing block.
 */
export function readStreamServer(server: Block, stream: readonly Block[], budget: WordBudget): Translation[] {
  const written = named(server.children, 'proxy_pass')[0]?.args[0] ?? '';
  const all = new Translation(server);
  for (const listen of named(server.children, 'listen'))
    for (const bind of readListen(all, listen)) all.listen(bind);
  if (all.binds.length === 0) return [readRoute(server, stream, written, [], budget)];
  const routes = new Map<string, { target: string; ports: number[] }>();
  for (const { port } of all.binds) {
    const target = targetFor(written, port, stream);
    const key = JSON.stringify([target, all.binds.some((bind) => bind.port === port && bind.proxied)]);
    routes.set(key, { target, ports: [...(routes.get(key)?.ports ?? []), port] });
  }
  return [...routes.values()].map(({ target, ports }) => readRoute(server, stream, target, ports, budget));
}
