// A command that is run in the balancer's pod shares its memory limit, and must not get the balancer killed.
import { readlinkSync } from 'node:fs';
import { memoryLimit, memoryUse, neighbours } from '../proxy/cgroup.ts';
import { LEAST_BUDGET_BYTES } from '../proxy/memory.ts';

const MIB = 1024 * 1024;
/** The memory that a command is expected to use after this check. */
const FURTHER_BYTES = 4 * MIB;

function runsNode(pid: number): boolean {
  try {
    return readlinkSync(`/proc/${pid}/exe`) === process.execPath;
  } catch {
    // It has ended, or is another user's.
    return false;
  }
}

/** Whether another Node process, which may be the balancer, is under this one's memory limit. */
export function sharesLimit(): boolean {
  return memoryLimit() !== Infinity && neighbours().some(runsNode);
}

/** Throws if this process would leave too little for the balancer beside it. */
export function checkRoom(): void {
  const use = sharesLimit() ? memoryUse() : undefined;
  if (!use) return;
  const lackingBytes = FURTHER_BYTES + LEAST_BUDGET_BYTES + use.kernelBytes + use.socketBytes - use.leftBytes;
  if (lackingBytes <= 0) return;
  throw new Error(
    `not started: this command shares a memory limit of ${Math.round(use.limitBytes / MIB)} MiB with the ` +
      `balancer, and needs ${Math.ceil(lackingBytes / MIB)} MiB more than is left. End other commands in ` +
      'this pod, or run it on the node',
  );
}
