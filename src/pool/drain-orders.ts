import type { Backend } from './backend.ts';

export interface DrainOrder {
  readonly name: string;
  /** ISO 8601. */
  readonly since: string;
  /** When it ends by itself, in ISO 8601. */
  readonly until?: string | undefined;
}

type Named = Pick<Backend, 'names'>;

/** The names that `apilb drain` was given. One from the config covers each of its addresses, future ones too. */
export class DrainOrders {
  #orders = new Map<string, DrainOrder>();

  get list(): DrainOrder[] {
    return [...this.#orders.values()];
  }

  set list(orders: readonly DrainOrder[]) {
    this.#orders = new Map(orders.map((order) => [order.name, order]));
  }

  since(backend: Named): string | undefined {
    return this.#orderFor(backend)?.since;
  }

  /** Draining a master again keeps the drain's start, and replaces its end. */
  drain(backends: readonly Backend[], name: string, force: boolean, until?: string): void {
    const named = requireNamed(backends, name);
    const serving = backends.filter((each) => each.serving);
    const [{ names }] = named;
    const ordered = named.length > 1 || name === names[0] ? names[0] : names[1];
    if (!force && serving.length > 0 && serving.every((each) => named.includes(each))) {
      throw new Error(`${ordered} is the last usable master; use --force to drain it all the same`);
    }
    const since = this.#orders.get(ordered)?.since ?? new Date().toISOString();
    this.#orders.set(ordered, { name: ordered, since, ...(until !== undefined && { until }) });
  }

  undrain(backends: readonly Backend[], name: string): void {
    const named = requireNamed(backends, name);
    if (named[0].member.drain) {
      throw new Error(`${named[0].names[0]} has drain: true in the config; remove that and reload`);
    }
    const others = backends.filter((each) => !named.includes(each));
    this.lift(named, others);
  }

  /** Lifts the orders on `lifted`. Those of `others` that shared one with them stay drained. */
  lift(lifted: readonly Named[], others: readonly Backend[]): void {
    const before = others.map((backend) => ({ backend, order: this.#orderFor(backend) }));
    for (const name of lifted.flatMap(({ names }) => names)) this.#orders.delete(name);
    for (const { backend, order } of before) {
      if (order && !this.#orderFor(backend)) this.#copy(order, backend);
    }
  }

  /** Runs `change`, which may rename `backends` and returns the new list. A drain stays with its master. */
  followRenames(backends: readonly Backend[], change: () => Backend[]): Backend[] {
    const before = backends.map((backend) => ({
      backend,
      names: backend.names,
      order: this.#orderFor(backend),
    }));
    const after = change();
    for (const { backend, names, order } of before) {
      if (!order || this.#orderFor(backend)) continue;
      this.lift([{ names }], after);
      this.#copy(order, backend);
    }
    return after;
  }

  #orderFor({ names }: Named): DrainOrder | undefined {
    return names.map((name) => this.#orders.get(name)).find(Boolean);
  }

  #copy(order: DrainOrder, { member: { name } }: Backend): void {
    this.#orders.set(name, { ...order, name });
  }
}

/** The backends that an operator means by `name`: their own name, their name in the config, or their host. */
export function findNamed(backends: readonly Backend[], name: string): Backend[] {
  const exact = backends.filter((each) => each.name === name || each.names.includes(name));
  if (exact.length > 0) return exact;
  const lower = name.toLowerCase();
  const first = backends.find(({ names, member }) =>
    [...names, member.host].some((each) => each.toLowerCase() === lower),
  );
  if (!first) return [];
  return first.member.name.toLowerCase() === lower ? [first] : findNamed(backends, first.names[0]);
}

function requireNamed(backends: readonly Backend[], name: string): [Backend, ...Backend[]] {
  const [first, ...others] = findNamed(backends, name);
  if (first) return [first, ...others];
  throw new Error(`no backend is named ${name}; there are ${backends.map((each) => each.name).join(', ')}`);
}
