// The real pool and proxy on a fake clock, among simulated masters and links.
import { Pool } from '../../src/pool/pool.ts';
import { SteadyClock } from '../../src/base/clock.ts';
import { parseConfig } from '../../src/config/parse.ts';
import { Proxy } from '../../src/proxy/proxy.ts';
import { FRESH, RECEIVED, UNANSWERED } from '../../src/model/meter.ts';
import { FakeClock } from './fake-clock.js';

export const HELLO = Buffer.from([0x16, 3, 1, 0, 8, 1, 0, 0, 4, 3, 3, 0, 0]);
/** A hello that fits in one packet. */
export const SMALL_HELLO = Buffer.from(HELLO);

export const GOOD = { kind: 'good' };
export const denied = (status) => ({ kind: 'denied', status });
export const failed = (...checks) => ({ kind: 'failed', reason: `failing: ${checks}`, checks });

const DAY_MS = 86_400_000;
let serial = 0;
/** As a probe sees it. Clients verify it too, unless they are made with `verifies: false`. */
export function certificate({ ca = 'cluster', days = 365, names = ['api.infra.local'] } = {}) {
  const [validFrom, validTo] = [Date.now() - DAY_MS, Date.now() + days * DAY_MS];
  return { fingerprint: String(++serial), issuer: ca, names, validFrom, validTo };
}

export function seededRandom(seed) {
  return () => {
    seed = (seed + 0x9e3779b9) | 0;
    const mixed = Math.imul(seed ^ (seed >>> 16), 0x85ebca6b);
    return (Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35) >>> 0) / 2 ** 32;
  };
}

/** `mode` is `up`, `frozen` (the kernel still accepts), `dropped` (no packet passes) or `killed`. */
class Master {
  mode = 'up';
  /** The answer to a probe, or nothing for one that hangs. */
  readyz = GOOD;
  probeMs = 2;
  handshakeMs = 2;
  roundTripMs = 1;
  /**
   * What it does to new connections only: `ignores` them once accepted, `drops` their SYNs, `refuses` them, loses
   * their `large` packets, `closes` them after the handshake, or fails a configured CA with an `expired` certificate.
   * One that is `stopping` refuses them and has closed its idle ones. One that `resets` them does so at their hello.
   */
  newConnections;
  certificate = certificate();
  /** What a client does once it has had the master's answer to its handshake. */
  meets = () => {};
  probes = 0;
  /** Requests for `OPTIONS *`, and the connections that probes of any kind have opened. */
  pings = 0;
  probeConnections = 0;
  dials = 0;
  /** What happens to each open connection when it is killed. */
  sockets = new Set();
  /** A connection that was opened before this time gets nothing more, not even a reset. */
  vanishedBefore = -Infinity;
  #waiting = [];

  set(mode) {
    this.mode = mode;
    if (mode === 'killed') for (const reset of [...this.sockets]) reset();
    for (const [modes, action] of this.#waiting.splice(0)) this.when(modes, action);
  }

  when(modes, action) {
    if (modes.includes(this.mode)) action();
    else this.#waiting.push([modes, action]);
  }
}

/** One simulated TCP connection to a master. */
class Wire {
  open = true;
  #world;
  #master;
  #reset;

  constructor(world, master, { connected, refused, reset }) {
    this.#world = world;
    this.#master = master;
    this.openedAt = world.now;
    this.fault = master.newConnections;
    this.#reset = () => this.#later(1, () => (this.close(), reset()));
    if (this.fault === 'drops') return;
    this.#later(master.roundTripMs, () =>
      master.when(['up', 'frozen', 'killed'], () =>
        this.#later(0, () => {
          if (master.mode === 'killed' || ['refuses', 'stopping'].includes(this.fault)) return refused();
          master.sockets.add(this.#reset);
          connected();
        }),
      ),
    );
  }

  /** Runs `action` once the master has had `ms` and is running. */
  reply(ms, action) {
    const master = this.#master;
    if (this.openedAt < master.vanishedBefore) return;
    this.#later(ms + master.roundTripMs - 1, () => master.when(['up'], () => this.#later(0, action)));
  }

  shakeHands(large, action) {
    if (this.fault === 'ignores' || (this.fault === 'large' && large)) return;
    this.reply(this.#master.handshakeMs, action);
  }

  close() {
    this.open = false;
    this.#master.sockets.delete(this.#reset);
  }

  #later(ms, action) {
    this.#world.time.after(ms, () => this.open && action());
  }
}

