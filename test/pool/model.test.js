import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { GOOD, HELLO, SMALL_HELLO, World, denied, failed } from '../support/world.js';

const NAMES = ['m1', 'm2', 'm3', 'm4'];
const FLIGHTS = {
  hello: HELLO,
  small: SMALL_HELLO,
  partial: HELLO.subarray(0, 6),
  silent: Buffer.alloc(0),
  plain: Buffer.from('POST / HTTP/1.1\r\n'),
  early: Buffer.concat([HELLO, Buffer.from([0x17, 3, 3, 0, 1, 0])]),
};
const CUTS = ['evicted_silent', 'evicted_etcd', 'drained'];

const name = fc.constantFrom(...NAMES);
const step = (weight, kind, fields) => ({
  weight,
  arbitrary: fc.record({ kind: fc.constant(kind), ...fields }),
});
const steps = fc.array(
  fc.oneof(
    step(6, 'run', { ms: fc.constantFrom(5, 300, 1200, 3500, 12_000, 45_000) }),
    step(6, 'connect', {
      flight: fc.constantFrom('hello', 'hello', ...Object.keys(FLIGHTS)),
      count: fc.integer({ min: 1, max: 6 }),
    }),
    step(3, 'mode', { name, mode: fc.constantFrom('up', 'up', 'frozen', 'dropped', 'killed') }),
    step(2, 'readyz', {
      name,
      readyz: fc.constantFrom(
        GOOD,
        GOOD,
        undefined,
        failed('etcd'),
        failed('shutdown'),
        denied(401),
        denied(403),
      ),
    }),
    step(3, 'fault', {
      name,
      fault: fc.constantFrom(
        undefined,
        undefined,
        'ignores',
        'drops',
        'refuses',
        'large',
        'closes',
        'expired',
      ),
    }),
    step(1, 'far', { name, ms: fc.constantFrom(1, 600) }),
    step(1, 'slow', { name, ms: fc.constantFrom(2, 700, 2500) }),
    step(1, 'reload', {
      names: fc.shuffledSubarray([...NAMES, 'typo'], { minLength: 1 }),
      drain: fc.option(name),
      balance: fc.constantFrom('least-connections', 'round-robin', 'first'),
    }),
    step(1, 'jump', { ms: fc.constantFrom(800, 5000, 3_600_000) }),
    step(1, 'shortage', { on: fc.boolean() }),
  ),
  { minLength: 20, maxLength: 60, size: 'max' },
);

// The two properties below are judged by what the simulated masters did, not by what the pool believes.

/** Whether a client cut off from its master had somewhere better to go, as far as probes could have told. */
function hadSomewhereBetter(world, link, reason, drained) {
  const own = world.master(link.master);
  return NAMES.some((name) => {
    const other = world.master(name);
    if (other === own || (other.newConnections && world.now - other.faultSince > 75_000)) return false;
    const answers = world.answers.filter(({ address }) => world.nameAt(address) === name);
    if (answers.length === 0) return false;
    const muteSince = Math.min(own.downSince ?? Infinity, own.newConnections ? own.brokeAt : Infinity);
    // Its 10 s of silence began with the probe that was then under way, which a slow master holds for 3 s.
    if (reason === 'evicted_silent' && world.now - muteSince >= 7000) return answers.at(-1).at > muteSince;
    const usualMs = Math.min(...answers.slice(-10).map(({ askedAt, at }) => at - askedAt));
    const clean = ({ answer, askedAt, at }) =>
      answer.kind !== 'failed' &&
      (at - askedAt <= 500 + usualMs * 3 || world.jumps.some((jump) => jump >= askedAt && jump <= at));
    const recent = answers.filter(({ at }) => world.now - at < 9900);
    const welcomes =
      !drained(name) ||
      reason !== 'drained' ||
      !own.servesSince ||
      !own.readyz ||
      own.readyz.checks?.includes('etcd');
    return answers.at(-1).answer.kind !== 'failed' && recent.every(clean) && welcomes;
  });
}

/** Whether some configured master could have served it, from a little before it came until now. */
function couldBeServed(world, link, configured) {
  const from = link.openedAt - 6000;
  const isHello = link.flight === HELLO || link.flight === SMALL_HELLO;
  const able = configured.some((name) => NAMES.includes(name) && world.master(name).servesSince < from);
  return isHello && !link.wasAnswered && able && !world.shortage && world.disturbedAt < from;
}

