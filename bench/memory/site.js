// One subject in a cgroup of its own, on a node with distant masters, and the peak of its memory.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { run } from '../../test/e2e/lab/run.js';
import { until } from '../../test/support/wait.js';
import { memoryLimit } from '../lib/cgroup.js';
import { MIB } from '../lib/format.js';
import { startNode } from '../lib/network.js';
import { compile, labPlace } from '../lib/place.js';
import { residentBytes } from '../lib/proc.js';
import { loadOn } from '../lib/remote.js';
import { sum } from '../lib/stats.js';
import { isApilb, startSubject } from '../lib/subjects.js';

const LIMIT = 128 * MIB;
// Under cgroup v2, these crowds would get a peer killed in the same limit, and leave nothing to compare with.
const PEER_LIMIT = 4096 * MIB;
const SAMPLE_GAP_MS = 25;
const UPGRADE_DEADLINE_MS = 30_000;

let sites = 0;

/** `module` has the master, as `serve`, and the clients. */
export async function startSite(local, name, module, masterMs) {
  const pipeBytes = compile(local, new URL('pipe-bytes.c', import.meta.url));
  const node = await startNode(local);
  const masters = await node.link('masters', masterMs);
  // Thousands of blocked senders would put the whole machine's TCP under memory pressure.
  await masters.run('sysctl', ['net.ipv4.tcp_notsent_lowat=131072']);
  // Pacing, as by BBR, sends such small packets that the link becomes the bottleneck.
  await masters.run('sysctl', ['net.ipv4.tcp_congestion_control=reno']);
  const place = labPlace({ dir: local.dir, node });
  const setup = {
    host: '0.0.0.0',
    port: await place.freePort(),
    adminPort: await place.freePort(),
    backends: [`${masters.ip}:${await loadOn(masters, module)('serve', masters.ip)}`],
    settings: { healthCheck: { type: 'tcp' } },
    flags: ['--replace', '--state-dir', join(local.dir, `state-${sites++}`)],
  };
  const cgroups = [];
  function start() {
    const cgroup = memoryLimit(isApilb(name) ? LIMIT : PEER_LIMIT);
    cgroups.push(cgroup);
    return startSubject(name, place, { ...setup, launcher: cgroup.launcher });
  }
  let subject = await start();
  let shedEarlier = 0;
  const status = async () =>
    JSON.parse(await node.run('curl', ['-s', `127.0.0.1:${setup.adminPort}/status`]));
  const shed = async () => (isApilb(name) ? shedEarlier + (await status()).memory.shed : 0);

  /** Sockets stay charged to the cgroup that made them, so every one of those is added. */
  async function sample() {
    const { pid } = subject;
    const charges = cgroups.map((cgroup) => cgroup.charged());
    return {
      resident: residentBytes(pid),
      sockets: sum(charges.map(({ sockets }) => sockets)),
      kernel: sum(charges.map(({ kernel }) => kernel)),
      pipes: Number(await run(pipeBytes, [String(pid)])),
    };
  }

  return {
    node,
    shed,
    /** Returns `call(method, options)`, for clients on `on` that reach the subject at `host`. */
    clientsOn(on = node, host = '127.0.0.1') {
      const call = loadOn(on, module);
      return (method, options) => call(method, { host, port: setup.port }, options);
    },
    /** A new process, in a new cgroup, takes the connections over. */
    async upgrade() {
      const [old, { connections }] = [subject, await status()];
      shedEarlier = await shed();
      const next = await start();
      const tookOver = (now) => now.pid === next.pid && now.connections >= connections - now.memory.shed;
      await until(() => status().then(tookOver, () => false), 'a takeover', UPGRADE_DEADLINE_MS, 100);
      subject = next;
      await sleep(500);
      await old.stop();
    },
    /** Gives the result of `work`, with the parts of the largest sample. Then it closes the site. */
    async peakDuring(work) {
      let [peak, result] = [{ total: 0 }];
      work.catch((error) => ({ error: error.message })).then((value) => (result = value));
      while (!result) {
        const parts = await sample().catch(() => void (result = { error: 'the process died' }));
        const total = sum(Object.values(parts ?? {}));
        if (total > peak.total) peak = { total, ...parts };
        await sleep(SAMPLE_GAP_MS);
      }
      const log = subject.readLog();
      await node.close();
      return { ...peak, ...result, log };
    },
  };
}
