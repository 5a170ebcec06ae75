// This machine's files, programs and processes.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { basename, delimiter, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { errorCode } from '../base/errors.ts';

export interface Process {
  readonly pid: number;
  readonly program: string;
  readonly args: string[];
}

export function readIfThere(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return undefined;
    throw error;
  }
}

export function listIfThere(folder: string): string[] {
  return existsSync(folder) ? readdirSync(folder).sort() : [];
}

/** sudo's PATH often lacks /usr/local/bin, where containerd's own archive puts its programs. */
export function findProgram(name: string): string | undefined {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/local/bin'];
  return folders.map((folder) => join(folder, name)).find((path) => path.startsWith('/') && existsSync(path));
}

/**
 * Runs a program and gives its output. It is detached from the terminal, so Ctrl-C or a hang-up can't stop it
 * halfway.
 */
export async function run(program: string, ...args: string[]): Promise<string> {
  const child = spawn(program, args, { detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
  const [output, errors] = await Promise.all([text(child.stdout), text(child.stderr), once(child, 'close')]);
  if (child.exitCode === 0) return output;
  throw new Error(
    `${basename(program)} failed: ${errors.trim() || (child.signalCode ?? `status ${String(child.exitCode)}`)}`,
  );
}

/**
 * Root's processes in this network namespace. That leaves out a nested cluster's, and other users' of the same name.
 */
export function processes(): Process[] {
  const network = (pid: string): string => readlinkSync(`/proc/${pid}/ns/net`);
  return listIfThere('/proc').flatMap((pid) => {
    try {
      if (!/^\d+$/.test(pid) || network(pid) !== network('self')) return [];
      if (!/^Uid:\t0\t/m.test(readFileSync(`/proc/${pid}/status`, 'utf8'))) return [];
      const [program = '', ...args] = readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0');
      return program ? [{ pid: Number(pid), program: basename(program), args }] : [];
    } catch {
      // It has ended, or this user may not look.
      return [];
    }
  });
}

/** Every value of `--name=value` or `--name value`. */
export function flagValues(args: readonly string[], name: string): string[] {
  return args.flatMap((arg, index) =>
    arg === name ? (args[index + 1] ?? []) : arg.startsWith(`${name}=`) ? arg.slice(name.length + 1) : [],
  );
}

export function flagValue(args: readonly string[], name: string): string | undefined {
  return flagValues(args, name).at(-1);
}
