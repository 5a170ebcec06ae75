// A place is where a benchmark starts programs: {dir, spawn(command, args, {log}), freePort(), listening(port)}.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { allowedCpus } from './proc.js';

// Below the ephemeral range, so that no outgoing connection takes a port between its choice and its use.
const FIRST_PORT = 12_000;
const PORT_RANGE = 18_000;
const START_DEADLINE_MS = 60_000;
const START_POLL_MS = 2;

/** Loopback on this machine. Its programs and files go when this process exits. */
export function localPlace() {
  const dir = mkdtempSync(join(tmpdir(), 'apilb-bench-'));
  const children = new Set();
  let nextPort = FIRST_PORT + Math.floor(Math.random() * PORT_RANGE);
  process.on('exit', () => {
    for (const child of children) child.kill('SIGKILL');
    rmSync(dir, { recursive: true, force: true, maxRetries: 3 });
  });
  return {
    dir,
    spawn(command, args, { log = basename(command), stdio } = {}) {
      const logFile = join(dir, `${log}.log`);
      const output = openSync(logFile, 'a');
      // The caller's own settings would skew Node: NODE_EXTRA_CA_CERTS makes it parse certificates at start.
      const child = spawn(command, args, {
        env: { PATH: process.env.PATH },
        stdio: stdio ?? ['ignore', output, output],
      });
      closeSync(output);
      children.add(child.on('exit', () => children.delete(child)));
      return Object.assign(child, { logFile });
    },
    async freePort() {
      for (;;) {
        const port = nextPort++;
        const server = createServer().listen(port, '127.0.0.1');
        try {
          await once(server, 'listening');
          await once(server.close(), 'close');
          return port;
        } catch (error) {
          if (error.code !== 'EADDRINUSE') throw error;
        }
      }
    },
    listening(port) {
      const socket = connect(port, '127.0.0.1');
      return once(socket, 'connect')
        .then(
          () => true,
          () => false,
        )
        .finally(() => socket.destroy());
    },
  };
}

let nextLabPort = FIRST_PORT;

/** A host in a network namespace. Ports name the files in `dir`, so none is given out twice. */
export function labPlace({ dir, node }) {
  return {
    dir,
    spawn: (command, args, options) => node.spawn(command, args, options),
    freePort: async () => nextLabPort++,
    listening: async (port) => (await node.run('ss', ['-Hltn', `sport = :${port}`])) !== '',
  };
}

/** Builds a C file into the place's folder, once, and returns the program's path. */
export function compile({ dir }, sourceUrl) {
  const source = fileURLToPath(sourceUrl);
  const program = join(dir, basename(source, '.c'));
  if (!existsSync(program)) execFileSync('cc', ['-O2', '-Wall', '-pthread', '-o', program, source]);
  return program;
}

export const isRunning = (child) => child.exitCode === null && child.signalCode === null;

/** Starts `command`, on one core if `cpu` is given, and waits until it listens. */
export async function startServer(place, command, { log, port, cpu }) {
  const [program, ...args] = cpu === undefined ? command : ['taskset', '-c', String(cpu), ...command];
  const child = place.spawn(program, args, { log });
  const deadline = performance.now() + START_DEADLINE_MS;
  while (!(await place.listening(port))) {
    if (!isRunning(child) || performance.now() > deadline) {
      throw new Error(`${log} didn't start:\n${readFileSync(child.logFile, 'utf8')}`);
    }
    await sleep(START_POLL_MS);
  }
  return child;
}

export async function kill(child) {
  if (isRunning(child) && child.kill('SIGKILL')) await once(child, 'exit');
}

/** Moves this process, and so all that it starts, off the last core, and returns that core for the proxy. */
export function reserveProxyCpu() {
  const cpus = allowedCpus();
  if (cpus.length < 2)
    throw new Error('This benchmark needs two cores: one for the proxy, one for the load.');
  execFileSync('taskset', ['--all-tasks', '--cpu-list', '--pid', String(cpus.at(-2)), String(process.pid)]);
  return cpus.at(-1);
}