function play(plan, seed, seen) {
  const world = Object.assign(new World({}, seed), { jumps: [], disturbedAt: 0 });
  const drained = (each) =>
    world.pool.backends.some((backend) => backend.name === each && backend.member.drain);
  let configured = NAMES.slice(0, 3);

  world.onClose = (link, reason) => {
    seen.add(reason);
    if (CUTS.includes(reason))
      assert(hadSomewhereBetter(world, link, reason, drained), `${reason} with nowhere better to go`);
    assert(
      reason === 'shutdown' || !couldBeServed(world, link, configured),
      `${reason} with a master able to serve`,
    );
    if (reason === 'evicted_silent')
      assert(!(world.master(link.master).quickSince < world.now - 4000), 'a live master was evicted');
    if (reason === 'no_backend') {
      const untried = configured.filter(
        (each) => each !== 'typo' && !link.dialled.map(world.nameAt).includes(each),
      );
      assert.deepEqual(untried, [], 'a client was refused with a master left to dial');
    }
  };
  for (const each of NAMES) Object.assign(world.master(each), { quickSince: 0, servesSince: 1 });
  const noteChange = (master) => {
    const serves = master.mode === 'up' && !master.newConnections;
    master.servesSince = serves ? (master.servesSince ?? world.now + 1) : undefined;
    const quick = serves && master.handshakeMs + master.roundTripMs < 500;
    master.quickSince = quick ? (master.quickSince ?? world.now) : undefined;
  };

  const actions = {
    run({ ms }) {
      world.run(ms);
      const stuck = world.clients.filter((link) => !link.reason && world.now - link.openedAt > 20_000);
      assert(!stuck.some((link) => couldBeServed(world, link, configured)), 'a client waits in vain');
    },
    fault({ name, fault }) {
      const master = world.master(name);
      if (fault !== master.newConnections && !world.shortage) master.faultSince = world.now;
      if (!master.newConnections) master.brokeAt = world.now;
      master.newConnections = fault;
      noteChange(master);
    },
    far: ({ name, ms }) => noteChange(Object.assign(world.master(name), { roundTripMs: ms })),
    connect: ({ flight, count }) => Array.from({ length: count }, () => world.connect(FLIGHTS[flight])),
    mode({ name, mode }) {
      const master = world.master(name);
      master.downSince = mode === 'up' ? undefined : (master.downSince ?? world.now);
      master.set(mode);
      noteChange(master);
    },
    readyz: ({ name, readyz }) => (world.master(name).readyz = readyz),
    slow: ({ name, ms }) => noteChange(Object.assign(world.master(name), { probeMs: ms, handshakeMs: ms })),
    reload({ names, drain, balance }) {
      configured = names;
      world.disturbedAt = world.now;
      world.reload({ balance, backends: names.map((address) => ({ address, drain: address === drain })) });
    },
    jump({ ms }) {
      world.jumps.push(world.now);
      world.time.jump(ms);
      world.disturbedAt = world.now;
      for (const each of NAMES) for (const key of ['faultSince', 'quickSince']) world.master(each)[key] += ms;
    },
    shortage: ({ on }) => {
      Object.assign(world, { shortage: on, disturbedAt: world.now });
      for (const each of NAMES) world.master(each).faultSince = on ? Infinity : world.now;
    },
  };
  for (const action of plan) actions[action.kind](action);

  for (const link of world.clients) {
    if (link.sentTo.length > 1) seen.add('replayed');
    const mayRepeat = link.flight !== FLIGHTS.plain && link.flight !== FLIGHTS.early;
    assert(mayRepeat || link.sentTo.length <= 1, 'bytes other than a ClientHello were sent twice');
    assert(link.dialled.length <= 2 * NAMES.length, 'a client fed a storm');
  }

  // Whatever happened, it heals and lets go of everything.
  world.shortage = false;
  for (const each of NAMES) {
    actions.mode({ name: each, mode: 'up' });
    Object.assign(world.master(each), {
      readyz: GOOD,
      probeMs: 2,
      handshakeMs: 2,
      roundTripMs: 1,
      newConnections: undefined,
    });
  }
  actions.reload({ names: NAMES, balance: 'first' });
  world.run(25_000);
  assert.deepEqual(Object.values(world.states), ['ready', 'ready', 'ready', 'ready']);
  assert.equal(world.proxy.connections, world.clients.filter((link) => !link.reason).length);
  world.proxy.destroy();
  world.pool.close();
  assert.equal(world.run(10_000).time.pending, 0, 'a timer was left running');
}

t.test('through random faults, reloads and clock jumps, the invariants hold', async (t) => {
  const seen = new Set();
  t.doesNotThrow(() =>
    fc.assert(
      fc.property(steps, fc.nat(), (plan, seed) => play(plan, seed, seen)),
      { seed: 2026, numRuns: 150 },
    ),
  );
  for (const outcome of [...CUTS, 'no_backend', 'handshake_timeout', 'replayed'])
    t.ok(seen.has(outcome), `reached ${outcome}`);
});
