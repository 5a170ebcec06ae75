import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { connect } from 'node:tls';
import { chromium } from 'playwright-core';
import t from 'tap';
import { STEP_MS } from '../../src/admin/history.ts';
import { formatStatus } from '../../src/cli/table.ts';
import { backendsOf, startBalancer, startMasters } from '../support/balancer.js';
import { startCli } from '../support/cli.js';
import { failing } from '../support/master.js';
import { until } from '../support/wait.js';
import { ask, loopback, needs, shortFolder, startAdmin } from './harness.js';
import { ago, backend, service } from './samples.js';

const { path: executablePath, options } = needs('chromium');
const MARKUP = '<img src=x onerror="document.title=1"><b>&amp;</b>';

let browser;
t.teardown(() => browser?.close());

async function visit(t, port) {
  browser ??= await chromium.launch({
    executablePath: executablePath || 'chromium',
    args: [
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-quic',
      '--disable-sync',
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ],
  });
  const page = await browser.newPage({ timezoneId: 'America/Phoenix' });
  t.teardown(() => page.close());
  page.setDefaultTimeout(60_000);
  const problems = [];
  const requests = new Set();
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => problems.push(message.text()));
  page.on('request', (request) => requests.add(request.url()));
  await page.goto(`http://127.0.0.1:${port}/`);
  await page.locator('article').first().waitFor();
  const reads = (text) => page.locator('#verdict').filter({ hasText: text }).waitFor();
  return { page, problems, requests, reads };
}

/** On a fake clock, the page's requests wait until they are told of a change. */
async function startSample(t) {
  const sample = await startAdmin(t);
  const ticker = setInterval(() => sample.server.statusChanged(), 300);
  t.teardown(() => clearInterval(ticker));
  return sample;
}

async function watch(t, port) {
  const socket = connect({ ...loopback(port), rejectUnauthorized: false }).on('error', () => {});
  t.teardown(() => socket.destroy());
  socket.write('GET /watch HTTP/1.1\r\nHost: api\r\n\r\n');
  await once(socket, 'data');
}

const portOf = ({ admin }) => Number(admin.split(':').at(-1));

function contrast(...colours) {
  const [darker, lighter] = colours
    .map((colour) => colour.match(/\d+/g).map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4))
    .map(([red, green, blue]) => 0.2126 * red + 0.7152 * green + 0.0722 * blue)
    .sort((a, b) => a - b);
  return (lighter + 0.05) / (darker + 0.05);
}

