// The hosts entry by which the node's clients reach apilb under a name in the apiservers' certificates.
import { constants, existsSync, readFileSync } from 'node:fs';
import { open } from 'node:fs/promises';

const read = (file: string): string => (existsSync(file) ? readFileSync(file, 'latin1') : '');

/**
 * Overwrites in place, since a pod that mounts the file would miss a rename. It truncates last, so it is never empty.
 */
async function rewrite(file: string, text: string): Promise<void> {
  const handle = await open(file, constants.O_WRONLY | constants.O_CREAT, 0o644);
  try {
    await handle.write(text, 0, 'latin1');
    await handle.truncate(text.length);
    await handle.sync();
  } finally {
    await handle.close();
  }
}

export const hostsLine = (address: string, name: string): string =>
  `${address} ${name} # added by apilb install`;

export async function addLine(file: string, line: string): Promise<void> {
  const text = read(file);
  await rewrite(file, `${text}${/(^|\n)$/.test(text) ? '' : '\n'}${line}\n`);
}

export async function removeLine(file: string, line: string): Promise<void> {
  const lines = read(file).split(/(?<=\n)/);
  const kept = lines.filter((each) => each.trim() !== line);
  if (kept.length < lines.length) await rewrite(file, kept.join(''));
}
