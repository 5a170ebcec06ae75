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

/** Starts the real command, and kills it when the test ends. */
export function spawnCli(t, args, options) {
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
  /** The first log line whose message matches. */
  const logged = (pattern) =>
    until(() => {
      const line = lines().find(({ msg }) => pattern.test(msg));
      if (!line && child.exitCode !== null) throw new Error(`apilb exited: ${output.stdout}${output.stderr}`);
      return line;
    }, `a log line like ${pattern}`).catch((error) => {
      throw Object.assign(error, { log: output.stdout });
    });
  const stop = (signal = 'SIGTERM') => (child.kill(signal), ended);
  return { child, ended, lines, logged, stop };
}

/** Also waits until it listens. */
export async function startCli(t, args, options) {
  const process = spawnCli(t, args, options);
  const started = await process.logged(/^listening on/);
  const get = (path) => fetch(`http://${started.admin}${path}`);
  return {
    ...process,
    get,
    port: Number(started.listen[0].split(':').at(-1)),
    status: async () => (await get('/status')).json(),
  };
}
