// What a pool tells its successor in a takeover. The exchange's version covers this shape.
import type { Inheritance } from '../health/health.ts';
import type { Backend } from './backend.ts';

export interface BackendSnapshot
  extends Inheritance, Pick<Backend, 'state' | 'since' | 'outSince' | 'silentSince'> {
  readonly addresses: readonly string[];
  readonly port: number;
  readonly wasUsable?: boolean;
}

export function snapshot(backend: Backend): BackendSnapshot {
  const { member, health, state, since, outSince, silentSince, wasUsable } = backend;
  const { addresses, port } = member;
  return { addresses, port, ...health.inheritance, state, since, outSince, silentSince, wasUsable };
}

export function restore(backend: Backend, snapshots: readonly BackendSnapshot[], now: number): void {
  const { port, addresses } = backend.member;
  const known = snapshots.find(
    (each) => each.port === port && each.addresses.some((host) => addresses.includes(host)),
  );
  if (!known) return;
  backend.health.observe({ ...known, type: 'inherited' }, now);
  backend.wasUsable ||= known.wasUsable ?? false;
  backend.settle(now);
  if (!backend.usable) backend.outSince = known.outSince ?? backend.outSince;
  if (backend.state === known.state)
    Object.assign(backend, { since: known.since, silentSince: known.silentSince });
}
