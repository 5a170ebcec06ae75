// Turning clientAddress: keep on and off with apilb install, on a real kubelet. The master on the node is a stand-in
// that says whom it sees. With balance: first, the kubelet uses the real one.
import { readFileSync } from 'node:fs';
import t from 'tap';
import { startWorker } from './install/worker.js';
import { CONFIG, stepsOf } from './lab/pods.js';

t.setTimeout(1_200_000);
const { cluster, node, master, eventually, status } = await startWorker(t);
const step = stepsOf(t);
const { cert, key } = cluster.pki.server;
const script = `const read = require('fs').readFileSync;
  require('https').createServer({ cert: read('${cert}'), key: read('${key}') }, (request, out) => out.end(request.socket.remoteAddress)).listen(7443, '0.0.0.0')`;
cluster.node.spawn(process.execPath, ['-e', script]);

const network = () => cluster.node.run('sh', ['-c', 'ip -4 rule; ip -4 route show table all']);
const untouched = await network();
const seen = () => master.run('curl', ['-sSfk', `https://${cluster.node.ip}:6444/version`]);
async function install(clientAddress) {
  node.write(
    CONFIG,
    `backends: [m1, '${cluster.node.ip}:7443']\nbalance: first\nclientAddress: ${clientAddress}\n`,
  );
  await node.shell('/var/lib/v1/bin/apilb install --master --no-standby');
  await eventually('one process', async () => (await status()).standbys.length === 0);
  const credentials = readFileSync(
    `/proc/${await eventually('a client', () => node.servingPid())}/status`,
    'utf8',
  );
  const [, uid, capabilities] = /^Uid:\t(\d+)[^]*^CapEff:\t(\w+)/m.exec(credentials);
  return { uid: Number(uid), capabilities: parseInt(capabilities, 16) };
}
const [CHOWN, DAC_OVERRIDE, NET_ADMIN] = [1 << 0, 1 << 1, 1 << 12];

await step('the pod is given NET_ADMIN when the config asks, and doctor says that it works', async (t) => {
  t.same(await install('keep'), { uid: 0, capabilities: CHOWN | DAC_OVERRIDE | NET_ADMIN });
  await eventually('the local master', async () => (await status()).clientAddress.problem === null);
  t.equal(await seen(), master.ip);
  t.match(await node.shell('apilb doctor || true'), /^ok +clientAddress: .*sees the addresses.*1 kept/m);
});

await step(
  'turning it off takes the privilege away, and doctor notices when only the config asks',
  async (t) => {
    t.same(await install('hide'), { uid: 65532, capabilities: 0 });
    node.replace(CONFIG, node.read(CONFIG).replace('hide', 'keep'));
    await eventually(
      'the reload',
      async () => (await status()).clientAddress?.problem?.reason === 'no_privilege',
    );
    t.match(await seen(), /gitVersion/);
    t.match(
      await node.shell('apilb doctor || true'),
      /^warning +clientAddress: .*lacks CAP_NET_ADMIN.*1 not kept/m,
    );
  },
);

await step('uninstall removes its routes and rules', async (t) => {
  await install('keep');
  await eventually('the routes', async () => (await network()) !== untouched);
  await node.shell('apilb uninstall');
  t.equal(await network(), untouched);
});
