import { show } from '../../config/error.ts';
import { fail, type Directive } from '../directive.ts';
import { KERNEL_TCP, REFUSED } from '../advice.ts';
import { TOO_MANY_BINDS, type Bind, type Translation } from '../translation.ts';
import { MAX_BINDS } from '../../config/schema.ts';
import { readAddress, readOptions, words, type OptionTable } from './values.ts';
import type { Section } from './sections.ts';

const BIND_OPTIONS: OptionTable = {
  flags: words('accept-proxy v4v6 v6only defer-accept tfo transparent'),
  valued: words('alpn npn backlog id maxconn mss name nice process shards tcp-ut thread'),
  refused: [
    [/^(ssl|crt|crt-list|ca-file|verify|strict-sni)$/, REFUSED.tls],
    [/^accept-netscaler-cip$/, REFUSED.netscaler],
    [/^(interface|namespace)$/, REFUSED.source],
    [/^proto$/, REFUSED.http],
  ],
};

function portsOf(out: Translation, at: Directive, text: string): number[] {
  // kind's template ends its IPv6 bind with a semicolon.
  const [, low, high = low] = /^(\d{1,5})(?:-(\d{1,5}))?;?$/.exec(text) ?? [];
  const length = Number(high) - Number(low) + 1;
  if (Number(low) > 0 && length >= 1 && length <= MAX_BINDS)
    return Array.from({ length }, (_, index) => Number(low) + index);
  out.refuse(
    at,
    'bind',
    `expected a port, or a range of up to ${MAX_BINDS}, after the last colon, got ${show(text)}`,
  );
  return [];
}

export function readBinds(out: Translation, proxy: Section): Bind[] {
  const binds: Bind[] = [];
  const lines = proxy.take('bind');
  if (lines.length === 0) out.refuse(proxy.header, proxy.title, 'expected a bind line');
  for (const [index, line] of lines.entries()) {
    if (index === MAX_BINDS) fail(line, TOO_MANY_BINDS);
    const options = readOptions(out, line, 1, BIND_OPTIONS);
    const v6only = options.some(({ name }) => name === 'v6only');
    const proxied = options.some(({ name }) => name === 'accept-proxy');
    for (const { name, value } of options) {
      if (name === 'transparent') out.set(line, 'freeBind', true);
      else if (name === 'maxconn') out.ignoreCap(line, 'bind maxconn', value);
      else if (name === 'mss' || name === 'tcp-ut') out.ignore(line, `bind ${name}`, KERNEL_TCP, 'changes');
      else if (!['v4v6', 'v6only', 'accept-proxy'].includes(name)) out.ignore(line, `bind ${name}`);
    }
    for (const text of (line.args[0] ?? '').split(',', MAX_BINDS + 1)) {
      const address = readAddress(out, line, 'bind', text);
      if (!address) continue;
      for (const port of portsOf(out, line, address.port)) {
        const bind = out.bind(line, 'bind', `${address.host}:${port}`, v6only);
        if (bind && binds.push({ ...bind, proxied }) > MAX_BINDS) fail(line, TOO_MANY_BINDS);
      }
    }
  }
  return binds;
}
