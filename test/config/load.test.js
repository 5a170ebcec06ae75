import { execFileSync } from 'node:child_process';
import { open } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import t from 'tap';
import { configFromInput, findStateDir, loadConfig } from '../../src/importers/load.ts';
import { readText } from '../../src/base/text-file.ts';
import { parseYaml } from '../../src/config/yaml.ts';
import { configOf, example, fixtures, folder, load, refusal, save } from './files.js';

t.test('all mistakes come together, each with its file and line, in order', async (t) => {
  const text = 'log:\n  levle: info\nbackends:\n  - m1\n  - m1\nhealthCheck:\n  interval: 5\n  type: htps\n';
  t.strictSame((await refusal(text)).split('\n'), [
    'file:2: log.levle: unknown key; did you mean "level"?',
    'file:5: backends[1]: m1.infra.local:6443 is listed twice; to give a master more connections, set its weight',
    'file:7: healthCheck.interval: expected a duration with a unit, got 5; write 5s or 5ms',
    'file:8: healthCheck.type: expected one of https, http, tls, tcp, got "htps"; did you mean "https"?',
  ]);
});

t.test('flags override the file, and only the keys that they name', async (t) => {
  const config = await configOf('backends: [bad name]\nadmin: {listen: 7, socket: a.sock}\nresolver:\n', {
    backend: ['a,b', 'c'],
    listen: ['8'],
    domain: '',
    adminListen: 'off',
    hostsFile: 'hosts',
    cacheFile: '/cache.json',
  });
  t.strictSame(
    config.backends.map(({ host }) => host),
    ['a', 'b', 'c'],
  );
  t.strictSame(config.listen, [{ host: '127.0.0.1', port: 8 }]);
  t.strictSame(
    config.admin,
    { socket: join(folder, 'a.sock'), monitors: [] },
    "a file's path starts at the file",
  );
  t.equal(config.resolver.hostsFile, resolve('hosts'), "a flag's path starts at the working folder");
  t.equal(config.discovery.cacheFile, '/cache.json');
});

t.test('--min-probe-interval lengthens a shorter interval, and hides no mistake', async (t) => {
  const intervalOf = async (own, minProbeInterval) =>
    (await configOf(`backends: m1\nhealthCheck: {${own}}`, { minProbeInterval })).healthCheck.interval;
  t.equal(await intervalOf('', '9s'), 9000);
  t.equal(await intervalOf('', '500ms'), 1000);
  t.equal(await intervalOf('interval: 2s', '9s'), 9000);
  t.equal(await intervalOf('interval: 20s', '9s'), 20_000);
  await t.rejects(intervalOf('interval: 2', '9s'), { message: /:2: healthCheck.interval: expected/ });
  await t.rejects(intervalOf('', '9'), { message: /^--min-probe-interval: expected a duration/ });
});

t.test('flags are enough alone, and a mistake in one names it', async (t) => {
  t.equal((await loadConfig({ backend: ['m1'], listen: [] })).config.listen[0].port, 6444);
  await t.rejects(loadConfig({}), { message: /--config FILE, or --backend/ });
  await t.rejects(loadConfig({ backend: ['m1'], adminListen: 'x:y' }), { message: /^--admin-listen: / });
});

t.test("--listen NAME=ADDRESS moves only that service's port", async (t) => {
  const text = 'backends: m1\nservices: {join: {listen: 9345, backendPort: 9345}}';
  t.hasStrict(await configOf(text, { listen: ['join=*:7'] }), {
    listen: [{ port: 6444 }],
    services: [{ listen: [{ host: '0.0.0.0', port: 7 }], backendPort: 9345 }],
  });
  t.match(await refusal(text, { listen: ['jion=7'] }), '--listen: no service is named "jion"');
});

t.test('two ports of one master get a warning that names services', async (t) => {
  const notes = async (backends) => (await load(`backends: [${backends}]`)).notes;
  for (const backends of [
    'm1:6443, m1:9345',
    'localhost:6443, localhost:9345',
    '127.0.0.2:1, 127.0.0.2:2, 127.0.0.3:1, 127.0.0.3:2',
  ])
    t.match(await notes(backends), [/^file:1: backends: .* ports \d+ and \d+.*services$/]);
  for (const backends of ['m1:6443, m2:7443', '127.0.0.1:1, 127.0.0.1:2']) t.same(await notes(backends), []);
});

