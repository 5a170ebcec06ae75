// What needs a host of its own: port 53, /etc/resolv.conf and an address that comes and goes. This file
// runs itself again in new namespaces, where loopback is the only network.
import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { hostname } from 'node:os';
import { promisify } from 'node:util';
import fc from 'fast-check';
import t from 'tap';
import { diagnose } from '../../src/doctor/diagnose.ts';
import { parseConfig } from '../../src/config/parse.ts';
import { Dns } from '../../src/discovery/dns.ts';
import { ISOLATED, startBalancer } from '../support/balancer.js';
import { startNameServer } from '../support/name-server.js';
import { echo, roundTrip, serve } from '../support/sockets.js';
import { until } from '../support/wait.js';
import { LAB_PATH } from './lab/programs.js';
import { run } from './lab/run.js';

const HOSTNAME = 'apilb-names.own.test';
const SET_UP = `mount -t tmpfs empty /var/lib && touch /var/lib/resolv.conf &&
  mount --bind /var/lib/resolv.conf /etc/resolv.conf && hostname ${HOSTNAME} && ip link set lo up && exec "$@"`;

const NAMES = ['m1', 'm1.x', 'm1.x.y', 'm1.', 'm1.x.'];
const LINES = [
  'search a.test b.test',
  'search\tb.test.  c.test a.test ',
  'search a.test . b.test',
  'search .',
  'search',
  'domain b.test',
  'domain c.test a.test',
  'options ndots:0',
  'options timeout:5 ndots:2',
  'options ndots:99',
  '# search c.test',
  '; options ndots:3',
  '',
];
const ANSWERS = ['missing', 'missing', 'missing', 'no address', 'fail', 'IPv4', 'IPv6'];
const DOMAINS = ['', '.a.test', '.b.test', '.c.test', '.own.test'];

async function searchesAsLibcDoes(t) {
  const server = await startNameServer({}, 53);
  t.teardown(server.close);
  async function outcomeOf(lookUp) {
    server.queries = [];
    const found = [...new Set(await lookUp())];
    return { found, asked: [...new Set(server.queries.map(({ name }) => name))] };
  }
  const byLibc = (name) =>
    promisify(execFile)('getent', ['--service=dns', 'ahosts', name], { env: { PATH: LAB_PATH } }).then(
      ({ stdout }) => stdout.match(/^\S+/gm),
      () => [],
    );
  async function byApilb(name) {
    const found = [];
    const dns = new Dns(undefined, '/etc/resolv.conf');
    await dns.refresh();
    await dns.lookup(name, (_family, addresses) => found.push(...addresses));
    dns.cancel();
    return found;
  }

  const cases = fc.tuple(
    fc.constantFrom(...NAMES),
    fc.array(fc.constantFrom(...LINES), { maxLength: 4 }),
    fc.tuple(...DOMAINS.map(() => fc.constantFrom(...ANSWERS))),
  );
  for (const [name, lines, answers] of fc.sample(cases, { seed: 6443, numRuns: 120, unbiased: true })) {
    writeFileSync('/etc/resolv.conf', ['nameserver 127.0.0.1', ...lines, ''].join('\n'));
    const fullNames = DOMAINS.map((domain) => name.replace(/\.$/, '') + domain);
    const recordsFor = (i) => ({ 'no address': [], IPv4: [`192.0.2.${i + 1}`], IPv6: [`fd00::${i + 1}`] });
    server.records = Object.fromEntries(fullNames.map((full, i) => [full, recordsFor(i)[answers[i]]]));
    server.fault = (query) => answers[fullNames.indexOf(query.name)] === 'fail' && 'fail';
    const expected = await outcomeOf(() => byLibc(name));
    t.same(await outcomeOf(() => byApilb(name)), expected, JSON.stringify([name, lines, answers]));
  }
}

async function findsALaterLoop(t) {
  const address = (verb) => run('ip', ['address', verb, '192.0.2.9/32', 'dev', 'lo']);
  const other = await serve(t, echo);
  const lb = await startBalancer(t, {
    listen: '0.0.0.0:6443',
    backends: [
      { name: 'floating', address: '192.0.2.9:6443' },
      { name: 'other', address: other.address },
    ],
    balance: 'first',
    healthCheck: { type: 'tcp', interval: '100ms' },
  });
  await lb.reaches('floating', 'down');
  await address('add');
  // The balancer now answers its own probes, so clients may be sent round until it notices.
  await until(() => ['ready', 'looping'].includes(lb.backend('floating').state));
  const client = connect(6443, '127.0.0.1');
  t.teardown(() => client.destroy());
  await t.resolves(roundTrip(client), 'a client is served all the same');
  t.match((await lb.reaches('floating', 'looping')).reason, 'backendPort');
  const { connectionsTotal } = lb.backend('floating');
  t.ok(connectionsTotal < 200, `it dialled itself ${connectionsTotal} times`);
  await address('delete');
  t.ok(await lb.reaches('floating', 'down'), 'it is dialled again once the address has left');
}

async function namesRke2(t) {
  mkdirSync('/var/lib/rancher/rke2', { recursive: true });
  const config = parseConfig({ ...ISOLATED, listen: 6444, backends: ['127.0.0.2'] });
  for (const running of [
    undefined,
    { listen: ['127.0.0.1:6444'], admin: null, services: [], memory: { limitBytes: null } },
  ]) {
    t.match(
      (await diagnose(config, running)).find(({ subject }) => subject === 'listen'),
      { level: 'warning', message: 'rke2 is installed', remedy: 'k3s and RKE2 use port 6444' },
    );
  }
}

if (hostname() === HOSTNAME) {
  await t.test('a name is searched for exactly as the C library does it', searchesAsLibcDoes);
  await t.test("a master's address that later moves onto this host is found to loop", findsALaterLoop);
  await t.test('doctor warns of port 6444 on a node that has RKE2', namesRke2);
} else {
  const self = [process.execPath, ...process.execArgv, process.argv[1]];
  await t.spawn('unshare', ['--net', '--mount', '--uts', 'sh', '-c', SET_UP, 'sh', ...self], {
    name: 'in namespaces of its own',
    env: { ...process.env, PATH: LAB_PATH },
  });
}
