import t from 'tap';
import { hashConfig } from '../../src/runtime/revision.ts';
import { SAVED_FORMS } from '../discovery/harness.js';
import { freePort } from '../support/sockets.js';
import { startSite } from '../support/takeover.js';
import { until } from '../support/wait.js';

t.test('the hash follows what a config means, not how it is written', async (t) => {
  const [a, b] = [9345, 8132].map((port) => ({ listen: port + 1, backendPort: port }));
  const plain = { backends: ['m1', 'm2'], healthCheck: { interval: '2s' }, services: { a, b } };
  const spelledOut = {
    services: { b, a },
    healthCheck: { interval: '2000ms' },
    listen: ['127.0.0.1:6444'],
    balance: 'least-connections',
    backends: [{ address: 'm1', weight: 1 }, 'm2'],
  };
  t.equal(hashConfig(spelledOut), hashConfig(plain));
  const edits = [
    {},
    { backends: ['m2', 'm1'] },
    { backendPort: 6445 },
    { services: { a } },
    { timeouts: { idle: '1h' } },
  ];
  t.equal(new Set(edits.map((edit) => hashConfig({ ...plain, ...edit }))).size, edits.length);
  const needsFlags = (backendPort) => hashConfig({ services: { a: { backendPort } } });
  t.not(needsFlags(1), needsFlags(2));
});

t.test('/status has the hash of the config in force, whatever the flags', async (t) => {
  const site = await startSite(t);
  const rest = 'healthCheck: { type: tcp }\nresolver: { hostsFile: /dev/null, nameservers: [] }\n';
  const text = `backends: ['${site.origin.address}']\n${rest}`;
  const hashWith = async (content, ...flags) => {
    const ports = ['--admin-listen', site.admin, '--listen', await freePort()];
    const lb = await site.start(content, { args: ['--state-dir', site.stateDir, ...ports, ...flags] });
    const { configHash } = await site.status();
    await until(() => site.stored('last-good.json').includes(configHash));
    await lb.stop();
    return configHash;
  };
  const hash = await hashWith(text);
  t.match(hash, /^[\da-f]{16}$/);
  t.equal(await hashWith(SAVED_FORMS.CRLF(`# a comment\n${text}`), '--domain', 'example.test'), hash);
  t.equal(await hashWith('backends: ['), hash, "a refused file leaves the last good one's");
  t.not(await hashWith(`${text}balance: first\n`), hash);
});
