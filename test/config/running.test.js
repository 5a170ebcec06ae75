import { once } from 'node:events';
import t from 'tap';
import { runCli, startCli } from '../support/cli.js';
import { startMaster } from '../support/master.js';
import { freePort } from '../support/sockets.js';
import { until } from '../support/wait.js';
import { configOf, fixtures, save } from './files.js';

const FORMATS = {
  HAProxy: (port, monitor, master) => `
    frontend up
      mode http
      bind 127.0.0.1:${monitor}
      monitor-uri /healthz
    listen api
      bind 127.0.0.1:${port}
      option httpchk GET /readyz
      server ${master.name} ${master.address} check check-ssl verify none`,
  nginx: (port, monitor, master) => `
    stream { server { listen 127.0.0.1:${port}; proxy_pass ${master.address}; } }
    http { server { listen 127.0.0.1:${monitor}; location /healthz { return 200; } } }`,
};

const START_LINES = { HAProxy: ['haproxy', '-W', '-db', '-f'], nginx: ['-g', 'daemon off;', '-c'] };

for (const [format, write] of Object.entries(FORMATS)) {
  t.test(`apilb runs from an ${format} file, answers on its monitor port and reloads it`, async (t) => {
    const masters = [await startMaster({ name: 'old' }), await startMaster({ name: 'new' })];
    t.teardown(() => Promise.all(masters.map((master) => master.close())));
    const [port, monitor] = [await freePort(), await freePort()];
    const path = save(write(port, monitor, masters[0]));
    const apilb = await startCli(t, [...START_LINES[format], path, '--admin-listen', '0']);
    const isReady = async ({ address }) =>
      (await apilb.status()).backends.some(
        (backend) => backend.address === address && backend.state === 'ready',
      );

    t.equal(apilb.port, port);
    await until(() => isReady(masters[0]));
    if (format === 'nginx') apilb.child.kill('SIGUSR1');
    save(write(port, monitor, masters[1]));
    apilb.child.kill('SIGUSR2');
    await until(() => isReady(masters[1]));
    t.equal((await fetch(`http://127.0.0.1:${monitor}/healthz`)).status, 200);
    apilb.child.kill('SIGQUIT');
    t.strictSame(await once(apilb.child, 'exit'), [0, null], 'SIGQUIT is a graceful stop');
  });
}

t.test('check shows what a good file comes to', async (t) => {
  const path = save('backends: [m1]\nservices: {join: {listen: 9345, backendPort: 9345}}');
  t.match(await runCli(['check', '--config', path]), {
    code: 0,
    stdout: /is valid\n.*127\.0\.0\.1:6444\n.*m1 \(m1\.infra\.local:6443\)\n.*join\n.*:9345\n.*local:9345/,
    stderr: /^$/,
  });
});

t.test('check exits 2 with the mistake on standard error', async (t) => {
  const path = save('backends: [m1]\nbalanse: first');
  t.match(await runCli(['check', '--config', path]), {
    code: 2,
    stdout: /^$/,
    stderr: `${path}:2: balanse: unknown key; did you mean "balance"?`,
  });
});

t.test('-c checks every -f, with notes on the file and the flags unless -q is given', async (t) => {
  const line = [
    '-Ws',
    '-f',
    save(fixtures['k3s.haproxy.cfg']),
    '-f',
    save('program p', 'more'),
    '-S',
    '/m.sock',
    '-c',
  ];
  t.match(await runCli(line), {
    code: 0,
    stderr: /more:1: program p.*:9: inter: kept.*-S: ignored.*1 setting/s,
  });
  t.match(await runCli([...line, '-q']), { code: 0, stdout: /^$/, stderr: /^$/ });
});

t.test('import prints YAML that loads as the same config, and its notes apart', async (t) => {
  const text = `${fixtures['node.haproxy.cfg']}listen join\nmode tcp\nbind :9345\nserver a b:9345`;
  const { code, stdout, stderr } = await runCli(['import', save(text)]);
  t.equal(code, 0);
  t.match(stderr, /file:\d+: /);
  t.strictSame(await configOf(stdout), await configOf(text));
});

t.test('import prints nothing for a file that it refuses', async (t) => {
  for (const [text, stderr] of [
    ['listen api\nbind :7 ssl\nserver a a:1', 'TLS termination'],
    ['backends: [m1]', 'already an apilb config'],
  ]) {
    t.match(await runCli(['import', save(text)]), { code: 2, stdout: /^$/, stderr });
  }
});

t.test('an empty file gets the advice that fits the start line, or else its name', async (t) => {
  const [haproxy, nginx, yaml] = ['a listen section', 'a stream block', 'at least backends'];
  for (const [args, name, expected] of [
    [['haproxy', '-c', '-f'], 'file', haproxy],
    [['-W', '-db', '-f'], 'file', haproxy],
    [['-t', '-c'], 'file', nginx],
    [['run', '--config'], 'nginx.conf', nginx],
    [['import'], 'api.cfg', haproxy],
    [['-f'], 'config.yaml', yaml],
  ]) {
    const stderr = `the file is empty; expected ${expected}`;
    t.match(
      await runCli([...args, save('# to be filled\r\n', name)]),
      { code: 2, stderr },
      `${args.join(' ')} ${name}`,
    );
  }
});
