// The outer balancer is 127.0.0.2. test/e2e/client-address.test.js has real ones, on other hosts.
import t from 'tap';
import { backendsOf, ENGINE_NAMES, startBalancer } from '../support/balancer.js';
import { LOCAL, v1, v2 } from '../support/proxy-header.js';
import { collect, dial, echo, pattern, roundTrip, serve } from '../support/sockets.js';
import { startSite } from '../support/takeover.js';
import { sleep, until } from '../support/wait.js';

const skip = process.platform !== 'linux' && 'only Linux has all of 127.0.0.0/8';
const OUTER = { localAddress: '127.0.0.2' };
const HELLO = Buffer.from('1603010008' + '01000004' + 'aabbccdd', 'hex');

/** Sends all of `parts` and ends. Gives what came back. */
async function exchange(t, port, parts, options = OUTER) {
  const socket = await dial(t, port, options);
  const reply = collect(socket);
  for (const part of parts) {
    socket.write(part);
    if (parts.length > 2) await sleep(1);
  }
  socket.end();
  const { how, bytes } = await reply;
  return how === 'reset' ? 'reset' : bytes.toString('latin1');
}

async function open(t, port, header) {
  const socket = await dial(t, port, OUTER);
  socket.write(header);
  await roundTrip(socket);
  return socket;
}

