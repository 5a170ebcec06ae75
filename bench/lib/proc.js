// What the kernel says of a process.
import { readdirSync, readFileSync } from 'node:fs';
import { KIB } from './format.js';
import { sum } from './stats.js';

/** User and system time of all its threads. The scheduler counts nanoseconds, where `stat` has 10 ms ticks. */
export function cpuMicroseconds(pid) {
  const nanoseconds = readdirSync(`/proc/${pid}/task`).map((thread) => {
    try {
      return parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'));
    } catch (error) {
      if (error.code === 'ENOENT' || error.code === 'ESRCH') return 0;
      throw error;
    }
  });
  return sum(nanoseconds) / 1000;
}

function statusField(pid, field) {
  return new RegExp(`^${field}:\\s*(\\S+)`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1];
}

export const residentBytes = (pid) => statusField(pid, 'VmRSS') * KIB;
/** What is resident, less the pages of files, which other processes share and the kernel can drop. */
export const anonymousBytes = (pid) => statusField(pid, 'RssAnon') * KIB;
export const peakResidentBytes = (pid) => statusField(pid, 'VmHWM') * KIB;
export const descriptors = (pid) => readdirSync(`/proc/${pid}/fd`).length;

export function allowedCpus() {
  return statusField('self', 'Cpus_allowed_list')
    .split(',')
    .flatMap((range) => {
      const [first, last = first] = range.split('-').map(Number);
      return Array.from({ length: last - first + 1 }, (_, i) => first + i);
    });
}
