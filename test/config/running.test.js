import t from 'tap';
import { startCli } from '../support/cli.js';
import { startMaster } from '../support/master.js';
import { freePort } from '../support/sockets.js';
import { until } from '../support/wait.js';
import { save } from './files.js';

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

for (const [format, write] of Object.entries(FORMATS)) {
  t.test(`apilb runs from an ${format} file, answers on its monitor port and reloads it`, async (t) => {
    const masters = [await startMaster({ name: 'old' }), await startMaster({ name: 'new' })];
    t.teardown(() => Promise.all(masters.map((master) => master.close())));
    const [port, monitor] = [await freePort(), await freePort()];
    const path = save(write(port, monitor, masters[0]));
    const apilb = await startCli(t, ['-f', path, '--admin-listen', '0']);
    const isReady = async ({ address }) =>
      (await apilb.status()).backends.some(
        (backend) => backend.address === address && backend.state === 'ready',
      );

    t.equal(apilb.port, port);
    await until(() => isReady(masters[0]));
    save(write(port, monitor, masters[1]));
    apilb.child.kill('SIGUSR2');
    await until(() => isReady(masters[1]));
    t.equal((await fetch(`http://127.0.0.1:${monitor}/healthz`)).status, 200);
  });
}
