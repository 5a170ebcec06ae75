import type { ServiceConnection } from '../admin/routes.ts';
import { formatEndpoint } from '../base/endpoint.ts';
import { errorCode, errorMessage } from '../base/errors.ts';
import { requestOnce } from '../credentials/http-client.ts';
import { harmless } from '../log/terminal.ts';
import type { BackendStatus } from '../model/backend.ts';
import type { ReloadStatus, Status } from '../model/status.ts';
import type { AdminAddress } from './locate.ts';

const STATUS_MS = 5000;
const COMMAND_MS = 30_000;
const MAX_ANSWER_BYTES = 64 * 1024 * 1024;

/** With these, no request has been sent. */
const UNREACHABLE: Record<string, string> = {
  ECONNREFUSED: 'nothing is listening there; is apilb running?',
  ENOENT: 'there is no such socket; is apilb running, with that state directory or control socket?',
  EACCES: 'permission denied; only the user that runs apilb, or root, may use the socket',
};

interface Call {
  method: 'GET' | 'POST';
  path: string;
  /** A key that holds an array in apilb's answer. An answer without it is taken for another program's. */
  list: string;
  withinMs?: number;
}

function parseAnswer(body: string, list: string): unknown {
  try {
    const answer = JSON.parse(body) as Record<string, unknown>;
    return Array.isArray(answer[list]) ? answer : undefined;
  } catch {
    return undefined;
  }
}

/** Gives the first answer. A command that may have arrived is never sent to a second balancer. */
async function call(
  addresses: readonly AdminAddress[],
  { method, path, list, withinMs = COMMAND_MS }: Call,
): Promise<unknown> {
  const failures: string[] = [];
  for (const address of addresses) {
    const where = typeof address === 'string' ? address : formatEndpoint(address);
    const signal = AbortSignal.timeout(withinMs);
    try {
      const { status, body } = await requestOnce(
        address,
        { method, path, maxBodyBytes: MAX_ANSWER_BYTES },
        signal,
      );
      const answer = parseAnswer(body, list);
      if (answer) return answer;
      if (method === 'POST' && [400, 409, 500].includes(status))
        failures.splice(0, Infinity, harmless(body.trim()));
      else failures.push(`what answers at ${where} isn't apilb's admin server (HTTP ${status})`);
    } catch (error) {
      const unreachable = UNREACHABLE[errorCode(error)];
      failures.push(
        `cannot reach apilb at ${where}: ${unreachable ?? (signal.aborted ? 'no answer in time' : errorMessage(error))}`,
      );
      if (unreachable) continue;
    }
    if (method === 'POST') break;
  }
  throw new Error(failures.join('\n'));
}

export function fetchRawStatus(addresses: readonly AdminAddress[], withinMs = STATUS_MS): Promise<unknown> {
  return call(addresses, {
    method: 'GET',
    path: '/status',
    list: 'backends',
    withinMs: Math.min(withinMs, STATUS_MS),
  });
}

export async function fetchStatus(addresses: readonly AdminAddress[], withinMs?: number): Promise<Status> {
  const status = (await fetchRawStatus(addresses, withinMs)) as Partial<Status>;
  if (status.handingOver) return status as Status;
  throw new Error('the running apilb is older than this command; use its own command, or upgrade it');
}

export async function fetchConnections(sockets: readonly string[]): Promise<ServiceConnection[]> {
  const answer = await call(sockets, { method: 'GET', path: '/connections', list: 'connections' });
  return (answer as { connections: ServiceConnection[] }).connections;
}

export async function sendReload(sockets: readonly string[]): Promise<ReloadStatus> {
  return (await call(sockets, { method: 'POST', path: '/reload', list: 'changes' })) as ReloadStatus;
}

/** Has drains close these clients' connections after the others. */
export async function sendCloseLast(sockets: readonly string[], clients: readonly string[]): Promise<void> {
  const query = new URLSearchParams(clients.map((client): [string, string] => ['client', client]));
  await call(sockets, { method: 'POST', path: `/close-last?${query.toString()}`, list: 'backends' });
}

/** Whether `wanted` is this name, or the name that it was split from: `m1` stands for `m1@10.0.0.1` too. */
export function isNamed(name: string, wanted: string): boolean {
  return `${name}@`.toLowerCase().startsWith(`${wanted}@`.toLowerCase());
}

export function allBackends(status: Status): BackendStatus[] {
  return [status, ...status.services].flatMap(({ backends }) => backends);
}

/** Gives the status just after the change, and the backends of all services that `name` stands for. */
export async function sendDrain(
  sockets: readonly string[],
  verb: 'drain' | 'undrain',
  name: string,
  { force = false, until }: { force?: boolean; until?: string } = {},
): Promise<{ status: Status; backends: BackendStatus[] }> {
  const path = `/${verb}?${new URLSearchParams({ name, force: String(force), ...(until && { until }) }).toString()}`;
  const status = (await call(sockets, { method: 'POST', path, list: 'backends' })) as Status;
  const hostOf = ({ address }: BackendStatus): string => address.replace(/:\d+$|[[\]]/g, '');
  const all = allBackends(status).filter(({ drained }) => drained === (verb === 'drain'));
  const named = all.filter((each) => isNamed(each.name, name));
  // The balancer also knows a backend by its host.
  const backends = named.length > 0 ? named : all.filter((each) => hostOf(each) === name.toLowerCase());
  if (backends.length > 0) return { status, backends };
  throw new Error(`the balancer accepted ${harmless(name)} but no longer lists it; see apilb status`);
}
