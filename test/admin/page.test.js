import { chromium } from 'playwright-core';
import t from 'tap';
import { STEP_MS } from '../../src/admin/history.ts';
import { ask, backend, needs, startAdmin } from './harness.js';

const { path: executablePath, options } = needs('chromium');
const MARKUP = '<img src=x onerror="document.title=1"><b>&amp;</b>';

let browser;
t.teardown(() => browser?.close());

async function visit(t, port, colorScheme = 'light') {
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
  const page = await browser.newPage({ colorScheme });
  t.teardown(() => page.close());
  page.setDefaultTimeout(60_000);
  const problems = [];
  const requests = new Set();
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (message) => problems.push(message.text()));
  page.on('request', (request) => requests.add(request.url()));
  await page.goto(`http://127.0.0.1:${port}/`);
  await page.locator('article').first().waitFor();
  return { page, problems, requests };
}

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

t.test(
  'the page shows history at once, follows changes, and says when the balancer is gone',
  options,
  async (t) => {
    const { admin, port, clock, status } = await startAdmin(t);
    const [m1, m2] = status.backends;
    for (let step = 1; step <= 20; step++) {
      clock.advance(STEP_MS);
      m1.connections = step;
      m1.bytes.received += 4096;
      admin.observer.probed('m1', step, true);
    }
    const { page, problems, requests } = await visit(t, port);
    const first = page.locator('article').first();
    t.equal(await page.textContent('#verdict'), '2 of 2 masters usable');
    t.same(await first.locator('figcaption b').allTextContents(), ['20', '2.0 KiB/s', '2.5 ms']);
    for (const line of await first.locator('.line').all()) {
      t.ok((await line.getAttribute('d')).split('L').length >= 19, 'a chart has a point for each sample');
    }

    Object.assign(m2, { state: 'down', reason: 'connection refused', drained: true });
    admin.observer.stateChanged('m2', 'ready', 'down', m2.reason);
    await page.getByText('1 of 2 masters usable').waitFor();
    t.match(
      await page.locator('article.bad').innerText(),
      /m2\s+down\s+drained\s+since \d\d:.*connection refused/s,
    );
    t.match(await page.textContent('#events'), 'm2 ready → down: connection refused');
    t.same(problems, []);
    t.same([...requests], [`http://127.0.0.1:${port}/`, `http://127.0.0.1:${port}/history`]);

    await admin.close();
    await page.getByText('No answer from the balancer').waitFor();
  },
);

t.test('text from configs and masters stays text', options, async (t) => {
  const { admin, port, status } = await startAdmin(t);
  status.backends = [backend(MARKUP, { reason: MARKUP })];
  status.engineFallback = MARKUP;
  admin.observer.reloaded(
    (status.lastReload = { ok: false, at: status.startedAt, changes: [], error: MARKUP }),
  );
  const { page, problems } = await visit(t, port);
  for (const selector of ['h3', '.reason', '.notice.bad', '.notice.warn', '#events']) {
    t.match(await page.textContent(selector), MARKUP, selector);
  }
  t.equal(await page.locator('img').count(), 0);
  t.same(problems, []);
});

t.test('the page is readable in light and dark, and fits a phone', options, async (t) => {
  const { port, status } = await startAdmin(t);
  status.backends.push(backend('m3', { state: 'down', drained: true, reason: 'x'.repeat(300) }));
  const backgrounds = new Set();
  for (const scheme of ['light', 'dark']) {
    const { page } = await visit(t, port, scheme);
    const style = (selector, property) =>
      page.$eval(selector, (element, name) => globalThis.getComputedStyle(element)[name], property);
    const background = await style('article', 'backgroundColor');
    backgrounds.add(background);
    for (const selector of ['h3', 'article small', '.good .state', '.bad .state', '.badge.warn']) {
      t.ok(contrast(await style(selector, 'color'), background) >= 4.5, `${selector} in ${scheme}`);
    }
    await page.setViewportSize({ width: 360, height: 700 });
    t.equal(await page.$eval('html', (root) => root.scrollWidth), 360);
  }
  t.equal(backgrounds.size, 2);
});
