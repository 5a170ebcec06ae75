import t from 'tap';
import { runCli } from '../support/cli.js';
import { configOf, fixtures, save } from './files.js';

t.test('check shows what a good file comes to', async (t) => {
  const { code, stdout, stderr } = await runCli(['check', '--config', save('backends: [m1]')]);
  t.equal(code, 0);
  t.match(stdout, /is valid\n.*127\.0\.0\.1:6444\n.*m1 \(m1\.infra\.local:6443\)/);
  t.equal(stderr, '');
});

t.test('check exits 2 with the mistake on standard error', async (t) => {
  const path = save('backends: [m1]\nbalanse: first');
  t.match(await runCli(['check', '--config', path]), {
    code: 2,
    stdout: /^$/,
    stderr: `${path}:2: balanse: unknown key; did you mean "balance"?`,
  });
});

t.test('-c -f checks an HAProxy file and prints its notes', async (t) => {
  t.match(await runCli(['-c', '-f', save(fixtures['k3s.haproxy.cfg'])]), {
    code: 0,
    stderr: ':9: downinter: ignored',
  });
});

t.test('import prints YAML that loads as the same config, and its notes apart', async (t) => {
  for (const [name, text] of Object.entries(fixtures)) {
    const { code, stdout, stderr } = await runCli(['import', save(text)]);
    t.equal(code, 0);
    t.match(stderr, /file:\d+: /);
    t.strictSame(await configOf(stdout), await configOf(text), name);
  }
});

t.test('import prints nothing for a file that it refuses', async (t) => {
  for (const [text, stderr] of [
    ['listen api\nbind :7 ssl\nserver a a:1', 'TLS termination'],
    ['backends: [m1]', 'already an apilb config'],
  ]) {
    t.match(await runCli(['import', save(text)]), { code: 2, stdout: /^$/, stderr });
  }
});
