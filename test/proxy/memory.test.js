import t from 'tap';
import { systemClock } from '../../src/base/clock.ts';
import { fitConnections } from '../../src/proxy/limits.ts';
import { MemoryBudget } from '../../src/proxy/memory.ts';
import { FakeClock } from '../support/fake-clock.js';
import { roundTrip } from '../support/sockets.js';
import { until } from '../support/wait.js';
import { ENGINES, flood, rig } from '../transport/rig.js';

const MIB = 1024 * 1024;

await t.test('the connection limit is lowered to fit whichever is scarcer, and says which', async (t) => {
  const fit = (descriptors, memoryBytes) => fitConnections(20_000, 3, { descriptors, memoryBytes });
  t.same(fit(1e9, Infinity), { limit: 20_000 });
  t.same(fit(1024, 128 * MIB), { limit: 413, why: 'the descriptor limit of 1024' });
  t.same(fit(1e6, 128 * MIB), { limit: 6553, why: 'the memory limit of 128 MiB' });
  t.equal(fit(100, Infinity).limit, 25);
  t.equal(fit(1e6, 48 * MIB).limit, 256);
});

/** A budget on a fake clock, in a 128 MiB limit of which the processes leave 72. */
function watchFlows(t, ...descriptions) {
  const clock = new FakeClock();
  const flows = descriptions.map((description) => {
    const flow = { reader: 'client', waitedMs: 0, unanswered: false, link: {}, ...description };
    const end = (fate) => (Object.assign(flow, { fate }).link.events = undefined);
    flow.link.events = { shed: () => end('shed'), broke: (side) => end(`broke ${side}`) };
    return flow;
  });
  const measure = () => flows.filter(({ link }) => link.events);
  const cgroup = { limitBytes: 128 * MIB, leftBytes: 72 * MIB, countsSockets: true };
  function readUse() {
    if (cgroup.unreadable) throw new Error('EMFILE');
    const socketBytes = cgroup.countsSockets ? measure().reduce((sum, { bytes }) => sum + bytes, 0) : 0;
    return cgroup.limitBytes === Infinity ? undefined : { ...cgroup, socketBytes };
  }
  const grants = {
    links: 0,
    handedOver: 0,
    measure,
    resize: (pool, onGrowth) => (Object.assign(grants, { pool, onGrowth }), MIB),
  };
  const warnings = [];
  const budget = new MemoryBudget({ grants }, clock, { warn: (fields) => warnings.push(fields) }, readUse);
  t.teardown(() => budget.close());
  return { clock, flows, budget, warnings, grants, cgroup, fates: () => flows.map(({ fate }) => fate) };
}

await t.test('the pool follows what connections and other processes leave of the limit', async (t) => {
  const { clock, grants, cgroup, budget } = watchFlows(t);
  const pools = [grants.pool];
  grants.links = 2000;
  grants.onGrowth();
  pools.push(grants.pool);
  for (const leftBytes of [51 * MIB, -10 * MIB]) {
    cgroup.leftBytes = leftBytes;
    clock.advance(1000);
    pools.push(grants.pool);
  }
  t.same(
    pools.map((bytes) => Math.round(bytes / MIB)),
    [45, 32, 15, 6],
  );
  cgroup.limitBytes = Infinity;
  clock.advance(1000);
  t.match(budget.status(), { limitBytes: null, budgetBytes: 512 * MIB });
});

await t.test("the pool doesn't grow as connections go to a successor", async (t) => {
  const { clock, grants } = watchFlows(t);
  grants.links = 5000;
  clock.advance(1000);
  const { pool } = grants;
  Object.assign(grants, { links: 16, handedOver: 4984 });
  clock.advance(1000);
  t.equal(grants.pool, pool);
});

await t.test('at rest the cgroup is read only for the status, until a buffer holds bytes', async (t) => {
  const { clock, grants, cgroup, budget, flows } = watchFlows(t);
  grants.resize = (pool) => ((grants.pool = pool), 0);
  clock.advance(1000);
  const { pool } = grants;
  cgroup.leftBytes -= 20 * MIB;
  clock.advance(60_000);
  t.equal(grants.pool, pool);
  t.equal(budget.status().budgetBytes, 36 * MIB);
  flows.push({ bytes: 900, waitedMs: 0, link: { events: {} } });
  clock.advance(4000);
  t.ok(grants.pool < pool);
});

const PAUSED = [
  { bytes: 30 * MIB, waitedMs: 2000 },
  { bytes: 4 * MIB, waitedMs: 9000 },
  { bytes: 6 * MIB, waitedMs: 5000 },
  { bytes: 10 * MIB },
];

