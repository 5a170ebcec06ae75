// The command after `--`, which runs while apilb's port is open.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { basename } from 'node:path';
import { flagValue, readIfThere } from '../host.ts';
import type { Context } from './transaction.ts';

const APISERVER_PORT = 6443;

const isKubeadm = (command: readonly string[], verb: string): boolean =>
  basename(command[0] ?? '') === 'kubeadm' && command.includes(verb);

/** Whether it is `kubeadm init`, before which no master can answer. */
export const makesCluster = (command: readonly string[]): boolean => isKubeadm(command, 'init');

export function makesMaster(command: readonly string[]): boolean {
  if (!isKubeadm(command, 'join')) return makesCluster(command);
  const config = readIfThere(flagValue(command, '--config') ?? '') ?? '';
  return (
    command.some((word) => /^--control-plane(=true)?$/.test(word)) ||
    /^[^#\n]*\bcontrolPlane"?:/m.test(config)
  );
}

/**
 * Adds the flags that tell kubeadm of apilb's endpoint and the apiserver's port. With `--config`, kubeadm refuses
 * them.
 */
export function completed(command: readonly string[], endpoint: string, apiserverPort: number): string[] {
  const lacks = (flag: string): boolean =>
    (flagValue(command, flag) ?? flagValue(command, '--config')) === undefined;
  const flags = {
    '--control-plane-endpoint': makesCluster(command) && endpoint,
    '--apiserver-bind-port': makesMaster(command) && apiserverPort !== APISERVER_PORT && apiserverPort,
  };
  return [
    ...command,
    ...Object.entries(flags).flatMap(([flag, value]) => (value && lacks(flag) ? `${flag}=${value}` : [])),
  ];
}

/** Its output passes through this process, so that a closed terminal doesn't end it. */
export async function runCommand(
  [program = '', ...args]: readonly string[],
  { interrupted }: Context,
): Promise<void> {
  const child = spawn(program, args, {
    detached: true,
    stdio: ['ignore', 'pipe', 'pipe'],
    signal: interrupted,
  });
  child.stdout.on('data', (bytes: Buffer) => process.stdout.write(bytes));
  child.stderr.on('data', (bytes: Buffer) => process.stderr.write(bytes));
  await once(child, 'exit').catch((error: unknown) => {
    interrupted.throwIfAborted();
    throw error;
  });
  if (child.exitCode !== 0) throw new Error(`${program} failed`);
}
