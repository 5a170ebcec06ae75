import t from 'tap';
import { systemClock } from '../../src/base/clock.ts';
import { fitConnections } from '../../src/proxy/limits.ts';
import { decide, thresholds } from '../../src/proxy/memory-policy.ts';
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

await t.test("the budget is what the limit leaves after the process's own needs", async (t) => {
  const budget = (...given) => thresholds(...given).budgetBytes / MIB;
  t.equal(budget(Infinity, 60 * MIB, 10), 256);
  t.ok(budget(128 * MIB, 56 * MIB, 10) > 24 && thresholds(128 * MIB, 56 * MIB, 10).brinkBytes < 64 * MIB);
  t.ok(budget(128 * MIB, 56 * MIB, 3000) < budget(128 * MIB, 56 * MIB, 10));
  t.ok(budget(32 * MIB, 56 * MIB, 10) > 0);
});

const LIMITS = { budgetBytes: 40 * MIB, ceilingBytes: 50 * MIB, brinkBytes: 60 * MIB };
const holding = (mib, waitedMs) => ({
  bytes: mib * MIB,
  sending: 0,
  receiveBuffer: mib * MIB,
  sendBuffer: 0,
  waitedMs,
  pauseMs: 0,
  hasRead: true,
});

await t.test('over the budget, the stalled flows that hold the most are shed, and no more', async (t) => {
  const flows = [holding(5, 9e6), holding(12, 2000), holding(8, 2000), holding(14, 0), holding(0, 9e6)];
  t.same(decide(flows, LIMITS).shed, []);
  t.same(decide([...flows, holding(6, 0)], LIMITS).shed, [flows[1]]);
  t.same(decide([...flows, holding(99, 0)], LIMITS).shed, [flows[1], flows[2], flows[0]]);
});

await t.test('over the ceiling, the flows that stopped first go without waiting to be stalled', async (t) => {
  const flows = [holding(20, 30), holding(4, 600), holding(4, 300), holding(20, 0)];
  t.same(decide(flows, LIMITS).shed, []);
  t.same(decide([...flows, holding(9, 0)], LIMITS).shed, [flows[1]]);
  t.same(decide([...flows, holding(14, 0)], LIMITS).shed, [flows[1], flows[2]]);
});

await t.test('a client that has never read goes before a reader that has waited longer', async (t) => {
  const flows = [holding(10, 900), { ...holding(4, 600), hasRead: false }, holding(34, 0)];
  t.same(decide(flows, LIMITS).shed, [flows[1]]);
  t.same(decide(flows.slice(0, 2), LIMITS).shed, []);
});

await t.test('a download that has just begun outlasts the stalled, and has a moment to read', async (t) => {
  const begun = (waitedMs) => ({ ...holding(1, waitedMs), hasRead: false });
  const stalled = holding(10, 2000);
  t.same(decide([stalled, begun(600), holding(38, 0)], LIMITS).shed, [stalled]);
  t.same(decide([begun(100), holding(49, 0)], LIMITS).shed, []);
});

await t.test('buffers are limited so that all the moving flows could stall at once', async (t) => {
  t.ok(decide([holding(1, 0), holding(2, 0)], LIMITS).limitBytes >= 16 * MIB);
  const crowd = Array.from({ length: 16 }, () => holding(2, 0));
  const { limitBytes } = decide(crowd, LIMITS);
  t.ok(limitBytes >= 2 * MIB && 16 * limitBytes <= LIMITS.ceilingBytes);
  const stalled = Array.from({ length: 70 }, () => holding(0.5, 5000));
  t.ok(
    decide([...stalled, holding(3, 0)], LIMITS).limitBytes >= 6 * MIB,
    'stalled flows leave a new one room',
  );
});

function watchFlows(t, ...descriptions) {
  const clock = new FakeClock();
  const [warnings, limits, memory] = [[], [], { limit: 128 * MIB }];
  const flows = descriptions.map((description) => {
    const flow = { reader: 'client', delivered: 0, blocked: true, unanswered: false, ...description };
    const end = (fate) => Object.assign(flow, { fate, owner: undefined });
    const owner = { shed: () => end('shed'), broke: (side) => end(`broke ${side}`) };
    return Object.assign(flow, { sending: 0, receiveBuffer: flow.bytes, sendBuffer: 0, owner });
  });
  const measure = () => flows.filter((flow) => flow.owner && flow.bytes);
  const gauge = { links: 0, measure, limit: (bytes) => limits.push(bytes), setAlarm() {} };
  const budget = new MemoryBudget(
    gauge,
    clock,
    { warn: (fields) => warnings.push(fields) },
    { limitBytes: () => memory.limit, residentBytes: () => 56 * MIB },
  );
  t.teardown(() => budget.close());
  return { clock, flows, budget, warnings, limits, memory };
}

