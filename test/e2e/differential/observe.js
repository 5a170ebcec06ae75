// observe.js FILE: runs FILE in HAProxy or nginx and then in apilb, and prints as JSON what clients met under each.
// It changes the network and /etc/hosts, so differential.test.js starts it in namespaces of its own.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { promisify } from 'node:util';
import { BIN } from '../../support/cli.js';
import { sleep, until } from '../../support/wait.js';
import { World } from './world.js';

const STREAM_MODULE = '/usr/lib/nginx/modules/ngx_stream_module.so';
/** How long to wait for what takes a second or two, and with some files never happens. */
const DEADLINE_MS = 20_000;
/** How long the original gets to act on a fault. */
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
async function listenersOf(pid) {
  // The servers run in this process, and would miss their checks if it blocked.
  const rows = (await promisify(execFile)('ss', ['-Hltnp'])).stdout.split('\n');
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

/** Whether the last that HAProxy or apilb logged of any server is that it is out. */
function hasServerOut(log) {
  const changes = log.matchAll(/([\w./-]+) is (up|down|ready|unready|unverified)[,:.]/gi);
  const states = new Map([...changes].map(([, server, state]) => [server, state]));
  return [...states.values()].some((state) => /down|unready/i.test(state));
}

async function withProgram([command, ...args], use) {
  world.heal();
  const child = spawn(command, args, { gid: 0 });
  const exited = once(child, 'exit');
  let log = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (log += chunk));
  try {
    const started = async () => child.exitCode !== null || (await listenersOf(child.pid)).length > 0;
    await until(started, command, 120_000, 100);
    if (child.exitCode !== null) return { refused: log };
    // For the other ports to open, and the first checks to end.
    await sleep(1500);
    const listeners = await listenersOf(child.pid);
    // On a busy machine, a server's first check can fail.
    await until(() => !hasServerOut(log), 'every server', DEADLINE_MS, 100).catch(() => {});
    return await use(listeners, () => log);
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

/** Who gets in, which servers they reach, and whether each keeps to one. `expected` is the original's survey. */
async function survey(listener, expected) {
  const clients =
    listener.host === '::1'
      ? ['::1']
      : world.clients.filter((address) => isIP(address) === isIP(listener.host));
  const askAll = () => Promise.all(clients.map((from) => world.ask(listener, { from })));
  // A port that lets nobody in is given up on.
  const answers = async () => (await askAll()).some(({ server, status }) => server ?? status);
  await until(answers, 'an answer', WINDOW_MS, 200).catch(() => {});
  const first = await askAll();
  if (first.some(({ status }) => status)) return { answers: await askMonitor(listener) };
  const admitted = clients.filter((_, index) => first[index].server);
  const [from] = admitted;
  const reached = new Set();
  const visit = async () => reached.add((await world.ask(listener, { from })).server).size;
  for (let count = 0; from && count < SPREAD; count++) await visit();
  // A server whose first check failed gets few clients during its slow start.
  const hasAll = async () => (await visit()) >= expected.servers.length;
  if (from && expected?.servers) await until(hasAll, 'every server', DEADLINE_MS).catch(() => {});
  const servers = [...reached].sort();
  return { admitted, servers, port: first.find(({ server }) => server)?.server.split(' ')[1] };
}

/** Whether the server that `from` reaches stops getting its connections, once it has the fault. */
async function leaves(listener, from, fault, deadlineMs) {
  const server = await until(async () => (await world.ask(listener, { from })).server, 'a server');
  world.fail(server.split(' ')[0], fault);
  const end = performance.now() + deadlineMs;
  let clear = 0;
  while (clear < CLEAR_RUN && performance.now() < end) {
    // A stuck client goes on waiting, as a real one would, and so counts towards its server's load.
    const answer = world.ask(listener, { from });
    const met = fault === 'dark' ? Promise.race([answer, sleep(STUCK_MS, {})]) : answer;
    void met.then(({ server: reached = server }) => (clear = reached === server ? 0 : clear + 1));
    await sleep(CLIENT_GAP_MS);
  }
  return clear >= CLEAR_RUN;
}

/** The original is asked only where apilb stays, to learn whether the file has it stay too. */
async function whoLeaves(listener, from, fault) {
  const under = (program, ms) => withProgram(program, () => leaves(listener, from, fault, ms));
  if ((await under(PROGRAMS.apilb, DEADLINE_MS)) === true) return 'apilb';
  return (await under(PROGRAMS.original, WINDOW_MS)) ? 'only the original' : 'neither';
}

function observe(program, expected) {
  return withProgram(program, async (listeners, log) => {
    const ports = {};
    for (const listener of listeners)
      ports[listener.name] = { listener, ...(await survey(listener, expected?.ports?.[listener.name])) };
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
const original = await observe(PROGRAMS.original);
const apilb = await observe(PROGRAMS.apilb, original);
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
  for (const fault of faults)
    failovers.push({ port: listener.port, fault, leftBy: await whoLeaves(listener, admitted[0], fault) });
}
process.stdout.write(JSON.stringify({ original, apilb, failovers }), () => process.exit());
