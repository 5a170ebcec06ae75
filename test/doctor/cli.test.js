import { once } from 'node:events';
import { existsSync } from 'node:fs';
import t from 'tap';
import { scratch, startApi } from '../discovery/harness.js';
import { runCli, startCli } from '../support/cli.js';
import { until } from '../support/wait.js';
import { createCa } from '../support/pki.js';
import { freePort } from '../support/ports.js';

const served = createCa().issue({ names: ['api.infra.local'] });

const freeAddress = async () => `127.0.0.1:${await freePort()}`;

async function writeConfig(t, admin, ...others) {
  const { write } = await scratch(t);
  const { address } = await startApi(t, { ...served, routes: { '/': 'ok' } });
  const resolver = { hostsFile: write('hosts', ''), nameservers: [] };
  const config = {
    listen: await freeAddress(),
    admin: { listen: admin },
    backends: [address, ...others],
    resolver,
  };
  return write('config.json', JSON.stringify(config));
}

t.test('an error is printed with its remedy, and the exit status is 1', async (t) => {
  const { code, stdout } = await runCli(['doctor', '--config', await writeConfig(t, 'off', 'm9')]);
  t.equal(code, 1);
  t.match(stdout, /^error +m9: m9\.infra\.local doesn't resolve.*\n +-> Add m9/m);
  t.match(stdout, /^1 error, /m);
});

for (const admin of ['on', 'off']) {
  const skip = admin === 'off' && process.platform !== 'linux' && 'needs /proc';
  t.test(
    `a port held by the running apilb is no fault, with its admin port ${admin}`,
    { skip },
    async (t) => {
      const config = await writeConfig(t, admin === 'on' ? await freeAddress() : 'off');
      await startCli(t, ['run', '--config', config]);
      const { code, stdout } = await runCli(['doctor', '--json', '--config', config]);
      const { ok, findings } = JSON.parse(stdout);
      t.same([code, ok], [0, true]);
      t.match(
        findings.find(({ subject }) => subject === 'listen'),
        { level: 'ok', message: /running apilb/ },
      );
    },
  );
}

t.test(
  "with no config named, it checks the running balancer's, even if that is the last good one",
  async (t) => {
    const { write, path } = await scratch(t);
    const { port } = await startApi(t, { ...served, routes: { '/': 'ok' } });
    const admin = `--admin-listen=${await freeAddress()}`;
    const text = `listen: ${await freeAddress()}\nbackends: [m1:${port}]\nresolver: {nameservers: []}\n`;
    const run = [
      'run',
      admin,
      `--config=${write('config.yaml', text)}`,
      `--hosts-file=${write('hosts', '127.0.0.1 m1.infra.local')}`,
      `--state-dir=${path('state')}`,
    ];
    t.match(await runCli(['doctor', admin]), {
      code: 2,
      stderr: /nothing to check: start apilb, or give --config/,
    });

    const first = await startCli(t, run);
    t.match(await runCli(['doctor', admin]), { code: 0, stdout: /m1.infra.local is 127.0.0.1/ });
    await until(() => existsSync(path('state/last-good.json')));
    first.child.kill();
    await once(first.child, 'exit');

    write('config.yaml', 'bakends: [m1]');
    await startCli(t, run);
    const { code, stdout } = await runCli(['doctor', admin]);
    t.equal(code, 2);
    t.match(stdout, /^error +config: the balancer runs on its last good config.*bakends/m);
    t.match(stdout, /readyz answers 200/);
  },
);
