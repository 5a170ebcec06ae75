// Which sections of an HAProxy or nginx file are served, and which of them is the Kubernetes API.
import { formatEndpoint } from '../base/endpoint.ts';
import { COMPANION_PORTS } from '../config/conflicts.ts';
import { combinedError, ConfigError, printable, show } from '../config/error.ts';
import type { ConfigFlags } from '../config/flags.ts';
import { formatPlace } from './directive.ts';
import type { Remark, Translation } from './translation.ts';

/** How many points of `apiScore` the best section needs over the next. A name like `kube` alone scores less. */
const CLEAR_LEAD = 2;
const NOT_API_PORTS = [...COMPANION_PORTS, 22, 80, 2379, 8133, 9443, 50_001];

export interface Choice {
  readonly api: Translation;
  /** The API first. */
  readonly served: Translation[];
}

/** Formats remarks in the order of the file. One on a line that several sections inherit appears once. */
export function inOrder(remarks: readonly Remark[]): string[] {
  const sorted = remarks.toSorted(({ at: a }, { at: b }) =>
    a.file === b.file ? a.line - b.line : a.file < b.file ? -1 : 1,
  );
  return [...new Set(sorted.map(({ at, subject, message }) => `${formatPlace(at)}: ${subject}: ${message}`))];
}

function namesOf({ names, binds }: Translation): string[] {
  return [...names, ...binds.map(({ port }) => String(port)), ...binds.map(formatEndpoint)];
}

function asArgument(name: string): string {
  return /^[\w.:-]+$/.test(name) ? name : `'${printable(name).replaceAll("'", "'\\''")}'`;
}

/** An argument for `--only` or `--api` that selects `section` and none of `others`. */
function uniqueName(section: Translation, others: readonly Translation[]): string {
  const taken = new Set(others.flatMap(namesOf));
  return asArgument(namesOf(section).find((name) => !taken.has(name)) ?? section.names[0] ?? '');
}

function named(flag: string, name: string, sections: readonly Translation[]): Translation[] {
  const found = sections.filter((section) => namesOf(section).includes(name));
  if (found.length > 0) return found;
  const names = new Set(sections.map(({ names: [first = ''] }) => printable(first)));
  throw new ConfigError(`${flag}: expected one of ${[...names].join(', ')}, or a port, got ${show(name)}`);
}

function targetsOf(section: Translation): string[] {
  const template = section.get('discovery.dns');
  return [
    ...section.backends.map(({ value }) => value.address),
    ...(typeof template === 'string' ? [template] : []),
  ];
}

/** How much a service looks like the API, from its ports, its check and its names. */
function apiScore(section: Translation): number {
  const targets = targetsOf(section).map((address) => Number(address.split(':').at(-1)));
  const ports = section.binds.map(({ port }) => port);
  const names = section.names.join(' ');
  const signs: [boolean, number][] = [
    [targets.includes(6443), 4],
    [ports.includes(6443), 2],
    [/^\/(readyz|livez|healthz)\b/.test(String(section.get('healthCheck.path'))), 2],
    [/(^|[^a-z]|kube|k8s)api/i.test(names), 2],
    [/kube|k8s|k3s|master|control/i.test(names), 1],
    [/ingress|router|konnectivity|etcd|dashboard/i.test(names), -3],
    [[...targets, ...ports].some((port) => NOT_API_PORTS.includes(port)), -5],
  ];
  return signs.reduce((sum, [holds, points]) => sum + (holds ? points : 0), 0);
}

/** The service that is clearly the API, or else all that might be. Sections with the same servers count once. */
function apiCandidates(services: readonly Translation[]): Translation[] {
  const ranked = services
    .map((section) => ({
      section,
      score: apiScore(section),
      targets: targetsOf(section).join() || section.title,
    }))
    .sort((a, b) => b.score - a.score)
    .filter(({ targets }, index, all) => all.findIndex((other) => other.targets === targets) === index);
  const best = ranked[0]?.score ?? 0;
  return ranked.filter(({ score }) => best <= 0 || best - score < CLEAR_LEAD).map(({ section }) => section);
}

/** One error that lists every refusal. If the API itself can be served, it adds the `--only` flags that would do so. */
function refusal(
  file: Translation,
  wanted: readonly Translation[],
  all: readonly Translation[],
  api: readonly Translation[],
): ConfigError | undefined {
  const refused = wanted.filter((section) => section.remarks('refused').length > 0);
  const lines = inOrder([file, ...refused].flatMap((section) => section.remarks('refused')));
  if (lines.length === 0) return undefined;
  const rest = wanted.filter((section) => !refused.includes(section));
  const error = combinedError(lines);
  const [first] = refused;
  if (first && file.remarks('refused').length === 0 && api.some((section) => rest.includes(section))) {
    const unserved = all.filter((section) => !rest.includes(section));
    const only = new Set(rest.map((section) => `--only ${uniqueName(section, unserved)}`));
    const titles = new Set(refused.map(({ title }) => printable(title)));
    error.message += `\n${formatPlace(first.at)}: apilb can't serve ${[...titles].join(', ')}; to serve the rest, add ${[...only].join(' ')}`;
  }
  return error;
}

/** Throws a ConfigError if a section that is wanted is refused, or if it isn't clear which is the API. */
export function choose(file: Translation, sections: readonly Translation[], flags: ConfigFlags): Choice {
  const only = new Set(
    flags.only?.flatMap((names) => names.split(',')).flatMap((name) => named('--only', name, sections)),
  );
  const wanted = sections.filter(
    (section) => section.role !== 'page' && (only.size === 0 || only.has(section)),
  );
  const services = wanted.filter(({ role }) => role === 'service');
  const candidates = apiCandidates(flags.api === undefined ? services : named('--api', flags.api, services));
  const error = refusal(file, wanted, sections, candidates);
  if (error) throw error;

  const [api, rival] = candidates;
  if (!api) throw new ConfigError('--only: none of these sections proxies anything; name the API too');
  if (rival) {
    const options = candidates.map(
      (section) =>
        `--api ${uniqueName(
          section,
          services.filter((each) => each !== section),
        )}`,
    );
    throw new ConfigError(
      `${formatPlace(api.at)}: can't tell which service is the Kubernetes API; add ${options.join(' or ')}`,
    );
  }
  return { api, served: [api, ...wanted.filter((section) => section !== api)] };
}
