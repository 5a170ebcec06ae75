import { readFileSync } from 'node:fs';
import type { Config } from '../config/types.ts';
import { memoryLimit } from './cgroup.ts';

const MIB = 1024 * 1024;
/** For Node itself, pipes, admin clients, files and DNS. */
const RESERVED_DESCRIPTORS = 192;
/** One connection for its probes, and one for the ping that checks on an overdue probe. */
const DESCRIPTORS_PER_BACKEND = 2;
const RESERVED_MEMORY_BYTES = 64 * MIB;
/** An idle connection: two kernel sockets with their epoll entries, and our own records. */
const MEMORY_PER_CONNECTION_BYTES = 10 * 1024;
const FEWEST_BY_MEMORY = 256;

let lastDescriptorLimit = Infinity;

/** `Infinity` where it can't be read. Node has already raised the soft limit to the hard one. */
export function descriptorLimit(): number {
  try {
    const [, soft] = /^Max open files +(\d+)/m.exec(readFileSync('/proc/self/limits', 'latin1')) ?? [];
    lastDescriptorLimit = soft === undefined ? Infinity : Number(soft);
  } catch {
    // Not Linux, or no descriptor is free to read it with.
  }
  return lastDescriptorLimit;
}

export interface Resources {
  readonly descriptors: number;
  readonly memoryBytes: number;
}

export function measureResources(): Resources {
  return { descriptors: descriptorLimit(), memoryBytes: memoryLimit() };
}

/** Of every service, since each backend takes descriptors for its probes. */
export function countBackends(config: Config): number {
  return [config, ...config.services].reduce((sum, { backends }) => sum + backends.length, 0);
}

/** How many connections fit, and why that is fewer than `wanted`, if it is. */
export function fitConnections(
  wanted: number,
  backends: number,
  { descriptors, memoryBytes }: Resources,
): { limit: number; why?: string } {
  const reserved = Math.min(RESERVED_DESCRIPTORS + backends * DESCRIPTORS_PER_BACKEND, descriptors / 2);
  const byDescriptors = Math.max(Math.floor((descriptors - reserved) / 2), 1);
  const byMemory = Math.max(
    Math.floor((memoryBytes - RESERVED_MEMORY_BYTES) / MEMORY_PER_CONNECTION_BYTES),
    FEWEST_BY_MEMORY,
  );
  if (wanted <= Math.min(byDescriptors, byMemory)) return { limit: wanted };
  return byDescriptors < byMemory
    ? { limit: byDescriptors, why: `the descriptor limit of ${descriptors}` }
    : { limit: byMemory, why: `the memory limit of ${Math.round(memoryBytes / MIB)} MiB` };
}
