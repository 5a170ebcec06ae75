import { figure } from '../lib/format.js';
import { isApilb, labelOf } from '../lib/subjects.js';
import { WORKLOADS } from '../speed/workloads.js';

const COLUMNS = 2;
const PANEL_WIDTH = 440;
const LABEL_WIDTH = 140;
const BAR_WIDTH = 230;
const ROW_HEIGHT = 19;
const MARGIN = 16;
const HEADING_HEIGHT = 44;

const STYLE = `
  text { font: 12px system-ui, sans-serif; fill: #1f2328 }
  .title { font-weight: 600; font-size: 13px }
  .page { fill: #fff } .other { fill: #9aa4af } .ours { fill: #0969da }
  @media (prefers-color-scheme: dark) {
    text { fill: #e6edf3 } .page { fill: #0d1117 } .other { fill: #6e7681 } .ours { fill: #4493f8 }
  }`;

function panel(title, bars) {
  const most = Math.max(...bars.map(([, { cpu }]) => cpu));
  const rows = bars.map(([name, { cpu }], i) => {
    const y = (i + 1) * ROW_HEIGHT + 2;
    const width = Math.max(1, Math.round((cpu / most) * BAR_WIDTH));
    return (
      `<text x="${LABEL_WIDTH - 8}" y="${y}" text-anchor="end">${labelOf(name)}</text>` +
      `<rect x="${LABEL_WIDTH}" y="${y - 11}" width="${width}" height="14" class="${isApilb(name) ? 'ours' : 'other'}"/>` +
      `<text x="${LABEL_WIDTH + width + 6}" y="${y}">${figure(cpu)}</text>`
    );
  });
  return [`<text class="title">${title}</text>`, ...rows].join('\n');
}

/** An SVG with a panel of bars for each workload of one driver's results. */
export function cpuChart(driver, workloads) {
  const panels = Object.entries(workloads).map(([id, { subjects }]) => ({
    title: WORKLOADS[id].label,
    bars: Object.entries(subjects).filter(([, { cpu }]) => cpu > 0),
  }));
  const panelHeight = (Math.max(...panels.map(({ bars }) => bars.length)) + 2) * ROW_HEIGHT;
  const width = COLUMNS * PANEL_WIDTH + MARGIN;
  const height = HEADING_HEIGHT + Math.ceil(panels.length / COLUMNS) * panelHeight;
  const title = `Proxy CPU a request in microseconds, driven by ${driver}. Shorter is better; each panel has its own scale.`;
  const placed = panels.map(({ title, bars }, i) => {
    const x = MARGIN + (i % COLUMNS) * PANEL_WIDTH;
    const y = HEADING_HEIGHT + 12 + Math.floor(i / COLUMNS) * panelHeight;
    return `<g transform="translate(${x} ${y})">\n${panel(title, bars)}\n</g>`;
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" role="img">`,
    `<title>${title}</title><style>${STYLE}</style>`,
    `<rect class="page" width="${width}" height="${height}"/><text x="${MARGIN}" y="24">${title}</text>`,
    ...placed,
    '</svg>\n',
  ].join('\n');
}
