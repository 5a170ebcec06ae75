// Clients that go through a host's balancer until they are stopped. This file is also the program that runs them.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent, request } from 'node:https';
import { json, text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { createSecureContext } from 'node:tls';
import { fileURLToPath } from 'node:url';

const THIS_FILE = fileURLToPath(import.meta.url);
const MAX_RUN_MS = 900_000;
const REQUEST_DEADLINE_MS = 30_000;
const READ_INTERVAL_MS = 50;
const WRITERS = 12;
/** A write's body follows this long after its headers, so a close at a random moment is likely to hit one. */
const UPLOAD_MS = 1000;
const WRITE_PAUSE_MS = 1500;
/** A kept connection that fails this soon into a request was closed just as that began, which no server can avoid. */
const CROSSING_MS = 200;

/** 20 reads a second, each on a new connection. */
export const startLoad = (cluster) => start(cluster, 'readers');
/** Twelve writers, each on a connection that it keeps until the other end closes it. They never retry. */
export const startWriters = (cluster) => start(cluster, 'writers');

/** `stop()` lets running requests end, and gives `{count, failures, crossed, slowestMs}`. */
async function start(cluster, kind) {
  const { ca, admin } = cluster.pki;
  const args = [THIS_FILE, kind, cluster.server, ca, admin.cert, admin.key];
  const child = cluster.node.spawn(process.execPath, args, { stdio: ['pipe', 'pipe', 'inherit'] });
  await once(child.stdout, 'readable');
  const report = json(child.stdout);
  return {
    stop() {
      child.stdin.end();
      return report;
    },
  };
}

async function main(kind, server, ...files) {
  const [ca, cert, key] = files.map((file) => readFileSync(file));
  const secureContext = createSecureContext({ ca, cert, key });
  const report = { count: 0, failures: [], crossed: 0, slowestMs: 0 };
  const running = () => !process.stdin.readableEnded && performance.now() < MAX_RUN_MS;

  async function send(path, options, finish) {
    const start = performance.now();
    let sent;
    try {
      const signal = AbortSignal.timeout(REQUEST_DEADLINE_MS);
      sent = request(server + path, { ...options, secureContext, family: 4, signal });
      sent.on('error', () => {});
      const [[response]] = await Promise.all([once(sent, 'response'), finish(sent)]);
      const body = await text(response);
      if (response.statusCode >= 300) throw new Error(body);
    } catch (error) {
      const crossed = sent.reusedSocket && !sent.res && performance.now() - start < CROSSING_MS;
      if (crossed) report.crossed++;
      else report.failures.push(`${new Date().toISOString()} ${error.message}`);
    }
    report.count++;
    report.slowestMs = Math.max(report.slowestMs, Math.round(performance.now() - start));
  }

  const read = () => send('/version', { agent: false }, (sent) => sent.end());
  const write = (agent) =>
    send('/api/v1/namespaces/default/configmaps', { agent, method: 'POST' }, async (sent) => {
      sent.setHeader('content-type', 'application/json').flushHeaders();
      await sleep(UPLOAD_MS);
      sent.end(JSON.stringify({ metadata: { generateName: 'writer-' } }));
    });

  async function readers() {
    const requests = [];
    while (running()) {
      requests.push(read());
      await sleep(READ_INTERVAL_MS);
    }
    await Promise.all(requests);
  }

  async function writer() {
    const agent = new Agent({ keepAlive: true });
    while (running()) {
      await write(agent);
      await sleep(WRITE_PAUSE_MS);
    }
  }
  const writers = () => Promise.all(Array.from({ length: WRITERS }, writer));

  await read();
  // A blank line tells the parent that the load has begun.
  console.log();
  process.stdin.resume();
  await { readers, writers }[kind]();
  console.log(JSON.stringify(report));
}

if (process.argv[1] === THIS_FILE) await main(...process.argv.slice(2));
