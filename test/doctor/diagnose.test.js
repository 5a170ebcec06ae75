import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { createServer } from 'node:net';
import t from 'tap';
import { parseConfig } from '../../src/config/parse.ts';
import { checkConnectionLimit, checkEngine, diagnose } from '../../src/doctor/diagnose.ts';
import { endpoints, scratch, startApi } from '../discovery/harness.js';
import { createCa } from '../support/pki.js';

const NAME = 'api.infra.local';
const ca = createCa('kubernetes');
const good = ca.issue({ names: [NAME] });
const master = (t, routes = { '/readyz': 'ok' }, served = good) => startApi(t, { ...served, routes });

async function listening(t, server, host = '127.0.0.1') {
  await once(server.listen(0, host), 'listening');
  t.teardown(() => server.close());
  return server.address().port;
}

async function closedPort(t) {
  const server = createServer();
  const port = await listening(t, server);
  await once(server.close(), 'close');
  return port;
}

/** The findings that aren't `ok`. `cluster` and `user` make a kubeconfig. */
async function troubles(t, input, { hosts = '', cluster, user } = {}) {
  const { write } = await scratch(t);
  const kubeconfig = JSON.stringify({ clusters: [{ cluster }], users: [{ user }] });
  const config = parseConfig({
    listen: '127.0.0.1:0',
    admin: { listen: 'off' },
    engine: 'stream',
    maxConnections: 100,
    resolver: { hostsFile: write('hosts', hosts), nameservers: [] },
    ...(cluster && { kubeconfig: write('kubeconfig', kubeconfig) }),
    ...input,
    healthCheck: { timeout: '20s', ...input.healthCheck },
  });
  const found = (await diagnose(config)).filter(({ level }) => level !== 'ok');
  t.ok(
    found.every(({ remedy }) => remedy),
    'each has a remedy',
  );
  return found.map(({ level, check, message, remedy }) => `${level} ${check}: ${message} -> ${remedy}`);
}

function only(t, found, ...patterns) {
  t.match(found, patterns);
  t.equal(found.length, patterns.length, 'and nothing else', { found });
}

const base64 = (text) => Buffer.from(text).toString('base64');
const cluster = { server: `https://${NAME}:6444`, 'certificate-authority-data': base64(ca.cert) };

t.test('a sound set-up has no findings, with or without a kubeconfig', async (t) => {
  const backends = [(await master(t)).address, (await master(t)).address];
  only(t, await troubles(t, { backends }));
  only(t, await troubles(t, { backends }, { cluster, user: { token: 'sesame' } }));
});

t.test("a name that doesn't resolve, and a master that can't be reached", async (t) => {
  const found = await troubles(t, { backends: ['m1', `127.0.0.1:${await closedPort(t)}`] });
  only(
    t,
    found,
    /^error name: m1.infra.local doesn't resolve.* Add m1/,
    /^error reach: .*refuses.*backendPort/,
  );
});

t.test('one dead address of two is a warning', async (t) => {
  const { port } = await master(t);
  const hosts = '127.0.0.1 m1.infra.local\n127.0.0.77 m1.infra.local';
  only(t, await troubles(t, { backends: [`m1:${port}`] }, { hosts }), /^warning reach: 127.0.0.77/);
});

t.test('a master that accepts and never answers', async (t) => {
  const port = await listening(
    t,
    createServer((socket) => socket.resume()),
  );
  const found = await troubles(t, { backends: [`127.0.0.1:${port}`], healthCheck: { timeout: '2s' } });
  only(t, found, /^error reach: .*handshake gets no answer/);
});

t.test("a master that isn't ready, and which checks fail", async (t) => {
  const body = '[+]ping ok\n[-]etcd failed: reason withheld\n[-]informer-sync failed\n';
  const { address } = await master(t, { '/readyz': (_, response) => response.writeHead(500).end(body) });
  only(
    t,
    await troubles(t, { backends: [address] }),
    /^error ready: .*500; failing: etcd, informer-sync -> Check etcd/,
  );
});

t.test('a status service on another port gates the master, and gets no token', async (t) => {
  const { address } = await master(t);
  const port = await listening(
    t,
    createHttpServer((request, response) =>
      response.end(request.headers.authorization ? 'cluster' : 'standalone'),
    ),
  );
  const healthCheck = { type: 'http', port, path: '/status', expectBody: 'cluster' };
  only(
    t,
    await troubles(t, { backends: [address], healthCheck }, { cluster, user: { token: 'sesame' } }),
    /^error ready: .*without "cluster"/,
  );
});

