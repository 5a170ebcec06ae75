import t from 'tap';
import { HELLO, World, countBy, failed } from '../support/world.js';

const PLAIN = Buffer.from('DELETE /api HTTP/1.1\r\n\r\n');
const inOrder = (config) => new World({ balance: 'first', ...config }).run(100);

t.test('a ClientHello moves at once when its master dies, and other bytes never do', async (t) => {
  const world = inOrder();
  world.master('m1').set('frozen');
  const flights = [HELLO, HELLO.subarray(0, 7), PLAIN, Buffer.concat([HELLO, PLAIN])];
  const clients = flights.map((flight) => world.connect(flight));
  world.run(10).master('m1').set('killed');
  world.run(20);
  t.same(
    clients.map(({ master }) => master),
    ['m2', 'm2', 'm1', 'm1'],
  );
  t.same(
    clients.map(({ reason }) => reason),
    [undefined, undefined, 'backend_reset', 'backend_reset'],
  );
});

t.test('on quiet, only a whole ClientHello moves, and not with replay: false', async (t) => {
  for (const replay of [true, false]) {
    const world = inOrder({ replay, timeouts: { evict: '1h' } });
    world.master('m1').set('frozen');
    const clients = [HELLO, HELLO.subarray(0, 7), PLAIN].map((flight) => world.connect(flight));
    world.run(20_000);
    t.same(
      clients.map(({ master }) => master),
      [replay ? 'm2' : 'm1', 'm1', 'm1'],
    );
    t.same(
      clients.map(({ reason }) => reason),
      [replay ? undefined : 'handshake_timeout', 'handshake_timeout', undefined],
    );
  }
});

t.test('a ClientHello waits for a master that is slow but still completes handshakes', async (t) => {
  const world = inOrder();
  const m1 = world.master('m1');
  m1.handshakeMs = 3000;
  const [slow] = world.watches(1);
  m1.handshakeMs = 700;
  const { links } = world.traffic(4000);
  t.same([countBy([slow, ...links], 'master'), slow.answeredAfterMs > 3000], [{ m1: 81 }, true]);
});

t.test('a ClientHello has one last replay before timeouts.handshake, with no witness', async (t) => {
  const world = inOrder();
  for (const name of ['m2', 'm3']) world.master(name).readyz = failed('x');
  world.run(3000).master('m1').set('frozen');
  const client = world.connect();
  t.equal(world.run(6500) && client.dialled.length, 1);
  t.same(world.run(1000) && [client.master, client.answeredAfterMs > 0], ['m2', true]);
});

t.test('with one master slow to connect and two dead, clients wait for the slow one', async (t) => {
  for (const noticedMs of [0, 3000]) {
    const world = inOrder();
    for (const name of ['m2', 'm3']) world.master(name).set('killed');
    world.run(noticedMs).master('m1').set('dropped');
    const client = world.connect();
    world.run(5000).master('m1').set('up');
    world.run(100);
    t.same([client.master, client.reason, client.answeredAfterMs > 0], ['m1', undefined, true]);
  }
});

t.test('a client goes back to a slow master when the one it moved to dies', async (t) => {
  const world = inOrder({ backends: ['m1', 'm2'] });
  world.master('m1').set('dropped');
  world.master('m2').handshakeMs = 400;
  const client = world.connect();
  world.run(1200).master('m2').set('killed');
  world.run(500).master('m1').set('up');
  world.run(100);
  t.same([client.dialled.map(world.nameAt), client.reason], [['m1', 'm2', 'm1'], undefined]);
});

t.test('when no master accepts, clients fail at once, with one warning', async (t) => {
  const world = inOrder();
  for (const name of ['m1', 'm2', 'm3']) world.master(name).set('killed');
  const { links } = world.traffic(5000);
  t.ok(links.every((link) => link.reason === 'no_backend' && link.closedAt - link.openedAt < 10));
  t.equal(world.logs.filter(({ msg }) => msg.includes('no master can be dialled')).length, 1);
});

