export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --rule: #d9dde3; --text: #1b2028; --soft: #59626f;
  --good: #16713a; --bad: #bd2130; --warn: #8a5a00; --info: #59626f; --line: #1f62c9;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #11151b; --card: #1a2029; --rule: #313a47; --text: #e6eaf0; --soft: #9ba6b5;
    --good: #58cf85; --bad: #ff8189; --warn: #e8b84f; --info: #9ba6b5; --line: #74aaff;
  }
}
* { box-sizing: border-box; }
body {
  max-width: 76rem; margin: 0 auto; padding: 1.25rem; overflow-wrap: anywhere;
  background: var(--page); color: var(--text);
  font: 15px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
}
h1, h2, h3, p, figure, ol { margin: 0; padding: 0; }
h1 { font-size: 1.5rem; }
h2 { margin: 1.4rem 0 .5rem; font-size: 1rem; }
h3 { font-size: 1.1rem; }
a { color: var(--line); }
header, .title { display: flex; flex-wrap: wrap; align-items: baseline; gap: .2rem .7rem; }
nav { margin-left: auto; display: flex; gap: 1rem; }
small, time, .soft { color: var(--soft); font-size: .87rem; font-weight: normal; }
.good { --tone: var(--good); } .bad { --tone: var(--bad); }
.warn { --tone: var(--warn); } .info { --tone: var(--info); }
#verdict { color: var(--tone); font-weight: 600; font-size: 1.1rem; }
.badge {
  padding: 0 .55rem; border: 1px solid; border-radius: 1rem;
  color: var(--tone); font-size: .85rem; font-weight: 600;
}
article, .notice, ol { background: var(--card); border: 1px solid var(--rule); border-radius: 6px; }
article, .notice { margin-top: .6rem; padding: .8rem 1rem; border-left: 4px solid var(--tone); }
.notice { white-space: pre-wrap; }
article { display: grid; grid-template-columns: 1.6fr 1fr 1fr 1fr; gap: .7rem 1.4rem; }
article > * { min-width: 0; }
figcaption { display: flex; justify-content: space-between; align-items: baseline; gap: .5rem; }
svg { display: block; width: 100%; height: 3.2rem; border-bottom: 1px solid var(--rule); }
.line {
  fill: none; stroke: var(--line); stroke-width: 1.6; stroke-linecap: round; stroke-linejoin: round;
  vector-effect: non-scaling-stroke;
}
.outage { fill: var(--bad); opacity: .16; }
ol { list-style: none; }
li { display: flex; align-items: baseline; gap: .8rem; padding: .3rem 1rem; }
li + li { border-top: 1px solid var(--rule); }
li time { flex: none; }
li b { color: var(--tone); }
.stale main { opacity: .55; }
@media (max-width: 56rem) {
  article { grid-template-columns: repeat(auto-fit, minmax(10rem, 1fr)); }
  article > :first-child { grid-column: 1 / -1; }
}
`;
