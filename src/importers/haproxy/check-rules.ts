// Translates `option httpchk`, `http-check` and `tcp-check` into a probe's one request and its expected answer.
import { isExpectedStatus, parseStatuses } from '../../config/http.ts';
import type { Directive } from '../directive.ts';
import { REFUSED } from '../advice.ts';
import type { Translation } from '../translation.ts';
import { readOptions, words, type OptionTable } from './values.ts';
import type { Section } from './sections.ts';

export interface Given<T> {
  readonly at: Directive;
  readonly value: T;
}

export interface CheckRules {
  /** The check speaks HTTP, or only shakes hands. Absent: it only connects. */
  protocol?: Given<'http' | 'hello'>;
  path?: Given<string>;
  headers?: Given<Map<string, string>>;
  statuses?: Given<number[]>;
  body?: Given<string>;
  port?: Given<number | undefined>;
  sni?: Given<string | undefined>;
  /** A connect rule overrides the servers' `check-ssl`. */
  tls?: boolean;
}

const CONNECT_OPTIONS: OptionTable = {
  flags: words('default ssl linger'),
  valued: words('port sni alpn proto comment'),
  refused: [
    [/^send-proxy$/, REFUSED.proxyProtocol],
    [/^(addr|via-socks4)$/, REFUSED.checkAddress],
  ],
};

const EXPECT_PREAMBLE = words(
  'min-recv comment ok-status error-status tout-status on-success on-error status-code',
);
const ONE_STEP = 'a check of several steps is not supported; keep one request and one answer';
const ANY_STATUS = Array.from({ length: 400 }, (_, index) => 200 + index);
/** A probe keeps its connection and has no body, whatever these would say. */
const OWN_HEADERS = /^(connection|content-length|transfer-encoding)$/i;

const subjectOf = (rule: Directive): string => `${rule.name} ${rule.args[0] ?? ''}`;

function noteMethod(out: Translation, rule: Directive, method = 'GET'): void {
  if (method !== 'GET')
    out.ignore(
      rule,
      `method ${method}`,
      'probes use GET',
      /^(HEAD|OPTIONS)$/.test(method) ? 'harmless' : 'changes',
    );
}

function noteBody(out: Translation, rule: Directive): void {
  out.ignore(rule, `${subjectOf(rule)} body`, 'probes send no body', 'changes');
}

function addHeader(rules: CheckRules, at: Directive, name: string, value: string): void {
  if (OWN_HEADERS.test(name)) return;
  const headers = (rules.headers ??= { at, value: new Map<string, string>() }).value;
  const [known = name, before] =
    [...headers].find(([other]) => other.toLowerCase() === name.toLowerCase()) ?? [];
  headers.set(known, before === undefined ? value : `${before}, ${value}`);
}

/** Reads the headers of a request that the file gives as raw HTTP text. */
function readRawHeaders(out: Translation, rule: Directive, request: string, rules: CheckRules): void {
  const [head = '', body = ''] = request.split(/\r?\n\r?\n/);
  for (const line of head.split(/\r?\n/).slice(1).filter(Boolean)) {
    const [name = '', value = ''] = line.split(/:(.*)/);
    addHeader(rules, rule, name, value.trim());
  }
  if (body.trim() !== '') noteBody(out, rule);
}

function readHttpchk(out: Translation, rule: Directive, rules: CheckRules): void {
  const [, ...args] = rule.args;
  const [method, path = '/', ...version] = args.length === 1 ? [undefined, ...args] : args;
  noteMethod(out, rule, method);
  rules.path = { at: rule, value: path };
  // Since HAProxy 3.1, a host can follow the version.
  const [first = '', host] = version;
  if (host !== undefined && !first.includes('\n')) addHeader(rules, rule, 'Host', host);
  else readRawHeaders(out, rule, version.join(' '), rules);
}

/** A value in HAProxy's log format, if it needs nothing but the environment. */
function readFormat(format: string): string | undefined {
  const parts = format.split(/(%%|%\[env\(\w+\)\])/).map((part, index) => {
    if (index % 2 === 0) return part.includes('%') ? undefined : part;
    return part === '%%' ? '%' : process.env[part.slice('%[env('.length, -')]'.length)];
  });
  return parts.includes(undefined) ? undefined : parts.join('');
}

function readConnect(out: Translation, rule: Directive, rules: CheckRules): void {
  const options = readOptions(out, rule, 1, CONNECT_OPTIONS);
  if (!options.some(({ name }) => name === 'default') && options.length > 0) rules.tls = false;
  for (const { name, value } of options) {
    if (name === 'ssl') rules.tls = true;
    else if (name === 'port') rules.port = { at: rule, value: out.count(rule, 'port', value) };
    else if (name === 'sni') rules.sni = { at: rule, value };
    else if (name !== 'default') out.ignore(rule, `${subjectOf(rule)} ${name}`);
  }
}