t.test('a connection with no byte either way is closed at timeouts.handshake', async (t) => {
  const world = inOrder();
  const client = world.connect(Buffer.alloc(0));
  t.equal(world.run(8900) && client.reason, undefined);
  t.equal(world.run(200) && client.reason, 'handshake_timeout');
  t.equal(client.dialled.length, 1);
});

t.test('a quiet connection stays open for hours, until a reload sets an idle limit', async (t) => {
  const world = inOrder();
  const [quiet, busy] = world.watches(2);
  t.equal(world.run(3 * 3_600_000) && quiet.reason, undefined);
  world.reload({ timeouts: { idle: '10s' } });
  for (let i = 0; i < 5; i++) world.run(8000) && busy.receive();
  t.same([quiet.reason, busy.reason], ['idle_timeout', undefined]);
});

t.test('a half-closed connection lives while bytes move, and is freed after halfClose without', async (t) => {
  const world = inOrder();
  const [client] = world.watches(1);
  client.events.finished('client');
  for (let i = 0; i < 5; i++) world.run(25_000) && client.receive();
  t.equal(world.run(29_000) && client.reason, undefined);
  t.equal(world.run(3000) && client.reason, 'half_close_timeout');
});

t.test("a half-closed client isn't cut for a queued FIN, which makes its delivered bytes -1", async (t) => {
  const world = inOrder().run(60_000);
  const [client] = world.watches(1);
  client.bytes = -1;
  client.events.finished('client');
  t.equal(world.run(29_000) && client.reason, undefined);
});

t.test('past the limit clients are shed, a tenth is kept for loopback, and it recovers', async (t) => {
  const world = inOrder({ maxConnections: 20 });
  const connect = (count, loopback) =>
    Array.from({ length: count }, () => world.connect(HELLO, loopback ? undefined : '10.1.0.1'));
  const outsiders = connect(100, false);
  t.same(countBy(outsiders, 'reason'), { undefined: 18, shed: 82 });
  t.same(countBy(connect(5, true), 'reason'), { undefined: 2, shed: 3 });
  t.equal(world.logs.filter(({ msg }) => msg.includes('shedding')).length, 1);
  outsiders[0].events.broke('client');
  t.same(countBy(connect(2, false), 'reason'), { undefined: 1, shed: 1 });
});

t.test('allow turns others away before any dial, with one warning, and never loopback', async (t) => {
  const world = inOrder({ allow: ['10.1.0.0/16', 'fd00::/8', '::ffff:10.2.0.7'] });
  const outcome = (address) => world.connect(HELLO, address).reason ?? 'in';
  t.same([undefined, '10.1.2.3', '10.2.0.7', 'fd12::1'].map(outcome), ['in', 'in', 'in', 'in']);
  t.same(['10.2.0.8', 'fe80::1%eth0', '2001:db8::1'].map(outcome), ['denied', 'denied', 'denied']);
  t.equal(world.master('m1').dials, 4);
  t.same(
    world.logs.filter(({ level }) => level === 'warn'),
    [{ level: 'warn', msg: 'refused 10.2.0.8, which is not in allow' }],
  );
  world.reload({ allow: ['::/0'] });
  t.same(['10.1.2.3', '2001:db8::1'].map(outcome), ['denied', 'in']);
});

t.test(
  'a flood from thousands of addresses is refused, takes no place, and lets the allowed in',
  async (t) => {
    const world = inOrder({ allow: ['10.1.0.0/16'], maxConnections: 20 });
    const flood = Array.from({ length: 5000 }, (_, i) => world.connect(HELLO, `fd00::${i % 2500}`));
    t.same(countBy(flood, 'reason'), { denied: 5000 });
    t.equal(world.connect(HELLO, '10.1.0.1').reason, undefined);
    t.equal(world.master('m1').dials, 1);
  },
);

