import { spawnSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import t from 'tap';
import { openWatches, request, startSite } from '../support/takeover.js';
import { until } from '../support/wait.js';

if (process.platform !== 'linux') t.plan(0, 'takeover needs the splice engine');

t.test('with no exchange to be had, it takes each port as it is released', async (t) => {
  const site = await startSite(t);
  const old = await site.start({ engine: 'stream', timeouts: { shutdown: '1m' } });
  t.equal(old.lines().filter(({ msg }) => /stream engine has no takeover/.test(msg)).length, 1);
  const watches = await openWatches(t, site.port, 1);
  const next = site.spawn();
  await next.logged(/waiting for it/);
  old.child.kill('SIGTERM');
  await site.servedBy(next, ({ controlSocket }) => controlSocket !== null);
  t.equal(await request(site.port), 'ok');
  t.equal(await watches(), 1, 'the old process gave up its ports before its connections');
});

t.test('-sf takes over through the pid file, and then stops the old process', async (t) => {
  const site = await startSite(t);
  const pidFile = `${site.folder}/pid`;
  const old = await site.start({}, { args: ['-W', '-db', '-p', pidFile] });
  await until(() => readdirSync(site.folder).includes('pid'));
  const watches = await openWatches(t, site.port, 3);
  const next = await site.start({}, { args: ['-p', pidFile, '-sf', readFileSync(pidFile, 'utf8').trim()] });
  t.equal((await old.ended).code, 0);
  t.equal(readFileSync(pidFile, 'utf8'), `${next.child.pid}\n`);
  t.equal(await watches(), 3);

  await site.start({}, { args: ['-st', String(next.child.pid)] });
  t.equal((await next.ended).code, 0, 'with no pid file, it signals first and takes the ports');
  t.equal(await request(site.port), 'ok');
});

/** Plays systemd: holds the ports, starts the command twice on them, and prints what it is notified of. */
const SYSTEMD = `
import os, socket, subprocess, sys
port, admin, path = sys.argv[1:4]
held = [socket.create_server(('127.0.0.1', int(each))) for each in (port, admin)]
notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
notify.bind(path)
notify.settimeout(60)
for _ in range(2):
    client = socket.create_connection(('127.0.0.1', int(port)), 60)
    client.send(b'queued')
    command = ['sh', '-c', 'LISTEN_PID=$$ exec "$@"', 'sh'] + sys.argv[4:]
    env = dict(os.environ, LISTEN_FDS='2', NOTIFY_SOCKET=path)
    child = subprocess.Popen(command, env=env, pass_fds=[3, 4], stdout=subprocess.DEVNULL)
    try:
        asker = socket.create_connection(('127.0.0.1', int(admin)), 60)
        asker.send(b'GET /livez HTTP/1.0\\r\\n\\r\\n')
        print(notify.recv(99).decode(), client.recv(99).decode(), asker.recv(12).decode())
        client.close()
    finally:
        child.terminate()
    print(notify.recv(99).decode(), child.wait())
`;

const skip = spawnSync('python3', ['-V']).status !== 0 && 'needs python3';

for (const engine of ['splice', 'stream']) {
  t.test(
    `${engine}: activated sockets queue clients across a restart, and systemd is notified`,
    { skip },
    async (t) => {
      const site = await startSite(t);
      const wrap = ['python3', '-c', SYSTEMD, site.port, site.admin, `${site.folder}/notify`];
      const { stdout, stderr } = await site.spawn({ engine }, { args: [], wrap }).ended;
      t.equal(stdout + stderr, 'READY=1 queued HTTP/1.1 200\nSTOPPING=1 0\n'.repeat(2));
    },
  );
}

/** Plays systemd, which makes a socket blocking whenever it passes it on, and so for every process that has it. */
const BLOCKING_SYSTEMD = `
import os, socket, subprocess, sys
address = ('127.0.0.1', int(sys.argv[1]))
held = socket.create_server(address)
command = ['sh', '-c', 'LISTEN_PID=$$ exec "$@"', 'sh'] + sys.argv[2:]
child = subprocess.Popen(command, env=dict(os.environ, LISTEN_FDS='1'), pass_fds=[3], stdout=subprocess.DEVNULL)
try:
    for _ in range(10):
        clients = [socket.create_connection(address, 30) for _ in range(20)]
        for each in clients: each.send(b'x')
        print([each.recv(1) for each in clients].count(b'x'))
        os.set_blocking(3, True)
finally:
    child.kill()
`;

t.test('an activated socket that has been made blocking stalls nobody', { skip }, async (t) => {
  const site = await startSite(t);
  const wrap = ['python3', '-c', BLOCKING_SYSTEMD, site.port];
  const { stdout, stderr } = await site.spawn({}, { args: [], wrap }).ended;
  t.equal(stdout + stderr, '20\n'.repeat(10));
});
