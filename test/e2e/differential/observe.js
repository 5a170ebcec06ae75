// observe.js FILE: runs FILE in HAProxy or nginx and then in apilb, and prints as JSON what clients met under each.
// It changes the network and /etc/hosts, so differential.timed.test.js starts it in namespaces of its own.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { BIN } from '../../support/cli.js';
import { sleep, until } from '../../support/wait.js';
import { World } from './world.js';

const STREAM_MODULE = '/usr/lib/nginx/modules/ngx_stream_module.so';
/** How long a fault is watched. */
const WINDOW_MS = 8000;
const CLIENT_GAP_MS = 80;
/** After this many clients in a row that a failed server didn't get, it is taken to be out. */
const CLEAR_RUN = 25;
/** A client that waits this long has been sent to a dark server. */
const STUCK_MS = 1500;
const SPREAD = 60;

const [file] = process.argv.slice(2);
const world = new World(readFileSync(file, 'utf8'));
const isNginx = /\bstream\s*\{/.test(world.text);
const loadsStream = /load_module.*stream|include.*modules/.test(world.text);
const globals = `daemon off; master_process off; ${loadsStream ? '' : `load_module ${STREAM_MODULE};`}`;
const PROGRAMS = {
  original: isNginx ? ['nginx', '-e', 'stderr', '-g', globals, '-c', file] : ['haproxy', '-db', '-f', file],
  apilb: [process.execPath, BIN, '-f', file, '--admin-listen', 'off'],
};

/** An address at which to reach each socket that `pid` listens on, by its family and port. */
function listenersOf(pid) {
  const rows = execFileSync('ss', ['-Hltnp'], { encoding: 'utf8' }).split('\n');
  const sockets = rows.filter((row) => row.includes(`pid=${pid},`)).map((row) => row.split(/\s+/)[3]);
  const dialled = { '*': ['198.18.0.1', '2001:2::1'], '0.0.0.0': ['198.18.0.1'], '[::]': ['2001:2::1'] };
  return sockets.flatMap((socket) => {
    const [, host, port] = /^(.*):(\d+)$/.exec(socket);
    // HAProxy also binds an address that its wildcard covers.
    if (!dialled[host] && sockets.includes(`0.0.0.0:${port}`) && isIP(host) === 4) return [];
    return (dialled[host] ?? [host.replace(/[[\]]/g, '')]).map((each) => ({
      host: each,
      port: Number(port),
      name: `${each} ${port}`,
    }));
  });
}

async function withProgram([command, ...args], use) {
  world.heal();
  const child = spawn(command, args, { gid: 0 });
  const exited = once(child, 'exit');
  let log = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (log += chunk));
  try {
    await until(() => child.exitCode !== null || listenersOf(child.pid).length > 0, command, 60_000, 100);
    if (child.exitCode !== null) return { refused: log };
    // For the other ports to open, and the first checks to pass.
    await sleep(1500);
    return await use(listenersOf(child.pid), () => log);
  } finally {
    child.kill('SIGKILL');
    await exited;
  }
}

async function askMonitor(listener) {
  const answers = {};
  for (const path of world.paths) {
    for (const method of ['GET', 'OPTIONS'])
      answers[`${method} ${path}`] = await world.ask(listener, { path, method });
  }
  return answers;
}

/** Who gets in, which servers they reach, and whether each keeps to one. */
async function survey(listener) {
  const clients =
    listener.host === '::1'
      ? ['::1']
      : world.clients.filter((address) => isIP(address) === isIP(listener.host));
  const askAll = () => Promise.all(clients.map((from) => world.ask(listener, { from })));
  // On a busy machine, every server's first checks can fail. A port that lets nobody in is given up on.
  const answers = async () => (await askAll()).some(({ server, status }) => server ?? status);
  await until(answers, 'an answer', WINDOW_MS, 200).catch(() => {});
  const first = await askAll();
  if (first.some(({ status }) => status)) return { answers: await askMonitor(listener) };
  const admitted = clients.filter((_, index) => first[index].server);
  const [from] = admitted;
  const again = [];
  for (let count = 0; from && count < SPREAD; count++)
    again.push((await world.ask(listener, { from })).server);
  const servers = [...new Set(again)].sort();
  return { admitted, servers, port: first.find(({ server }) => server)?.server.split(' ')[1] };
}

/** Milliseconds until the server that `from` reaches stops getting its connections, or null if it doesn't in time. */
async function failOver(listener, from, fault) {
  const server = await until(async () => (await world.ask(listener, { from })).server, 'a server');
  world.fail(server.split(' ')[0], fault);
  const start = performance.now();
  const asked = [];
  let lastHitMs = 0;
  let clear = 0;
  while (clear < CLEAR_RUN && lastHitMs < WINDOW_MS) {
    const atMs = performance.now() - start;
    // A stuck client goes on waiting, as a real one would, and so counts towards its server's load.
    const answer = world.ask(listener, { from, timeoutMs: 2 * WINDOW_MS });
    const met = fault === 'dark' ? Promise.race([answer, sleep(STUCK_MS, {})]) : answer;
    asked.push(
      met.then(({ server: reached = server }) => {
        if (reached === server) [lastHitMs, clear] = [Math.max(lastHitMs, atMs), 0];
        else clear++;
      }),
    );
    await sleep(CLIENT_GAP_MS);
  }
  await Promise.all(asked);
  return lastHitMs < WINDOW_MS ? Math.round(lastHitMs) : null;
}

function observe(program) {
  return withProgram(program, async (listeners, log) => {
    const ports = {};
    for (const listener of listeners) ports[listener.name] = { listener, ...(await survey(listener)) };
    const monitors = Object.values(ports).filter(({ answers }) => answers);
    if (monitors.length > 0) {
      world.fail('*', 'dead');
      await sleep(world.text.includes('nbsrv') ? WINDOW_MS : 2500);
      for (const monitor of monitors) monitor.answersAlone = await askMonitor(monitor.listener);
    }
    return { ports, log: log() };
  });
}

await world.start();
const [original, apilb] = [await observe(PROGRAMS.original), await observe(PROGRAMS.apilb)];
const failovers = [];
const faults = [
  'dark',
  ...(/httpchk/.test(world.text) ? ['unready'] : []),
  ...(/ca-file/.test(world.text) ? ['untrusted'] : []),
];
// One address for each group of servers.
const proxied = Object.values(apilb.ports ?? {}).filter(
  ({ listener, admitted }) => admitted?.length > 0 && original.ports?.[listener.name],
);
for (const { listener, admitted } of new Map(proxied.map((each) => [each.port, each])).values()) {
  for (const fault of faults) {
    const time = (program) => withProgram(program, () => failOver(listener, admitted[0], fault));
    failovers.push({
      port: listener.port,
      fault,
      original: await time(PROGRAMS.original),
      apilb: await time(PROGRAMS.apilb),
    });
  }
}
process.stdout.write(JSON.stringify({ original, apilb, failovers, windowMs: WINDOW_MS }), () =>
  process.exit(),
);
