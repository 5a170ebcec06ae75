import { show } from '../../config/error.ts';
import type { Source } from '../../config/file.ts';
import type { ConfigFlags } from '../../config/flags.ts';
import { REFUSED } from '../advice.ts';
import { assemble } from '../assemble.ts';
import { fail, MAX_PROXIES, WordBudget, type Directive, type TextFile } from '../directive.ts';
import { Translation } from '../translation.ts';
import { accessDependsOnPort, readAccess, withAddressLists } from './access.ts';
import { readBinds } from './binds.ts';
import { readChecks } from './checks.ts';
import { portRules } from './conditions.ts';
import { noteLeftovers, refuseLeftovers } from './leftovers.ts';
import { readDirectives } from './lexer.ts';
import { readMonitorOrPage } from './monitors.ts';
import { groupSections, type Section } from './sections.ts';
import { followsClientPort, readServers } from './servers.ts';
import { readBalance, readLimits, readResolvers, readTimeouts } from './tuning.ts';

function isDisabled(proxy: Section): boolean {
  const [disabled, enabled] = [proxy.last('disabled'), proxy.last('enabled')];
  return disabled !== undefined && proxy.latest([disabled, enabled]) === disabled;
}

/** Whether a backend is for TCP servers. One with no servers yet is, unless it serves stats or answers HTTP itself. */
function proxies(backend: Section): boolean {
  const has = (pattern: RegExp): boolean => backend.own.some(({ name }) => pattern.test(name));
  if (has(/^(server|server-template|dispatch)$/)) return true;
  return (
    (backend.find('mode').at(-1)?.args[0] ?? 'tcp') === 'tcp' && !has(/^(stats|monitor-uri|http-request)$/)
  );
}

/** A `listen` section with no bind can stand in for a backend. */
function isOnlyBackend(proxy: Section, sections: readonly Section[]): boolean {
  const routes = (each: Section): Directive[] => [
    ...each.find('default_backend'),
    ...each.find('use_backend'),
  ];
  return (
    proxy.kind === 'listen' &&
    proxy.find('bind').length === 0 &&
    sections.some((each) => routes(each).some(({ args }) => args[0] === proxy.name))
  );
}

function readService(
  out: Translation,
  sections: readonly Section[],
  frontend: Section,
  backend: Section,
): void {
  const globals = sections.filter(({ kind }) => kind === 'global');
  const both = [...new Set([frontend, backend])];
  const servers = readServers(out, backend);
  out.backendName = backend.name;
  readTimeouts(out, frontend, backend);
  readChecks(
    out,
    backend,
    servers,
    (name) => globals.flatMap((section) => section.take(name)).at(-1)?.args[0],
  );
  readBalance(out, backend, servers);
  readAccess(out, frontend, backend);
  readLimits(out, globals, frontend);
  readResolvers(out, sections, servers);
  for (const server of servers) server.noteIgnored(out);
  for (const proxy of both) {
    const mode = proxy.last('mode');
    if (mode && mode.args[0] !== 'tcp') {
      const why = mode.args[0] === 'http' ? 'HTTP routing is not supported' : 'expected tcp';
      out.refuse(mode, `mode ${mode.args[0] ?? ''}`, `${why}; set mode tcp in ${show(proxy.title)}`);
    }
    refuseLeftovers(out, proxy);
    noteLeftovers(out, proxy);
  }
}

/**
 * Yields one translation for each backend that the frontend leads to. Its ports are also split where they differ in
 * the servers' port, the access rules or the PROXY header. The backends are added to `used`.
 */
