import { once } from 'node:events';
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ISOLATED } from './balancer.js';
import { spawnCli } from './cli.js';
import { dial, echo, freePort, pattern, serve } from './sockets.js';
import { sleep, until } from './wait.js';

/** An echoing master, a state directory and two ports, for apilb processes that replace each other. */
export async function startSite(t) {
  const folder = mkdtempSync(join(tmpdir(), 'apilb-'));
  const [origin, port, admin] = [await serve(t, echo), await freePort(), await freePort()];
  const stateDir = join(folder, 'state');
  const started = [];
  t.teardown(async () => {
    await Promise.all(started.map((each) => each.stop('SIGKILL')));
    rmSync(folder, { recursive: true, force: true });
  });

  function write(changes, file = join(folder, `${started.length}.yaml`)) {
    const base = { listen: `127.0.0.1:${port}`, admin: { listen: `127.0.0.1:${admin}` } };
    const rest = { backends: [{ name: 'm1', address: origin.address }], healthCheck: { type: 'tcp' } };
    // On a slow machine, a client that hasn't spoken yet waits through several starts.
    const timeouts = { shutdown: '100ms', handshake: '5m' };
    const config = { ...ISOLATED, ...base, ...rest, timeouts, ...changes };
    writeFileSync(file, typeof changes === 'string' ? changes : JSON.stringify(config));
    return file;
  }

  /** `changes` are merged into the usual config, or are the file's whole text. */
  function spawn(changes, { args = ['--replace', '--state-dir', stateDir], ...options } = {}) {
    const file = write(changes);
    const process = { ...spawnCli(t, ['-f', file, ...args], options), write: (next) => write(next, file) };
    started.push(process);
    return process;
  }

  async function start(changes, options) {
    const process = spawn(changes, options);
    await process.logged(/^listening on/);
    return process;
  }

  const status = (at = admin, withinMs = 60_000) =>
    fetch(`http://127.0.0.1:${at}/status`, { signal: AbortSignal.timeout(withinMs) })
      .then((response) => response.json())
      .catch(() => undefined);
  /** Waits until `process` answers the admin port, with a status that passes `check`. */
  const servedBy = ({ child }, check = () => true) =>
    until(async () => {
      // A process that a test has frozen may have accepted the request, and will never answer it.
      const now = await status(admin, 2000);
      return now?.pid === child.pid && now.phase === 'serving' && check(now) && now;
    }, `process ${child.pid} to serve and ${check}`);
  /** The texts of the page's events, newest first. */
  const events = async () =>
    (await (await fetch(`http://127.0.0.1:${admin}/history`)).json()).events.map(({ text }) => text);
  const stored = (name) =>
    existsSync(join(stateDir, name)) ? readFileSync(join(stateDir, name), 'utf8') : '';
  /** Options for `spawn` that run `script` in the process before apilb. */
  function preloading(script) {
    const file = join(folder, `${started.length}.cjs`);
    writeFileSync(file, script);
    return { env: { ...process.env, NODE_OPTIONS: `--require=${file}` } };
  }
  return {
    folder,
    stateDir,
    origin,
    port,
    admin,
    spawn,
    start,
    status,
    servedBy,
    events,
    stored,
    preloading,
  };
}

/** One short connection through an echoing master. Gives `ok`, or what went wrong. */
export function request(port, host = '127.0.0.1') {
  return new Promise((resolve) => {
    const socket = connect(port, host).on('error', ({ code }) => resolve(code));
    socket.on('data', () => resolve('ok')).on('close', () => resolve('closed'));
    socket.end('ping');
  });
}

/** Starts a request every `everyMs`. `stop` counts the outcomes, and gives the longest wait. */
export function startRequests(t, port, everyMs = 20) {
  const results = [];
  const timer = setInterval(() => {
    const from = performance.now();
    results.push(request(port).then((outcome) => ({ outcome, ms: performance.now() - from })));
  }, everyMs);
  t.teardown(() => clearInterval(timer));
  return async () => {
    await until(() => results.length > 0);
    clearInterval(timer);
    const all = await Promise.all(results);
    return {
      failures: all.map(({ outcome }) => outcome).filter((outcome) => outcome !== 'ok'),
      longestMs: Math.max(...all.map(({ ms }) => ms)),
    };
  };
}

/**
 * A connection that keeps echoing a known pattern, with `window` bytes in flight. `stop` says `intact`,
 * `cut`, or `corrupt` if a byte was lost, repeated or changed, and gives the longest pause.
 */
export async function startStream(t, port, window = 64) {
  const socket = await dial(t, port);
  const block = pattern(window, socket.localPort);
  let [at, outcome, running, longestMs, heardAt] = [0, 'intact', true, 0, performance.now()];
  const send = () => ((heardAt = performance.now()), socket.write(block));
  socket.on('data', (chunk) => {
    longestMs = Math.max(longestMs, performance.now() - heardAt);
    heardAt = performance.now();
    if (!chunk.equals(block.subarray(at, at + chunk.length))) outcome = 'corrupt';
    if ((at += chunk.length) < window) return;
    at = 0;
    if (running) void sleep(10).then(send);
    else socket.destroy();
  });
  const cut = () => {
    if (outcome === 'intact') outcome = 'cut';
    socket.destroy();
  };
  const closed = new Promise((resolve) => socket.on('end', cut).on('error', cut).on('close', resolve));
  send();
  await once(socket, 'data');
  return async () => {
    running = false;
    await closed;
    return { outcome, longestMs };
  };
}

/** Quiet connections, like watches. The function that it gives counts those that still echo. */
export async function openWatches(t, port, count) {
  const sockets = [];
  const echoes = (socket) =>
    new Promise((resolve) => {
      if (socket.destroyed || socket.readableEnded) return resolve(false);
      socket.once('data', () => resolve(true));
      for (const event of ['end', 'close']) socket.once(event, () => resolve(false));
      socket.write('x');
    });
  t.teardown(() => sockets.forEach((socket) => socket.destroy()));
  while (sockets.length < count) {
    const more = Array.from({ length: Math.min(100, count - sockets.length) }, () =>
      connect(port, '127.0.0.1')
        .on('error', () => {})
        .setMaxListeners(0),
    );
    sockets.push(...more);
    await Promise.all(more.map(echoes));
  }
  const alive = async () => (await Promise.all(sockets.map(echoes))).filter(Boolean).length;
  return Object.assign(alive, { close: () => sockets.forEach((socket) => socket.destroy()) });
}