for (const engine of ENGINE_NAMES) {
  async function setUp(t, config, servers = [echo]) {
    const masters = await Promise.all(
      servers.map(async (each, i) => ({ ...(await serve(t, each)), name: `m${i + 1}` })),
    );
    const base = {
      engine,
      backends: backendsOf(masters),
      healthCheck: { type: 'tcp' },
      acceptProxy: ['127.0.0.2'],
    };
    const balancer = await startBalancer(t, { ...base, ...config });
    await balancer.allReady();
    return {
      ...balancer,
      lines: (msg = 'client connected') => balancer.logs.filter((line) => line.msg === msg),
    };
  }

  t.test(
    `${engine}: the header is taken off, however it arrives, and names the client in the log`,
    { skip },
    async (t) => {
      const { port, lines } = await setUp(t);
      const headers = [v1('203.0.113.7'), v2('2001:db8::7', 9, Buffer.alloc(3000))];
      for (const header of headers)
        t.equal(await exchange(t, port, [Buffer.concat([header, Buffer.from('ping')])]), 'ping');
      t.equal(
        await exchange(t, port, [...v2('203.0.113.8')].map((byte) => Buffer.of(byte)).concat('ping')),
        'ping',
      );
      const clients = ['203.0.113.7:4321', '[2001:db8::7]:9', '203.0.113.8:4321'];
      t.match(
        lines(),
        clients.map((client) => ({
          client,
          via: /^127\.0\.0\.2:\d+$/,
          backend: 'm1',
          source: /^127\.0\.0\.1:\d+$/,
        })),
      );
      await until(() => lines('connection').length === 3);
      t.match(lines('connection')[0], { client: clients[0], sent: 4, received: 4, reason: 'client_closed' });
    },
  );

  t.test(
    `${engine}: nobody else's header is believed, and loopback needs none and is not logged`,
    { skip },
    async (t) => {
      const { port, lines } = await setUp(t);
      t.equal(await exchange(t, port, [v1('203.0.113.7')], {}), String(v1('203.0.113.7')));
      t.equal(await exchange(t, port, ['POST /']), 'POST /');
      t.same([...lines(), ...lines('connection')], []);
    },
  );

  t.test(
    `${engine}: allow and the limit for each client go by the header, which can't claim loopback`,
    { skip },
    async (t) => {
      const config = { allow: ['203.0.113.0/24'], maxConnectionsPerClient: 1, log: { connections: true } };
      const { port, closes } = await setUp(t, config);
      await open(t, port, v2('203.0.113.7'));
      await open(t, port, v2('203.0.113.8'));
      for (const host of ['203.0.113.7', '198.51.100.1', '127.0.0.1', '127.0.0.2', '::1', '::ffff:127.0.0.1'])
        t.equal(await exchange(t, port, [v2(host), 'ping']), 'reset', host);
      t.same(
        closes().map(({ reason }) => reason),
        ['client_limit', ...Array(5).fill('denied')],
      );
      t.equal(await exchange(t, port, [LOCAL, 'check']), 'check', 'a health check needs no place in allow');
    },
  );

  t.test(
    `${engine}: a header that claims loopback doesn't get loopback's share of the limit`,
    { skip },
    async (t) => {
      const { port } = await setUp(t, { maxConnections: 2 });
      await open(t, port, v1('127.0.0.1'));
      t.equal(await exchange(t, port, [v1('127.0.0.1'), 'ping']), 'reset');
      t.equal(await exchange(t, port, ['ping'], {}), 'ping');
    },
  );

  t.test(`${engine}: balance: source goes by the header`, { skip }, async (t) => {
    const { port, lines } = await setUp(t, { balance: 'source' }, [echo, echo]);
    for (let i = 0; i < 32; i++) await exchange(t, port, [v1(`203.0.113.${i % 16}`, i), 'ping']);
    const homes = lines().map(({ backend }) => backend);
    t.same(homes.slice(0, 16), homes.slice(16));
    t.equal(new Set(homes).size, 2);
  });

  t.test(`${engine}: a bad header ends that connection alone, and says why`, { skip }, async (t) => {
    const { port, logs, closes, status } = await setUp(t, { log: { connections: true } });
    const bystander = await open(t, port, v1('203.0.113.7'));
    t.equal(await exchange(t, port, ['PROXY TCP4 nonsense\r\nping']), 'reset');
    t.equal(await exchange(t, port, [v2('203.0.113.7', 1, Buffer.alloc(9000))]), 'reset');
    t.same(
      closes().map(({ reason }) => reason),
      ['bad_proxy_header', 'bad_proxy_header'],
    );
    t.match(
      logs.find(({ reason }) => reason === 'bad_proxy_header').msg,
      /from 127\.0\.0\.2.*two TCP4 addresses/,
    );
    t.equal(await roundTrip(bystander), 'ping');
    t.equal(status().connections, 1);
  });

  t.test(
    `${engine}: a connection that waits for its header is counted, and ends with its client or the balancer`,
    { skip },
    async (t) => {
      const { port, status, close } = await setUp(t, { timeouts: { handshake: '5m' } });
      const sockets = [await dial(t, port, OUTER), await dial(t, port, OUTER), await dial(t, port, OUTER)];
      sockets[2].write('PROXY TCP4');
      await until(() => status().connections === 3);
      sockets[0].end();
      sockets[1].resetAndDestroy();
      await until(() => status().connections === 1);
      await close();
      t.equal((await collect(sockets[2])).how, 'reset');
    },
  );

  t.test(
    `${engine}: behind a header, a hello is replayed without it, and a download is spliced`,
    { skip },
    async (t) => {
      const drop = (socket) => socket.once('data', () => socket.resetAndDestroy());
      const { port, backend, lines } = await setUp(t, { balance: 'first' }, [drop, echo]);
      const socket = await dial(t, port, OUTER);
      const reply = collect(socket);
      socket.write(Buffer.concat([v2('203.0.113.7'), HELLO]));
      await until(() => lines().length > 0);
      socket.end(pattern(4 << 20));
      t.ok((await reply).bytes.equals(Buffer.concat([HELLO, pattern(4 << 20)])));
      t.equal(backend('m2').bytes.spliced > 0, engine === 'splice');
    },
  );

  t.test(
    `${engine}: a flood's lines are bounded and counted, and log.clients turns them off`,
    { skip },
    async (t) => {
      const { port, logs, lines, status, reload } = await setUp(t);
      const written = () => lines().length + lines('connection').length;
      let sent = 0;
      for (; status().clientLinesLeftOut < 50 && sent < 5000; sent += 20)
        await Promise.all(
          Array.from({ length: 20 }, async () => (await open(t, port, v1('203.0.113.7'))).destroy()),
        );
      await until(() => status().connections === 0);
      t.ok(status().clientLinesLeftOut >= 50);
      t.equal(written() + status().clientLinesLeftOut, 2 * sent);
      t.ok(logs.some(({ msg }) => /lines are left out/.test(msg)));
      await reload({ log: { clients: false } });
      await exchange(t, port, [v1('203.0.113.9'), 'ping']);
      t.equal(written() + status().clientLinesLeftOut, 2 * sent);
    },
  );
}

t.test('a takeover keeps what a header said, and lets one that is under way finish', { skip }, async (t) => {
  const site = await startSite(t);
  const config = { acceptProxy: ['127.0.0.2'], maxConnectionsPerClient: 1 };
  await site.start(config);
  const claimer = await open(t, site.port, v2('127.0.0.1'));
  const slow = await dial(t, site.port, OUTER);
  slow.write('PROXY TCP4 203.0.113.7 ');
  await until(async () => (await site.status()).connections === 2);
  const next = await site.start({ ...config, balance: 'first' });
  await site.servedBy(next, ({ connections }) => connections === 1);
  t.equal(await exchange(t, site.port, [v2('127.0.0.1'), 'ping']), 'reset', 'it still counts as an outsider');
  t.equal(await roundTrip(slow, '192.0.2.1 5 443\r\nping'), 'ping');
  await site.servedBy(next, ({ connections }) => connections === 2);
  t.equal(await roundTrip(claimer), 'ping');
  slow.end();
  t.match(await next.logged(/^connection$/), { client: '203.0.113.7:5', via: /^127\.0\.0\.2:/ });
});
