// `apilb install --systemd`, and the units placed by hand, under a real systemd. Each step builds on the last.
import { once } from 'node:events';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import t from 'tap';
import { fromManual } from '../support/manual.js';
import { until } from '../support/wait.js';
import { unpackArchive, variantOf } from './install/archive.js';
import { startCluster } from './lab/cluster.js';
import { CONFIG, stepsOf } from './lab/pods.js';
import { RELEASE, releasedArchive } from './lab/release.js';
import { SystemdHost } from './lab/systemd-host.js';

const configFor = (port) =>
  `backends: ['127.0.0.1:${port}', '127.0.0.2:${port}']\nhealthCheck: { type: tcp }\n`;
const ECHO = "require('net').createServer((c) => c.on('error', () => {}).pipe(c)).listen(6443, '0.0.0.0')";

t.setTimeout(1_200_000);
const cluster = await startCluster({ masters: 0, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
const node = new SystemdHost(cluster);
const step = stepsOf(t);
cluster.node.spawn(process.execPath, ['-e', ECHO]);

const [v1, v2, bad] = ['v1', 'v2', 'bad'].map((name) => node.path(`/var/lib/${name}`));
await unpackArchive(v1);
await releasedArchive(v1, node.path('/var/lib/v0'));
await variantOf(v1, v2, '');
await variantOf(v1, bad, 'if (process.env.NOTIFY_SOCKET) process.exit(1)');
node.write('/etc/lb.yaml', configFor(6443));
node.write('/etc/hosts', '127.0.0.1 localhost\n');
await node.start();

const status = async () => JSON.parse(await node.shell('apilb status --json'));
const mainPid = async () => Number(await node.shell('systemctl show --property=MainPID --value apilb'));
const files = () =>
  node.shell(
    "shopt -s nullglob; find /etc /opt /usr/local /var/lib/{,private/}apilb* /run/apilb*/ -not -path '*/apilb/*' -not -name '*.wants' -not -name .pwd.lock | sort",
  );
const clean = await files();

/** Runs a script while clients use the balancer, and gives their failures. */
async function underLoad(script) {
  const program = fileURLToPath(new URL('lab/systemd-client.js', import.meta.url));
  const client = cluster.node.spawn(process.execPath, [program], { stdio: ['pipe', 'pipe', 'inherit'] });
  await once(client.stdout, 'readable');
  const report = json(client.stdout);
  await node.shell(script).finally(() => client.stdin.end());
  const { kept, fresh } = await report;
  return [...kept, ...fresh];
}

await step('it installs, and a second run changes nothing', async (t) => {
  t.comment(await node.shell('/var/lib/v1/bin/apilb install --systemd --master --config /etc/lb.yaml'));
  t.match(await status(), { engine: 'splice', ready: true, pid: await mainPid(), standbys: { length: 0 } });
  t.equal(await node.shell('systemctl is-enabled apilb; apilb install'), 'enabled\nNothing to change.\n');
});

await step('an upgrade cuts no connection and refuses none', async (t) => {
  const before = await mainPid();
  t.strictSame(await underLoad('/var/lib/v2/bin/apilb install'), []);
  t.not(await mainPid(), before);
  t.match(await status(), { pid: await mainPid(), listen: ['0.0.0.0:6444'] });
});

await step("nor does a version whose service doesn't start", async (t) => {
  const before = await files();
  t.strictSame(await underLoad("(/var/lib/bad/bin/apilb install || true) 2>&1 | grep 'as it was'"), []);
  t.equal(await files(), before);
  t.equal((await status()).pid, await mainPid());
});

// This host's user namespace doesn't own its network, so here the capability can't add routes.
await step('clientAddress: keep gives it NET_ADMIN alone, and it is still not root', async (t) => {
  node.write('/etc/lb.yaml', `${configFor(6443)}clientAddress: keep\n`);
  t.strictSame(await underLoad('apilb install --config /etc/lb.yaml'), []);
  const credentials = await node.shell(`cat /proc/${await mainPid()}/status`);
  for (const line of [/^Uid:\t[1-9]/m, /^CapEff:\t0+1000$/m, /^CapBnd:\t0+1000$/m])
    t.match(credentials, line);
});

await step('uninstall leaves nothing', async (t) => {
  await node.shell('apilb uninstall');
  t.equal(await files(), clean);
});

await step(
  `the service of ${RELEASE} survives a failed upgrade and a good one, with nothing cut`,
  async (t) => {
    node.write(CONFIG, configFor(6443));
    await node.shell(`ln -s /var/lib/v0/bin/apilb /usr/local/bin/
    cp /var/lib/v0/deploy/apilb.service /etc/systemd/system/; systemctl enable --now apilb; apilb wait`);
    const upgrades = `(/var/lib/bad/bin/apilb install || true) 2>&1 | grep 'as it was'
    /var/lib/v1/bin/apilb install`;
    t.strictSame(await underLoad(upgrades), []);
    t.match(await status(), { pid: await mainPid(), controlSocket: '/var/lib/apilb/control.sock' });
    await node.shell('apilb uninstall; rm /usr/local/bin/apilb');
  },
);

await step('placed by hand, it runs with no root, no capability and no warning', async (t) => {
  node.write(CONFIG, configFor(6443));
  const unpack = fromManual('install.md', 'tar -xzf').replace(
    /^tar .*/,
    'cp -r /var/lib/v1 /opt/apilb-0.1.0',
  );
  await node.shell(`: >/var/log/apilb.log\n${unpack}${fromManual('install.md', 'apilb.service')}`);
  t.match(await status(), { engine: 'splice', phase: 'serving', pid: await mainPid() });
  const credentials = await node.shell(`cat /proc/${await mainPid()}/status`);
  for (const line of [/^Uid:\t[1-9]/m, /^CapBnd:\t0+$/m, /^Seccomp:\t2$/m]) t.match(credentials, line);
  t.notMatch(node.read('/var/log/apilb.log'), /"level":"(warn|error)"/);
});

await step(
  'a refused edit fails the reload, and a restart keeps the last good config and drains',
  async (t) => {
    node.write(CONFIG, 'backends: [');
    await t.rejects(node.shell('systemctl reload apilb'), { stderr: /Job for apilb.service failed/ });
    await node.shell('apilb drain 127.0.0.2:6443; systemctl restart apilb; apilb wait');
    t.match(await status(), { lastReload: { ok: false }, backends: [{ drained: false }, { drained: true }] });
    node.write(CONFIG, configFor(6443));
  },
);

await step(
  'with the socket unit, a crash refuses nobody, and install adopts the service with nothing cut',
  async (t) => {
    await node.shell(fromManual('install.md', 'cp /opt/apilb/deploy/apilb.socket'));
    await node.shell('systemctl kill --signal=KILL apilb');
    const echoed = await node.shell('exec 3<>/dev/tcp/127.0.0.1/6444; echo hello >&3; head -n1 <&3');
    t.equal(echoed, 'hello\n');
    t.strictSame(await underLoad('/var/lib/v2/bin/apilb install'), []);
    t.match(node.read('/etc/systemd/system/apilb.service'), 'Written by apilb install');
    await t.rejects(node.shell('apilb uninstall'), { code: 2, stderr: /apilb.socket would keep the port/ });
  },
);

await step("the manual's changes to the unit work, and keep the state", async (t) => {
  node.unit('apilb.service.d/root.conf', fromManual('install.md', 'DynamicUser=no'));
  node.unit('apilb.service.d/port.conf', fromManual('install.md', 'AmbientCapabilities'));
  t.strictSame(await underLoad('apilb install'), []);
  t.match(await status(), { backends: [{ drained: false }, { drained: true }] });
  t.match(await node.shell(`cat /proc/${await mainPid()}/status`), /^Uid:\t0\t.*^CapAmb:\t0+400$/ms);
});

await step("HAProxy's unit starts, reloads and stops it", async (t) => {
  const haproxy = '/usr/local/bin/haproxy -Ws -f /etc/haproxy.cfg';
  node.unit(
    'haproxy.service',
    `[Service]\nType=notify\nKillMode=mixed\nExecStart=${haproxy} -p /run/haproxy.pid -S /run/master.sock\n` +
      `ExecReload=${haproxy} -c -q\nExecReload=/bin/kill -USR2 $MAINPID\n`,
  );
  const file = 'listen api\n  mode tcp\n  bind 127.0.0.1:6444\n  server m1 127.0.0.1:6443 check\n';
  node.write('/etc/haproxy.cfg', file);
  await node.shell(`systemctl stop apilb.socket apilb; ln -s /opt/apilb/bin/apilb /usr/local/bin/haproxy
    systemctl daemon-reload; systemctl start haproxy; apilb wait`);
  node.write('/etc/haproxy.cfg', `${file}  server m2 127.0.0.2:6443 check\n`);
  await node.shell('systemctl reload haproxy');
  await until(async () => (await status()).backends.length === 2);
  t.match(await node.shell('systemctl stop haproxy; systemctl show --property=Result haproxy'), 'success');
});