function readHttpSend(out: Translation, rule: Directive, rules: CheckRules): void {
  for (let index = 1; index < rule.args.length; index += 2) {
    const [name = '', value = ''] = rule.args.slice(index);
    if (name === 'meth') noteMethod(out, rule, value);
    else if (name === 'uri' || (name === 'uri-lf' && !value.includes('%'))) rules.path = { at: rule, value };
    else if (name === 'hdr') {
      const text = readFormat(rule.args[index + 2] ?? '');
      if (text !== undefined) addHeader(rules, rule, value, text);
      else
        out.ignore(
          rule,
          `http-check send hdr ${value}`,
          'its value has a % expression, or an unset variable; write it out',
          'changes',
        );
    } else if (name === 'body' || name === 'body-lf') noteBody(out, rule);
    else if (name !== 'ver' && name !== 'comment') {
      out.refuse(rule, 'http-check send', 'expected meth, uri, ver, hdr or body');
      return;
    }
    if (name === 'hdr') index++;
  }
}

function readTcpSend(out: Translation, sends: readonly Directive[], rules: CheckRules): void {
  const [first] = sends;
  if (!first) return;
  const request = sends.map(({ args }) => args[1]).join('');
  const path = /^GET (\/\S*) HTTP\/1/.exec(request)?.[1];
  if (path === undefined) return out.refuse(first, 'tcp-check send', REFUSED.onlyGet);
  rules.protocol = { at: first, value: 'http' };
  rules.path = { at: first, value: path };
  readRawHeaders(out, first, request, rules);
}

/** Which statuses a `status` or `rstatus` pattern matches. */
function statusTest(match: string, pattern: string): ((status: number) => boolean) | undefined {
  const list = match === 'status' ? parseStatuses(pattern) : undefined;
  if (list !== undefined) return (status) => isExpectedStatus(status, list);
  // The file's regular expression is run only if it has no * or + that could make it backtrack for long.
  if (match !== 'rstatus' || !/^([\d^$.|()[\]{},?\\d-]|\.\*\$?$){1,100}$/.test(pattern)) return undefined;
  try {
    const regex = new RegExp(pattern);
    return (status) => regex.test(String(status));
  } catch {
    return undefined;
  }
}

function readExpect(out: Translation, rule: Directive, rules: CheckRules): void {
  let start = 1;
  while (EXPECT_PREAMBLE.includes(rule.args[start] ?? '')) start += 2;
  const subject = `${subjectOf(rule)} ${rule.args[start] ?? ''}`;
  const negated = rule.args[start] === '!';
  const [match = '', pattern = ''] = rule.args.slice(negated ? start + 1 : start);
  const isText = !negated && (match === 'string' || (match === 'rstring' && /^[\w :/=-]+$/.test(pattern)));
  // A tcp-check searches the raw response, so a text like `200 OK` is really a test of the status.
  const isOk = isText && rule.name === 'tcp-check' && /^(HTTP\/1\.\d )?200( OK)?$/.test(pattern);
  const matches = isOk ? statusTest('status', '200') : statusTest(match, pattern);
  const statuses = (rules.statuses?.value ?? ANY_STATUS).filter(
    (status) => !matches || matches(status) !== negated,
  );
  if (matches ? statuses.length === 0 : !isText)
    out.refuse(
      rule,
      subject,
      'only a status, and a plain text in the body, can be expected; use "expect status 200"',
    );
  else if (!matches && rules.body) out.refuse(rule, subject, 'only one text can be expected; remove it');
  else if (!matches) rules.body = { at: rule, value: pattern };
  rules.statuses = { at: rule, value: statuses };
}

export function readCheckRules(out: Translation, backend: Section): CheckRules {
  const rules: CheckRules = {};
  const kinds = ['httpchk', 'ssl-hello-chk', 'tcp-check'].map((name) => backend.last('option', name));
  const [httpchk] = kinds;
  // As in HAProxy, the last of these wins.
  const chosen = backend.latest(kinds);
  if (!chosen) return rules;
  const beaten = kinds.filter((each) => each !== undefined).filter((each) => each !== chosen);
  for (const rule of beaten)
    out.ignore(rule, subjectOf(rule), `the check on line ${chosen.line} replaces it`);
  if (chosen.args[0] === 'ssl-hello-chk') return { protocol: { at: chosen, value: 'hello' } };

  const isHttp = chosen === httpchk;
  const family = isHttp ? 'http-check' : 'tcp-check';
  // A section's own rules replace the inherited ones, rather than adding to them.
  const own = new Set(backend.own.filter(({ name }) => name === family));
  const take = (verb: string): Directive[] =>
    backend.take(family, verb).filter((rule) => own.size === 0 || own.has(rule));
  const single = (verb: string): Directive[] => {
    const [first, second] = take(verb);
    if (second) out.refuse(second, subjectOf(second), ONE_STEP);
    return first ? [first] : [];
  };
  if (isHttp) {
    rules.protocol = { at: httpchk, value: 'http' };
    readHttpchk(out, httpchk, rules);
    for (const rule of single('send')) readHttpSend(out, rule, rules);
  } else readTcpSend(out, take('send'), rules);
  for (const rule of ['send-binary', 'send-lf', 'send-binary-lf'].flatMap(take))
    out.refuse(rule, subjectOf(rule), REFUSED.onlyGet);
  for (const rule of single('connect')) readConnect(out, rule, rules);
  for (const rule of take('expect')) {
    if (rules.protocol) readExpect(out, rule, rules);
    else out.refuse(rule, subjectOf(rule), 'only the answer to an HTTP GET can be expected; remove it');
  }
  if (rules.path)
    rules.statuses ??= { at: chosen, value: ANY_STATUS.filter((status) => !isHttp || status < 400) };
  return rules;
}
