/** Runs in the browser. Whatever comes from the balancer goes in as a text node, never as markup. */
export const SCRIPT = `
'use strict';
const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const CHART_WIDTH = 300;
const CHART_HEIGHT = 50;
const TONES = { ready: 'good', unverified: 'warn', unknown: 'info' };

const byId = (id) => document.getElementById(id);
const isUsable = ({ state }) => state === 'ready' || state === 'unverified';
const count = (number, noun) => number.toLocaleString('en') + ' ' + noun + (number === 1 ? '' : 's');

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Leaves unchanged children alone, so that text in them can be selected and copied. */
function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(child.cloneNode())) update(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function formatRate(bytes) {
  const units = ['B', 'KiB', 'MiB', 'GiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return (bytes / 1024 ** power).toFixed(power ? 1 : 0) + ' ' + units[power] + '/s';
}

function formatTime(iso) {
  const date = new Date(iso);
  const today = date.toDateString() === new Date().toDateString();
  return (today ? '' : date.toLocaleDateString() + ' ') + date.toTimeString().slice(0, 8);
}

const CHARTS = [
  { key: 'connections', title: 'Connections', format: String, current: (backend) => backend.connections },
  { key: 'bytesPerSecond', title: 'Traffic', format: formatRate, current: (_, last) => last?.bytesPerSecond },
  {
    key: 'probeMs',
    title: 'Probe latency',
    format: (ms) => ms.toFixed(ms < 100 ? 1 : 0) + ' ms',
    current: (backend) => (isUsable(backend) ? backend.probeMs : null),
  },
];

const peakOf = (samples, key) => samples.reduce((peak, sample) => Math.max(peak, sample[key] ?? 0), 0);

function chart({ key, title, format, current }, backend, samples, { now, spanMs, peaks }) {
  const x = (at) => (CHART_WIDTH * (1 - (now - at) / spanMs)).toFixed(1);
  const y = (value) => (CHART_HEIGHT - 2 - ((CHART_HEIGHT - 6) * value) / (peaks[key] || 1)).toFixed(1);
  let line = '';
  let outage = '';
  let penDown = false;
  samples.forEach((sample, index) => {
    const out = !isUsable(sample) && sample.state !== 'unknown';
    if (out) outage += 'M' + x(sample.at) + ' 0H' + x(samples[index + 1]?.at ?? now) + 'V' + CHART_HEIGHT + 'H' + x(sample.at) + 'Z';
    if (sample[key] !== null) line += (penDown ? 'L' : 'M') + x(sample.at) + ' ' + y(sample[key]) + 'h0';
    penDown = sample[key] !== null || (penDown && !out);
  });
  const value = current(backend, samples.at(-1)) ?? null;
  const peak = 'peak ' + format(peakOf(samples, key));
  const box = { viewBox: [0, 0, CHART_WIDTH, CHART_HEIGHT].join(' '), preserveAspectRatio: 'none' };
  return html('figure', key,
    html('figcaption', '', html('small', '', title), html('b', '', value === null ? '–' : format(value))),
    svg('svg', { ...box, role: 'img', 'aria-label': title + ', ' + peak },
      svg('path', { class: 'outage', d: outage }),
      svg('path', { class: 'line', d: line })),
    html('small', '', peak));
}

function card(backend, samples, scale) {
  const tone = TONES[backend.state] ?? 'bad';
  const marks = ['drained', 'removed', 'backup'].filter((mark) => backend[mark]);
  const [ip] = backend.resolved;
  const details = [
    backend.address,
    ip && !backend.address.includes(ip) && ip,
    backend.weight !== 1 && 'weight ' + backend.weight,
    backend.source !== 'config' && 'from ' + backend.source,
  ];
  return html('article', tone,
    html('div', '',
      html('div', 'title',
        html('h3', '', backend.name),
        html('span', 'badge state', backend.state),
        ...marks.map((mark) => html('span', 'badge ' + (mark === 'backup' ? 'info' : 'warn'), mark)),
        html('small', '', 'since ' + formatTime(backend.since))),
      html('p', 'soft', details.filter(Boolean).join(' · ')),
      html('p', 'reason', backend.reason)),
    ...CHARTS.map((spec) => chart(spec, backend, samples, scale)));
}

function showVerdict(tone, text) {
  byId('verdict').className = tone;
  update(byId('verdict'), [new Text(text)]);
  document.title = 'apilb: ' + text;
}

function render({ status, now, windowMs, tracks, events }) {
  const { backends, lastReload, engineFallback } = status;
  const usable = backends.filter(isUsable).length;
  showVerdict(usable === 0 ? 'bad' : usable < backends.length ? 'warn' : 'good',
    usable + ' of ' + count(backends.length, 'master') + ' usable');
  update(byId('summary'), [new Text([
    'Listening on ' + status.listen.join(', '),
    count(status.connections, 'connection') + ' of ' + status.maxConnections.toLocaleString('en'),
    status.engine + ' engine',
    'version ' + status.version,
    'started ' + formatTime(status.startedAt),
  ].join(' · '))]);
  update(byId('notices'), [
    lastReload && !lastReload.ok && html('p', 'notice bad',
      'The reload at ' + formatTime(lastReload.at) + ' failed, so the config before it is in force: ' + lastReload.error),
    engineFallback && html('p', 'notice warn', 'The splice engine is not in use: ' + engineFallback),
  ].filter(Boolean));

  // Masters share each chart's scale, so that they can be compared at a glance.
  const all = tracks.flatMap(({ samples }) => samples);
  const oldest = all.reduce((at, sample) => Math.min(at, sample.at), now);
  const minutes = Math.min(Math.max(Math.ceil((now - oldest) / 60000), 1), windowMs / 60000);
  const peaks = Object.fromEntries(CHARTS.map(({ key }) => [key, peakOf(all, key)]));
  const samplesOf = (backend) => tracks.find(({ name }) => name === backend.name)?.samples ?? [];
  update(byId('span'), [new Text('last ' + (minutes === 1 ? 'minute' : minutes + ' minutes') + ', shaded while not usable')]);
  update(byId('masters'), backends.map((backend) => card(backend, samplesOf(backend), { now, spanMs: minutes * 60000, peaks })));

  const items = events.map(({ at, severity, backend, text }) =>
    html('li', severity, html('time', '', formatTime(at)), html('span', '', html('b', '', backend || 'config'), ' ', text)));
  update(byId('events'), items.length ? items : [html('li', 'soft', 'None yet.')]);
}

async function poll() {
  try {
    if (document.hidden && byId('masters').hasChildNodes()) return;
    const response = await fetch('history', { signal: AbortSignal.timeout(TIMEOUT_MS) });
    render(await response.json());
    document.body.className = '';
  } catch {
    document.body.className = 'stale';
    showVerdict('bad', 'No answer from the balancer; this is the last that was seen');
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

poll();
`;
