import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { until } from './wait.js';

export const BIN = fileURLToPath(new URL('../../dist/apilb.cjs', import.meta.url));

/** `wrap` is a command that ends by running its arguments, such as `prlimit`. */
function launch(args, { wrap = [], bin = BIN, ...options } = {}) {
  const [command, ...rest] = [...wrap, process.execPath, bin, ...args];
  // tap's own loader would otherwise be passed on.
  const child = spawn(command, rest, { env: { ...process.env, NODE_OPTIONS: '' }, ...options });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  }
  return { child, output, ended: once(child, 'close').then(([code]) => ({ code, ...output })) };
}

export function runCli(args, options) {
  return launch(args, options).ended;
}

/** Starts the real command, waits until it listens, and kills it when the test ends. */
export async function startCli(t, args, options) {
  const { child, output, ended } = launch(args, options);
  t.teardown(() => {
    child.kill('SIGKILL');
    return ended;
  });
  const lines = () =>
    output.stdout
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const started = await until(() => {
    if (child.exitCode !== null) throw new Error(`apilb exited: ${output.stderr}`);
    return lines().find((line) => line.listen);
  });
  const get = (path) => fetch(`http://${started.admin}${path}`);
  return {
    child,
    ended,
    lines,
    get,
    port: Number(started.listen[0].split(':').at(-1)),
    status: async () => (await get('/status')).json(),
  };
}
