import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import t from 'tap';
import { FIRST_FLIGHT_BYTES } from '../../src/transport/transport.ts';
import { FRESH, RECEIVED, SENT, SPLICED, UNANSWERED } from '../../src/model/meter.ts';
import { collect, descriptors, dial, fate, freePort, pattern, roundTrip, serve } from '../support/sockets.js';
import { sleep, until } from '../support/wait.js';
import { ENGINES, flood, rig, settled } from './rig.js';

const MIB = 1024 * 1024;
const linuxOnly = { skip: process.platform !== 'linux' && 'reads /proc' };

// Node can't send out-of-band data. Building the addon needs Python anyway.
const SEND_URGENT = `
import socket, sys
peer = socket.create_connection(('127.0.0.1', int(sys.argv[1])))
peer.sendall(b'.' * ${16 * MIB})
peer.send(b'!', socket.MSG_OOB)
peer.sendall(b'tail')
`;

/** The kernel's rows for the IPv4 connections that have `port` as their own. */
function kernelRows(port) {
  const suffix = `:${port.toString(16).toUpperCase().padStart(4, '0')}`;
  const rows = readFileSync('/proc/net/tcp', 'latin1')
    .split('\n')
    .map((row) => row.trim().split(/\s+/));
  return rows.filter(([, local, , state]) => local?.endsWith(suffix) && state === '01');
}

