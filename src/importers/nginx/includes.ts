import { existsSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { errorCode, errorMessage } from '../../base/errors.ts';
import { printable } from '../../config/error.ts';
import type { BeforeRead } from '../../config/file.ts';
import { fail, MAX_DIRECTIVES, WordBudget, type TextFile } from '../directive.ts';
import type { Translation } from '../translation.ts';
import { parseBlocks, type Block } from './parser.ts';

/** Standard includes that are skipped: they don't affect proxying, and are often absent where apilb runs. */
const BOILERPLATE = /(^|\/)(mime\.types|(proxy|fastcgi|uwsgi|scgi)_params)$/;
/**
 * Read because people put stream blocks there. Its other files are symlinks, which dangle without nginx and are
 * skipped.
 */
const MODULES = /(^|\/)modules(-enabled)?\//;

async function matchingFiles(include: Block, pattern: string, beforeRead?: BeforeRead): Promise<string[]> {
  if (!/[*?[]/.test(pattern)) return [pattern];
  const [folder, name] = [dirname(pattern), basename(pattern)];
  const [prefix = '', suffix, ...more] = name.split('*');
  if (suffix === undefined || more.length > 0 || /[*?[]/.test(folder + prefix + suffix)) {
    fail(include, 'include: only one *, in the name of the file, is supported; name the files');
  }
  await beforeRead?.(folder);
  const names = await readdir(folder).catch((error: unknown) =>
    errorCode(error) === 'ENOENT'
      ? []
      : fail(include, `include: can't list ${printable(folder)} (${errorCode(error)})`),
  );
  return names
    .filter(
      (each) =>
        !each.startsWith('.') && each.startsWith(prefix) && each.slice(prefix.length).endsWith(suffix),
    )
    .sort()
    .map((each) => join(folder, each));
}

/** The file's blocks with each `include` replaced by what it names. Relative paths start at `file`'s folder. */
export async function readWithIncludes(
  out: Translation,
  { text, file }: TextFile,
  read: (file: string) => Promise<string>,
  beforeRead?: BeforeRead,
): Promise<Block[]> {
  const budget = new WordBudget();
  let directives = 0;

  async function included(include: Block): Promise<Block[]> {
    const [pattern = ''] = include.args;
    const isBoilerplate = BOILERPLATE.test(pattern);
    const paths = isBoilerplate
      ? []
      : await matchingFiles(include, resolve(dirname(file), pattern), beforeRead);
    if (paths.length === 0)
      out.ignore(include, `include ${pattern}`, isBoilerplate ? undefined : 'it matches no file');
    const blocks: Block[] = [];
    for (const path of paths) {
      if (MODULES.test(pattern) && !existsSync(path)) continue;
      const content = await read(path).catch((error: unknown) =>
        fail(include, `include: ${errorMessage(error)}`),
      );
      blocks.push(...(await expand(parseBlocks({ text: content, file: path }, budget))));
    }
    return blocks;
  }

  async function expand(blocks: readonly Block[]): Promise<Block[]> {
    const expanded: Block[] = [];
    for (const block of blocks) {
      if (++directives > MAX_DIRECTIVES) fail(block, `more than the limit of ${MAX_DIRECTIVES} directives`);
      if (block.name === 'include') expanded.push(...(await included(block)));
      else expanded.push(block.children ? { ...block, children: await expand(block.children) } : block);
    }
    return expanded;
  }

  return expand(parseBlocks({ text, file }, budget));
}
