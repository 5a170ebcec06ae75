import { printable, show } from '../../config/error.ts';
import { fail, type Directive } from '../directive.ts';

const MAX_SECTIONS = 200;
const PROXIES = new Set(['defaults', 'frontend', 'backend', 'listen']);
const OTHERS = new Set(
  'global resolvers userlist peers mailers cache program http-errors ring log-forward fcgi-app crt-store traces acme'.split(
    ' ',
  ),
);

export class Section {
  readonly header: Directive;
  readonly own: Directive[] = [];
  readonly #defaults: Section | undefined;
  readonly #taken: Set<Directive>;

  constructor(header: Directive, defaults: Section | undefined, taken: Set<Directive>) {
    this.header = header;
    this.#defaults = defaults;
    this.#taken = taken;
  }

  get kind(): string {
    return this.header.name;
  }

  get name(): string {
    return this.header.args[0] ?? '';
  }

  get title(): string {
    return `${this.kind} ${this.name}`.trim();
  }

  /** The directives of its `defaults` section, then its own. */
  get directives(): Directive[] {
    return this.#defaults?.directives.concat(this.own) ?? this.own;
  }

  /** The directives that start with these words. */
  find(name: string, second?: string): Directive[] {
    const own = this.own.filter(
      (each) => each.name === name && (second === undefined || each.args[0] === second),
    );
    return this.#defaults?.find(name, second).concat(own) ?? own;
  }

  /** Like `find`, and marks them as used. A directive that stays unused gets a note or a refusal. */
  take(name: string, second?: string): Directive[] {
    const found = this.find(name, second);
    this.use(found);
    return found;
  }

  use(directives: readonly Directive[]): void {
    for (const directive of directives) this.#taken.add(directive);
  }

  /** Whichever of these comes last. */
  latest(directives: readonly (Directive | undefined)[]): Directive | undefined {
    return this.directives.findLast((each) => directives.includes(each));
  }

  /** Takes all of these directives, and gives the last, which is the one that HAProxy applies. */
  last(name: string, second?: string): Directive | undefined {
    return this.take(name, second).at(-1);
  }

  /** Whether `option NAME` is in force, which a later `no option NAME` undoes. */
  hasOption(name: string): boolean {
    const undone = this.find('no', 'option').filter(({ args }) => args[1] === name);
    return this.latest([...this.take('option', name), ...undone])?.name === 'option';
  }

  isTaken(directive: Directive): boolean {
    return this.#taken.has(directive);
  }
}

function inheritedBy(header: Directive, sections: readonly Section[]): Section | undefined {
  if (!PROXIES.has(header.name)) return undefined;
  const defaults = sections.filter(({ kind }) => kind === 'defaults');
  if (header.args.at(-2) !== 'from') return header.name === 'defaults' ? undefined : defaults.at(-1);
  const parent = header.args.at(-1);
  return (
    defaults.findLast(({ name }) => name === parent) ??
    fail(header, `from: no defaults section above is named ${show(parent)}`)
  );
}

export function groupSections(directives: readonly Directive[]): Section[] {
  const taken = new Set<Directive>();
  const sections: Section[] = [];
  for (const directive of directives) {
    if (PROXIES.has(directive.name) || OTHERS.has(directive.name)) {
      if (sections.length === MAX_SECTIONS)
        fail(directive, `more than the limit of ${MAX_SECTIONS} sections`);
      const section = new Section(directive, inheritedBy(directive, sections), taken);
      sections.push(section);
      // Up to HAProxy 1.5, the address could follow the name.
      const [, address] = directive.args;
      if (/^(listen|frontend)$/.test(directive.name) && address?.includes(':'))
        section.own.push({ ...directive, name: 'bind', args: [address] });
    } else {
      const section =
        sections.at(-1) ??
        fail(directive, `${printable(directive.name)}: expected a section first, like global or listen`);
      section.own.push(directive);
    }
  }
  return sections;
}
