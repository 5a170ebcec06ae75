// Weighted rendezvous hashing. Each key has its own lasting order of masters, and losing one master moves only
// the keys that had it first. Nothing here depends on the process, so every node and every restart agrees.
import { createHash } from 'node:crypto';
import type { Member } from '../discovery/member.ts';
import type { Backend, Connection } from './backend.ts';

/** A master's place in the order of `key`, which is a node's name or a client's address. The highest is first. */
export function affinity(key: string, { name, weight }: Member): number {
  const draw = (createHash('sha256').update(`${key}\n${name}`).digest().readUInt32BE() + 0.5) / 2 ** 32;
  return -weight / Math.log(draw);
}

/** The master for a client's address. It goes by the masters' names, so a client has the same one in every service. */
export function homeOf({ clientHost }: Connection, backends: readonly Backend[]): Backend | undefined {
  const scores = backends.map(({ member }) => affinity(clientHost, member));
  return backends[scores.indexOf(Math.max(...scores))];
}