t.test('maxConnectionsPerClient counts each address apart, exempts loopback, and recovers', async (t) => {
  const world = inOrder({ maxConnectionsPerClient: 2 });
  const connect = (address) => Array.from({ length: 3 }, () => world.connect(HELLO, address));
  const greedy = connect('10.1.0.1');
  t.same(countBy(greedy, 'reason'), { undefined: 2, client_limit: 1 });
  t.same(countBy(connect('fd00::1'), 'reason'), { undefined: 2, client_limit: 1 });
  t.same(countBy(connect(), 'reason'), { undefined: 3 });
  greedy[0].events.broke('client');
  t.same(countBy(connect('10.1.0.1'), 'reason'), { undefined: 1, client_limit: 2 });
});

t.test('a dial that hangs turns later clients away from its master, however long it may take', async (t) => {
  const world = inOrder({ timeouts: { connect: '30s' }, healthCheck: { interval: '15s', overdue: '1s' } });
  world.run(1000).master('m1').set('dropped');
  const patient = world.connect();
  t.same([world.run(1200).connect().master, patient.master], ['m2', 'm1']);
});

t.test('a client that has finished is not replayed, whether its master is quiet or dies', async (t) => {
  for (const dies of [false, true]) {
    const world = inOrder({ timeouts: { evict: 'off' } });
    world.master('m1').set('frozen');
    const client = world.connect();
    world.run(100);
    client.events.finished('client');
    if (dies) world.master('m1').set('killed');
    world.run(20_000);
    t.same([client.dialled.length, client.reason], [1, dies ? 'backend_reset' : 'handshake_timeout']);
  }
});

t.test('a ClientHello is not replayed once other bytes have followed it', async (t) => {
  const world = inOrder({ timeouts: { evict: 'off' } });
  world.master('m1').set('frozen');
  const client = world.connect();
  world.run(300);
  client.flight = Buffer.concat([HELLO, PLAIN]);
  world.run(20_000);
  t.same([client.dialled.length, client.reason], [1, undefined]);
});

t.test(
  'an eviction moves a waiting ClientHello, but no other bytes, and none with replay: false',
  async (t) => {
    for (const [replay, flight, expected] of [
      [true, HELLO, ['m2', undefined]],
      [true, PLAIN, ['m1', 'evicted_silent']],
      [false, HELLO, ['m1', 'evicted_silent']],
    ]) {
      const world = inOrder({ replay });
      world.master('m1').set('frozen');
      const client = world.connect(flight);
      world.run(5);
      client.events.cut('evicted_silent');
      t.same([client.master, client.reason], expected);
    }
  },
);

t.test("when the only master closes a silent client's connection, the client sees it end", async (t) => {
  const world = inOrder({ backends: ['m1'] });
  const client = world.connect(Buffer.alloc(0));
  world.run(10);
  client.events.lost('EOF');
  world.run(2000);
  for (const side of ['backend', 'client']) client.events.finished(side);
  t.same([client.dialled.length, client.reason], [1, 'backend_closed']);
});

t.test('a connection that was half-closed before a takeover is still freed after halfClose', async (t) => {
  const old = inOrder();
  const [client] = old.watches(1);
  client.events.finished('client');
  const next = new World({}, 2, { beside: old });
  client.events = next.proxy.adopt(client, client.events.suspend()).events;
  t.equal(next.run(29_000) && client.reason, undefined);
  t.equal(next.run(3000) && client.reason, 'half_close_timeout');
});

t.test('a drain waits until its deadline for a client that has yet to read its answer', async (t) => {
  const world = inOrder().run(12_000);
  const [done, slow] = world.watches(2);
  const progress = slow.progress.bind(slow);
  slow.progress = () => ({ ...progress(), pending: 1000 });
  world.pool.drain('m1', false);
  world.run(55_000);
  t.same([done.reason, slow.reason], ['drained', undefined]);
  t.equal(world.run(5000) && slow.reason, 'drained');
});
