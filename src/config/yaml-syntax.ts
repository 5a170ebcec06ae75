// The library's own messages can quote the file, and a kubeconfig holds secrets. These never do.
import type { ErrorCode } from 'yaml';

const INDENT = 'check the indentation, and that each key is followed by a colon and a space';

const CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_ALIAS: 'a value that starts with * is an alias, and this one has no anchor; put the value in quotes',
  BAD_DQ_ESCAPE: 'a backslash in double quotes starts an escape; use single quotes',
  BAD_INDENT: 'check the indentation, and that every [ and { above is closed',
  BAD_SCALAR_START: 'a value starts with a reserved character; put it in quotes',
  BLOCK_AS_IMPLICIT_KEY: INDENT,
  BLOCK_IN_FLOW: 'a [ or { above is not closed, or a comma is missing',
  MISSING_CHAR: 'a closing quote or bracket, a comma, a colon or a dash is missing',
  MULTILINE_IMPLICIT_KEY: INDENT,
  NON_STRING_KEY: 'a key must be a plain word',
  TAB_AS_INDENT: 'a tab is used to indent; YAML allows only spaces there',
  TAG_RESOLVE_FAILED: 'a value starts with !, which makes it a tag; put it in quotes',
};

function lineAt(text: string, offset: number): string {
  const start = offset === 0 ? 0 : text.lastIndexOf('\n', offset - 1) + 1;
  return text.slice(start, start + 500).split('\n', 1)[0] ?? '';
}

export function explainSyntax(code: ErrorCode, text: string, offset: number): string {
  const line = lineAt(text, offset);
  if (code === 'DUPLICATE_KEY') {
    const key = /^["']?([a-zA-Z-]{1,32})["']?\s*:/.exec(text.slice(offset, offset + 40))?.[1];
    return `${key === undefined ? 'a key' : `${key}: this key`} is set twice in one section`;
  }
  if (/\{\{|\{%|<%/.test(line)) return 'this is a template that has not been rendered';
  if (/^ *\t/.test(line) && !/^\s*[[{]/.test(text)) return `not valid YAML: ${CAUSES.TAB_AS_INDENT ?? ''}`;
  if (/(?<!["'])\[[\da-f]*:[\da-f:.]*\]/i.test(line)) {
    return "not valid YAML: [ starts a list, so an IPv6 address needs quotes, like '[::1]:6443'";
  }
  if (line.startsWith('```'))
    return 'not valid YAML: remove the ``` lines of the Markdown that this was copied from';
  const invisible = lineAt(text, Math.max(text.lastIndexOf('\n', offset), 0)) + line;
  if (/[\u00a0\u2000-\u200b\u3000]/.test(invisible)) {
    return 'not valid YAML: this line or the one above has a non-breaking space; use plain spaces';
  }
  return `not valid YAML: ${CAUSES[code] ?? `unexpected text; ${INDENT}`}`;
}
