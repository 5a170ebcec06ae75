import t from 'tap';
import { ANSWER_MS, MAX_CONNECTIONS, MAX_HEADER_BYTES, REQUEST_MS } from '../../src/admin/bounded-server.ts';
import { MAX_EVENTS, STEP_MS, WINDOW_MS } from '../../src/admin/history.ts';
import { until } from '../support/wait.js';
import { ask, open, shortFolder, startAdmin } from './harness.js';

t.test('only /readyz depends on the masters', async (t) => {
  const { port, status } = await startAdmin(t);
  const codes = () =>
    Promise.all(['/livez', '/healthz', '/readyz?verbose'].map(async (path) => (await ask(port, path)).code));
  t.same(await codes(), [200, 200, 200]);
  status.ready = false;
  t.same(await codes(), [200, 200, 503]);
});

t.test('/status is the status as JSON, and HEAD gives its headers alone', async (t) => {
  const { port, status } = await startAdmin(t);
  const { body, headers } = await ask(port, '/status');
  t.same(JSON.parse(body), status);
  t.equal(headers['content-type'], 'application/json');
  const { socket, closed } = await open(t, port);
  socket.write('HEAD /status HTTP/1.1\r\n\r\n');
  t.match(await closed, new RegExp(`^HTTP/1.1 200.*Content-Length: ${body.length}\r\n.*\r\n\r\n$`, 's'));
});

t.test('the port is read-only', async (t) => {
  const { port } = await startAdmin(
    t,
    {},
    { reload: () => t.fail('reloaded'), drain: () => t.fail('drained') },
  );
  for (const method of ['POST', 'PUT', 'DELETE', 'OPTIONS']) {
    for (const path of ['/livez', '/reload', '/drain?name=m1']) {
      t.match(await ask(port, path, method), { code: 405, headers: { allow: 'GET, HEAD' } });
    }
  }
  for (const path of ['/reload', '/drain?name=m1', '/connections', '/nothing', '//', '/%', '/constructor']) {
    t.equal((await ask(port, path)).code, 404, path);
  }
  const { socket, closed } = await open(t, port);
  socket.end('CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n');
  t.match(await closed, /^HTTP\/1.1 405/);
});

t.test('a client that sends HTTP/1.0 and half-closes gets its answer', async (t) => {
  const { port } = await startAdmin(t);
  const { socket, closed } = await open(t, port);
  socket.end('GET /metrics HTTP/1.0\r\n\r\n');
  t.match(await closed, /^HTTP\/1.1 200.*apilb_ready 1/s);
});

t.test('a route that throws gives 500, and the port serves on', async (t) => {
  const { port, status } = await startAdmin(t);
  status.backends = null;
  t.equal((await ask(port, '/metrics')).code, 500);
  t.equal((await ask(port, '/livez')).code, 200);
});

t.test('malformed, oversized and pipelined requests get one answer and a close', async (t) => {
  const { port, clock } = await startAdmin(t);
  const cases = [
    ['\x16\x03\x01 not HTTP\r\n\r\n', 400],
    [`GET /livez HTTP/1.1\r\nCookie: ${'a'.repeat(MAX_HEADER_BYTES)}\r\n\r\n`, 431],
    ['POST /livez HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\nabc', 405],
    ['GET /livez HTTP/1.1\r\n\r\n'.repeat(50), 200],
  ];
  for (const [request, code] of cases) {
    const { socket, closed } = await open(t, port);
    socket.write(request);
    t.same((await closed).match(/HTTP\/1.1 \d+/g), [`HTTP/1.1 ${code}`]);
  }
  await until(() => clock.pending === 0, 'no timer to be left');
});

t.test('a flood of pipelined requests is cut off while the first is still being answered', async (t) => {
  const path = `${shortFolder(t)}/s`;
  await startAdmin(t, { socket: path }, { reload: () => new Promise(() => {}) });
  const { socket, closed } = await open(t, path);
  socket.write('POST /reload HTTP/1.1\r\n\r\n'.repeat(5000));
  t.equal(await closed, '');
});

t.test('a request that trickles in is cut at its deadline', async (t) => {
  const { port, clock } = await startAdmin(t);
  const { socket, closed } = await open(t, port);
  await until(() => clock.pending === 1);
  clock.advance(REQUEST_MS - 1);
  socket.write('GET /livez HTT');
  await ask(port, '/livez');
  t.notOk(socket.destroyed);
  clock.advance(1);
  t.equal(await closed, '');
});