t.test('a config of any format comes back whole from its stored input', async (t) => {
  for (const [name, text] of Object.entries({ example, ...fixtures })) {
    const { config, input } = await loadConfig({ config: save(text), kubeconfig: 'k' });
    t.strictSame(configFromInput(JSON.parse(JSON.stringify(input)), {}), config, name);
  }
});

t.test('the state directory is found in a file that is refused', async (t) => {
  for (const text of [
    'backends: [m1\nstateDir: s # here',
    'stateDir: "s"\nbalanse: 1',
    '{"a": [, "stateDir": "s", ',
  ])
    t.equal(await findStateDir({ config: save(text) }), join(folder, 's'), text);
  t.equal(await findStateDir({ config: join(folder, 'gone'), stateDir: '/s' }), '/s');
  t.equal(await findStateDir({ config: join(folder, 'gone') }), undefined);
});

t.test('a file that is missing, a folder, empty or binary is named as such', async (t) => {
  await t.rejects(loadConfig({ config: join(folder, 'gone') }), {
    code: 'APILB_CONFIG',
    message: /gone: no such file$/,
  });
  await t.rejects(loadConfig({ config: folder }), { message: /this is a folder/ });
  for (const text of ['', '\n# nothing\n', '---\n', '\ufeff'])
    t.match(await refusal(text, { backend: ['m1'] }), 'file: the file is empty');
  t.match(await refusal('\x7fELF\0\0\0'), 'not a text file');
  t.match(await refusal(Buffer.from('backends: m1', 'utf16le')), 'UTF-16 with a byte-order mark');
});

const utf16 = (text) => Buffer.from(text, 'utf16le');
const SAVED_AS = {
  'a byte-order mark': (text) => `\ufeff${text}`,
  'UTF-16 with CRLF': (text) => utf16(`\ufeff${text.replaceAll('\n', '\r\n')}`),
  'big-endian UTF-16': (text) => utf16(`\ufeff${text}`).swap16(),
  'CR alone': (text) => text.replaceAll('\n', '\r'),
  'trailing spaces and tabs': (text) => text.replaceAll('\n', ' \t\n'),
  'no final newline': (text) => text.trimEnd(),
  'a Latin-1 comment': (text) => Buffer.from(text.replace('\n', ' # caf\xe9\n'), 'latin1'),
};

for (const [form, change] of Object.entries(SAVED_AS)) {
  t.test(`${form} changes nothing, in any format`, async (t) => {
    for (const [name, text] of Object.entries({ example, ...fixtures }))
      t.strictSame(await load(change(text)), await load(text), name);
  });
}