t.test('a tcp check asks no question', async (t) => {
  const backends = [(await master(t, { '/': 500 })).address];
  only(t, await troubles(t, { backends, healthCheck: { type: 'tcp' } }));
  only(
    t,
    await troubles(t, { backends, healthCheck: { type: 'tcp', port: await closedPort(t) } }),
    /^error ready/,
  );
});

t.test('probes answered with 401, without a credential and with one', async (t) => {
  const backends = [(await master(t, { '/': 401 })).address];
  only(t, await troubles(t, { backends }), /^warning ready: .*401.*Set kubeconfig/);
  const found = await troubles(t, { backends }, { cluster, user: { token: 'sesame' } });
  only(t, found, /^warning credentials: .*401/, /^warning ready/);
  t.notMatch(found.join(), /sesame/);
});

t.test('a certificate that lacks the name that clients dial, or has only a Common Name', async (t) => {
  const other = await master(t, undefined, ca.issue({ names: ['m1.infra.local'] }));
  only(t, await troubles(t, { backends: [other.address] }), /^warning certificate: .*-> Add api.infra.local/);
  t.match(
    (await troubles(t, { backends: [other.address] }, { cluster }))[0],
    /^error certificate: .*lacks api.infra.local.*-> Add api.infra.local/,
  );
  const loopback = { cluster: { server: 'https://127.0.0.1:6444' } };
  only(
    t,
    await troubles(t, { backends: [other.address] }, loopback),
    /^error certificate: .*-> Add 127.0.0.1/,
  );
  const bare = await master(t, undefined, ca.issue({ commonName: NAME }));
  only(
    t,
    await troubles(t, { backends: [bare.address] }),
    /^error certificate: .*only a Common Name.*-> Add api.infra.local/,
  );
});

t.test("a certificate that is expiring or expired, a master's or the probes'", async (t) => {
  const [soon, past] = [5, 0].map((days) => ca.issue({ names: [NAME], days }));
  const backends = [(await master(t, undefined, soon)).address, (await master(t, undefined, past)).address];
  const user = { 'client-certificate-data': base64(soon.cert), 'client-key-data': base64(soon.key) };
  only(
    t,
    await troubles(t, { backends }, { cluster, user }),
    /^warning certificate: the probes' certificate expires in 5 days/,
    /^warning certificate: its certificate expires in 5 days/,
    /^error certificate: its certificate expired/,
  );
});