function* readFrontend(
  sections: readonly Section[],
  frontend: Section,
  used: Set<Section>,
  budget: WordBudget,
): Generator<Translation> {
  const { header, title, name } = frontend;
  const rules = portRules(frontend);
  const fallback = frontend.last('default_backend') ?? (frontend.kind === 'listen' ? header : undefined);
  const unknown = rules.filter(({ takes }) => !takes).map(({ line }) => line);
  const routeOf = (port: number): Directive | undefined =>
    unknown.length > 0
      ? (fallback ?? unknown[0])
      : (rules.find(({ takes }) => takes?.(port))?.line ?? fallback);
  const backendOf = (route: Directive | undefined): Section | undefined =>
    route === header
      ? frontend
      : sections.find((each) => /^(backend|listen)$/.test(each.kind) && each.name === route?.args[0]);

  const all = readBinds(new Translation(header), frontend);
  const ports = all.map(({ port }) => port);
  const groups = new Map<string, { route: Directive | undefined; ports: number[] }>();
  for (const port of ports.length > 0 ? new Set(ports) : [0]) {
    const route = routeOf(port);
    const backend = backendOf(route);
    const isOwn =
      backend !== undefined &&
      proxies(backend) &&
      (followsClientPort(backend) || accessDependsOnPort([frontend, backend]));
    const proxied = all.some((bind) => bind.port === port && bind.proxied);
    const key = JSON.stringify([route?.args[0], isOwn && port, proxied]);
    groups.set(key, { route, ports: [...(groups.get(key)?.ports ?? []), port] });
  }
  const shared = sections.filter(({ kind }) => kind === 'global' || kind === 'resolvers');
  for (const group of groups.values()) {
    const { route } = group;
    const [target] = route?.args ?? [];
    const backend = backendOf(route);
    for (const section of new Set([frontend, backend ?? frontend, ...shared]))
      budget.spend(header, section.directives);
    const siblings = [...groups.values()].filter((other) => other.route?.args[0] === target);
    const out =
      siblings.length > 1
        ? new Translation(header, `${title} on port ${group.ports.join()}`, [
            `${target ?? name}-${group.ports.join()}`,
            name,
            target ?? name,
          ])
        : groups.size > 1 && target !== undefined
          ? new Translation(header, `${title} to ${target}`, [target, name, target])
          : new Translation(header, title, [name, target ?? name]);
    const binds = readBinds(out, frontend).filter(({ port }) => group.ports.includes(port));
    if (backend) used.add(backend);
    if (!route || (backend && !proxies(backend) && unknown.length === 0))
      readMonitorOrPage(out, frontend, binds);
    else {
      for (const bind of binds) out.listen(bind);
      for (const rule of unknown) out.refuse(rule, rule.name, REFUSED.routing);
      if (backend && !isDisabled(backend)) readService(out, sections, frontend, backend);
      else if (backend)
        out.refuse(
          route,
          route.name,
          `${show(target)} is disabled; enable it, or disable ${show(title)} too`,
        );
      else if (!unknown.includes(route)) out.refuse(route, route.name, `no backend is named ${show(target)}`);
    }
    yield out;
  }
}

export async function translateHaproxy(
  files: readonly [TextFile, ...TextFile[]],
  flags: ConfigFlags,
  read: (file: string) => Promise<string>,
): Promise<Source> {
  const sections = groupSections(await withAddressLists(readDirectives(files), read));
  const file = new Translation({ file: files[0].file, line: 1 });
  const used = new Set<Section>();
  const budget = new WordBudget();
  const translations: Translation[] = [];
  for (const frontend of sections.filter(({ kind }) => kind === 'frontend' || kind === 'listen')) {
    if (isOnlyBackend(frontend, sections)) continue;
    if (isDisabled(frontend)) file.ignore(frontend.header, frontend.title, 'it is disabled');
    else if (frontend.find('bind').length === 0 && !frontend.find('default_backend')[0] && !proxies(frontend))
      file.ignore(frontend.header, frontend.title, 'it has no bind');
    else if (translations.push(...readFrontend(sections, frontend, used, budget)) > MAX_PROXIES)
      fail(frontend.header, `more than the limit of ${MAX_PROXIES} sections with a port`);
  }
  if (!translations.some(({ role }) => role === 'service'))
    fail(
      file.at,
      'nothing is proxied: expected a listen section with servers, or a frontend with a default_backend',
    );
  for (const section of sections) {
    const { kind, header, title } = section;
    if (kind === 'program')
      file.note(
        header,
        title,
        'its process will not run; start it by other means, such as its own unit or container',
      );
    else if (kind === 'backend' && !used.has(section)) file.ignore(header, title, 'no frontend uses it');
    else if (!/^(frontend|listen|backend)$/.test(kind)) noteLeftovers(file, section);
  }
  return assemble('HAProxy', file, translations, flags);
}
