import { errorMessage } from '../base/errors.ts';
import type { Monitor } from '../config/types.ts';
import type { ConnectionStatus } from '../model/backend.ts';
import type { ReloadStatus, Status } from '../model/status.ts';
import { type Answer, type Handler, json, text } from './bounded-server.ts';
import type { Counters } from './counters.ts';
import type { Metrics } from './metrics.ts';
import type { History } from './history.ts';
import { answerMonitors } from './monitors.ts';

/** What one port answers. */
export interface Role {
  readonly admin: boolean;
  readonly monitors: readonly Monitor[];
}

export type ServiceConnection = ConnectionStatus & { service: string };

/** What the control socket may do. `drain` and `undrain` throw an Error whose message is for the user. */
export interface Control {
  reload(): Promise<ReloadStatus>;
  /** `until` is when the drain ends by itself, in ISO 8601. */
  drain(name: string, force: boolean, until?: string): void;
  /** Makes a drain close the connections of these clients, each ADDRESS:PORT, after all others. */
  closeLast(clients: readonly string[]): void;
  undrain(name: string): void;
  connections(): ServiceConnection[];
}

export interface Sources {
  readonly status: () => Status;
  readonly lostLogLines: () => number;
  readonly counters: Counters;
  readonly history: History;
  /** Resolves when the process changes phase, or else after a second. */
  readonly nextChange: () => Promise<void>;
  /** Loaded at the first scrape. */
  metrics?: Metrics;
}

type Route = (sources: Sources, query: URLSearchParams) => Answer | Promise<Answer>;

const alive: Route = () => text(200, 'ok');

const scrape: Route = async (sources) => {
  const { status, counters, lostLogLines } = sources;
  const { Metrics } = await import('./metrics.ts');
  sources.metrics ??= new Metrics(counters);
  return sources.metrics.scrape({ status: status(), counters, lostLogLines: lostLogLines() });
};

/**
 * The page polls with `wait`. It then has a request open when the balancer stops, and is told so before the port
 * closes.
 */
const report: Route = async ({ history, nextChange }, query) => {
  if (query.has('wait')) await nextChange();
  return json(200, history.report(query.get('tracks') !== 'false'));
};

const ROUTES = new Map<string, Route>([
  ['/livez', alive],
  ['/healthz', alive],
  ['/readyz', ({ status }) => (status().ready ? text(200, 'ok') : text(503, 'no master is usable'))],
  ['/status', ({ status }) => json(200, status())],
  ['/history', report],
  ['/metrics', scrape],
  ['/', async () => (await import('./page.ts')).PAGE],
]);

function notAllowed(allow: string): Answer {
  return { ...text(405, `method not allowed; use ${allow}`), headers: { Allow: allow } };
}

/** The read-only routes of a TCP port. */
export function portHandler(sources: Sources, { admin, monitors }: Role): Handler {
  return (method, path, query) => {
    const route = admin ? ROUTES.get(path) : undefined;
    // A monitor overrides an admin route only if it has exactly that path, never by a prefix.
    const matching = monitors.filter(
      (each) => each.path === path || (each.prefix && !route && path.startsWith(each.path)),
    );
    if (matching.length > 0) return answerMonitors(matching, sources.status);
    if (method !== 'GET' && method !== 'HEAD') return notAllowed('GET, HEAD');
    return route ? route(sources, query) : text(404, 'not found');
  };
}

/** The control socket: the admin port's routes, and the commands. */
export function controlHandler(sources: Sources, control: Control): Handler {
  const read = portHandler(sources, { admin: true, monitors: [] });
  return async (method, path, query) => {
    if (path === '/connections') {
      return method === 'GET' ? json(200, { connections: control.connections() }) : notAllowed('GET');
    }
    if (!['/reload', '/drain', '/undrain', '/close-last'].includes(path)) return read(method, path, query);
    if (method !== 'POST') return notAllowed('POST');
    if (path === '/reload') {
      const result = await control.reload();
      return json(result.ok ? 200 : 422, result);
    }
    if (path === '/close-last') {
      control.closeLast(query.getAll('client'));
      return json(200, sources.status());
    }

    const name = query.get('name');
    if (!name) return text(400, 'the name of a backend is missing');
    try {
      if (path === '/drain')
        control.drain(name, query.get('force') === 'true', query.get('until') ?? undefined);
      else control.undrain(name);
    } catch (error) {
      return text(409, errorMessage(error));
    }
    sources.history.note('info', name, path === '/drain' ? 'drained by command' : 'undrained by command');
    return json(200, sources.status());
  };
}
