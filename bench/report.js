// Puts saved results into the docs, between <!-- bench:NAME --> and <!-- /bench:NAME -->.
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { program } from 'commander';
import { format, resolveConfig } from 'prettier';
import { RESULTS_DIR } from './lib/cli.js';
import { markdownTable } from './lib/format.js';
import { cpuChart } from './report/chart.js';

const CHART = 'cpu.svg';

program
  .name('npm run bench:report --')
  .description("Writes the benchmarks' tables and chart into the docs.")
  .argument('[files...]', `saved results (default: all in ${RESULTS_DIR})`)
  .option('--docs <dir>', 'the pages to fill in', fileURLToPath(new URL('../docs', import.meta.url)))
  .parse();
const { docs } = program.opts();

function filesIn(dir, extension) {
  const names = existsSync(dir) ? readdirSync(dir) : [];
  return names.filter((name) => name.endsWith(extension)).map((name) => join(dir, name));
}

function readResult(file) {
  try {
    const saved = JSON.parse(readFileSync(file, 'utf8'));
    if (!saved.tables) throw new Error("it isn't the result of a benchmark");
    return saved;
  } catch (error) {
    return program.error(`Can't use ${file}: ${error.message}`);
  }
}

function section({ benchmark, command, date, machine, tables, notes }) {
  const details = tables.filter(({ detail }) => detail).map(markdownTable);
  return [
    ...(benchmark === 'speed' ? [`![CPU a request, by workload](${CHART})`] : []),
    ...tables.filter(({ detail }) => !detail).map(markdownTable),
    ...(details.length > 0 ? ['<details><summary>All figures</summary>', ...details, '</details>'] : []),
    [`Measured on ${date.slice(0, 10)} with \`${command}\`, on ${machine}.`, ...notes].join('\n'),
  ].join('\n\n');
}

const files = program.args.length > 0 ? program.args : filesIn(RESULTS_DIR, '.json');
if (files.length === 0) program.error(`There are no results in ${RESULTS_DIR}. Run a benchmark first.`);

for (const saved of files.map(readResult)) {
  const [open, close] = [`<!-- bench:${saved.benchmark} -->`, `<!-- /bench:${saved.benchmark} -->`];
  const region = new RegExp(`${open}.*?${close}`, 's');
  const page = filesIn(docs, '.md').find((path) => region.test(readFileSync(path, 'utf8')));
  if (!page) program.error(`No page in ${docs} has the lines ${open} and ${close}.`);
  const text = readFileSync(page, 'utf8').replace(region, () => [open, section(saved), close].join('\n\n'));
  writeFileSync(page, await format(text, { ...(await resolveConfig(page)), parser: 'markdown' }));
  if (saved.benchmark === 'speed') {
    const [[driver, { workloads }]] = Object.entries(saved.results);
    writeFileSync(join(docs, CHART), cpuChart(driver, workloads));
  }
  console.log(`${saved.benchmark}: ${page}`);
}
