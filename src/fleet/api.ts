// Requests to the Kubernetes API, through kubectl's proxy.
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

export const NAMESPACE = 'kube-system';
export const PODS = `/api/v1/namespaces/${NAMESPACE}/pods`;

const REQUEST_MS = 30_000;
/** The first request may have to wait for a person to log in. */
const LOGIN_MS = 300_000;
const RETRY_MS = [200, 1000, 2000, 4000];
/** How long to keep retrying. kubectl takes this long to give up a connection whose other end is frozen. */
const RETRYING_MS = 45_000;
/** Lists are fetched in pages to bound memory: 100 nodes are a few MiB of JSON, of which little is kept. */
const PAGE_SIZE = 100;

export interface Metadata {
  name: string;
  uid: string;
  resourceVersion: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
}

/** An error answer from the apiserver, such as 403 or 404, that a retry wouldn't change. */
export class Refusal extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** For `catch`: gives undefined for a refusal with this status, and throws anything else again. */
export function unless(status: number): (error: unknown) => undefined {
  return (error) => {
    if (error instanceof Refusal && error.status === status) return undefined;
    throw error;
  };
}

export function failureOf(status: number, body: string): Error {
  let message = body.trim();
  try {
    message = (JSON.parse(body) as { message?: string }).message ?? message;
  } catch {
    // The proxy's and the kubelet's own errors are plain text.
  }
  message ||= `HTTP ${status}`;
  return status === 429 || status >= 500 ? new Error(message) : new Refusal(status, message);
}

export class Api {
  readonly socket: string;
  #withinMs = LOGIN_MS;

  constructor(socket: string) {
    this.socket = socket;
  }

  /** Sends a request once, and gives the body. `send` adds retries. */
  async text(method: string, path: string, body?: object): Promise<string> {
    const type = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json';
    const signal = AbortSignal.timeout(this.#withinMs);
    this.#withinMs = REQUEST_MS;
    const content = body ? JSON.stringify(body) : '';
    const headers = { 'Content-Type': type, 'Content-Length': Buffer.byteLength(content) };
    try {
      const sent = request({ socketPath: this.socket, method, path, headers, signal }).end(content);
      sent.on('error', () => undefined);
      const [response] = (await once(sent, 'response')) as [IncomingMessage];
      const [status, answer] = [response.statusCode ?? 0, await text(response)];
      if (status >= 300) throw failureOf(status, answer);
      return answer;
    } catch (cause) {
      throw signal.aborted ? new Error("the apiserver didn't answer in time", { cause }) : cause;
    }
  }

  /**
   * Retries after a broken connection, since a drain or an install may cut the very one that it uses. So every write
   * must be idempotent.
   */
  async send<Answer>(method: string, path: string, body?: object): Promise<Answer> {
    const end = performance.now() + RETRYING_MS;
    for (let tries = 0; ; tries++) {
      try {
        return JSON.parse(await this.text(method, path, body)) as Answer;
      } catch (error) {
        if (error instanceof Refusal || tries === RETRY_MS.length || performance.now() > end) throw error;
        await sleep(RETRY_MS[tries]);
      }
    }
  }

  get<Answer>(path: string): Promise<Answer> {
    return this.send('GET', path);
  }

  async *list<Item>(path: string, filter: Record<string, string>): AsyncIterable<Item> {
    let next = '';
    do {
      const query = new URLSearchParams({ ...filter, limit: String(PAGE_SIZE), continue: next });
      const page = await this.get<{ items: Item[]; metadata: { continue?: string } }>(
        `${path}?${query.toString()}`,
      );
      yield* page.items;
      next = page.metadata.continue ?? '';
    } while (next);
  }
}
