import type { Endpoint } from '../base/endpoint.ts';
import type { Backend } from './backend.ts';

/**
 * An address can move onto this host, and dials to it then loop and pile up. This many more connections trigger a
 * check.
 */
const MORE_CONNECTIONS = 16;

function countConnections(backends: readonly Backend[]): number {
  return backends.reduce((sum, { connections }) => sum + connections.size, 0);
}

/** Keeps the balancer from dialling itself. */
export class LoopGuard {
  isOwnAddress: (target: Endpoint) => boolean = () => false;
  checkedAt = -Infinity;
  #connections = 0;

  /** Whether connections have piled up since the last check, as they do in a loop. */
  suspects(backends: readonly Backend[]): boolean {
    return countConnections(backends) >= this.#connections + MORE_CONNECTIONS;
  }

  /** Gives each backend the addresses that it can be dialled at. Returns those that gained or lost them all. */
  check(backends: readonly Backend[], now: number): Backend[] {
    this.checkedAt = now;
    this.#connections = countConnections(backends);
    const hadTargets = backends.map(({ targets }) => targets.length > 0);
    const loopingPorts = new Set<number>();
    for (const backend of backends) {
      const { addresses, port } = backend.member;
      const targets = addresses.map((host) => ({ host, port }));
      // One address that is ours makes the others this host's too.
      const loops = targets.some(this.isOwnAddress);
      backend.setTargets(loops ? [] : targets);
      if (loops) loopingPorts.add(port);
    }
    for (const backend of backends) backend.suspect = loopingPorts.has(backend.member.port);
    return backends.filter(({ targets }, index) => targets.length > 0 !== hadTargets[index]);
  }
}
