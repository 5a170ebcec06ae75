// What an HAProxy file asks of checks, monitors and balancing, as its user meets it in the running command.
import { connect } from 'node:net';
import { text as readAll } from 'node:stream/consumers';
import t from 'tap';
import { runCli, startCli } from '../support/cli.js';
import { startMaster } from '../support/master.js';
import { createCa } from '../support/pki.js';
import { freePort, serve } from '../support/sockets.js';
import { until } from '../support/wait.js';
import { folder, refusal, save } from './files.js';

async function masterOn(t, host, tls) {
  const master = await startMaster({ name: host, host, tls });
  t.teardown(() => master.close());
  return master;
}

const serverLines = (servers) =>
  servers.map(({ address }, index) => `server s${index} ${address}\n`).join('');
const run = (t, path, ...flags) => startCli(t, ['-f', path, '--admin-listen', '0', ...flags]);
const statesOf = ({ backends }) => backends.map(({ state }) => state).join();

t.test("a check's token is sent, follows a reload, and is shown nowhere", async (t) => {
  const master = await masterOn(t, '127.0.0.1');
  let wanted = 'Bearer first-secret';
  master.readyz = ({ headers }, response) =>
    response.writeHead(headers.authorization === wanted && headers.host === 'api' ? 200 : 401).end();
  const port = await freePort();
  const write = () =>
    save(`listen api\nbind 127.0.0.1:${port}\noption httpchk\nhttp-check send meth GET uri /readyz hdr Host api hdr Authorization "${wanted}"
      default-server check check-ssl verify none inter 100ms\n${serverLines([master])}`);
  const path = write();
  const apilb = await run(t, path);
  await until(async () => statesOf(await apilb.status()) === 'ready');

  wanted = 'Bearer second-secret';
  await until(async () => statesOf(await apilb.status()) === 'unverified');
  write();
  apilb.child.kill('SIGHUP');
  await until(async () => statesOf(await apilb.status()) === 'ready');
  const { lastReload, admin } = await apilb.status();
  t.same(lastReload.changes, ['healthCheck.headers: a value has changed']);

  const pages = ['/status', '/history', '/metrics'].map(async (page) => (await apilb.get(page)).text());
  const commands = [
    ['check', '--all-notes', '-f', path],
    ['doctor', '-f', path],
    ['status', '--admin-listen', admin],
  ].map((args) => runCli(args));
  const shown =
    JSON.stringify(await Promise.all([...pages, ...commands])) + JSON.stringify(await apilb.stop());
  t.match(shown, 'is valid');
  t.notMatch(shown, '-secret');
});

t.test('a mistake in a header never quotes it', async (t) => {
  for (const headers of [
    '"Authorization: Bearer SECRET"',
    '[SECRET]',
    '{ Authorization Bearer SECRET }',
    '{ A: "SECRET\\nB: 1" }',
    '{ A: "{{ SECRET }}" }',
  ]) {
    const message = await refusal(`backends: m1\nhealthCheck:\n  headers: ${headers}`);
    t.match(message, 'file:3: healthCheck.headers: ', headers);
    t.notMatch(message, 'SECRET');
  }
});

