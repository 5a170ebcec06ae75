// Load generators. Each takes ({port, size, connections, reconnect, seconds}) and gives
// {requests, seconds, errors, p50, p99}, with latencies in microseconds. An answer that is cut off by
// the end of the round counts as the fraction that arrived, which matters when answers are large.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import autocannon from 'autocannon';
import { findProgram } from '../../test/e2e/lab/programs.js';
import { SIZES } from './origin.js';
import { quantile, sum } from './stats.js';

const WRK_REPORT = fileURLToPath(new URL('wrk-report.lua', import.meta.url));
const WRK_TICK_MS = 100;
const AUTOCANNON_TICK_MS = 20;

/** `launcher` precedes its command, and `folder` the size in its path. */
async function driveWrk({ port, size, connections, reconnect, seconds, launcher = [], folder = '' }) {
  if (!findProgram('wrk')) throw new Error("wrk isn't installed.");
  const [program, ...args] = [...launcher, findProgram('wrk')];
  const running = promisify(execFile)(program, [
    ...args,
    ...['-t1', `-c${connections}`, `-d${Math.ceil(seconds)}`, '-s', WRK_REPORT],
    ...(reconnect ? ['-H', 'Connection: close'] : []),
    `http://127.0.0.1:${port}${folder}/${size}`,
  ]);
  // wrk takes whole seconds only, but after SIGINT it stops at its next tick and reports as usual.
  const timer = setTimeout(() => running.child.kill('SIGINT'), seconds * 1000 - WRK_TICK_MS / 2);
  try {
    const { bytes, ...report } = JSON.parse(/^\{.*/m.exec((await running).stdout)[0]);
    return size >= SIZES.large ? { ...report, requests: bytes / size } : report;
  } catch (error) {
    if (error.code === undefined) throw error;
    return { requests: 0, seconds, errors: 1 };
  } finally {
    clearTimeout(timer);
  }
}

async function driveAutocannon({ port, size, connections, reconnect, seconds }) {
  // autocannon's own figures are whole milliseconds and leave out requests that end a connection.
  const latencies = [];
  const clients = [];
  let errors = 0;
  let lastAt;
  function setupClient(client) {
    const current = { sentAt: undefined, bytes: 0 };
    clients.push(current);
    client.on('headers', ({ statusCode }) => (errors += statusCode === 200 ? 0 : 1));
    client.on('body', (chunk) => (current.bytes += chunk.length));
    client.on('done', () => (lastAt = performance.now()));
    client.on('request', () => {
      const now = performance.now();
      if (current.bytes >= size) latencies.push((now - current.sentAt) * 1000);
      else if (current.sentAt !== undefined) errors++;
      current.sentAt = now;
      current.bytes = 0;
    });
  }
  const running = autocannon({
    url: `http://127.0.0.1:${port}/${size}`,
    connections,
    duration: Math.ceil(seconds),
    sampleInt: AUTOCANNON_TICK_MS,
    skipAggregateResult: true,
    setupClient,
    ...(reconnect && { reconnectRate: 1, headers: { connection: 'close' } }),
  });
  const firstAt = performance.now();
  const timer = setTimeout(() => running.stop(), seconds * 1000 - AUTOCANNON_TICK_MS / 2);
  const result = await running;
  clearTimeout(timer);
  return {
    requests: latencies.length + sum(clients.map(({ bytes }) => Math.min(bytes / size, 1))),
    seconds: (lastAt - firstAt) / 1000,
    errors: errors + result.errors,
    p50: quantile(latencies, 0.5),
    p99: quantile(latencies, 0.99),
  };
}

export const DRIVERS = { wrk: driveWrk, autocannon: driveAutocannon };
