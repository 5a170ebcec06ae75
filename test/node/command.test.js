import { statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { parse } from 'yaml';
import { loadConfig } from '../../src/importers/load.ts';
import { runCli } from '../support/cli.js';

const camelCase = (flag) => flag.replace(/-(\w)/g, (_, letter) => letter.toUpperCase());

t.test("every flag that the pod passes is accepted, and wins over the config's own value", async (t) => {
  const own = {
    backends: ['m1'],
    admin: { listen: 'off' },
    stateDir: '/elsewhere',
    services: { join: { listen: 'localhost:9346', backendPort: 9345 } },
    resolver: { hostsFile: '/elsewhere', resolvConf: '/elsewhere' },
    discovery: { kubernetes: true },
  };
  const folder = t.testdir({ 'config.yaml': JSON.stringify(own) });
  const more = '--kubelet-cert --listen localhost:6444 --listen join=0.0.0.0:9346 --intercept 10.96.0.1';
  const printed = await runCli(['manifest', '--image', 'apilb', '--config-dir', folder, ...more.split(' ')]);
  const { args } = parse(printed.stdout).spec.containers[0];
  t.match(await runCli([...args, '--check']), { code: 0 });

  const pairs = args.filter((arg) => arg.includes('=')).map((arg) => arg.slice(2).split('='));
  const flags = Object.fromEntries(pairs.map(([flag, value]) => [camelCase(flag), value]));
  delete flags.listen;
  t.equal(flags.config, join(folder, 'config.yaml'));
  t.hasStrict((await loadConfig(flags)).config, {
    admin: { listen: { host: '127.0.0.1', port: 6445 }, socket: '/var/lib/apilb/control.sock' },
    stateDir: '/var/lib/apilb',
    resolver: { hostsFile: '/host/etc/hosts', resolvConf: '/host/etc/resolv.conf' },
    discovery: { cacheFile: '/var/lib/apilb/masters.json' },
    kubeconfig: flags.kubeconfig,
  });
});

const skip = process.getuid() !== 0 && 'chown needs root';

t.test(
  "chown-state gives away only what is apilb's, and never keeps the pod from starting",
  { skip },
  async (t) => {
    const root = t.testdir({
      own: { 'masters.json': '{}', 'last-good.json': '{}', 'takeover-1a.sock': '', 'drains.json.x.tmp': '' },
      shared: { 'masters.json': '{}', key: '' },
      target: '',
    });
    symlinkSync(join(root, 'target'), join(root, 'own/drains.json'));
    const owners = (...paths) => paths.map((path) => statSync(join(root, path)).uid);
    const chown = (folder) => runCli(['chown-state', join(root, folder), '65532']);

    t.match(await chown('own'), { code: 0, stderr: /^$/ });
    t.same(owners('own', 'own/last-good.json', 'own/takeover-1a.sock', 'target'), [65532, 65532, 65532, 0]);
    t.match(await runCli(['chown-state', join(root, 'own'), '0']), { code: 0 });
    t.same(owners('own', 'own/last-good.json'), [65532, 65532], "root's pod takes nothing away");
    t.match(await chown('shared'), { code: 0, stderr: /holds "key", which is not apilb's/ });
    t.same(owners('shared', 'shared/masters.json', 'shared/key'), [0, 65532, 0]);
    t.match(await chown('missing'), { code: 0, stderr: /may not be writable.*ENOENT/ });
  },
);

t.test('bad flags exit with 2 and print no pod', async (t) => {
  for (const [args, stderr] of [
    [[], /--image/],
    [['--image', 'apilb', '--config-dir', 'relative'], /--config-dir: expected an absolute path/],
  ]) {
    t.match(await runCli(['manifest', ...args]), { code: 2, stdout: /^$/, stderr });
  }
});
