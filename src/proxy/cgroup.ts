// What the kernel counts against this process's memory limit, under cgroup v1 or v2.
import { existsSync, readFileSync } from 'node:fs';
import { totalmem } from 'node:os';
import { join } from 'node:path';

const MIB = 1024 * 1024;
const ROOT = '/sys/fs/cgroup';
/** Node's code that is in use. The kernel may map much more of the file, and takes that back when it is short. */
const CODE_BYTES = 42 * MIB;

export interface MemoryUse {
  readonly limitBytes: number;
  /** What the limit leaves after Node's code and the private memory of every process in the cgroup. */
  readonly leftBytes: number;
  /** Sockets themselves, page tables and the like. */
  readonly kernelBytes: number;
  /** Socket buffers. Cgroup v1 counts none, unless it has been given a limit for them. */
  readonly socketBytes: number;
}

/** `Infinity` if there is none. */
export function memoryLimit(): number {
  // With no limit this is 0, undefined or huge, depending on Node's version.
  const bytes = process.constrainedMemory();
  return bytes > 0 && bytes < totalmem() ? bytes : Infinity;
}

/** Empty for a file that this kernel or sandbox lacks. */
function read(...path: string[]): string {
  return existsSync(join(...path)) ? readFileSync(join(...path), 'latin1') : '';
}

const field = (text: string, name: string): number =>
  Number(new RegExp(`^${name}:?\\s+(\\d+)`, 'm').exec(text)?.[1] ?? 0);

function locate(): { folder: string; v1: boolean } {
  const groups = read('/proc/self/cgroup');
  const v1 = /^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$/m.exec(groups)?.[1];
  const mount = v1 === undefined ? ROOT : join(ROOT, 'memory');
  const own = join(mount, v1 ?? /^0::(.*)$/m.exec(groups)?.[1] ?? '');
  // A container may be told its path on the host, and have only its own cgroup mounted.
  return { folder: existsSync(own) ? own : mount, v1: v1 !== undefined };
}

/** Nothing where there is no limit. Throws if the cgroup can't be read, as when no descriptor is free. */
export function memoryUse(): MemoryUse | undefined {
  const limitBytes = memoryLimit();
  if (limitBytes === Infinity) return undefined;
  const { folder, v1 } = locate();
  const stat = read(folder, 'memory.stat');
  const own = read('/proc/self/status');
  const anon = Math.max(field(stat, v1 ? 'rss' : 'anon'), field(own, 'RssAnon') * 1024);
  const codeBytes = Math.min(field(own, 'RssFile') * 1024, CODE_BYTES);
  const socketBytes = v1 ? Number(read(folder, 'memory.kmem.tcp.usage_in_bytes')) : field(stat, 'sock');
  const kernelBytes = v1
    ? Number(read(folder, 'memory.kmem.usage_in_bytes'))
    : Number(read(folder, 'memory.current')) - anon - field(stat, 'file') - socketBytes;
  const leftBytes = limitBytes - codeBytes - anon - field(stat, 'shmem');
  return { limitBytes, leftBytes, kernelBytes, socketBytes };
}

/** The other processes under the same limit. */
export function neighbours(): number[] {
  const pids = read(locate().folder, 'cgroup.procs').split('\n').map(Number);
  return pids.filter((pid) => pid > 0 && pid !== process.pid);
}
