import { run } from '../../test/e2e/lab/run.js';
import { sum } from '../lib/stats.js';

// Only the FIONREAD ioctl tells how full a pipe is, and Node can't make that call.
const COUNT_PIPE_BYTES = `
import fcntl, glob, os, struct, sys, termios
pipes = {}
for path in glob.glob(f'/proc/{sys.argv[1]}/fd/*'):
    try:
        name = os.readlink(path)
        if name.startswith('pipe:'):
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            pipes[name], = struct.unpack('i', fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))
            os.close(fd)
    except FileNotFoundError:
        pass
print(sum(pipes.values()))`;

/** Kernel memory that a process holds: what its TCP sockets are charged, and the bytes in its pipes. */
export async function kernelBytes(pid) {
  const lines = (await run('ss', ['-HOtnmp'])).split('\n').filter((line) => line.includes(`pid=${pid},`));
  const charges = lines.flatMap((line) => /skmem:\(r(\d+),.*?,f(\d+),w(\d+)/.exec(line)?.slice(1) ?? []);
  return {
    sockets: sum(charges.map(Number)),
    pipes: Number(await run('python3', ['-c', COUNT_PIPE_BYTES, String(pid)])),
  };
}
