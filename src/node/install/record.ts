// What install has made or changed on this node, so that uninstall removes that and nothing else.
import { createHash } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod/mini';
import { errorMessage } from '../../base/errors.ts';
import { checkShape } from '../../base/shape.ts';
import { readIfThere } from '../host.ts';
import { putFile, removeTree } from './files.ts';
import type { Step } from './transaction.ts';

/** Not in the state directory, which the pod may write. */
export const RECORD_DIR = '/var/lib/apilb-install';
const FILE = join(RECORD_DIR, 'record.json');

const names = z.array(z.string());
const shape = z.object({
  version: z.literal(1),
  /** The manifest or the unit. */
  runner: z.string(),
  controlSocket: z.string(),
  listen: z.array(z.object({ host: z.string(), port: z.number() })),
  /** Removed only if they are empty. */
  folders: names,
  /** Removed with all that they hold. */
  stateDirs: names,
  /** More than one of each only while an upgrade is unfinished. */
  programs: names,
  images: names,
  /** The program and arguments that manage the container runtime's images. */
  storeTool: names,
  /** Where the command's link led before. */
  link: z.optional(z.string()),
  hosts: z.optional(z.object({ file: z.string(), line: z.string() })),
  /** `asked` is a digest of what the flags last asked for. `written` is one of the file, if install wrote all of it. */
  config: z.optional(z.object({ file: z.string(), asked: z.string(), written: z.optional(z.string()) })),
  /** Where the kubelet pointed before. */
  server: z.optional(z.object({ url: z.string(), tlsName: z.optional(z.string()) })),
  /** The manifest of the HAProxy or nginx pod that was replaced. */
  proxy: z.optional(z.object({ file: z.string(), text: z.string() })),
});

export type InstallRecord = z.infer<typeof shape>;

export const digest = (text: string): string => createHash('sha256').update(text).digest('hex');

export function readRecord(): InstallRecord | undefined {
  const text = readIfThere(FILE);
  try {
    return text === undefined ? undefined : checkShape(shape, JSON.parse(text));
  } catch (cause) {
    throw new Error(`${FILE} is damaged, or from a later release: ${errorMessage(cause)}`, { cause });
  }
}

async function writeRecord(record: InstallRecord | undefined): Promise<void> {
  if (!record) return removeTree(RECORD_DIR);
  mkdirSync(RECORD_DIR, { recursive: true, mode: 0o700 });
  await putFile(FILE, `${JSON.stringify(record, null, 2)}\n`, 0o600);
}

export async function remember(news: Partial<InstallRecord>): Promise<void> {
  const record = readRecord();
  await writeRecord(record && { ...record, ...news });
}

/** The first step of an install, so that uninstall knows what to clear up even after a power cut. */
export function recordStep(record: InstallRecord): Step {
  const before = readRecord();
  return {
    title: `note the changes in ${FILE}`,
    apply: () => writeRecord(record),
    undo: () => writeRecord(before),
  };
}
