// Under cgroup v2, socket buffers count against the limit, and passing it gets the balancer killed.
import { spawn } from 'node:child_process';
import { text } from 'node:stream/consumers';
import t from 'tap';

const MIB = 1024 * 1024;
const skip = process.arch !== 'x64' && 'the emulated machine is x86-64';

t.setTimeout(900_000);

await t.test('on a kernel with cgroup v2, 200 steady readers fit in 128 MiB', { skip }, async (t) => {
  // The readers are slowed as much as the machine is, so that they still fall behind their master.
  const bench = `${process.execPath} bench/memory.js --cases steady-200 --subjects splice --pace 0.05 --seconds 20`;
  const command = `test -e /sys/fs/cgroup/cgroup.controllers && ${bench} --out /run/result.json && cat /run/result.json`;
  const vm = spawn('test/e2e/lab/vm.sh', ['sh', '-c', command], { stdio: ['ignore', 'pipe', 'inherit'] });
  t.teardown(() => vm.kill());
  const output = await text(vm.stdout);
  const [saved] = /^\{"benchmark".*\}/m.exec(output) ?? [];
  if (!saved) throw new Error(`the benchmark gave no result:\n${output}`);

  const [result] = JSON.parse(saved).results;
  t.comment(JSON.stringify(result));
  t.has(result, { reset: 0, corrupt: 0 });
  t.ok(result.sockets > 8 * MIB, 'the readers were slow enough to fill buffers, and those were counted');
  t.ok(result.total <= 120 * MIB, 'the peak is within 120 MiB');
});