t.test('tabs change nothing in HAProxy and nginx files', async (t) => {
  for (const [name, text] of Object.entries(fixtures))
    t.strictSame(
      await load(text.replace(/("[^"\n]*")| +/g, (_, quoted) => quoted ?? '\t')),
      await load(text),
      name,
    );
});

t.test('other spellings of a config mean the same', async (t) => {
  for (const [spelling, plain] of [
    ['{\n\t"backends": ["m1"],\n\t"log": null\n}', 'backends: [m1]'],
    ['backends: M1\nlog:\ntimeouts: {}\nkubeconfig:\nlisten:', 'backends: [m1]'],
    ['%YAML 1.1\n---\nbackends: [no, 010]\n...\n---\n', "backends: ['no', '010']"],
    ['{"backends": "a", "backendPort": 7.0}', 'backends: a\nbackendPort: 7'],
    ['backends: [01, 1, 1e3]', "backends: ['01', '1', '1e3']"],
    [
      "backends: a\nbackendPort: '7'\nreplay: No\nbalance: First",
      'backends: a\nbackendPort: 7\nreplay: false\nbalance: first',
    ],
    ['backends: a\nlisten: [::]', "backends: a\nlisten: '[::]:6444'"],
    [
      'backends: [&a {address: a, weight: 2}, {<<: *a, address: b}]',
      'backends: [{address: a, weight: 2}, {address: b, weight: 2}]',
    ],
    ['backends: [frontend, global]\nlisten : 7', "backends: ['frontend', 'global']\nlisten: 7"],
  ]) {
    t.strictSame(await configOf(spelling), await configOf(plain), spelling);
  }
});

t.test('a form that YAML reads another way gets its cause', async (t) => {
  for (const [text, message] of [
    ['backends:\n\t- m1', /^file:2: .*a tab is used to indent/],
    ['backends: a\nlisten: [::1]:6443', /^file:2: .*IPv6 address needs quotes/],
    ['backends: a\nlisten: *:6443', /^file:2: .*put the value in quotes/],
    ['backends: m1, m2', /write several as a list/],
    ['backends:\n  -m1', /a space after the dash/],
    ['backends: a\nlog:\n\u00a0\u00a0level: info', /^file:3: .*non-breaking space/],
    ['backends: a\nbackends: b', /^file:2: backends: this key is set twice/],
    ['backends: a\n---\nbackends: b', /^file:2: a second YAML document/],
    ['listen:\u00a07\nbackends: a', /^file:1: .*non-breaking space/],
    ['```yaml\nbackends: a\n```', /^file:1: .*Markdown/],
    ['{\n  // masters\n  "backends": "a"\n}', /^file:2: a comment starts with #/],
    ['backends: {{ masters }}', /^file:1: .*template/],
    ['backends: "{{ masters }}"', /^file:1: .*template/],
    ['- m1\n- m2', /^file:1: expected keys like backends/],
  ]) {
    t.match(await refusal(text), message, text);
  }
});

t.test('past each limit, the refusal states it', async (t) => {
  const lines = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join('\n');
  const backends = (count) => `backends:\n${lines(count, (n) => `- {address: m${n}, weight: 2}`)}`;
  t.equal((await configOf(backends(256))).backends.length, 256);
  for (const [text, message] of [
    [backends(257), 'file:1: backends: expected at most 256 entries, got 257'],
    ['#'.repeat(2 ** 20 + 1), 'larger than the limit of 1 MiB'],
    ['['.repeat(500_000), 'limit of 32 levels'],
    ['- '.repeat(400_000), 'limit of 32 levels'],
    ['\n'.repeat(1_000_000), 'limit of 100000 YAML tokens'],
    [`a: &a 1\nb: [${'*a, '.repeat(101)}]`, 'limit of 100 aliases'],
    [`a: [${'a,'.repeat(16_000)}]`, 'limit of 30000 YAML words and marks'],
    [`a: "${'a'.repeat(2 ** 18)}"`, 'limit of 262144 characters in double quotes'],
    [
      `a0: &a0 [1]\n${lines(40, (n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]`)}`,
      'limit of 20000 keys and values',
    ],
    [
      `a0: &a0 {}\n${lines(40, (n) => `a${n + 1}: &a${n + 1} {<<: [*a${n}, *a${n}]}`)}`,
      'limit of 20000 keys and values',
    ],
    ['backends: &a [*a]', 'a section that contains it'],
    [`global\n${'daemon\n'.repeat(10_000)}`, 'limit of 10000 directives'],
    ['global\n'.repeat(201), 'limit of 200 sections'],
    [`global\nlog ${'x'.repeat(16_384)}`, 'limit of 16384 characters'],
    [`global\nsetenv A x\n${'setenv A "$A$A"\n'.repeat(60)}`, 'variables expand past'],
    [`stream {${'a {'.repeat(100_000)}`, 'limit of 32 levels'],
    [`stream {${'a;'.repeat(100_000)}}`, 'limit of 10000 directives'],
    [`stream {${'a '.repeat(100_000)}}`, 'limit of 256 words'],
    [`stream { a ${'a'.repeat(16_385)}; }`, 'limit of 16384 characters'],
    [`global\n${`log${' a'.repeat(200)}\n`.repeat(500)}`, 'limit of 100000 words'],
    ['stream { server { listen 1-65535; proxy_pass a:1; } }', 'limit of 64 addresses'],
  ]) {
    t.match(await refusal(text), message, message);
  }
});

t.test('a YAML error never quotes a value', async (t) => {
  for (const text of [
    'token: "SECRET',
    'token: *SECRET',
    'token: !SECRET a',
    'a: b\n token: SECRET: c',
    'token: "\\qSECRET"',
    'token: |SECRET',
  ]) {
    t.throws(() => parseYaml(text, 'kubeconfig'), { message: /^kubeconfig:\d: (?!.*SECRET)/s }, text);
  }
});

t.test(
  'a FIFO or an endless device never hangs a read',
  { skip: process.platform === 'win32' },
  async (t) => {
    const fifo = join(folder, 'fifo');
    execFileSync('mkfifo', [fifo]);
    t.equal(await readText(fifo, 100), '', 'without a writer');
    const writer = await open(fifo, 'r+');
    t.teardown(() => writer.close());
    await t.rejects(readText(fifo, 100), { code: 'ETIMEDOUT' });
    await t.rejects(readText('/dev/zero', 100), { code: 'EFBIG' });
    await t.rejects(readText(join(folder, 'gone'), 100), { code: 'ENOENT' });
  },
);
