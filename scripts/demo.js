// The real command before three stand-in masters on loopback, one of which fails and returns.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import https from 'node:https';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { startMaster } from '../test/support/master.js';
import { sleep, until } from '../test/support/wait.js';

const BIN = fileURLToPath(new URL('../dist/apilb.cjs', import.meta.url));
const NAMES = ['m1', 'm2', 'm3'];
const REQUESTS_A_LINE = 24;
const REQUEST_GAP_MS = 30;
const REQUEST_DEADLINE_MS = 10_000;
const LINES_A_PHASE = 3;
const MAX_LINES_A_PHASE = 60;

const dir = mkdtempSync(join(tmpdir(), 'apilb-demo-'));
process.on('exit', () => rmSync(dir, { recursive: true, force: true }));
for (const signal of ['SIGINT', 'SIGTERM', 'SIGPIPE']) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}

function writeConfig(masters) {
  const hostsFile = join(dir, 'hosts');
  writeFileSync(hostsFile, masters.map(({ name, host }) => `${host} ${name}.infra.local\n`).join(''));
  const config = [
    `backends: [${masters.map(({ name, port }) => `{ name: ${name}, address: '${name}:${port}' }`).join(', ')}]`,
    'listen: 127.0.0.1:0',
    'admin: { listen: 127.0.0.1:0 }',
    `resolver: { hostsFile: ${JSON.stringify(hostsFile)}, nameservers: [] }`,
  ];
  const file = join(dir, 'config.yaml');
  writeFileSync(file, `${config.join('\n')}\n`);
  return file;
}

/** Resolves once the log has said where the admin port is. */
async function startBalancer(configFile) {
  const child = spawn(process.execPath, [BIN, 'run', '--config', configFile], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  process.on('exit', () => child.kill());
  const exited = once(child, 'close');
  const admin = await new Promise((resolve, reject) => {
    createInterface(child.stdout).on('line', (line) => {
      const entry = JSON.parse(line);
      console.log(`  apilb: ${entry.msg}`);
      if (entry.admin) resolve(entry.admin);
    });
    exited.then(([code]) => reject(new Error(`apilb exited with status ${code}`)), reject);
  });
  return {
    admin,
    status: async () => (await fetch(`http://${admin}/status`)).json(),
    stop: () => child.kill() && exited,
  };
}

/** The name of the master that answers a new TLS connection, or 'failed'. */
async function ask(address) {
  const options = {
    agent: false,
    rejectUnauthorized: false,
    signal: AbortSignal.timeout(REQUEST_DEADLINE_MS),
  };
  try {
    const [response] = await once(https.get(`https://${address}/`, options), 'response');
    return (await text(response)).trim();
  } catch {
    return 'failed';
  }
}

const masters = await Promise.all(NAMES.map((name) => startMaster({ name })));
const balancer = await startBalancer(writeConfig(masters));
const { engine, listen } = await until(async () => {
  const status = await balancer.status();
  return status.backends.every(({ state }) => state === 'ready') && status;
}, 'the masters to be ready');
console.log(`\napilb is on ${listen[0]} with the ${engine} engine. Its page is http://${balancer.admin}/`);
console.log(`Each line is ${REQUESTS_A_LINE} new TLS connections, by the master that answered.`);

const answers = [];

/** Prints lines of traffic until a few of them satisfy `expected`. */
async function show(title, expected) {
  console.log(`\n${title}`);
  for (let lines = 0, good = 0; good < LINES_A_PHASE; lines++) {
    if (lines === MAX_LINES_A_PHASE) throw new Error(`Traffic never settled after: ${title}`);
    const line = [];
    while (line.length < REQUESTS_A_LINE) line.push(await sleep(REQUEST_GAP_MS).then(() => ask(listen[0])));
    const count = (name) => line.filter((answer) => answer === name).length;
    const bars = NAMES.map((name) => `${name} ${String(count(name)).padStart(2)} ${'#'.repeat(count(name))}`);
    console.log(`  ${bars.map((bar) => bar.padEnd(21)).join(' ')} failed ${count('failed')}`);
    answers.push(...line);
    if (expected(line)) good++;
  }
}

await show('All three masters are up.', () => true);
await masters[1].close();
await show('m2 has died.', (line) => !line.includes('m2'));
masters[1] = await startMaster({ name: 'm2', port: masters[1].port });
await show('m2 is back. It gets clients once its probes pass.', (line) => line.includes('m2'));

console.log();
await balancer.stop();
await Promise.all(masters.map((master) => master.close()));
const failed = answers.filter((answer) => !NAMES.includes(answer)).length;
console.log(`\n${answers.length} requests, ${failed} failed.`);
process.exitCode = failed > 0 ? 1 : 0;