t.test("a second port's check is a verified handshake, or wants the status that the file says", async (t) => {
  const ca = createCa();
  const own = await masterOn(t, '127.0.0.2', ca.issue({ names: ['join.test'] }));
  const foreign = await masterOn(t, '127.0.0.3', createCa().issue({ names: ['join.test'] }));
  const api = await masterOn(t, '127.0.0.4');
  api.readyz = (_request, response) => response.writeHead(404).end();
  const verified = `default-server check check-ssl verify required ca-file ${save(ca.cert, 'ca.crt')} inter 1s`;
  const sections = {
    api: `${serverLines([api])}`,
    chain: `${verified}\n${serverLines([own, foreign])}`,
    named: `${verified} verifyhost join.test\n${serverLines([own])}`,
    misnamed: `${verified} verifyhost other.test\n${serverLines([own])}`,
    status: `option httpchk /readyz\nhttp-check expect status 404\ndefault-server check check-ssl verify none inter 1s\n${serverLines([api, foreign])}`,
  };
  let text = '';
  for (const [name, lines] of Object.entries(sections))
    text += `listen ${name}\nbind 127.0.0.1:${await freePort()}\n${lines}`;
  const apilb = await run(t, save(text), '--api', 'api');
  // On a busy machine, a probe can be overdue for a while, which says nothing of its answer.
  const isSettled = ({ state, reason }) =>
    state === 'ready' || (state === 'unready' && /certificate|answered 200/.test(reason));
  const services = await until(async () => {
    const { services } = await apilb.status();
    return services.every(({ backends }) => backends.every(isSettled)) && services;
  });
  t.same(services.map(statesOf), ['ready,unready', 'ready', 'unready', 'ready,unready']);
  t.same(own.requests, [], 'a handshake is all that it sends');
});

t.test('a monitor answers 200 with masters and 503 without, to any method', async (t) => {
  const servers = [
    await serve(t, (socket) => socket.destroy()),
    await serve(t, (socket) => socket.destroy()),
  ];
  const [port, monitor] = [await freePort(), await freePort()];
  const text = `listen api\nbind 127.0.0.1:${port}\ndefault-server check inter 100ms\n${serverLines(servers)}
    frontend up\nmode http\nbind 127.0.0.1:${monitor}\nmonitor-uri /usable\nmonitor fail if { nbsrv(api) lt 1 }
    http-request return string both if { path_beg /all } { nbsrv(api) ge 2 }`;
  const apilb = await run(t, save(text));
  const ask = (path, method) => fetch(`http://127.0.0.1:${monitor}${path}`, { method });
  const statusesAt = async (states) => {
    await until(async () => statesOf(await apilb.status()) === states);
    return (await Promise.all([ask('/usable', 'OPTIONS'), ask('/all/of/them'), ask('/status')])).map(
      ({ status }) => status,
    );
  };
  t.same(await statusesAt('ready,ready'), [200, 200, 404]);
  t.equal(await (await ask('/all')).text(), 'both');
  await servers[0].close();
  t.same(await statusesAt('down,ready'), [200, 503, 404]);
  await servers[1].close();
  t.same(await statusesAt('down,down'), [503, 503, 404]);
});

t.test(
  'with balance source, a client keeps its master through a reload and a takeover, and only a lost one moves any',
  async (t) => {
    const servers = await Promise.all(
      [0, 1, 2].map((index) => serve(t, (socket) => socket.end(`s${index}`))),
    );
    const port = await freePort();
    const write = (lines) =>
      save(`listen api\nbind 127.0.0.1:${port}\nbalance source\ndefault-server check inter 100ms\n${lines}`);
    const clients = Array.from({ length: 40 }, (_, index) => `127.0.1.${index + 1}`);
    async function homes(apilb, states = 'ready,ready,ready') {
      await until(async () => statesOf(await apilb.status()) === states);
      return Promise.all(
        clients.map((localAddress) => readAll(connect({ host: '127.0.0.1', port, localAddress }))),
      );
    }
    const flags = [write(serverLines(servers)), '--state-dir', `${folder}/state`];
    const first = await run(t, ...flags);
    const before = await homes(first);
    t.same([...new Set(before)].sort(), ['s0', 's1', 's2']);

    write(serverLines(servers).trim().split('\n').reverse().join('\n'));
    first.child.kill('SIGHUP');
    await until(async () => (await first.status()).lastReload);
    t.same(await homes(first), before, 'after a reload that reorders them');

    const second = await run(t, ...flags, '-sf', String(first.child.pid));
    await first.ended;
    t.same(await homes(second), before, 'after a takeover');

    await servers[0].close();
    const after = await homes(second, 'ready,ready,down');
    t.same(
      after.filter((_, index) => before[index] !== 's0'),
      before.filter((home) => home !== 's0'),
    );
    t.notOk(after.includes('s0'));
  },
);
