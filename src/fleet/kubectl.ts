// Runs the user's own kubectl as a proxy on a private Unix socket, so that apilb needs no code for any kind of login.
import { spawn } from 'node:child_process';
import { mkdirSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/**
 * Descriptor 3 is a pipe that closes when this process ends, however it ends. So neither the proxy, which acts
 * with the user's rights, nor the folder can outlive it.
 */
const PROXY_SCRIPT = `folder=$1; shift
(read -r _ <&3; rm -rf "$folder"; kill 0) >/dev/null 2>&1 &
exec kubectl "$@" 3<&-`;
const NOT_FOUND = 127;
/** What kubectl logs for each failed request. The request's own answer says the same. */
const LOG_LINE = /^[EIW]\d{4} .*\n?/gm;

export interface Kubectl {
  readonly socket: string;
  /** For other private files. It goes when the proxy does. */
  readonly scratch: string;
  readonly close: () => void;
}

/** `flags` are kubectl's own, such as --context. A login plugin can use the terminal. */
export async function startKubectl(flags: readonly string[]): Promise<Kubectl> {
  const folder = mkdtempSync(join(tmpdir(), 'apilb-'));
  const [socket, scratch] = [join(folder, 'api'), join(folder, 'files')];
  mkdirSync(scratch);
  // By default the proxy turns exec and attach away, since it expects a TCP port that any local program can use.
  const args = ['proxy', `--unix-socket=${socket}`, '--reject-paths=^$', '--append-server-path', ...flags];
  // Detached so that it survives Ctrl-C, since cleaning up after that needs the cluster.
  const child = spawn('/bin/sh', ['-c', PROXY_SCRIPT, 'apilb', folder, ...args], {
    detached: true,
    stdio: ['inherit', 'pipe', 'pipe', 'pipe'],
  });
  const close = (): void => void child.stdio[3]?.destroy();
  child.stderr?.setEncoding('utf8').on('data', (text: string) => {
    process.stderr.write(text.replace(LOG_LINE, ''));
  });
  await new Promise<void>((resolve, reject) => {
    child.stdout?.on('data', (text: Buffer) => text.includes('Starting to serve') && resolve());
    child.on('error', reject).on('exit', close);
    child.on('close', (status) => {
      reject(new Error(status === NOT_FOUND ? "kubectl isn't on the PATH" : "kubectl proxy didn't start"));
    });
  });
  return { socket, scratch, close };
}
