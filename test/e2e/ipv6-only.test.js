import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { BIN } from '../support/cli.js';
import { until } from '../support/wait.js';
import { startCluster } from './lab/cluster.js';

const cluster = await startCluster({ masters: 0, keyType: 'ecdsa' });
t.teardown(() => cluster.close());
const { node } = cluster;
const apilb = (...args) => node.run(process.execPath, [BIN, ...args]);

t.test('on a host with no 127.0.0.1, the defaults are on ::1, and the commands find them', async (t) => {
  await node.run('ip', ['address', 'delete', '127.0.0.1/8', 'dev', 'lo']);
  node.spawn(process.execPath, [
    '-e',
    "require('http').createServer((_, out) => out.end('m')).listen(6443, '::1')",
  ]);
  const stateDir = join(cluster.dir, 'state');
  mkdirSync(stateDir);
  const config = join(
    t.testdir({ 'a.yaml': `backends: ['[::1]']\nhealthCheck: { type: http }\nstateDir: ${stateDir}` }),
    'a.yaml',
  );
  node.spawn(process.execPath, [BIN, 'run', '--config', config]);

  await until(
    () =>
      apilb('wait').then(
        () => true,
        () => false,
      ),
    'apilb wait to find it',
  );
  t.match(JSON.parse(await apilb('status', '--json')), { listen: ['[::1]:6444'], admin: '[::1]:6445' });
  t.equal(await node.run('curl', ['-sS', 'http://[::1]:6444']), 'm');
  t.match(await apilb('check', '--config', config), '[::1]:6444');
  const { stdout } = await apilb('doctor', '--json').then(
    (stdout) => ({ stdout }),
    (error) => error,
  );
  const ports = JSON.parse(stdout).findings.filter(({ message }) => /644[45]/.test(message));
  t.same([...new Set(ports.map(({ level }) => level))], ['ok'], 'doctor finds the running balancer', {
    ports,
  });
});
