// Port forwarding, exec and attach. Each is a WebSocket whose messages start with the number of a channel.
import { on, once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { WebSocket } from 'ws';
import { type HttpResponse, parseResponse } from '../credentials/http-response.ts';
import { type Api, failureOf, PODS } from './api.ts';

const MAX_ANSWER_BYTES = 2 ** 20;
const [INPUT, FORWARD_ERROR, EXEC_RESULT] = [0, 1, 3];
/** Both channels of a forwarded port begin with its number. */
const PORT_BYTES = 2;

export interface Stream {
  readonly send: (bytes: Buffer) => Promise<void>;
  /** It ends when the stream does, and throws past a limit on size. */
  readonly messages: () => AsyncIterable<[channel: number, bytes: Buffer]>;
  readonly close: () => void;
}

/** Nothing listens on the port. */
export class PortClosed extends Error {}

async function open(api: Api, path: string, signal: AbortSignal): Promise<Stream> {
  signal.throwIfAborted();
  const socket = new WebSocket(`ws://localhost${PODS}/${path}`, 'v4.channel.k8s.io', {
    createConnection: () => connect(api.socket),
    maxPayload: MAX_ANSWER_BYTES,
    perMessageDeflate: false,
  });
  const close = (): void => socket.terminate();
  signal.addEventListener('abort', close);
  socket.on('close', () => signal.removeEventListener('abort', close)).on('error', () => undefined);
  socket.on('unexpected-response', (_request: unknown, response: IncomingMessage) => {
    void text(response)
      .catch(() => '')
      .then((body) => {
        socket.emit('error', failureOf(response.statusCode ?? 0, body));
        close();
      });
  });
  // Listen before the socket opens, or the first messages would be missed.
  const arriving = on(socket, 'message', { close: ['close'] }) as AsyncIterable<[Buffer]>;
  await once(socket, 'open');
  return {
    close,
    send: (bytes) =>
      new Promise((resolve, reject) => {
        socket.send(Buffer.concat([Buffer.of(INPUT), bytes]), (error) => (error ? reject(error) : resolve()));
      }),
    async *messages() {
      let total = 0;
      for await (const [message] of arriving) {
        total += message.length;
        if (total > MAX_ANSWER_BYTES) throw new Error('its answer is over 1 MiB');
        yield [message[0] ?? 0, message.subarray(1)];
      }
    },
  };
}

/** Asks a port on the pod's loopback. The container runtime dials it, so no process starts in the pod. */
export async function forwardGet(
  api: Api,
  { pod, port, path }: { pod: string; port: number; path: string },
  signal: AbortSignal,
): Promise<HttpResponse> {
  const stream = await open(api, `${pod}/portforward?ports=${port}`, signal);
  try {
    // If nothing listens, the stream may have closed already. Its messages say why.
    const question = `GET ${path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n`;
    stream.send(Buffer.from(question)).catch(() => undefined);
    let [answer, problem] = ['', ''];
    for await (const [channel, bytes] of stream.messages()) {
      if (channel === FORWARD_ERROR) problem += bytes.toString('latin1');
      else answer += bytes.toString('latin1');
      const response = parseResponse(answer.slice(PORT_BYTES), false, MAX_ANSWER_BYTES);
      if (response) return response;
    }
    problem = problem.slice(PORT_BYTES);
    if (problem.includes('connection refused')) throw new PortClosed(`nothing listens on port ${port}`);
    throw new Error(problem || 'the connection was closed before an answer');
  } finally {
    stream.close();
  }
}

/** Runs a command in a container. It rejects only if how the command ended is unknown. */
export async function exec(
  api: Api,
  { pod, container, command }: { pod: string; container: string; command: readonly string[] },
  signal: AbortSignal,
): Promise<{ ok: boolean; output: string }> {
  const query = new URLSearchParams({ container, stdout: 'true', stderr: 'true' });
  for (const word of command) query.append('command', word);
  const stream = await open(api, `${pod}/exec?${query.toString()}`, signal);
  try {
    const [output, result]: [Buffer[], Buffer[]] = [[], []];
    for await (const [channel, bytes] of stream.messages())
      (channel === EXEC_RESULT ? result : output).push(bytes);
    const ending = Buffer.concat(result).toString();
    if (!ending) throw new Error('the connection was closed before an answer');
    const { status, message = '' } = JSON.parse(ending) as { status?: string; message?: string };
    return { ok: status === 'Success', output: Buffer.concat(output).toString().trim() || message };
  } finally {
    stream.close();
  }
}

/** To the standard input of a pod's only container. */
export function attach(api: Api, pod: string, signal: AbortSignal): Promise<Stream> {
  // With no output asked for, containerd would end the stream at once.
  return open(api, `${pod}/attach?stdin=true&stdout=true`, signal);
}
