import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { ConfigError } from '../config/error.ts';
import { configReader, type BeforeRead, type Source } from '../config/file.ts';
import type { ConfigFlags } from '../config/flags.ts';
import { isSection } from '../config/nodes.ts';
import { readYaml } from '../config/yaml.ts';
import { lineNumberAt, type TextFile } from './directive.ts';

export type { Source };

/** Tells the format by content, since provisioning tools name their files as they like. */
function formatOf(text: string): Source['format'] {
  const code = text.replace(/(^|[ \t])#.*/gm, '');
  if (/^(["']?\w{1,40}["']? ?:(\s|$)|---)/m.test(code)) return 'apilb';
  if (/(^|[;}])[ \t]*(stream|events|http|server|upstream\s+[^\s{]{1,200})\s*\{(?![{%])/m.test(code))
    return 'nginx';
  if (/^[ \t]*(global|defaults|(frontend|backend|listen)[ \t]+[^\s:;]+)([ \t]|$)/m.test(code))
    return 'HAProxy';
  return /^[ \t]*(include|load_module|worker_processes|user)[ \t].*;/m.test(code) ? 'nginx' : 'apilb';
}

/** Guesses the format from the name. It is used only to word the error for an empty file. */
function formatByName(file: string): Source['format'] {
  if (/\.(ya?ml|json)$/i.test(file)) return 'apilb';
  return /\.cfg$|haproxy[^/]*$/i.test(file) ? 'HAProxy' : /nginx[^/]*$/i.test(file) ? 'nginx' : 'apilb';
}

const LEAST: Record<Source['format'], string> = {
  apilb: 'at least backends: [m1, m2, m3]',
  HAProxy: 'a listen section with servers, or a frontend with a default_backend',
  nginx: 'a stream block with a server that has a proxy_pass',
};

const emptyFile = (file: string, format: Source['format']): ConfigError =>
  new ConfigError(`${file}: the file is empty; expected ${LEAST[format]}`);

/** As in HAProxy, a folder stands for the `.cfg` files in it, in order. */
async function filesAt(path: string, beforeRead?: BeforeRead): Promise<string[]> {
  const names = await readdir(path).catch(() => undefined);
  if (!names) return [path];
  await beforeRead?.(path);
  const files: string[] = [];
  for (const name of names.filter((each) => /^[^.].*\.cfg$/.test(each)).sort()) {
    const isFolder = await stat(join(path, name)).then(
      (stats) => stats.isDirectory(),
      () => false,
    );
    if (!isFolder) files.push(join(path, name));
  }
  return files;
}

/** Reads `path`, and the files that follow it in `flags`, whatever their format. */
export async function readSource(
  path: string,
  flags: ConfigFlags = {},
  beforeRead?: BeforeRead,
): Promise<Source> {
  const read = configReader(beforeRead);
  const files: TextFile[] = [];
  for (const each of [path, ...(flags.moreConfigs ?? [])]) {
    for (const file of await filesAt(each, beforeRead)) files.push({ file, text: await read(file) });
  }
  const [first, ...rest] = files;
  if (!first) throw new ConfigError(`${path}: this is a folder with no .cfg file in it; expected a file`);
  const text = files.map((each) => each.text).join('\n');
  const expected = flags.startLine?.format ?? formatByName(first.file);
  if (expected !== 'apilb' && !/^[ \t]*[^\s#]/m.test(text)) throw emptyFile(first.file, expected);
  const format = formatOf(text);
  if (flags.startLine?.onlyNginx && format !== 'nginx')
    throw new ConfigError(
      `-c ${path}: this is not an nginx file; check it with -c -f FILE, or run it with -f FILE`,
    );
  if (format === 'HAProxy')
    return (await import('./haproxy/translate.ts')).translateHaproxy([first, ...rest], flags, read);
  if (rest[0])
    throw new ConfigError(`${rest[0].file}: only HAProxy files can be combined; give one YAML or nginx file`);
  if (format === 'nginx')
    return (await import('./nginx/translate.ts')).translateNginx(first, flags, read, beforeRead);
  if (flags.only ?? flags.api)
    throw new ConfigError(
      `${flags.only ? '--only' : '--api'}: this is for an HAProxy or nginx file, and ${path} is neither`,
    );
  return fromYaml(first.text, first.file);
}

function fromYaml(text: string, file: string): Source {
  const slashes = text.search(/^[ \t]*\/[/*][ \t]/m);
  if (slashes >= 0)
    throw new ConfigError(`${file}:${lineNumberAt(text, slashes)}: a comment starts with #, in JSON too`);
  const { value, lineOf } = readYaml(text, file);
  if (value === null) throw emptyFile(file, 'apilb');
  if (!isSection(value)) {
    const expected = 'keys like backends: [m1, m2, m3], or an HAProxy or nginx file';
    throw new ConfigError(
      `${file}:${lineOf([]) ?? 1}: expected ${expected}, got ${Array.isArray(value) ? 'a list' : 'plain text'}`,
    );
  }
  return {
    format: 'apilb',
    value,
    notes: [],
    locate: (path) => `${file}:${lineOf(path) ?? 1}`,
  };
}

export function toYaml({ format, value }: Source): string {
  // `compat` quotes what tools that read YAML 1.1, such as Ansible, would take for another type.
  return `# Imported from ${format}.\n${stringify(value, { compat: 'yaml-1.1', singleQuote: true, lineWidth: 0 })}`;
}