for (const [name, open] of Object.entries(ENGINES)) {
  await t.test(name, async (t) => {
    const socketsBefore = linuxOnly.skip ? 0 : descriptors('socket') + descriptors('pipe');

    await t.test('relays both ways, counts, and reports each step', async (t) => {
      const { pair, meter } = await rig(t, open);
      const { client, server, link, events } = await pair();
      const [up, down] = [pattern(3 * MIB, 1), pattern(5 * MIB, 2)];
      t.same(link.clientAddress(), { host: '127.0.0.1', port: client.localPort });
      t.same(link.sourceAddress(), { host: '127.0.0.1', port: server.remotePort });
      t.ok(link.fromLoopback);

      const answer = collect(client);
      client.end(up);
      t.ok((await collect(server)).bytes.equals(up));
      await until(() => events.includes('finished client'));
      t.equal(link.traffic().sent, up.length);
      server.end(down);
      t.ok((await answer).bytes.equals(down));
      t.equal((await answer).how, 'end');
      await until(() => events.length === 4);
      t.same(events, ['connected', 'finished client', 'answered', 'finished backend']);
      t.same([meter[SENT], meter[RECEIVED]], [up.length, down.length]);
      if (name === 'splice') t.ok(meter[SPLICED] > 4 * MIB, 'most of it was spliced');
      else if (!name.includes('small')) t.equal(meter[SPLICED], 0);
    });

    await t.test(
      'a client that half-closes and reads slowly gets every byte, then a clean end',
      async (t) => {
        const { client, server } = await (await rig(t, open)).pair();
        const body = pattern(4 * MIB);
        client.end('get');
        await collect(server);
        server.end(body);
        const result = collect(client);
        let reads = 0;
        client.on('data', () => ++reads % 8 === 0 && client.pause() && setTimeout(() => client.resume(), 5));
        t.equal((await result).how, 'end');
        t.ok((await result).bytes.equals(body));
      },
    );

    await t.test('a backend that finishes first, having said nothing, can still be written to', async (t) => {
      const { client, server, events } = await (await rig(t, open)).pair();
      server.end();
      t.equal((await collect(client)).how, 'end');
      client.end(pattern(MIB));
      t.ok((await collect(server)).bytes.equals(pattern(MIB)));
      t.same(events.slice(0, 3), ['connected', 'lost EOF', 'finished backend']);
    });

    for (const [from, to, counter] of [
      ['server', 'client', RECEIVED],
      ['client', 'server', SENT],
    ]) {
      await t.test(`stops reading from the ${from} while the ${to} isn't reading`, async (t) => {
        const { pair, meter } = await rig(t, open);
        const ends = await pair();
        flood(ends[from]);
        await until(() => meter[counter] > 0);
        const taken = await settled(() => meter[counter]);
        t.ok(taken < 48 * MIB);
        ends[to].resume();
        await until(() => meter[counter] > taken + MIB);
      });
    }

    await t.test('more stalled downloads than there are pipes all arrive whole', async (t) => {
      const { pair, meter } = await rig(t, open);
      const body = pattern(MIB);
      const clients = [];
      while (clients.length < 36) {
        const { client, server } = await pair();
        server.end(body);
        clients.push(client);
      }
      await settled(() => meter[RECEIVED]);
      const results = await Promise.all(clients.map(collect));
      t.equal(results.filter(({ how, bytes }) => how === 'end' && bytes.equals(body)).length, 36);
    });

    const spliceOnly = { skip: name === 'stream' && 'libuv does the reading' };
    await t.test('an urgent mark behind a stall hides none of the bytes after it', spliceOnly, async (t) => {
      const { port, nextServer, meter } = await rig(t, open);
      const sender = promisify(execFile)('python3', ['-c', SEND_URGENT, String(port)]);
      const server = await nextServer();
      await until(() => meter[SENT] > 0);
      await settled(() => meter[SENT]);
      const { bytes, how } = await collect(server);
      await sender;
      t.same([how, bytes.length, String(bytes.subarray(-5))], ['end', 16 * MIB + 4, '.tail']);
    });

    await t.test(
      'the tail of small segments reaches a reader that paused, with no further traffic',
      async (t) => {
        const { client, server } = await (await rig(t, open)).pair();
        const body = pattern(1400 * 1500);
        for (let at = 0; at < body.length; at += 1400) {
          server.write(body.subarray(at, at + 1400));
          if (at % 14_000 === 0) await new Promise(setImmediate);
        }
        await sleep(100);
        const chunks = [];
        client.on('data', (chunk) => chunks.push(chunk));
        await until(() => chunks.reduce((sum, { length }) => sum + length, 0) === body.length);
        t.ok(Buffer.concat(chunks).equals(body));
      },
    );

    for (const [from, to, side] of [
      ['server', 'client', 'backend'],
      ['client', 'server', 'client'],
    ]) {
      const resets = {
        'mid-stream': async () => {},
        'right behind its last bytes': async (ends) => void ends[from].write('last words'),
        'while the other has half-closed': async (ends) => {
          ends[to].end();
          await once(ends[from].resume(), 'end');
        },
        'in a download': async (ends) => {
          ends[from].write(pattern(8 * MIB));
          await once(ends[to], 'data');
        },
      };
      for (const [when, prepare] of Object.entries(resets)) {
        await t.test(
          `a reset by the ${from} ${when} reaches the ${to} as a reset, and nobody else`,
          async (t) => {
            const { pair } = await rig(t, open);
            const bystander = await pair();
            const ends = await pair();
            ends.server.write('hello');
            await once(ends.client, 'data');
            const result = collect(ends[to]);
            await prepare(ends);
            ends[from].resetAndDestroy();
            t.equal((await result).how, 'reset');
            t.ok(ends.events.includes(`broke ${side}`));
            bystander.server.pipe(bystander.server);
            t.equal(await roundTrip(bystander.client), 'ping');
          },
        );
      }
    }

    await t.test('bytes left behind by a reset download never reach the next connection', async (t) => {
      const { pair, meter } = await rig(t, open);
      const first = await pair();
      first.server.write(Buffer.alloc(8 * MIB, 0xee));
      await until(() => meter[RECEIVED] > 0);
      await settled(() => meter[RECEIVED]);
      first.link.reset();
      const { client, server } = await pair();
      server.end(pattern(2 * MIB));
      t.ok((await collect(client)).bytes.equals(pattern(2 * MIB)));
    });

    await t.test('a client that resets before any dial is reported', async (t) => {
      const { port, links } = await rig(t, open, { accepted() {} });
      const client = await dial(t, port);
      await until(() => links.length === 1);
      client.resetAndDestroy();
      await until(() => links[0].events.length > 0);
      t.same(links[0].events, ['broke client']);
    });

    await t.test('a link can be reset as it is accepted, or as it dials', async (t) => {
      const shed = await rig(t, open, { accepted: (link) => link.reset() });
      t.equal(await fate(shed.port), 'reset');
      const hasty = await rig(t, open, {
        accepted: (link, origin, meter) => (link.dial(origin, meter), link.reset()),
      });
      t.equal(await fate(hasty.port), 'reset');
      t.same([shed.links[0].events, hasty.links[0].events], [[], []]);
    });

    await t.test('after a refused dial, another gets everything, the end included', async (t) => {
      const closed = { host: '127.0.0.1', port: await freePort() };
      const { port, links, origin, meter, nextServer } = await rig(t, open, {
        accepted: (link, _origin, meter) => link.dial(closed, meter),
        lost() {},
      });
      (await dial(t, port)).end(pattern(100_000));
      await until(() => links[0]?.events.length > 0);
      t.same(links[0].events, ['lost ECONNREFUSED']);
      t.equal(links[0].link.firstFlight().length, 0, 'nothing was sent');
      links[0].link.dial(origin, meter);
      t.ok((await collect(await nextServer())).bytes.equals(pattern(100_000)));
    });

    const departures = {
      closes: [(server) => server.end(), 'lost EOF'],
      resets: [(server) => server.resetAndDestroy(), 'lost ECONNRESET'],
      'stays quiet': [() => {}, 'connected'],
    };
    for (const [how, [leave, event]] of Object.entries(departures)) {
      await t.test(`the first flight is sent again when the backend ${how}`, async (t) => {
        const { pair, origin, meter, nextServer } = await rig(t, open, { lost() {} });
        const { client, server, link, events } = await pair();
        const answer = collect(client);
        for (const part of ['first ', 'flight']) {
          client.write(part);
          await once(server, 'data');
        }
        leave(server);
        await until(() => events.at(-1) === event);
        t.equal(String(link.firstFlight()), 'first flight');
        link.dial(origin, meter);
        client.end(', and more');
        const second = await nextServer();
        t.equal(String((await collect(second)).bytes), 'first flight, and more');
        second.end('answer');
        t.same([String((await answer).bytes), (await answer).how], ['answer', 'end']);
      });
    }

    await t.test('the first flight is given up at an answer, a commit or its bound', async (t) => {
      const { pair } = await rig(t, open);
      const [answered, committed, long] = [await pair(), await pair(), await pair()];
      answered.server.write('x');
      await once(answered.client, 'data');
      committed.link.commit();
      long.client.write(Buffer.alloc(FIRST_FLIGHT_BYTES));
      await until(() => long.link.firstFlight().length === FIRST_FLIGHT_BYTES);
      long.client.write('x');
      await until(() => long.link.traffic().sent > FIRST_FLIGHT_BYTES);
      for (const { link } of [answered, committed, long]) t.equal(link.firstFlight(), undefined);
    });

    await t.test('close lets a side that has its whole stream keep it, and resets the other', async (t) => {
      const { client, server, link, events } = await (await rig(t, open)).pair();
      const serverSees = collect(server);
      server.end(pattern(50_000));
      await until(() => events.includes('finished backend'));
      link.close();
      t.ok((await collect(client)).bytes.equals(pattern(50_000)));
      t.equal((await serverSees).how, 'reset');
    });

    await t.test('closing a listener frees its port and leaves its links open', async (t) => {
      const { engine, origin, meter, nextServer } = await rig(t, open);
      const accepted = (link) => {
        t.teardown(() => link.reset());
        link.dial(origin, meter);
      };
      const address = { host: '127.0.0.1', port: await freePort() };
      const listener = await engine.listen(address, false, { accepted });
      await t.rejects(engine.listen(address, false, {}), { code: 'EADDRINUSE' });
      const client = await dial(t, address.port);
      const server = await nextServer();
      listener.close();
      await serve(t, () => {}, address);
      server.pipe(server);
      t.equal(await roundTrip(client), 'ping');
    });

    await t.test('nothing is heard of a dial once it is abandoned', async (t) => {
      const dead = { host: '127.0.0.1', port: await freePort() };
      const { port, links, origin, meter } = await rig(t, open, {
        accepted() {},
        // The first to fail moves them all, while the others' failures are already on their way.
        lost: () => links.forEach(({ link }) => link.dial(origin, meter)),
      });
      await Promise.all([1, 2, 3, 4].map(() => dial(t, port)));
      await until(() => links.length === 4);
      for (const { link } of links) link.dial(dead, meter);
      await until(() => links.every(({ events }) => events.includes('connected')));
      t.equal(links.flatMap(({ events }) => events).length, 5);
    });

    await t.test('a link that is dialled after an answer breaks', async (t) => {
      const { pair, origin, meter } = await rig(t, open);
      const { client, server, link, events } = await pair();
      server.write('x');
      await once(client, 'data');
      link.dial(origin, meter);
      t.equal((await collect(client)).how, 'reset');
      t.same(events, ['connected', 'answered', 'broke backend']);
    });

    const kernel = { skip: linuxOnly.skip || (name.includes(' ') && 'as with pipes') };
    await t.test('progress tells who spoke last, and what waits for a stalled reader', kernel, async (t) => {
      const { pair, meter, engine } = await rig(t, open);
      const { client, server, link } = await pair();
      t.has(link.progress(), { delivered: 0, pending: 0, stalled: false, lastSpeaker: undefined });
      client.write('get');
      await until(() => link.progress().delivered === 3 && link.progress().lastSpeaker === 'client');
      if (engine.grants) t.same(engine.grants.measure(), []);
      t.equal(meter[UNANSWERED], 3);

      const body = pattern(16 * MIB);
      server.write(body);
      await until(() => link.progress().stalled);
      t.equal(meter[UNANSWERED], 0);
      const { quietMs } = link.progress();
      t.ok(quietMs.backend > 500 && quietMs.client >= quietMs.backend - 50);
      t.ok(link.progress().pending > 0 && link.progress().delivered < meter[RECEIVED]);
      if (engine.grants) {
        const [flow, ...others] = engine.grants.measure();
        t.same([flow.reader, flow.unanswered, others], ['client', false, []]);
        t.ok(flow.bytes >= 64 * 1024 && flow.waitedMs >= 1000);
      }

      const [fresh, received] = [meter[FRESH], meter[RECEIVED]];
      client.on('data', () => meter[RECEIVED] > received && client.pause());
      await until(() => meter[RECEIVED] > received);
      t.ok(meter[FRESH] - fresh < meter[RECEIVED] - received, 'bytes that had waited are no sign of life');
      client.removeAllListeners('data').resume();
      await until(() => link.progress().delivered === body.length + 3);
      t.match(link.progress(), { pending: 0, stalled: false, lastSpeaker: 'backend' });
      const before = meter[FRESH];
      await until(() => server.write('x') && meter[FRESH] > before);
    });

    await t.test(
      'a refusing listener turns clients away, keeps its links, and accepts again',
      kernel,
      async (t) => {
        const { pair, listener, port } = await rig(t, open);
        const { client, server } = await pair();
        await listener.setMode('refusing');
        await t.rejects(dial(t, port), { code: 'ECONNREFUSED' });
        server.pipe(server);
        t.equal(await roundTrip(client), 'ping');
        await listener.setMode('accepting');
        t.ok(await pair());
      },
    );

    await t.test('a listening socket from elsewhere is adopted', kernel, async (t) => {
      const [giver, taker] = [await rig(t, ENGINES.splice), await rig(t, open)];
      const fd = giver.engine.handover.dup(giver.listener.fd);
      giver.listener.close();
      const client = await dial(t, giver.port);
      const listener = await taker.engine.adoptListener(fd, taker.acceptor);
      t.same(listener.address, { host: '127.0.0.1', port: giver.port });
      const server = await taker.nextServer();
      listener.close();
      server.pipe(server);
      t.equal(await roundTrip(client), 'ping');
    });

    await t.test('both legs have a keepalive timer of about 30 s', linuxOnly, async (t) => {
      const { pair, port } = await rig(t, open);
      const { server } = await pair();
      for (const own of [port, server.remotePort]) {
        const row = await until(() => kernelRows(own).find((each) => each[5].startsWith('02:')));
        t.ok(parseInt(row[5].slice(3), 16) <= 3000);
      }
    });

    await t.test('no descriptor is left', linuxOnly, async (t) => {
      t.ok(await until(() => descriptors('socket') + descriptors('pipe') <= socketsBefore));
    });
  });
}