await t.test('a paused reader may pause for ever, until the limit is lowered', async (t) => {
  const { clock, flows, budget, warnings, memory } = watchFlows(
    t,
    ...[8, 9, 10].map((mib) => ({ bytes: mib * MIB })),
  );
  clock.advance(600_000);
  t.match(budget.status(), { limitBytes: 128 * MIB, usedBytes: 27 * MIB, stalled: 3, shed: 0 });
  memory.limit = 80 * MIB;
  clock.advance(5000);
  t.same([flows.map(({ fate }) => fate), warnings.length], [[undefined, 'shed', 'shed'], 1]);
  t.match(budget.status(), { usedBytes: 8 * MIB, stalled: 1, shed: 2, lastShedAt: /^\d{4}-/ });
});

await t.test('a reader that takes bytes only every few seconds counts as moving', async (t) => {
  const { clock, flows, memory } = watchFlows(t, { bytes: 16 * MIB, delivered: MIB }, { bytes: 8 * MIB });
  for (let step = 0; step < 30; step++) {
    clock.advance(6000);
    flows[0].delivered += 65_536;
    if (step === 1) memory.limit = 80 * MIB;
  }
  t.same([flows[0].fate, flows[1].fate], [undefined, 'shed']);
});

await t.test("what a client's kernel takes by itself doesn't make it a slow reader", async (t) => {
  const { clock, flows, budget } = watchFlows(t, { bytes: MIB }, { bytes: MIB, delivered: MIB });
  clock.advance(900);
  for (const flow of flows) flow.delivered += 65_536;
  clock.advance(2000);
  t.equal(budget.status().stalled, 1);
  clock.advance(3000);
  t.equal(budget.status().stalled, 2);
});

await t.test('a reader that has resumed many times may then wait longer than it ever has', async (t) => {
  const { clock, flows, budget } = watchFlows(t, { bytes: MIB, delivered: MIB });
  for (let step = 0; step < 20; step++) {
    clock.advance(300);
    flows[0].delivered += 65_536;
  }
  clock.advance(5000);
  t.equal(budget.status().stalled, 0);
  clock.advance(17_000);
  t.equal(budget.status().stalled, 1);
});

await t.test('room is kept for downloads between two bursts, and not for new connections', async (t) => {
  const limitOnceEmpty = (delivered) => {
    const { clock, flows, limits } = watchFlows(
      t,
      ...Array(400).fill({ bytes: MIB / 8, blocked: false, delivered }),
    );
    for (const flow of flows) flow.bytes = 0;
    clock.advance(100);
    return limits.at(-1);
  };
  t.equal(limitOnceEmpty(MIB), MIB / 8);
  t.ok(limitOnceEmpty(500) > 8 * MIB);
});

await t.test('a reader whose host stops answering is freed within 50 s, unless it comes back', async (t) => {
  const silent = { bytes: 900, unanswered: true };
  const { clock, flows } = watchFlows(t, silent, silent, { bytes: MIB });
  clock.advance(35_000);
  t.equal(flows[0].fate, undefined);
  flows[1].unanswered = false;
  clock.advance(10_000);
  t.same([flows[0].fate, flows[1].fate, flows[2].fate], ['broke client', undefined, undefined]);
});

for (const name of process.platform === 'linux' ? ['splice', 'stream'] : []) {
  await t.test(`${name}: stalled downloads are shed, and an idle connection is not`, async (t) => {
    const { engine, pair } = await rig(t, ENGINES[name]);
    const memory = { limitBytes: () => 64 * MIB, residentBytes: () => 64 * MIB };
    const budget = new MemoryBudget(engine, systemClock, { warn() {} }, memory);
    t.teardown(() => budget.close());
    const idle = await pair();
    const downloads = [];
    while (downloads.length < 24) downloads.push(await pair());
    for (const { server } of downloads) flood(server);
    await until(() => budget.status().shed > 0 && budget.status().usedBytes <= budget.status().budgetBytes);
    t.equal(downloads.filter(({ events }) => events.includes('shed')).length, budget.status().shed);
    idle.server.pipe(idle.server);
    t.equal(await roundTrip(idle.client), 'ping');
  });
}
