// Hosts in network namespaces, joined by delayed links. A namespace has no name and no route out, and
// goes when its last process does. Needs root.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { run } from '../../test/e2e/lab/run.js';
import { compile, kill } from './place.js';

const QUIET_BYTES = 65_536;
const EMPTY_HOST = ['unshare', '--net', 'sh', '-c', 'echo up; exec cat'];

/** Has the `spawn` and `run` of a lab's host, so `labPlace` and `loadOn` take either. */
class Host {
  #place;
  #enter;
  #pid;
  #children = [];
  #links = [];

  constructor(place, namespaceFile, name) {
    this.#place = place;
    this.#enter = [`--net=${namespaceFile}`];
    this.name = name;
  }

  /** `command` must print a line once it is in its new namespace, and stay there. */
  static async heldBy(place, parent, [command, ...args], name) {
    const holder = parent.spawn(command, args, { stdio: ['pipe', 'pipe', 'inherit'] });
    await once(holder.stdout, 'readable');
    if (!holder.stdout.read()) throw new Error(`Can't make the network of ${name}. It takes root.`);
    const host = new Host(place, `/proc/${holder.pid}/ns/net`, name);
    host.#pid = holder.pid;
    host.#children.push(holder);
    await host.run('ip', ['link', 'set', 'lo', 'up']);
    // Otherwise a connection starts from what the last one learned, whichever subject made that.
    await host.run('sysctl', ['net.ipv4.tcp_no_metrics_save=1']);
    return host;
  }

  spawn(command, args, options) {
    const child = this.#place.spawn('nsenter', [...this.#enter, command, ...args], options);
    this.#children.push(child);
    return child;
  }

  run(command, args, options) {
    return run('nsenter', [...this.#enter, command, ...args], options);
  }

  /** A new host, `roundTripMs` away or, at 0, on a plain veth. It is at `.ip`, and reaches this one at `.gateway`. */
  async link(name, roundTripMs) {
    const holder =
      roundTripMs > 0
        ? [compile(this.#place, new URL('link.c', import.meta.url)), name, String(roundTripMs)]
        : EMPTY_HOST;
    const far = await Host.heldBy(this.#place, this, holder, name);
    if (roundTripMs === 0)
      await this.run('ip', ['link', 'add', name, 'type', 'veth', 'peer', 'eth0', 'netns', String(far.#pid)]);
    const subnet = `10.97.${this.#links.push(far)}`;
    Object.assign(far, { gateway: `${subnet}.1`, ip: `${subnet}.2` });
    await this.#bringUp(name, far.gateway);
    await far.#bringUp('eth0', far.ip);
    // Keeps thousands of blocked senders there from using up the machine's memory for TCP.
    await far.run('sysctl', ['net.ipv4.tcp_notsent_lowat=524288']);
    return far;
  }

  /** Resolves once next to nothing has crossed its link for `ms`. */
  async untilQuiet(ms) {
    const carried = () => {
      const counters = /eth0:(.*)/.exec(readFileSync(`/proc/${this.#pid}/net/dev`, 'utf8'))[1].match(/\d+/g);
      return Number(counters[0]) + Number(counters[8]);
    };
    for (let before = -Infinity; carried() - before > QUIET_BYTES; await sleep(ms)) before = carried();
  }

  /** From now on, packets for this host are dropped without a word. */
  vanish() {
    return this.run('ip', ['address', 'flush', 'dev', 'eth0']);
  }

  async close() {
    // A socket that is left with unsent bytes and no peer would hold the machine's TCP memory for minutes.
    await this.run('ss', ['--tcp', '--kill', '--no-header']);
    await Promise.all(this.#links.map((far) => far.close()));
    await Promise.all(this.#children.map(kill));
  }

  #bringUp(device, ip) {
    const input = `address add ${ip}/24 dev ${device}\nlink set ${device} txqueuelen 20000 up\n`;
    return this.run('ip', ['-batch', '-'], { input });
  }
}

/** A host of a lab cluster, so that links can be added to it. */
export const existingHost = (place, { namespace, name }) => new Host(place, `/run/netns/${namespace}`, name);

export const startNode = (place) => Host.heldBy(place, place, EMPTY_HOST, 'node');
