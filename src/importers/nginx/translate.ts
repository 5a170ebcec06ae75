import { closest } from '../../config/error.ts';
import type { BeforeRead, Source } from '../../config/file.ts';
import type { ConfigFlags } from '../../config/flags.ts';
import { OLD_WORKERS } from '../advice.ts';
import { assemble } from '../assemble.ts';
import { fail, MAX_PROXIES, WordBudget, type TextFile } from '../directive.ts';
import { Translation } from '../translation.ts';
import { readHttpServer } from './http.ts';
import { readWithIncludes } from './includes.ts';
import type { Block } from './parser.ts';
import { readStreamServer } from './stream.ts';
import { named, readListen } from './values.ts';

const BLOCKS = ['stream', 'http', 'events', 'mail'];

function readMainDirective(out: Translation, line: Block): void {
  const { name, children } = line;
  if (name === 'events') for (const each of children ?? []) readMainDirective(out, each);
  else if (BLOCKS.includes(name)) return;
  else if (children && closest(name, BLOCKS) !== undefined) out.refuseUnknown(line, name, BLOCKS);
  else if (children) out.refuse(line, name, 'expected stream, http or events; is a ; missing above?');
  else if (name === 'worker_shutdown_timeout') out.ignore(line, name, OLD_WORKERS, 'milder');
  else if (name === 'worker_connections')
    out.ignore(line, name, 'apilb has its own limit, maxConnections', 'milder');
  else out.ignore(line, name);
}

function readMailServer(server: Block): Translation {
  const out = new Translation(server, 'mail server', ['mail']);
  for (const listen of named(server.children, 'listen'))
    for (const bind of readListen(out, listen)) out.listen(bind);
  out.refuse(server, 'mail', 'mail proxies are not supported');
  return out;
}

export async function translateNginx(
  main: TextFile,
  flags: ConfigFlags,
  read: (file: string) => Promise<string>,
  beforeRead?: BeforeRead,
): Promise<Source> {
  const file = new Translation({ file: main.file, line: 1 });
  const top = await readWithIncludes(file, main, read, beforeRead);
  const inside = (name: string): Block[] => named(top, name).flatMap(({ children = [] }) => children);
  const isFragment = named(top, 'server').length > 0 && !top.some(({ name }) => BLOCKS.includes(name));
  const [stream, http, mail] = [isFragment ? top : inside('stream'), inside('http'), inside('mail')];
  const excess = named([...stream, ...http, ...mail], 'server')[MAX_PROXIES];
  if (excess) fail(excess, `more than the limit of ${MAX_PROXIES} sections with a port`);
  if (!isFragment) for (const line of top) readMainDirective(file, line);

  const budget = new WordBudget();
  const sections = [
    ...named(stream, 'server').flatMap((server) => readStreamServer(server, stream, budget)),
    ...named(http, 'server').map((server) => readHttpServer(server, http)),
    ...named(mail, 'server').map(readMailServer),
  ];
  const surplus = sections[MAX_PROXIES];
  if (surplus) fail(surplus.at, `more than the limit of ${MAX_PROXIES} sections with a port`);
  if (!sections.some(({ role }) => role === 'monitor'))
    for (const line of http) if (line.name !== 'server') file.ignore(line, line.name);
  for (const upstream of named(stream, 'upstream')) {
    const [name = ''] = upstream.args;
    if (!sections.some(({ names }) => names[0]?.toLowerCase() === name.toLowerCase()))
      file.ignore(upstream, `upstream ${name}`, 'no server uses it');
  }
  if (!sections.some(({ role }) => role === 'service') && file.remarks('refused').length === 0)
    fail(file.at, 'nothing is proxied: expected a stream block with a server that has a proxy_pass');
  return assemble('nginx', file, sections, flags);
}
