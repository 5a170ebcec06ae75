// The commands that set a node up.
import { createWriteStream } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { parseDuration } from '../config/duration.ts';
import { ConfigError, show } from '../config/error.ts';
import { harmless } from '../log/terminal.ts';
import { imageOf, ownArchive } from '../node/image.ts';
import type { InstallFlags } from '../node/install/desired.ts';
import { planInstall } from '../node/install/install.ts';
import { carryOut, type Context, type Step, takeLock } from '../node/install/transaction.ts';
import { planUninstall, type UninstallFlags } from '../node/install/uninstall.ts';
import { renderPod, withNeedsOfConfig } from '../node/manifest/index.ts';
import type { ManifestFlags } from '../node/manifest/settings.ts';

function say(text: string): void {
  process.stdout.write(`${text.split('\n').map(harmless).join('\n')}\n`);
}

export async function manifest(flags: ManifestFlags): Promise<number> {
  process.stdout.write(renderPod(await withNeedsOfConfig(flags)));
  return 0;
}

export async function image({ out }: { out: string }): Promise<number> {
  const { name, bytes } = await imageOf(ownArchive());
  await pipeline(bytes(), out === '-' ? process.stdout : createWriteStream(out), { end: out !== '-' });
  if (out !== '-') say(name);
  return 0;
}

export function install(command: string[], flags: InstallFlags): Promise<number> {
  return changeNode(flags, (context) => planInstall(flags, command, context), 'apilb is installed.');
}

export function uninstall(flags: UninstallFlags): Promise<number> {
  return changeNode(flags, (context) => planUninstall(flags, context), 'apilb is uninstalled.');
}

async function changeNode(
  { dryRun, timeout }: { dryRun?: boolean; timeout: string },
  plan: (context: Context) => Promise<Step[]>,
  done: string,
): Promise<number> {
  const timeoutMs = parseDuration(timeout);
  if (!timeoutMs)
    throw new ConfigError(`--timeout: expected a duration like 30s or 5m, got ${show(timeout)}`);
  if (process.geteuid?.() !== 0) throw new ConfigError('this command needs root');
  if (!dryRun) await takeLock(say);
  const interrupt = new AbortController();
  const context = { say, timeoutMs, interrupted: interrupt.signal };
  const steps = await plan(context);
  if (steps.length === 0) say('Nothing to change.');
  else if (dryRun) {
    for (const { title, text } of steps)
      say(`Would ${title}${text ? `:\n${text.trimEnd().replace(/^/gm, '    ')}` : ''}`);
  } else {
    // If the SSH connection drops, the work goes on, and errors in writing the output are ignored.
    process.on('SIGHUP', () => undefined);
    for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGQUIT']) {
      process.on(signal, () => {
        say('Interrupted. Going on until the node is as it was, or the work is complete.');
        interrupt.abort(new Error('interrupted'));
      });
    }
    await carryOut(steps, context);
    say(done);
  }
  return 0;
}
