import type { Member } from '../discovery/member.ts';
import { formatEndpoint } from '../base/endpoint.ts';
import { Backend } from './backend.ts';

/** Removed backends that are kept while no current one is usable. */
const MAX_FALLBACKS = 32;

export function isSameServer({ member: known }: Backend, member: Member): boolean {
  if (known.port !== member.port) return false;
  if (known.addresses.length === 0 && member.addresses.length === 0) return known.host === member.host;
  return known.addresses.some((address) => member.addresses.includes(address));
}

/** A removed backend gives its name up to a current one. */
export function nameRemoved(backend: Backend, taken: ReadonlySet<string>): string {
  if (!taken.has(backend.name)) return backend.name;
  const { name, host, port, addresses } = backend.member;
  let result = `${name}@${formatEndpoint({ host: addresses[0] ?? host, port })}`;
  while (taken.has(result)) result += '~';
  return result;
}

/**
 * The backends for a new list of members: those in order, then the ones that it no longer has. A
 * backend is a server, not a name. Renamed, it keeps its health; when its name moves to another
 * address, that is a new backend, and the old one is watched until its connections are gone.
 */
export function reconcile(
  known: readonly Backend[],
  members: readonly Member[],
  random: () => number,
): Backend[] {
  const left = new Set(known);
  const current = members.map((member) => {
    const same = [...left].filter((old) => isSameServer(old, member));
    const backend = same.find((old) => old.member.name === member.name) ?? same[0] ?? new Backend(member);
    if (!left.delete(backend)) backend.credit = random();
    backend.member = member;
    backend.name = member.name;
    backend.standing = 'current';
    return backend;
  });

  const names = new Set(current.map(({ name }) => name));
  for (const backend of left) {
    if (backend.standing === 'current') backend.standing = 'fallback';
    names.add((backend.name = nameRemoved(backend, names)));
  }
  return [...current, ...left];
}

/** Stops dialling removed backends once a current one is usable. Returns those that are still needed. */
export function keepFallbacks(all: readonly Backend[]): Backend[] {
  const fallbacks = all.filter(({ standing }) => standing === 'fallback');
  const kept = all.some(({ standing, usable }) => standing === 'current' && usable)
    ? []
    : fallbacks
        .filter(({ targets }) => targets.length > 0)
        .sort((a, b) => Number(b.usable) - Number(a.usable))
        .slice(0, MAX_FALLBACKS);
  for (const backend of fallbacks) if (!kept.includes(backend)) backend.standing = 'removed';
  return kept;
}

/** The same master in another service: the one of that name, or else the only one at its address. */
export function counterpart({ member }: Backend, others: readonly Backend[]): Backend | undefined {
  const named = others.find(({ name }) => name === member.name);
  if (named) return named;
  const near = others.filter((other) =>
    other.member.addresses.some((host) => member.addresses.includes(host)),
  );
  return near.length === 1 ? near[0] : undefined;
}