t.test('an answer that is never finished is cut at its deadline', async (t) => {
  const socket = `${shortFolder(t)}/s`;
  let asked = false;
  const { clock } = await startAdmin(t, { socket }, { reload: () => new Promise(() => (asked = true)) });
  const answer = ask(socket, '/reload', 'POST');
  await until(() => asked);
  clock.advance(ANSWER_MS);
  await t.rejects(answer, { code: 'ECONNRESET' });
});

t.test("idle clients are bounded in number and can't keep /livez out", async (t) => {
  const { port } = await startAdmin(t);
  const idle = [];
  for (let i = 0; i < 3 * MAX_CONNECTIONS; i++) idle.push(await open(t, port));
  t.equal((await ask(port, '/livez')).code, 200);
  await Promise.all(idle.slice(0, 2 * MAX_CONNECTIONS + 1).map(({ closed }) => closed));
  t.equal(idle.filter(({ socket }) => !socket.destroyed).length, MAX_CONNECTIONS - 1);
});

t.test('history follows probes, keeps no timer and stays bounded', async (t) => {
  const { admin, port, clock, status } = await startAdmin(t);
  for (let i = 0; i < 1000; i++) {
    clock.advance(STEP_MS);
    status.backends[0].bytes.received += STEP_MS;
    admin.observer.probed('m1', 3, true);
    admin.observer.stateChanged('m1', 'ready', 'down', `${i} ${'x'.repeat(5000)}`);
  }
  t.equal(clock.pending, 0);
  const { tracks, events } = JSON.parse((await ask(port, '/history')).body);
  t.equal(tracks[0].samples.length, WINDOW_MS / STEP_MS + 1);
  t.match(tracks[0].samples.at(-1), { state: 'ready', bytesPerSecond: 1000, probeMs: 3 });
  t.equal(events.length, MAX_EVENTS);
  t.match(events[0], { subject: 'm1', text: /^ready → down: 999 x{1,500}…$/ });

  status.backends.shift();
  clock.advance(STEP_MS);
  t.same(
    JSON.parse((await ask(port, '/history')).body).tracks.map(({ name }) => name),
    ['m2'],
  );
});

t.test("one master's flips share a line, and never push out other events", async (t) => {
  const { admin, port } = await startAdmin(t);
  const events = async () => JSON.parse((await ask(port, '/history')).body).events;
  const flip = (times, one, other) => {
    for (let i = 0; i < times; i++) {
      admin.observer.stateChanged('m2', one, other, 'why');
      admin.observer.stateChanged('m2', other, one, 'why');
    }
  };
  admin.observer.evicted('m1', 'evicted_silent', 3, 'it gives no sign of life');
  admin.observer.stateChanged('m2', 'ready', 'unready', 'why');
  flip(100, 'unready', 'down');
  t.same(
    (await events()).map(({ text, repeats }) => [text, repeats]),
    [
      ['down → unready: why', 200],
      ['ready → unready: why', 1],
      ['reset 3 connections: it gives no sign of life', 1],
    ],
  );
  flip(100, 'unready', 'ready');
  t.match((await events()).at(MAX_EVENTS - 1), { subject: 'm1' });
});

t.test('an event in which nothing changed is left out', async (t) => {
  const { admin, port } = await startAdmin(t);
  admin.observer.stateChanged('m1', 'unresolved', 'unknown', 'not probed yet');
  admin.observer.stateChanged('m1', 'unknown', 'ready', 'probes pass');
  for (const ok of [true, false, false, true, true])
    admin.observer.reloaded({ ok, changes: [], error: 'a typo' });
  t.same(
    JSON.parse((await ask(port, '/history')).body).events.map(({ text }) => text),
    ['accepted again', 'refused: a typo'],
  );
});

t.test('a chart starts afresh when its name leads to another machine, and only then', async (t) => {
  const { port, clock, status } = await startAdmin(t);
  async function resolveTo(...resolved) {
    Object.assign(status.backends[0], { resolved });
    clock.advance(STEP_MS);
    const { tracks, events } = JSON.parse((await ask(port, '/history')).body);
    return [tracks[0].samples.length, events[0]?.text];
  }
  await resolveTo('127.0.0.1');
  await resolveTo();
  t.same(await resolveTo('::1', '127.0.0.1'), [3, undefined]);
  t.same(await resolveTo('127.0.0.2'), [1, 'moved from [::1]:6443, 127.0.0.1:6443 to 127.0.0.2:6443']);
});