class FakeProbeConnection {
  #world;
  #wire;
  #key;
  #events;

  constructor(world) {
    this.#world = world;
  }

  ask({ type, address, path }, events) {
    const world = this.#world;
    const master = world.at(address);
    const fail = (kind) => {
      const waiting = this.#events;
      this.hangUp();
      waiting?.done({ kind, reason: kind === 'local' ? 'EMFILE' : kind });
    };
    if (world.shortage || this.#key !== `${type} ${address}`) this.hangUp();
    this.#events = events;
    if (world.shortage) {
      this.#wire = { close: world.time.after(0, () => fail('local')).cancel };
      return;
    }
    const isPing = path === '*';
    master[isPing ? 'pings' : 'probes']++;
    const askedAt = world.now;
    const request = () => {
      const answer = isPing ? GOOD : master.readyz;
      if (!answer) return;
      this.#wire.reply(isPing ? 2 : master.probeMs, () => {
        if (!isPing) world.answers.push({ address, askedAt, at: world.now, answer });
        this.#events = undefined;
        events.heard();
        events.done(answer);
      });
    };
    if (master.newConnections === 'stopping') (this.hangUp(), (this.#events = events));
    if (this.#wire) return (request(), events.connected());

    master.probeConnections++;
    this.#key = `${type} ${address}`;
    const wire = (this.#wire = new Wire(world, master, {
      refused: () => fail('refused'),
      reset: () => fail('refused'),
      connected: () => {
        events.connected();
        if (type === 'tcp') return (this.hangUp(), events.done(GOOD));
        wire.shakeHands(true, () => {
          if (wire.fault === 'expired') return fail('broken');
          events.certificate?.(world.asProbesSee(master.certificate));
          events.heard();
          if (wire.fault === 'closes') fail('broken');
          else request();
        });
      },
    }));
  }

  hangUp() {
    this.#wire?.close();
    this.#wire = this.#key = this.#events = undefined;
  }
}

/** A client that sends `flight` at once, and then holds its connection open. */
class FakeLink {
  /** The addresses that it dialled, and those that were sent its bytes. */
  dialled = [];
  sentTo = [];
  answeredAfterMs;
  closedAt;
  reason;
  bytes = 0;
  sent = 0;
  verifies = true;
  lastSpeaker;
  /** Set for a client that is not on loopback. */
  address;
  #world;
  #wire;
  #meter;
  #committed = false;
  #spokeAt = { client: 0, backend: 0 };

  constructor(world, flight, address) {
    this.#world = world;
    Object.assign(this, { flight, address, fromLoopback: !address, openedAt: world.now });
  }

  get master() {
    return this.#world.nameAt(this.dialled.at(-1));
  }

  dial({ host }, meter) {
    if (!this.firstFlight()) throw new Error('dialled after the first flight was given up');
    const master = this.#world.at(host);
    this.#wire?.close();
    this.#meter = meter;
    this.dialled.push(host);
    master.dials++;
    this.#wire = new Wire(this.#world, master, {
      refused: () => this.events.lost('ECONNREFUSED'),
      reset: () => (this.#committed ? this.events.broke('backend') : this.events.lost('ECONNRESET')),
      connected: () => {
        this.sentTo.push(host);
        this.events.connected();
        if (this.flight.length === 0) return;
        if (this.#wire.fault === 'resets') return this.#wire.reply(1, () => this.events.lost('ECONNRESET'));
        this.#wire.shakeHands(this.flight !== SMALL_HELLO, () => {
          this.receive();
          this.answeredAfterMs = this.#world.now - this.openedAt;
          this.#committed = this.wasAnswered = true;
          this.events.answered();
          if (this.verifies && !this.#world.clientsAccept(master.certificate)) return this.abandon();
          this.sent += 300;
          master.meets(this);
          if (this.#wire.fault !== 'closes') return;
          this.answeredAfterMs = undefined;
          this.#wire.reply(2, () => this.events.broke('backend'));
        });
      },
    });
  }

