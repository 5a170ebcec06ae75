// The state machine, in a model of three processes that share one port.
import assert from 'node:assert/strict';
import fc from 'fast-check';
import t from 'tap';
import { announcedBy, initialState, STALLED_MS, step } from '../../src/runtime/lifecycle.ts';
import { objection } from '../../src/runtime/objection.ts';

const RUNS = Number(process.env.RUNS ?? 500);
const SILENT_MS = 3500;
const FIT = { refusal: undefined, unserved: [], capacity: { limit: 1000, descriptors: 2200 } };

/**
 * A process. `peers` maps each other one to what it knows of it, with the messages that have yet to be read.
 * `holds` is whether it has a descriptor of the port, and `listens` whether it accepts on that.
 */
class Process {
  alive = true;
  hung = false;
  holds = false;
  listens = false;
  connections = 0;
  /** It stands still while the process hangs. */
  now = 0;
  peers = new Map();
  state = initialState(0);

  constructor(host, id, fitness) {
    Object.assign(this, { host, id, fitness });
  }

  get running() {
    return this.alive && !this.hung;
  }

  /** It should accept, and couldn't bind the port. */
  get blocked() {
    return this.state.accepting && !this.listens;
  }

  /** It passes on its own socket, and a copy that no peer claims to have. */
  get offers() {
    return this.listens || (this.holds && ![...this.peers.values()].some(({ offers }) => offers));
  }

  get presence() {
    const { id, connections } = this;
    const waitingFor = this.blocked ? ['the port'] : [];
    const fixed = { pid: 1, version: '1', startedAt: new Date(0).toISOString(), build: id };
    return { id, ...fixed, ...announcedBy(this.state), waitingFor, ready: { default: true }, connections };
  }

  get view() {
    const isResponsive = ({ heardAt }) => this.now - heardAt < SILENT_MS;
    const contacts = [...this.peers.values()];
    return {
      ...this.fitness,
      now: this.now,
      self: this.presence,
      peers: contacts
        .filter(({ presence }) => presence)
        .map((contact) => ({
          presence: contact.presence,
          responsive: isResponsive(contact),
          needsOurSockets: this.offers && contact.presence.waitingFor.length > 0,
          canTakeOurs: this.connections > 0,
        })),
      expecting: contacts.some((contact) => !contact.presence && isResponsive(contact)),
      replace: true,
      looked: true,
      receiving: false,
      blocked: !this.listens,
    };
  }

  send(event) {
    const [state, ...actions] = step(this.state, event);
    this.state = state;
    return actions;
  }

  review() {
    if (!this.running) return;
    for (const action of this.send({ type: 'review', view: this.view })) {
      const successor = [...this.peers.keys()].find(({ id }) => id === action.successor);
      if (action.type === 'listen') this.listen();
      else if (action.type === 'stand-by') this.standBy(successor);
      else if (action.type === 'give') this.give(successor);
    }
    for (const peer of this.peers.keys()) this.tell(peer);
    if (this.state.phase === 'stopped') this.exit();
  }

  listen() {
    this.holds ||= !this.host.isOpen;
    this.listens = this.holds;
    if (!this.state.accepting) this.send({ type: 'listening', view: this.view });
  }

  /** It keeps the port open only through its copy of a peer's socket. */
  standBy(successor) {
    this.listens = false;
    const copies = [...this.peers.values()].some(({ offers }) => offers);
    this.holds = copies;
    assert(this.peers.get(successor).presence.serving, 'it gives way only to one that serves');
  }

  give(successor) {
    if (!successor.running || successor.presence.stopping || this.peers.get(successor).lost) return;
    const count = Math.min(this.connections, 100);
    this.connections -= count;
    successor.connections += count;
    this.send({ type: 'moved', count, now: this.now });
  }

  tell(peer) {
    if (this.peers.get(peer).lost || !peer.alive) return;
    const wanted = this.holds && this.peers.get(peer).presence?.waitingFor.length > 0;
    peer.peers.get(this).inbox.push({ presence: this.presence, offers: this.offers || wanted });
  }

  /** Reads one message from a peer, or else finds out what has become of a channel that has closed. */
  read(peer) {
    const contact = this.peers.get(peer);
    if (!this.running || !contact) return;
    const message = contact.inbox.shift();
    if (message) {
      this.send({ type: 'announced', presence: message.presence, before: contact.presence });
      Object.assign(contact, message, { heardAt: this.now });
      this.holds ||= message.offers;
    } else if (!peer.alive) {
      if (contact.presence?.stopping === false)
        this.send({ type: 'died', presence: contact.presence, at: 0 });
      this.peers.delete(peer);
    } else if (contact.lost) {
      contact.lost = peer.peers.get(this).lost = false;
      this.tell(peer);
    }
  }

  exit() {
    this.alive = this.holds = this.listens = false;
  }
}

class Host {
  slots = [];
  #started = 0;

  get living() {
    return this.slots.filter((each) => each?.alive);
  }

  /** A descriptor that is on its way to a process keeps the socket open too. */
  get isOpen() {
    return this.living.some(hasPort);
  }

