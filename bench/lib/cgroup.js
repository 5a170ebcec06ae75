// Control groups of a benchmark's own, under v1 or v2.
import { spawn } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const ROOT = '/sys/fs/cgroup';
const UNIFIED = existsSync(join(ROOT, 'cgroup.controllers'));
const PERIOD_US = 100_000;

function makeCgroup(controller, name) {
  // Under v2, a cgroup with processes can't hand a controller down, so ours can't be the parent.
  const line = new RegExp(`^\\d+:(?:.*,)?${controller}(?:,.*?)?:(.*)$`, 'm');
  const own = line.exec(readFileSync('/proc/self/cgroup', 'utf8'))?.[1];
  if (!UNIFIED && !own) throw new Error(`This benchmark needs the ${controller} cgroup controller.`);
  const dir = UNIFIED ? join(ROOT, name) : join(ROOT, controller, own, name);
  mkdirSync(dir);
  // Its input ends when this process does. The cgroup can go only once its processes have gone too.
  const remove = 'cat; for try in $(seq 30); do rmdir "$0" && break; sleep 0.2; done';
  const remover = spawn('sh', ['-c', remove, dir], { detached: true, stdio: ['pipe', 'ignore', 'ignore'] });
  remover.unref();
  remover.stdin.unref();
  return {
    /** A command that follows this starts in the cgroup. */
    launcher: ['sh', '-c', 'echo $$ >"$0" && exec "$@"', join(dir, 'cgroup.procs')],
    read: (file) => readFileSync(join(dir, file), 'utf8'),
    write: (file, value) => writeFileSync(join(dir, file), String(value)),
  };
}

/** Puts the apiservers in one new cgroup, and returns `limit(cores)`. `limit()` lifts the quota. */
export function cpuQuota(cluster) {
  const { write } = makeCgroup('cpu', cluster.name);
  for (const { pid } of cluster.masters) write('cgroup.procs', pid);
  return (cores) => {
    const quota = cores && Math.round(cores * PERIOD_US);
    if (UNIFIED) write('cpu.max', `${quota ?? 'max'} ${PERIOD_US}`);
    else write('cpu.cfs_quota_us', quota ?? -1);
  };
}

let limits = 0;

/** A new cgroup with a memory limit. */
export function memoryLimit(bytes) {
  const { launcher, read, write } = makeCgroup('memory', `apilb-bench-${process.pid}-${limits++}`);
  write(UNIFIED ? 'memory.max' : 'memory.limit_in_bytes', bytes);
  // v1 counts socket buffers only once they have a limit of their own. This one is never reached.
  if (!UNIFIED) write('memory.kmem.tcp.limit_in_bytes', 2 ** 40);
  return {
    launcher,
    /** Socket buffers, with those of sockets that were closed with bytes unsent, and the kernel's other memory. */
    charged() {
      if (!UNIFIED) {
        const [sockets, kernel] = ['kmem.tcp', 'kmem'].map((kind) =>
          Number(read(`memory.${kind}.usage_in_bytes`)),
        );
        return { sockets, kernel };
      }
      const stat = (name) => Number(new RegExp(`^${name} (\\d+)`, 'm').exec(read('memory.stat'))[1]);
      return { sockets: stat('sock'), kernel: stat('slab') + stat('pagetables') + stat('kernel_stack') };
    },
  };
}

/** A new cgroup with a pod's CPU request and, if given, limit, in millicores. */
export function cpuGroup(name, { request, limit }) {
  const { launcher, write } = makeCgroup('cpu', name);
  const shares = Math.max(Math.floor(request * 1.024), 2);
  // The conversion is runc's.
  if (UNIFIED) write('cpu.weight', Math.floor(1 + ((shares - 2) * 9999) / 262142));
  else write('cpu.shares', shares);
  if (limit && UNIFIED) write('cpu.max', `${(limit * PERIOD_US) / 1000} ${PERIOD_US}`);
  else if (limit) write('cpu.cfs_quota_us', (limit * PERIOD_US) / 1000);
  return { launcher };
}
