import { readFileSync } from 'node:fs';
import { run } from './run.js';

// Node has no ioctl. Opening a pipe's end through /proc takes nothing out of it.
const BYTES_IN_PIPES = `
import fcntl, glob, os, sys, termios
held = {}
for path in glob.glob(f'/proc/{sys.argv[1]}/fd/*'):
    try:
        name = os.readlink(path)
        if not name.startswith('pipe:'): continue
        pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError: continue
    held[name] = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
    os.close(pipe)
print(sum(held.values()))
`;

/** The bytes that a process on `host` holds, by part. cgroup v1 would leave the socket buffers out. */
export async function memoryOf(host, pid) {
  const [, residentKiB] = /^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'));
  const table = await host.run('ss', ['--tcp', '--numeric', '--memory', '--processes', '--oneline']);
  const rows = table.split('\n').filter((row) => row.includes(`pid=${pid},`));
  // Received, reserved ahead, queued to send, and in the backlog.
  const charged = rows.flatMap((row) => [...row.matchAll(/[(,](?:r|f|w|bl)(\d+)/g)]);
  return {
    resident: residentKiB * 1024,
    pipes: Number(await run('python3', ['-c', BYTES_IN_PIPES, String(pid)])),
    sockets: charged.reduce((sum, [, bytes]) => sum + Number(bytes), 0),
  };
}
