import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { renameSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import t from 'tap';
import { SocketProbeConnection } from '../../src/health/probe-connection.ts';
import { backendsOf, startBalancer, startMasters } from '../support/balancer.js';
import { failing, startMaster } from '../support/master.js';
import { createCa } from '../support/pki.js';
import { echo, serve } from '../support/sockets.js';
import { until } from '../support/wait.js';

const quick = { interval: '50ms', timeout: '1m' };
const probing = (t, servers, healthCheck, more) =>
  startBalancer(t, {
    backends: backendsOf(servers),
    healthCheck: { ...quick, ...healthCheck },
    timeouts: { connect: '1m' },
    ...more,
  });

t.test(
  'https probes share one connection, and a failing answer gives its checks as the reason',
  async (t) => {
    const [a] = await startMasters(t, 'a');
    const lb = await probing(t, [a]);
    await until(() => a.requests.length > 5);
    a.readyz = failing('etcd', 'poststarthook/rbac');
    t.equal(
      (await lb.reaches('a', 'unready')).reason,
      '/readyz answered 500; failing: etcd, poststarthook/rbac',
    );
    t.equal(a.accepted, 1);
    await a.close();
    t.match((await lb.reaches('a', 'down')).reason, 'refused');
  },
);

t.test('a kept connection that closes as it is used is no failure', async (t) => {
  const [a] = await startMasters(t, 'a');
  const used = new WeakSet();
  a.readyz = ({ socket }, response) =>
    used.has(socket) ? socket.destroy() : used.add(socket) && response.end('ok');
  const lb = await probing(t, [a], { fall: 1 });
  await until(() => a.accepted > 5);
  t.same(
    lb.logs.filter(({ state }) => state).map(({ state }) => state),
    ['ready'],
  );
});

t.test('an http check on another port gates a master on its body', async (t) => {
  let body = 'standalone';
  const service = createServer((request, response) => response.end(request.url === '/status' ? body : ''));
  await once(service.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => service.close().closeAllConnections());
  const check = { type: 'http', port: service.address().port, path: '/status', expectBody: 'cluster' };
  const lb = await probing(t, [{ name: 'a', ...(await serve(t, echo)) }], check);
  t.equal((await lb.reaches('a', 'unready')).reason, '/status answered without "cluster"');
  body = 'cluster\n';
  t.ok(await lb.reaches('a', 'ready'));
});

t.test('an answer is bounded in size and in time', async (t) => {
  const masters = await startMasters(t, 'endless', 'headers', 'trickle');
  masters[0].readyz = (_request, response) => response.write(Buffer.alloc(1 << 20));
  masters[1].readyz = (_request, response) => response.setHeader('X', 'x'.repeat(20_000)).end();
  masters[2].readyz = (_request, response) => {
    const drip = setInterval(() => response.write('.'), 20);
    response.on('close', () => clearInterval(drip));
  };
  const lb = await probing(t, masters, { timeout: '1s' });
  const reasons = {
    endless: /over 64 KiB/,
    headers: /headers are over 16 KiB/,
    trickle: /no answer within 1 s/,
  };
  for (const [name, reason] of Object.entries(reasons)) {
    t.ok(
      await until(() => lb.backend(name).state === 'unready' && reason.test(lb.backend(name).reason)),
      name,
    );
  }
});

t.test('a port that does not speak TLS is named as such', async (t) => {
  const plain = await serve(t, (socket) => socket.end('HTTP/1.1 400 Bad Request\r\n\r\n'));
  const lb = await probing(t, [{ name: 'a', ...plain }]);
  t.match((await lb.reaches('a', 'unready')).reason, 'speak https');
});

t.test('with credentials', async (t) => {
  const ca = createCa();
  const server = ca.issue({ commonName: 'kube-apiserver', names: ['api.infra.local'] });
  const client = ca.issue({ commonName: 'system:node:one', names: [] });
  const dir = t.testdir({
    'ca.crt': ca.cert,
    'client.crt': client.cert,
    'client.key': client.key,
    token: 'first-secret\n',
  });
  const verify = { caFile: `${dir}/ca.crt`, serverName: 'api.infra.local' };

  async function guarded(t, name, allows, tls = server) {
    const master = await startMaster({
      name,
      tls: { ...tls, ca: ca.cert, requestCert: true, rejectUnauthorized: false },
    });
    t.teardown(() => master.close());
    master.seen = [];
    master.readyz = (request, response) => {
      master.seen.push(request.headers.authorization);
      response.writeHead(allows(request) ? 200 : 401).end();
    };
    return master;
  }

  await t.test('a certificate turns unverified into ready', async (t) => {
    const lb = await probing(t, [await guarded(t, 'a', ({ socket }) => socket.authorized)]);
    await lb.reaches('a', 'unverified');
    await lb.reload({
      healthCheck: { ...quick, ...verify, certFile: `${dir}/client.crt`, keyFile: `${dir}/client.key` },
    });
    t.ok(await lb.reaches('a', 'ready'));
  });

  await t.test('a token goes only to a verified server, follows rotation, and is never shown', async (t) => {
    const good = await guarded(t, 'good', ({ headers }) => headers.authorization === 'Bearer second-secret');
    const stranger = createCa().issue({ commonName: 'x', names: ['api.infra.local'] });
    const misnamed = ca.issue({ commonName: 'x', names: ['other.infra.local'] });
    const impostors = [
      await guarded(t, 'stranger', () => true, stranger),
      await guarded(t, 'misnamed', () => true, misnamed),
    ];
    const lb = await probing(t, [good, ...impostors], { ...verify, tokenFile: `${dir}/token` });
    await lb.reaches('good', 'unverified');
    writeFileSync(`${dir}/token.new`, 'second-secret');
    renameSync(`${dir}/token.new`, `${dir}/token`);
    await lb.reaches('good', 'ready');
    for (const { name, seen } of impostors)
      t.same([(await lb.reaches(name, 'unready')).state, seen], ['unready', []]);
    t.notMatch(JSON.stringify([lb.logs, lb.status()]), 'secret');
  });

  await t.test('an expired certificate puts a master out, and the status has each expiry', async (t) => {
    const expired = ca.issue({ names: ['api.infra.local'], days: 0 });
    const lb = await probing(
      t,
      [await guarded(t, 'a', () => true), await guarded(t, 'b', () => true, expired)],
      verify,
    );
    const expiryOf = ({ cert }) => new Date(new X509Certificate(cert).validTo).toISOString();
    t.has(await lb.reaches('a', 'ready'), { certificateExpiresAt: expiryOf(server) });
    t.has(await lb.reaches('b', 'unready'), {
      certificateExpiresAt: expiryOf(expired),
      reason: `its certificate expired at ${expiryOf(expired)}`,
    });
  });

  await t.test('a credential that gets 401 is left out, on a connection that is then kept', async (t) => {
    const master = await guarded(t, 'a', ({ socket }) => !socket.authorized);
    const lb = await probing(t, [master], {
      ...verify,
      certFile: `${dir}/client.crt`,
      keyFile: `${dir}/client.key`,
    });
    await lb.reaches('a', 'ready');
    await until(() => master.seen.length > 35);
    t.ok(master.accepted < master.seen.length / 3);
  });
});

/** A master, and a function that probes it once and gives the result with the events that came first. */
async function probeByHand(t, identity, tls) {
  const master = await startMaster({ name: 'a', tls });
  const connection = new SocketProbeConnection({ current: identity });
  t.teardown(() => (connection.hangUp(), master.close()));
  const request = { type: 'https', host: 'api.infra.local', address: master.host, port: master.port };
  const probe = (path = '/readyz') =>
    new Promise((resolve) => {
      const seen = {};
      connection.ask(
        { ...request, path },
        {
          certificate: ({ validTo }) =>
            (seen.daysLeft = Math.abs(Math.round((validTo - Date.now()) / 86_400_000))),
          connected() {},
          heard() {},
          done: (result) => resolve({ ...seen, ...result }),
        },
      );
    });
  return { master, connection, probe };
}

t.test('on one probe connection', async (t) => {
  const root = createCa('root');
  const ca = createCa('intermediate', root);
  const names = ['api.infra.local'];
  const served = ca.issue({ names, days: 9 });

  await t.test("the hello is as large as a Go client's, and a ping is OPTIONS *", async (t) => {
    const { master, probe } = await probeByHand(t, {}, served);
    t.has(await probe(), { kind: 'good', daysLeft: 9 });
    t.same(await probe('*'), { kind: 'good', status: 200 });
    t.same(master.requests, ['/readyz', '*']);
    t.ok(master.helloBytes[0] >= 1525, `${master.helloBytes} bytes`);
  });

  await t.test('an intermediate CA is trusted alone, and a fresh probe sees a bad certificate', async (t) => {
    const { master, connection, probe } = await probeByHand(t, { ca: ca.cert }, served);
    t.has(await probe(), { kind: 'good' });
    for (const [pair, daysLeft, reason] of [
      [ca.issue({ names, days: 0 }), 0, /^its certificate expired at 2/],
      [ca.issue({ names: ['other'] }), 365, /^its certificate isn't valid for api.infra.local$/],
      [root.issue({ names }), 365, /^its certificate doesn't verify against the configured CA/],
    ]) {
      master.setCertificate(pair);
      connection.hangUp();
      t.match(await probe(), { kind: 'broken', daysLeft, reason });
    }
    t.equal(master.requests.length, 1);
  });

  await t.test('a stray 401 costs no probe, and a short run of them only a few', async (t) => {
    const { master, probe } = await probeByHand(t, { ca: ca.cert, token: 'sesame' }, served);
    let strays = 0;
    master.readyz = ({ headers }, response) =>
      response.writeHead(headers.authorization && strays-- <= 0 ? 200 : 401).end();
    for (const [count, expected] of [
      [1, ['good', 'good', 'good']],
      [1, ['good', 'good', 'good']],
      [2, ['denied', 'denied', 'good']],
    ]) {
      strays = count;
      t.same([(await probe()).kind, (await probe()).kind, (await probe()).kind], expected);
    }
  });
});
