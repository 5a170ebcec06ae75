import { execFile } from 'node:child_process';
import { LAB_PATH } from './programs.js';

const MAX_OUTPUT_BYTES = 512 * 1024 * 1024;

/** Runs a command to its end and gives its output. Only `env` is passed on, so no proxy setting leaks in. */
export function run(command, args, { input, env, timeoutMs = 120_000 } = {}) {
  const options = {
    env: { PATH: LAB_PATH, ...env },
    timeout: timeoutMs,
    killSignal: 'SIGKILL',
    maxBuffer: MAX_OUTPUT_BYTES,
  };
  return new Promise((resolve, reject) => {
    const child = execFile(command, args, options, (error, stdout, stderr) => {
      if (error) reject(Object.assign(error, { stdout, stderr }));
      else resolve(stdout);
    });
    // A command that exits without reading is judged by its status.
    child.stdin.on('error', () => {}).end(input);
  });
}
