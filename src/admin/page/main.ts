import { formatAge, formatClock, formatTime } from '../format.ts';
import type { RecentEvent, Report } from '../history.ts';
import { type MasterSummary, type Notice, type Summary, summarize, type Verdict } from '../summary.ts';
import { Charts } from './charts.ts';
import { fill, html } from './dom.ts';

const RETRY_MS = 1000;
const TIMEOUT_MS = 4000;

function title({ backend, marks, times }: MasterSummary, tag: string): HTMLElement[] {
  return [
    html(tag, '', backend.name),
    html('span', 'badge state', backend.state),
    ...marks.map((mark) => html('span', `badge ${mark === 'drained' ? 'warn' : 'info'}`, mark)),
    ...times.map(({ label, time }) => html('small', '', `${label} ${time}`)),
  ];
}

function card(master: MasterSummary, charts: Charts): HTMLElement {
  const { address, resolved, weight, source } = master.backend;
  const [ip] = resolved;
  const details = [
    address,
    ip && !address.includes(ip) && ip,
    weight !== 1 && `weight ${weight}`,
    source !== 'config' && `from ${source}`,
  ];
  const facts = [
    html('div', 'title', ...title(master, 'h3')),
    html('p', 'soft', details.filter(Boolean).join(' · ')),
    html('p', 'reason', master.reason),
  ];
  return html('article', master.tone, html('div', '', ...facts), ...charts.of(master.backend));
}

/** One line, and one more for each master that needs attention. */
function service({ name, tone, headline, facts, masters }: Summary['services'][number]): HTMLElement {
  const heading = [
    html('h3', '', name),
    html('span', 'verdict', headline),
    html('small', '', facts.join(' · ')),
  ];
  const rows = masters
    .filter((master) => master.tone !== 'good')
    .map((master) => html('li', master.tone, ...title(master, 'b'), html('span', '', master.reason)));
  return html('section', tone, html('div', 'title', ...heading), html('ul', '', ...rows));
}

function notice({ tone, text, detail }: Notice): HTMLElement {
  return html('p', `notice ${tone}`, detail ? `${text}:\n${detail}` : `${text}.`);
}

function event({ at, tone, subject, text, repeats }: RecentEvent, now: number): HTMLElement {
  const what = html(
    'span',
    '',
    html('b', '', subject),
    ` ${text}`,
    repeats > 1 ? ` (the last of ${repeats})` : '',
  );
  return html('li', tone, html('time', '', formatTime(at, now)), what);
}

function showVerdict({ tone, headline }: Verdict): void {
  fill('verdict', headline).className = `verdict ${tone}`;
  document.title = `${headline} · apilb`;
}

function showDetails(report: Report, { facts, notices, masters, services }: Summary, now: number): void {
  const charts = new Charts(report);
  const events = report.events.map((each) => event(each, now));
  fill('summary', facts.join(' · '));
  fill('notices', ...notices.map(notice));
  fill(
    'span',
    `last ${charts.minutes === 1 ? 'minute' : `${charts.minutes} minutes`}, shaded while not usable`,
  );
  fill('masters', ...masters.map((master) => card(master, charts)));
  fill('services', ...(services.length > 0 ? [html('h2', '', 'Services'), ...services.map(service)] : []));
  fill('events', ...(events.length > 0 ? events : [html('li', 'soft', 'None yet.')]));
}

/** `ageMs` is given when the balancer has stopped answering. */
function show(report: Report, ageMs?: number): void {
  const stale = ageMs !== undefined;
  const now = report.at + (ageMs ?? 0);
  const summary = summarize(report.status, now);
  const seen = formatClock(report.at, now);
  const lost = report.status.phase === 'stopping' ? 'Stopping or stopped: no answer' : 'No answer from apilb';
  showVerdict(stale ? { tone: 'bad', headline: `${lost} since ${seen}` } : summary);
  showDetails(report, summary, now);
  const banner = `This data is ${formatAge(ageMs ?? 0)} old. At ${seen} it read: ${summary.headline}.`;
  fill('stale', stale ? banner : '').hidden = !stale;
  document.body.classList.toggle('stale', stale);
}

/** The address is relative, so that the page works behind a proxy's path prefix. */
async function fetchReport(wait: boolean): Promise<Report> {
  const query = wait ? `?wait&tracks=${String(!document.hidden)}` : '';
  const response = await fetch(`history${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return (await response.json()) as Report;
}

/**
 * Long polling: the balancer holds each request for up to a second. Browsers would slow a timer in a background tab.
 */
async function follow(): Promise<void> {
  let last: { report: Report; receivedAt: number } | undefined;
  let answering = false;
  for (;;) {
    const report: Report | undefined = await fetchReport(answering).catch(() => undefined);
    answering = report !== undefined;
    if (report) {
      // A new process may be another version, so load its page.
      if (last && last.report.status.startedAt !== report.status.startedAt) return location.reload();
      last = { report, receivedAt: Date.now() };
      show(report);
      continue;
    }
    if (last) show(last.report, Date.now() - last.receivedAt);
    else showVerdict({ tone: 'bad', headline: 'No answer from apilb' });
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

void follow();
