import type { KeyPath } from './error.ts';
import { describe, type Description } from './nodes.ts';
import { schema } from './schema.ts';
import { closest } from './suggest.ts';

function keysAt(path: KeyPath): string[] {
  let node: Description | undefined = describe(schema);
  for (const key of path) node = typeof key === 'number' ? node?.item : node?.keys?.[key];
  return Object.keys(node?.keys ?? {}).filter((key) => key !== '$schema');
}

/** Where else `key` is known, since a wrong indent moves a key into another section. */
function homesOf(key: string): string[] {
  const top = keysAt([]);
  if (top.includes(key)) return ['at the top level'];
  const homes = top.filter((name) => keysAt([name]).includes(key) || keysAt([name, 0]).includes(key));
  return homes.map((name) => `under ${name}`);
}

/** Why `key` doesn't belong in the section at `path`, and what might. */
export function explainUnknownKey(path: KeyPath, key: string): string {
  if (/[^\S \t\n]/.test(key)) return 'this line has a non-breaking space; use plain spaces';
  const known = keysAt(path);
  const homes = homesOf(key);
  if (homes.length > 0) return `unknown key here; it belongs ${homes.join(' or ')}`;
  const [outer = '', inner = ''] = key.split('.');
  if (keysAt([...path, outer]).includes(inner))
    return `unknown key; write "${inner}:" indented under "${outer}:"`;
  const near = closest(key, known);
  return near === undefined
    ? `unknown key; expected one of ${known.join(', ')}`
    : `unknown key; did you mean "${near}"?`;
}