  receive() {
    this.bytes++;
    this.lastSpeaker = 'backend';
    this.#meter[RECEIVED]++;
    this.#meter[FRESH]++;
    this.#meter[UNANSWERED] = 0;
    this.#spokeAt.backend = this.#world.now;
  }

  /** Gives the handshake up with a TLS alert. */
  abandon() {
    this.answeredAfterMs = undefined;
    this.send(30);
    this.finish();
  }

  /** Sends a request, which the master answers if it can. */
  request(bytes = 200) {
    this.send(bytes);
    this.#wire.reply(5, () => this.receive());
  }

  finish() {
    this.events.finished('client');
    this.events.finished('backend');
  }

  send(bytes = 1) {
    this.bytes++;
    this.sent += bytes;
    this.#meter[UNANSWERED] += bytes;
    this.#spokeAt.client = this.#world.now;
    this.lastSpeaker = 'client';
  }

  /** Takes a byte that the master sent long ago, and that has waited in our buffers. */
  readBuffered() {
    this.bytes++;
    this.#meter[RECEIVED]++;
  }

  progress() {
    const { now } = this.#world;
    const quietMs = { client: now - this.#spokeAt.client, backend: now - this.#spokeAt.backend };
    return { delivered: this.bytes, pending: 0, stalled: false, lastSpeaker: this.lastSpeaker, quietMs };
  }

  clientAddress() {
    return { host: this.address ?? '127.0.0.1', port: 40_000 };
  }

  sourceAddress() {
    return { host: '10.0.1.1', port: 50_000 };
  }

  firstFlight() {
    if (this.#committed) return undefined;
    return this.sentTo.length > 0 ? this.flight : Buffer.alloc(0);
  }

  commit() {
    this.#committed = true;
  }

  traffic() {
    return { sent: this.sent, received: this.bytes };
  }

  reset() {
    this.#wire?.close();
    this.closedAt = this.#world.now;
  }

  close() {
    this.reset();
  }
}

/** Master `mN` is at 10.0.0.N. Nothing here touches a network. */
export class World {
  time = new FakeClock();
  clock;
  logs = [];
  flips = [];
  answers = [];
  clients = [];
  shortage = false;
  /** The balancer's own addresses. */
  own = [];
  /** Overrides a name's addresses. */
  hosts = {};
  /** The CA that was found on the node, and those that clients trust. */
  nodeCa;
  clientCas = ['cluster'];
  /** How far the balancer's calendar is ahead of everyone else's. */
  clockErrorMs = 0;
  onClose = () => {};
  #lastReason;
  #masters = new Map();

  /** With `beside`, it shares that world's clock and masters. `options` go to the pool. */
  constructor(input = {}, seed = 1, { beside, steady = true, ...options } = {}) {
    if (beside) [this.time, this.clock, this.#masters] = [beside.time, beside.clock, beside.#masters];
    else this.clock = steady ? new SteadyClock(this.time) : this.time;
    const log =
      (level) =>
      (fields, msg = fields) =>
        this.logs.push({ level, msg });
    const logger = { info: log('info'), warn: log('warn'), error: log('error') };
    const ignore = () => {};
    const observer = {
      ...Object.fromEntries(
        ['dialled', 'retried', 'probed', 'evicted', 'forgot'].map((key) => [key, ignore]),
      ),
      closed: (_backend, reason) => (this.#lastReason = reason),
      stateChanged: (name, _from, to) => this.flips.push(`${name} ${to}`),
    };
    const newProbeConnection = () => new FakeProbeConnection(this);
    this.pool = new Pool(undefined, {
      clock: this.clock,
      logger,
      observer,
      newProbeConnection,
      random: seededRandom(seed),
      nodeName: `node${seed}`,
      ...options,
    });
    this.proxy = new Proxy(this.pool, observer, logger);
    const closed = this.proxy.closed.bind(this.proxy);
    this.proxy.closed = (session, reason) => {
      session.link.reason = reason;
      this.onClose(session.link, reason);
      closed(session, reason);
    };
    this.reload(input);
  }

  get now() {
    return this.time.now();
  }

  get states() {
    return Object.fromEntries(this.pool.backends.map(({ name, state }) => [name, state]));
  }

  at(address) {
    if (!this.#masters.has(address)) this.#masters.set(address, new Master());
    return this.#masters.get(address);
  }

  master(name) {
    return this.at(`10.0.0.${name.slice(1)}`);
  }

  asProbesSee({ validFrom, validTo, ...rest }) {
    // The fake clock moves and the real calendar doesn't, so the dates move the other way.
    const shift = this.clockErrorMs + this.now;
    const untrusted = this.nodeCa && rest.issuer !== this.nodeCa ? "it isn't from the node's CA" : undefined;
    return { ...rest, validFrom: validFrom - shift, validTo: validTo - shift, untrusted };
  }

  clientsAccept({ issuer, names, validTo }) {
    return (
      this.clientCas.includes(issuer) && names.includes('api.infra.local') && validTo - this.now > Date.now()
    );
  }

  nameAt(address) {
    return address && `m${address.split('.').at(-1)}`;
  }

  reload(input = {}) {
    const config = (this.pool.policy = parseConfig({ backends: ['m1', 'm2', 'm3'], ...input }));
    this.proxy.configure({ ...config, limit: config.maxConnections }, {});
    const members = config.backends.map((backend) => {
      const usual = /^m\d+$/.test(backend.name) ? [`10.0.0.${backend.name.slice(1)}`] : [];
      return { ...backend, source: 'config', addresses: this.hosts[backend.name] ?? usual };
    });
    this.pool.reconcile(members, ({ host }) => this.own.includes(host));
  }

  run(ms) {
    this.time.advance(ms);
    return this;
  }

  /** Runs until `condition` holds, and returns how long that took. */
  runUntil(condition, limitMs = 120_000) {
    const from = this.now;
    while (!condition()) {
      if (this.now - from > limitMs) throw new Error(`never happened: ${condition}`);
      this.run(10);
    }
    return this.now - from;
  }

  connect(flight = HELLO, address = undefined) {
    const link = new FakeLink(this, flight, address);
    this.clients.push(link);
    link.events = this.proxy.accepted(link);
    if (!link.events) {
      link.reason = this.#lastReason;
      this.onClose(link, link.reason);
    }
    return link;
  }

  /** Connections that stay open and quiet. */
  watches(count) {
    return Array.from({ length: count }, () => {
      const link = this.connect();
      this.run(10);
      return link;
    });
  }

  /** Twenty clients a second that try to stay. Gives those that failed. */
  arrivals(count) {
    const links = Array.from({ length: count }, () => {
      const link = this.connect();
      this.run(50);
      return link;
    });
    return links.filter(({ reason }) => reason);
  }

  /** Twenty short requests a second, for `ms`. */
  traffic(ms, flight = () => HELLO) {
    const links = [];
    for (const end = this.now + ms; this.now < end; this.run(50)) {
      for (const link of links) if (link.answeredAfterMs !== undefined && !link.reason) link.finish();
      links.push(this.connect(flight(links.length)));
    }
    this.runUntil(() => links.every((link) => link.answeredAfterMs !== undefined || link.reason));
    for (const link of links) link.events.close('client_closed');
    return {
      links,
      failed: links.filter((link) => link.answeredAfterMs === undefined).length,
      slowestMs: Math.max(...links.map((link) => link.answeredAfterMs ?? 0)),
    };
  }
}

export function countBy(items, key) {
  const counts = {};
  for (const item of items) counts[item[key]] = (counts[item[key]] ?? 0) + 1;
  return counts;
}