t.test('the page may load nothing but its own script and style', async (t) => {
  const { port } = await startAdmin(t);
  const { headers } = await ask(port, '/');
  t.match(headers['content-security-policy'], /^default-src 'none'; script-src 'sha256-/);
  t.notMatch(headers['content-security-policy'], 'unsafe');
});

t.test('the page shows history at once, follows changes, and dates old data', options, async (t) => {
  const { admin, port, clock, status } = await startSample(t);
  const [m1] = status.backends;
  for (let step = 1; step <= 20; step++) {
    clock.advance(STEP_MS);
    m1.connections = step;
    m1.bytes.received += 4096;
    admin.observer.probed('m1', step, true);
  }
  const { page, problems, requests, reads } = await visit(t, port);
  const first = page.locator('article').first();
  t.equal(await page.textContent('#verdict'), '2 of 2 masters usable');
  t.equal((await page.innerText('#notices')) + (await page.innerText('#services')), '');
  t.same(await first.locator('figcaption b').allTextContents(), ['20', '2.0 KiB/s', '2.5 ms']);
  for (const line of await first.locator('.line').all()) {
    t.ok((await line.getAttribute('d')).split('L').length >= 19, 'a chart has a point for each sample');
  }

  for (let number = 3; number <= 30; number++) status.backends.push(backend(`m${number}`));
  const frozen = {
    state: 'silent',
    reason: 'no sign of life',
    outSince: ago(60_000),
    silentSince: ago(62_000),
  };
  Object.assign(status.backends[22], frozen);
  admin.observer.stateChanged('m23', 'ready', 'silent', frozen.reason);
  await reads('29 of 30 masters usable; m23 is silent');
  t.match(
    await first.innerText(),
    /^m23\s+silent\s+out since .*\d\d:\d\d MST \(1m\d+s ago\).*silent for 1m\d+s/s,
  );
  t.match(await page.textContent('#events'), /MST \(\w+ ago\)m23 ready → silent: no sign of life/);

  // As in a background tab, where timers may not fire for a minute.
  await page.evaluate(() => {
    Object.defineProperty(globalThis.document, 'hidden', { value: true });
    globalThis.realTimeout = globalThis.setTimeout;
    globalThis.setTimeout = () => {};
  });
  status.backends.splice(2);
  await until(async () => (await page.title()) === '2 of 2 masters usable · apilb');
  await page.evaluate(() => void (globalThis.setTimeout = globalThis.realTimeout));
  t.same(problems, []);
  t.same(
    new Set([...requests].map((url) => url.split('?')[0])),
    new Set(['', 'history'].map((path) => `http://127.0.0.1:${port}/${path}`)),
  );

  await admin.close();
  await page.getByText(/This data is [1-9]\w+ old\. At .* MST it read: 2 of 2/).waitFor();
  t.match(await page.title(), /^No answer from apilb since .*\d\d:\d\d MST/);
});

t.test('the page, its title and the command agree about a real balancer', options, async (t) => {
  const masters = await startMasters(t, 'm1', 'm2', 'm3');
  const [m1, m2] = masters;
  const admin = { listen: '127.0.0.1:0', socket: `${shortFolder(t)}/s` };
  const healthCheck = { interval: '100ms' };
  const balancer = await startBalancer(t, { backends: backendsOf(masters), admin, healthCheck });
  await balancer.allReady();
  const { page, reads } = await visit(t, portOf(balancer.status()));
  const card = (name) => page.locator('article', { has: page.getByRole('heading', { name, exact: true }) });
  async function allSay(headline) {
    await reads(headline);
    t.match(await page.title(), headline);
    t.match(formatStatus(balancer.status(), Date.now(), (_, text) => text).split('\n')[0], headline);
  }

  for (let i = 0; i < 3; i++) await watch(t, balancer.port);
  const backends = backendsOf([m1, m2]);
  await balancer.reload({ backends, maxConnections: 3 });
  await allSay(/^Turning clients away: .*\b3\b.*; 2 of 2 masters usable/);

  await balancer.reload({ backends });
  await ask(admin.socket, '/drain?name=m1', 'POST');
  await allSay('2 of 2 masters usable; m1 is drained');
  t.match(await card('m1').innerText(), /drained since/);
  await ask(admin.socket, '/undrain?name=m1', 'POST');

  m2.readyz = failing('informer-sync');
  await allSay('1 of 2 masters usable; m2 is unready');
  t.same(await page.locator('h3').allTextContents(), ['m2', 'm1', 'm3']);
  const outSince = async () => /out since (.*) \(/.exec(await card('m2').innerText())[1];
  const first = await outSince();

  const { readyz } = m1;
  m1.readyz = failing('informer-sync');
  await allSay('Traffic still passes, to unready masters; 0 of 2 masters usable');
  m1.readyz = readyz;
  await m2.close();
  await allSay('1 of 2 masters usable; m2 is down');
  t.equal(await outSince(), first);

  await balancer.reload({ backends: ['misspelt.invalid'] });
  await allSay('Traffic still passes, to the old masters; 0 of 1 master usable');
  t.match(await page.innerText('#notices'), /old ones stay in use: m1 .*still serving/);
});

t.test('the page tells a frozen master, and one that fails only new connections', options, async (t) => {
  const masters = await startMasters(t, 'm1', 'm2');
  const [m1, m2] = masters;
  const balancer = await startBalancer(t, {
    backends: backendsOf(masters),
    balance: 'first',
    admin: { listen: '127.0.0.1:0' },
    healthCheck: { interval: '100ms' },
  });
  await balancer.allReady();
  const { page, reads } = await visit(t, portOf(balancer.status()));

  m1.newConnections = 'stall';
  await watch(t, balancer.port);
  await reads('1 of 2 masters usable; m1 is failing new connections');

  for (const master of [m1, m2]) master.freeze();
  await reads('No master can be reached; 0 of 2 masters usable');
  await page
    .getByText(/^silent for ([3-9]s|\d\ds|\dm)/)
    .first()
    .waitFor();
  t.match(await page.title(), /^No master can be reached/);
});

t.test('an open page says that the real command is stopping', options, async (t) => {
  const [{ address }] = await startMasters(t, 'm1');
  const config = { listen: '127.0.0.1:0', admin: { listen: '127.0.0.1:0' }, backends: [address] };
  const file = `${shortFolder(t)}/config.json`;
  writeFileSync(file, JSON.stringify({ ...config, resolver: { hostsFile: '/dev/null', nameservers: [] } }));
  // Only a page with a request open can be told, so the signal is sent as one arrives.
  const hook = `${dirname(file)}/hook.cjs`;
  writeFileSync(
    hook,
    `let sent;
     require('diagnostics_channel').subscribe('http.server.request.start', ({ request }) => {
       if (request.url.includes('wait')) sent ??= process.kill(process.pid, 'SIGTERM');
     });`,
  );
  const env = { ...process.env, NODE_OPTIONS: `--require=${hook}` };
  const balancer = await startCli(t, ['--config', file], { env });
  const { page, reads } = await visit(t, portOf(await balancer.status()));
  t.equal((await balancer.ended).code, 0);
  await reads(/no answer/i);
  t.match(await page.title(), /^Stopping or stopped: no answer since/);
});

t.test('text from configs and masters stays text', options, async (t) => {
  const { admin, port, status } = await startSample(t);
  status.ready = false;
  status.backends = [backend(MARKUP, { state: 'down', reason: MARKUP })];
  status.services = [service({ name: MARKUP, backends: status.backends })];
  status.discovery = [{ source: 'dns', ok: false, error: MARKUP, since: ago(0) }];
  status.lastReload = { ok: false, at: ago(0), changes: [], error: MARKUP };
  admin.observer.reloaded(status.lastReload);
  const { page, problems } = await visit(t, port);
  const places = [
    'title',
    '#verdict',
    'h3',
    '.reason',
    '#notices .bad',
    '#notices .warn',
    'section h3',
    'section li',
    '#events',
  ];
  for (const selector of places) t.match(await page.textContent(selector), MARKUP, selector);
  t.equal(await page.locator('img').count(), 0);
  t.same(problems, []);
});

t.test('the page is readable in light and dark, also when old, and fits a phone', options, async (t) => {
  const { admin, port, status } = await startSample(t);
  const long = 'x'.repeat(300);
  status.backends.push(backend(long, { state: 'down', drained: true, reason: long, outSince: ago(1e9) }));
  status.services = [service({ name: 'join', backends: status.backends })];
  admin.observer.stateChanged(long, 'ready', 'down', long);
  const { page, reads } = await visit(t, port);
  await page.setViewportSize({ width: 360, height: 700 });
  const style = (selector, property) =>
    page.$eval(selector, (element, name) => globalThis.getComputedStyle(element)[name], property);

  async function check(when) {
    const backgrounds = new Set();
    for (const colorScheme of ['light', 'dark']) {
      await page.emulateMedia({ colorScheme });
      const background = await style('article', 'backgroundColor');
      backgrounds.add(background);
      for (const selector of [
        '#verdict',
        'h3',
        'article small',
        '.good .state',
        '.bad .state',
        '.badge.warn',
      ]) {
        t.ok(
          contrast(await style(selector, 'color'), background) >= 4.5,
          `${selector}, ${colorScheme}, ${when}`,
        );
      }
    }
    t.equal(backgrounds.size, 2);
    t.equal(await style('main', 'opacity'), '1');
    t.equal(await page.$eval('html', (root) => root.scrollWidth), 360);
  }
  await check('live');
  await admin.close();
  await reads('No answer');
  await check('old');
});
