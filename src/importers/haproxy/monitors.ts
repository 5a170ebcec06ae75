// Translates a frontend that proxies nothing. It is a monitor, which answers health checks, or HAProxy's stats page.
import { MAX_BACKENDS, MAX_BINDS } from '../../config/schema.ts';
import type { Directive } from '../directive.ts';
import type { Answer, Bind, Translation } from '../translation.ts';
import { conditionsIn, MAX_RULES, numberTest, type ReadTest, type Test } from './conditions.ts';
import { noteLeftovers, refuseLeftovers } from './leftovers.ts';
import type { Section } from './sections.ts';

const MAX_COUNTED = 8;
const ONLY_COUNTS =
  'a monitor can only need a least number of servers in each backend, as in "monitor fail if { nbsrv(NAME) lt 1 }"';

interface Request {
  readonly path: string;
  /** How many servers are usable, by backend. A backend that is absent counts as having the maximum. */
  readonly usable: ReadonlyMap<string, number>;
}

/** The first rule that applies answers a request. */
interface Rule {
  readonly line: Directive;
  readonly applies: Test<Request>;
  readonly status: number;
  readonly body?: string | undefined;
}

/** The paths and backends that the rules' conditions mention, collected as they are read. */
interface Asked {
  readonly paths: Map<string, Pick<Answer, 'path' | 'prefix'>>;
  readonly backends: Set<string>;
}

function testReader({ paths, backends }: Asked): ReadTest<Request> {
  return (fetch, values) => {
    const backend = /^nbsrv\((.+)\)$/.exec(fetch)?.[1];
    if (backend !== undefined) {
      const test = numberTest(values);
      backends.add(backend);
      return test && (({ usable }) => test(usable.get(backend) ?? MAX_BACKENDS));
    }
    if (!/^(path|url)(_beg)?$/.test(fetch) || !values.every((value) => value.startsWith('/')))
      return undefined;
    const prefix = fetch.endsWith('_beg');
    for (const path of values) paths.set(`${path} ${prefix}`, { path, ...(prefix && { prefix }) });
    return ({ path }) => values.some((value) => (prefix ? path.startsWith(value) : path === value));
  };
}

function valueAfter({ args }: Directive, ...names: string[]): string | undefined {
  const index = args.findIndex((word) => names.includes(word));
  return index < 0 ? undefined : args[index + 1];
}

/** The rules in the order in which HAProxy tries them. One that can't be read stays unused, and is refused later. */
function readRules(frontend: Section, asked: Asked): Rule[] {
  const readTest = testReader(asked);
  const read = conditionsIn(frontend, readTest);
  const rules: Rule[] = [];
  const stats = frontend.find('stats', 'uri').at(-1);
  const uri =
    frontend.last('monitor-uri') ??
    (stats?.args[1] === '/healthz' ? frontend.last('stats', 'uri') : undefined);
  const isUri = uri && readTest(uri === stats ? 'path_beg' : 'path', uri.args.slice(-1));
  if (uri && isUri) {
    for (const line of uri === stats ? [] : frontend.find('monitor', 'fail').slice(0, MAX_RULES)) {
      const fails = read(line);
      if (fails) rules.push({ line, applies: (request) => isUri(request) && fails(request), status: 503 });
    }
    rules.push({ line: uri, applies: isUri, status: 200 });
  }
  for (const line of frontend.find('http-request').slice(0, MAX_RULES)) {
    const applies = /^(return|deny)$/.test(line.args[0] ?? '') && read(line);
    const status = Number(valueAfter(line, 'status', 'deny_status') ?? (line.args[0] === 'deny' ? 403 : 200));
    // HAProxy runs `http-request` rules after `monitor-uri`, but before it serves the stats page.
    if (applies)
      rules.splice(uri === stats && uri ? -1 : rules.length, 0, {
        line,
        applies,
        status,
        body: valueAfter(line, 'string'),
      });
  }
  frontend.use(rules.map(({ line }) => line));
  return rules;
}

