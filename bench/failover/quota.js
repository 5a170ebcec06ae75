import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const ROOT = '/sys/fs/cgroup';
const PERIOD_US = 100_000;

/** Puts the apiservers in one new cgroup, and returns `limit(cores)`. `limit()` lifts the quota. */
export function cpuQuota(cluster) {
  const unified = existsSync(join(ROOT, 'cgroup.controllers'));
  // Under v2, a cgroup with processes can't hand a controller down, so ours can't be the parent.
  const own = /^\d+:(?:.*,)?cpu(?:,.*?)?:(.*)$/m.exec(readFileSync('/proc/self/cgroup', 'utf8'))?.[1];
  if (!unified && !own) throw new Error('The overload row needs the cpu cgroup controller.');
  const dir = unified ? join(ROOT, cluster.name) : join(ROOT, 'cpu', own, cluster.name);
  cluster.removeCgroupOnClose(dir);
  mkdirSync(dir);
  for (const { pid } of cluster.masters) writeFileSync(join(dir, 'cgroup.procs'), String(pid));
  return (cores) => {
    const quota = cores && Math.round(cores * PERIOD_US);
    if (unified) writeFileSync(join(dir, 'cpu.max'), `${quota ?? 'max'} ${PERIOD_US}`);
    else writeFileSync(join(dir, 'cpu.cfs_quota_us'), String(quota ?? -1));
  };
}