await t.test('past the budget, whoever has taken nothing for longest is reset, and no more', async (t) => {
  const { clock, budget, warnings, cgroup, fates } = watchFlows(t, ...PAUSED);
  clock.advance(600_000);
  t.match(budget.status(), { limitBytes: 128 * MIB, usedBytes: 50 * MIB, stalled: 3, shed: 0 });
  cgroup.leftBytes = 58 * MIB;
  clock.advance(5000);
  t.same([fates(), warnings.length], [[undefined, 'shed', 'shed', undefined], 1]);
  t.match(budget.status(), { usedBytes: 40 * MIB, stalled: 1, shed: 2, lastShedAt: /^\d{4}-/ });
  cgroup.leftBytes = 0;
  clock.advance(5000);
  t.same(fates(), ['shed', 'shed', 'shed', undefined], 'a reader that keeps up is never reset');
});

await t.test('a slow reader outlasts a crowd that has just come and never read', async (t) => {
  const slow = { bytes: 20 * MIB, waitedMs: 1500, hasRead: true };
  const { clock, cgroup, fates } = watchFlows(
    t,
    slow,
    { ...slow, waitedMs: 9000 },
    { bytes: 10 * MIB, waitedMs: 200 },
  );
  cgroup.leftBytes = 40 * MIB;
  clock.advance(1000);
  t.same(fates(), [undefined, 'shed', 'shed']);
});

await t.test('buffers that are near the budget are caught soon after they pass it', async (t) => {
  const { clock, flows, fates } = watchFlows(t, ...PAUSED);
  clock.advance(1010);
  flows[3].bytes += 8 * MIB;
  clock.advance(20);
  t.same(fates(), [undefined, 'shed', undefined, undefined]);
});

await t.test("buffers that the limit doesn't count are reset only past 512 MiB", async (t) => {
  const { clock, flows, cgroup, fates } = watchFlows(t, ...PAUSED);
  Object.assign(cgroup, { countsSockets: false, leftBytes: 0 });
  clock.advance(60_000);
  t.same(fates(), Array(4).fill(undefined));
  flows[3].bytes = 474 * MIB;
  clock.advance(5000);
  t.same(fates(), [undefined, 'shed', undefined, undefined]);
});

await t.test("while the cgroup can't be read, the pool stays and nobody is reset twice over", async (t) => {
  const { clock, cgroup, grants, fates } = watchFlows(t, ...PAUSED);
  cgroup.leftBytes = 62 * MIB;
  clock.advance(1000);
  const { pool } = grants;
  cgroup.unreadable = true;
  clock.advance(60_000);
  t.same([grants.pool, fates()], [pool, [undefined, 'shed', undefined, undefined]]);
});

await t.test('a reader whose host stops answering is freed within 50 s, unless it comes back', async (t) => {
  const silent = { bytes: 900, unanswered: true, waitedMs: 60_000 };
  const lossy = { ...silent, waitedMs: 500 };
  const { clock, flows, fates } = watchFlows(t, silent, silent, lossy, { bytes: MIB, waitedMs: 60_000 });
  clock.advance(35_000);
  t.equal(flows[0].fate, undefined);
  flows[1].unanswered = false;
  clock.advance(10_000);
  t.same(fates(), ['broke client', undefined, undefined, undefined]);
});

await t.test('the stream engine has no budget', async (t) => {
  const budget = new MemoryBudget(ENGINES.stream(), new FakeClock(), {});
  t.match(budget.status(), { budgetBytes: 0, usedBytes: 0, stalled: 0, shed: 0 });
});

const linuxOnly = { skip: !ENGINES.splice && 'needs Linux' };
await t.test(
  'real downloads that have stalled are reset, and an idle connection is not',
  linuxOnly,
  async (t) => {
    const { engine, pair } = await rig(t, ENGINES.splice);
    const use = { limitBytes: 64 * MIB, leftBytes: 0, socketBytes: 0 };
    const budget = new MemoryBudget(engine, systemClock, { warn() {} }, () => use);
    t.teardown(() => budget.close());
    const [idle, first, second] = [await pair(), await pair(), await pair()];
    for (const [i, { server }] of [first, second].entries()) {
      flood(server);
      await until(() => budget.status().stalled > i);
    }
    use.socketBytes = budget.status().budgetBytes + 1;
    await until(() => budget.status().shed === 2);
    t.ok(first.events.includes('shed') && second.events.includes('shed'));
    idle.server.pipe(idle.server);
    t.equal(await roundTrip(idle.client), 'ping');
  },
);