  start(slot, fitness) {
    if (this.slots[slot]?.alive) return;
    const newcomer = new Process(this, String(++this.#started).padStart(4, '0'), fitness);
    for (const other of this.living) {
      newcomer.peers.set(other, { inbox: [], heardAt: 0 });
      other.peers.set(newcomer, { inbox: [], heardAt: other.now });
      newcomer.tell(other);
    }
    this.slots[slot] = newcomer;
  }

  /** Every process that runs does all that it has to do, and then `ms` pass. */
  run(ms) {
    for (const each of this.living) {
      for (const [peer, { inbox }] of each.peers)
        for (let left = inbox.length; left >= 0; left--) each.read(peer);
      each.review();
    }
    for (const each of this.living) if (each.running) each.now += ms;
  }

  settle() {
    for (let ms = 0; ms < STALLED_MS + 2 * SILENT_MS; ms += 1000) this.run(1000);
  }
}

const hasPort = ({ holds, peers }) =>
  holds || [...peers.values()].some(({ inbox }) => inbox.some(({ offers }) => offers));

const MOVES = {
  start: (host, slot) => host.start(slot, FIT),
  startUnfit: (host, slot) => host.start(slot, { ...FIT, refusal: 'its config was refused' }),
  stop: (_, __, own) => own?.running && own.send({ type: 'stop', now: own.now }),
  kill: (_, __, own) => own?.exit(),
  hang: (_, __, own) => own && (own.hung = true),
  wake: (_, __, own) => own && (own.hung = false),
  loseChannel(_, __, own, other) {
    if (!own?.alive || !other?.alive || own === other) return;
    own.peers.get(other).lost = other.peers.get(own).lost = true;
  },
  connect: (_, __, own) =>
    own?.running && own.listens && (own.connections = Math.min(own.connections + 150, 300)),
  read: (_, __, own, other) => own?.read(other),
  review: (_, __, own) => own?.review(),
  wait: (_, __, own) => own?.running && (own.now += 2000),
  run: (host) => host.run(100),
  settle(host) {
    host.settle();
    const running = host.living.filter((each) => each.running);
    if (running.length === 0) return;
    const phases = running.map(({ state }) => state.phase);
    const [active, ...others] = running.toSorted((a, b) => b.state.accepting - a.state.accepting);
    assert(
      active.state.accepting && others.every(({ state }) => state.phase === 'standby'),
      `exactly one serves: ${phases}`,
    );
    assert(
      others.every(({ connections }) => connections === 0),
      'and it has every connection',
    );
    // Nobody can get the port from a process that hangs and has the only copy.
    if (running.length === host.living.length || running.some(hasPort))
      assert.equal(active.state.phase, 'serving');
  },
};

const slot = fc.nat(2);
const often = ['read', 'read', 'read', 'review', 'review', 'run', 'run', 'start', 'wake'];
const moves = fc.array(fc.tuple(fc.constantFrom(...Object.keys(MOVES), ...often), slot, slot), {
  maxLength: 80,
  size: 'max',
});

t.test(
  'in any order of starts, stops, kills, hangs and lost channels, one serves and the port stays open',
  async (t) => {
    let handovers = 0;
    const property = fc.property(moves, (script) => {
      const host = new Host();
      const ending = [0, 1, 2].map((each) => ['wake', each]);
      for (const [name, own, other] of [
        ['start', 0],
        ['run'],
        ...script,
        ['settle'],
        ...ending,
        ['settle'],
      ]) {
        const holders = host.living.filter(hasPort);
        MOVES[name](host, own, host.slots[own], host.slots[other]);
        if (holders.some(({ alive }) => alive))
          assert(host.isOpen, 'the port is open while one that had it lives');
      }
      if (host.living.some(({ state }) => state.phase === 'standby')) handovers++;
    });
    fc.assert(property, { seed: 21, numRuns: RUNS });
    t.ok(handovers > RUNS / 4, 'many runs end with a standby');
  },
);

t.test(
  'with no kill or hang, any order of upgrades and stops loses no connection while a process stays',
  async (t) => {
    const gentle = fc.constantFrom(
      'start',
      'startUnfit',
      'stop',
      'loseChannel',
      'read',
      'read',
      'review',
      'review',
      'run',
    );
    const property = fc.property(
      fc.array(fc.tuple(gentle, slot, slot), { maxLength: 60, size: 'max' }),
      (script) => {
        const host = new Host();
        host.start(0, FIT);
        host.run(0);
        host.slots[0].connections = 250;
        for (const [name, own, other] of script) {
          const stays = host.living.some((each) => each !== host.slots[own] && !each.presence.stopping);
          if (name !== 'stop' || stays) MOVES[name](host, own, host.slots[own], host.slots[other]);
        }
        MOVES.settle(host);
        assert.equal(
          host.living.reduce((sum, each) => sum + each.connections, 0),
          250,
        );
      },
    );
    t.doesNotThrow(() => fc.assert(property, { seed: 21, numRuns: RUNS / 2 }));
  },
);

t.test('crashes count against one build, and only for half an hour', async (t) => {
  const self = (minutes, build = 'b') => ({
    build,
    startedAt: new Date(minutes * 60_000).toISOString(),
    ready: {},
  });
  const witness = {
    priority: 1,
    serving: true,
    ready: {},
    crashes: [0, 1, 2].map((at) => ({ build: 'b', at })),
  };
  t.match(objection(self(1), FIT, [witness]), 'crashed');
  t.equal(objection(self(31), FIT, [witness]), undefined);
  t.equal(objection(self(1, 'c'), FIT, [witness]), undefined);
});

t.test(
  "a service with no usable master holds a successor back only if the running process's has one",
  async (t) => {
    const self = { ready: { default: true, join: false } };
    const running = (join) => [{ priority: 1, serving: true, ready: { default: true, join }, crashes: [] }];
    t.match(objection(self, FIT, running(true)), 'its join service has no usable master');
    t.equal(objection(self, FIT, running(false)), undefined);
  },
);

t.test('a stop waits for the connections that the process has agreed to take', async (t) => {
  const own = new Process(new Host(), '1', FIT);
  own.send({ type: 'stop', now: 0 });
  const phaseWhen = (receiving) =>
    step(own.state, { type: 'review', view: { ...own.view, receiving } })[0].phase;
  t.same([phaseWhen(true), phaseWhen(false)], ['stopping', 'stopped']);
});
