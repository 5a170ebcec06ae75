// Of an http block, apilb keeps only the locations that answer a health check.
import { REFUSED } from '../advice.ts';
import { Translation, type Answer } from '../translation.ts';
import type { Block } from './parser.ts';
import { named, readListen } from './values.ts';

const HTTP_PORT = 80;

function descendants(blocks: readonly Block[] = []): Block[] {
  return blocks.flatMap((block) => [block, ...descendants(block.children)]);
}

/** What can change a monitor's answer. Other directives are about logs, files, buffers and kept connections. */
const CHANGES_ANSWER =
  /^(location|if|rewrite|error_page|add_header|more_\w+|limit_(req|conn|except)|internal|http2|stub_status|js_\w+|\w+_by_lua\w*)$/;

/** A remark for each of `blocks`. What is inside one goes with it. */
function ignoreAll(out: Translation, blocks: readonly Block[]): void {
  for (const block of blocks) {
    const subject = block.name === 'location' ? `location ${block.args.join(' ')}` : block.name;
    if (!CHANGES_ANSWER.test(block.name)) out.ignore(block, subject);
    else out.ignore(block, subject, 'a monitor gives only a fixed status and text', 'changes');
  }
}

/** How a location, or a whole server, answers a health check, if it does. */
function answerOf(block: Block): Answer | undefined {
  const [, exact, regex, path, end] =
    /^(?:(= ?)|\^~ |(~\*? \^?))?(\/[\w/.-]*)(\$)?$/.exec(
      block.name === 'server' ? '/' : block.args.join(' '),
    ) ?? [];
  const [status = path === '/healthz' ? '200' : '', text] = named(block.children, 'return')[0]?.args ?? [];
  if (path === undefined || !/^2\d\d$/.test(status)) return undefined;
  return {
    path,
    ...(exact === undefined && !(regex && end) && { prefix: true }),
    ...(status !== '200' && { status: Number(status) }),
    body: status === '204' ? undefined : text,
  };
}

function refuseAccessRules(out: Translation, lines: readonly Block[]): void {
  for (const line of lines) {
    if (/^(deny|auth_basic|auth_request)$/.test(line.name) && line.args[0] !== 'off')
      out.refuse(line, line.name, REFUSED.monitorAccess);
  }
}

/** A `server` block, and the contents of the `http` block that it is in. */
export function readHttpServer(server: Block, http: readonly Block[]): Translation {
  const lines = server.children ?? [];
  const listens = named(lines, 'listen');
  const port = /\d+$/.exec(listens[0]?.args[0]?.replace(/^[\d.]+\.\d+$/, '') ?? '')?.[0] ?? HTTP_PORT;
  const out = new Translation(server, `http server on port ${port}`, [`http-${port}`]);
  const passes = descendants(lines).filter(({ name }) => /^(proxy|grpc|fastcgi|uwsgi|scgi)_pass$/.test(name));
  for (const line of passes)
    out.refuse(line, `${line.name} in an http server`, `${REFUSED.http}, in a stream block`);
  // A server's own return comes before any location.
  const candidates = named(lines, 'return').length > 0 ? [server] : named(lines, 'location');
  const answering = passes.length > 0 ? [] : candidates.filter((block) => answerOf(block));
  if (passes.length === 0) out.role = answering.length > 0 ? 'monitor' : 'page';
  for (const listen of listens.length > 0 ? listens : [{ ...server, args: ['*'] }]) {
    for (const bind of readListen(out, listen, HTTP_PORT)) {
      for (const answer of answering.length > 0 ? answering.map(answerOf) : [undefined])
        out.listen({ ...bind, answer });
    }
  }
  const inside = answering.flatMap((block) => (block === server ? [] : (block.children ?? [])));
  if (out.role === 'monitor') refuseAccessRules(out, [...http, ...lines, ...inside]);
  for (const block of answering.filter((each) => answerOf(each)?.body?.includes('$')))
    out.note(block, 'return', 'the variables in its text are not filled in');
  ignoreAll(
    out,
    [...http, ...lines, ...inside].filter(
      (line) => !answering.includes(line) && !['server', 'listen', 'return'].includes(line.name),
    ),
  );
  return out;
}