/** The least number of servers that `passes` needs in each backend, if that is all that it depends on. */
function readNeeds(
  backends: ReadonlySet<string>,
  passes: Test<Request['usable']>,
): Map<string, number> | undefined {
  const needs = new Map<string, number>();
  for (const backend of backends) {
    const verdicts = Array.from({ length: MAX_BACKENDS + 1 }, (_, count) =>
      passes(new Map([[backend, count]])),
    );
    const least = verdicts.indexOf(true);
    if (verdicts.includes(false, least)) return undefined;
    needs.set(backend, least);
  }
  return passes(needs) ? new Map([...needs].filter(([, least]) => least > 0)) : undefined;
}

function readAnswers(out: Translation, frontend: Section): Answer[] {
  const asked: Asked = { paths: new Map([['/ true', { path: '/', prefix: true }]]), backends: new Set() };
  const rules = readRules(frontend, asked);
  const isGood = (rule?: Rule): boolean => rule !== undefined && rule.status >= 200 && rule.status < 300;
  if (asked.paths.size > MAX_BINDS || asked.backends.size > MAX_COUNTED) {
    out.refuse(
      frontend.header,
      frontend.title,
      `more than the limit of ${MAX_BINDS} paths, or of ${MAX_COUNTED} counted backends`,
    );
    return [{ path: '/' }];
  }
  const answers: Answer[] = [];
  for (const match of [...asked.paths.values()].sort((a, b) => a.path.length - b.path.length)) {
    // A prefix is tested with a path under it that no rule can name exactly.
    const path = match.prefix ? `${match.path}\0` : match.path;
    const ruleFor = (usable: Request['usable']): Rule | undefined =>
      rules.find(({ applies }) => applies({ path, usable }));
    const rule = ruleFor(new Map());
    if (!rule) continue;
    const subject = `${rule.line.name} ${rule.line.args[0] ?? ''}`;
    if (!isGood(rule)) {
      if (rule.line.name === 'monitor') out.refuse(rule.line, subject, ONLY_COUNTS);
      else if (answers.some((good) => good.prefix && path.startsWith(good.path)))
        out.refuse(
          rule.line,
          subject,
          "a monitor can't leave out one of the paths under its prefix; name the paths that answer",
        );
      else
        out.ignore(rule.line, subject, 'a monitor answers 404 on the paths that are not its own', 'changes');
      if (rule.line.name !== 'monitor') continue;
    }
    const needs = readNeeds(asked.backends, (usable) => isGood(ruleFor(usable)));
    if (!needs) out.refuse(rules[0]?.line ?? rule.line, 'nbsrv', ONLY_COUNTS);
    if (rule.line.args.some((word) => /^(lf-\w+|(error)?files?|hdr)$/.test(word)))
      out.note(rule.line, subject, 'of its answer, only the status and a plain string are kept');
    answers.push({ ...match, ...(rule.status !== 200 && { status: rule.status }), body: rule.body, needs });
  }
  return answers;
}

export function readMonitorOrPage(out: Translation, frontend: Section, binds: readonly Bind[]): void {
  const answers = frontend.last('mode')?.args[0] === 'http' ? readAnswers(out, frontend) : [];
  out.role = answers.length > 0 ? 'monitor' : 'page';
  for (const bind of binds)
    for (const answer of answers.length > 0 ? answers : [undefined]) out.listen({ ...bind, answer });
  const exporters = frontend
    .find('http-request', 'use-service')
    .filter(({ args }) => args[1] === 'prometheus-exporter');
  for (const page of [
    ...exporters,
    ...frontend
      .find('stats')
      .filter((line) => !frontend.isTaken(line))
      .slice(0, 1),
  ])
    out.ignore(
      page,
      page.name,
      "HAProxy's own pages are not served; apilb's admin port has a status page and /metrics",
      'changes',
    );
  frontend.use([...exporters, ...frontend.find('stats')]);
  refuseLeftovers(out, frontend);
  noteLeftovers(out, frontend);
}