t.test('masters with different CAs of the same name', async (t) => {
  const stranger = await master(t, undefined, createCa('kubernetes').issue({ names: [NAME] }));
  const backends = [(await master(t)).address, stranger.address];
  only(t, await troubles(t, { backends }), /^error ca: the masters have different CAs/);
  stranger.requests.length = 0;
  const found = await troubles(t, { backends }, { cluster, user: { token: 'sesame' } });
  only(t, found, /^error ca: .*isn't from the configured CA/, /^error ca: .*different CAs/);
  t.same(stranger.requests, []);
});

t.test('a loop, through a name', async (t) => {
  const port = await closedPort(t);
  const input = { listen: `127.0.0.1:${port}`, backends: [`m1:${port}`] };
  only(t, await troubles(t, input, { hosts: '127.0.0.1 m1.infra.local' }), /^error loop: .*backendPort/);
});

t.test('a port that is taken, and an address that is not on the host', async (t) => {
  const listen = [`127.0.0.1:${await listening(t, createServer())}`, '192.0.2.1:6444'];
  const found = await troubles(t, { listen, backends: [(await master(t)).address] });
  only(t, found, /^error port: .* is taken by/, /^error port: .*isn't an address of this host/);
  if (process.platform === 'linux') t.match(found[0], `(pid ${process.pid})`);
});

t.test("a port that would clash with the local apiserver, which hasn't started", async (t) => {
  const port = await closedPort(t);
  const found = await troubles(t, { listen: `127.0.0.1:${port}`, backends: [`127.0.0.2:${port}`] });
  only(t, found, /^warning port: .*would clash with the local apiserver/, /^error reach/);
});

t.test('a missing kubeconfig is a warning, and a damaged one an error', async (t) => {
  const { path, write } = await scratch(t);
  const backends = [(await master(t)).address];
  only(
    t,
    await troubles(t, { backends, kubeconfig: path('none') }),
    /^warning credentials: .*doesn't exist yet/,
  );
  only(t, await troubles(t, { backends, kubeconfig: write('bad', '[') }), /^error credentials: .*bad:1/);
});

t.test('discovered masters are examined too, starting from the cache if need be', async (t) => {
  const sick = await master(t, { '/readyz': 500 });
  const seed = await master(t, { '/readyz': 'ok', '/endpoints/': endpoints(sick.port, '127.0.0.1') });
  const masters = [{ host: '127.0.0.1', port: seed.port, sources: ['kubernetes'] }];
  const cacheFile = (await scratch(t)).write('cache', JSON.stringify({ version: 1, masters }));
  const discovery = { kubernetes: true, cacheFile };
  only(t, await troubles(t, { backends: ['gone'], discovery }), /^error name/, /^error ready/);
  only(
    t,
    await troubles(t, { backends: [sick.address], discovery }),
    /^error ready/,
    /^warning discovery: .*403/,
  );
});

t.test('no splice engine, and a low descriptor limit', async (t) => {
  t.match(checkEngine({ engine: 'auto' }, 'no binary'), { level: 'warning', message: /no binary/ });
  t.match(checkEngine({ engine: 'splice' }, 'no binary'), { level: 'error' });
  t.match(checkEngine({ engine: 'auto' }, undefined), { level: 'ok' });
  const chosen = parseConfig({ backends: ['m1'], maxConnections: 20_000 });
  const checkDescriptors = (config, descriptors, memoryBytes = Infinity) =>
    checkConnectionLimit(config, { descriptors, memoryBytes });
  t.match(checkDescriptors(chosen, 1024), {
    level: 'warning',
    remedy: /LimitNOFILE/,
  });
  t.match(checkDescriptors(chosen, Infinity), { level: 'ok' });
  const byDefault = parseConfig({ backends: ['m1'] });
  t.match(checkDescriptors(byDefault, 20_000), { level: 'ok' });
  t.match(checkDescriptors(byDefault, 1024), { level: 'warning', message: /only 415 / });
  const services = { more: { listen: '127.0.0.1:8132', backends: ['m1:8132', 'm2:8132'] } };
  t.match(checkDescriptors(parseConfig({ backends: ['m1'], services }), 1024), { message: /only 413 / });
  t.match(checkDescriptors(chosen, 20_000), { level: 'warning' });
  t.match(checkDescriptors(byDefault, 65_536, 128 * 2 ** 20), {
    level: 'ok',
    message: /128 MiB allows 6553 /,
  });
  t.match(checkDescriptors(chosen, 65_536, 128 * 2 ** 20), {
    level: 'warning',
    remedy: /--memory/,
  });
});

t.test("a service's port, names and backends are checked", async (t) => {
  const [open, closed] = [await listening(t, createServer()), await closedPort(t)];
  const backends = [{ name: 'm1', address: (await master(t)).address }];
  const services = {
    good: { listen: '192.0.2.1:9345', freeBind: true, backendPort: open },
    dead: { listen: '127.0.0.1:0', backendPort: closed },
    own: { listen: `127.0.0.1:${await listening(t, createServer())}`, backends: ['nowhere:1'] },
  };
  only(
    t,
    await troubles(t, { backends, services }),
    /^error port: .*give services.own.listen another port/,
    new RegExp(`^error ready: .*refused on port ${closed}`),
    /^error name: nowhere.infra.local doesn't resolve/,
  );
});

t.test('k3s is named when it holds the port', { skip: process.platform !== 'linux' }, async (t) => {
  const script = "const s = net.createServer().listen(0, '127.0.0.1', () => console.log(s.address().port))";
  const k3s = spawn(process.execPath, ['-e', script], { argv0: 'k3s' });
  t.teardown(() => k3s.kill());
  const listen = `127.0.0.1:${parseInt(await once(k3s.stdout, 'data'))}`;
  const found = await troubles(t, { listen, backends: [(await master(t)).address] });
  only(t, found, /^error port: .*taken by k3s .*-> k3s and RKE2 use port 6444/);
});

t.test("a resolv.conf that can't be read", async (t) => {
  const { path, write } = await scratch(t);
  const resolver = { hostsFile: write('hosts', ''), resolvConf: path('none'), nameservers: [] };
  const found = await troubles(t, { backends: [(await master(t)).address], resolver });
  only(t, found, /^warning name: \/etc\/resolv.conf is used in its place/);
});
