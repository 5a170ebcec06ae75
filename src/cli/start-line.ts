// The command lines of HAProxy and nginx, so that swapping the image or the unit's binary is enough.
import { existsSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { ConfigError, printable, show } from '../config/error.ts';
import type { StartLineNotes } from '../config/flags.ts';

const NGINX_CONFIG = '/etc/nginx/nginx.conf';
const SOURCE_BUILD_CONFIG = 'conf/nginx.conf';
const FOREGROUND =
  'apilb stays in the foreground; if a systemd unit has Type=forking, change that to Type=notify';
const ONE_PROCESS = 'apilb is one process, in the foreground';

export interface StartLine {
  /** `haproxy` or `nginx`, if apilb was started by that name. */
  readonly alias: string | undefined;
  readonly isNginx: boolean;
  /** For apilb's own parser. */
  readonly args: string[];
  /** For `run` and `check`. */
  readonly flags: {
    pidFile?: string;
    /** The processes to stop once this one serves: gracefully, and at once. */
    finish?: number[];
    terminate?: number[];
    quiet?: boolean;
    readonly startLine: StartLineNotes;
  };
}

/** HAProxy's flags that are ignored: whether each takes a value, which list its note goes in, and the note. */
const IGNORED: readonly (readonly [RegExp, takesValue: boolean, 'notes' | 'harmless', string])[] = [
  [/^-(W|Ws|db)$/, false, 'harmless', ONE_PROCESS],
  [/^-(V|d|d[DFGRSWZekprv]|dM.*)$/, false, 'harmless', "it tunes or debugs HAProxy's own workings"],
  [/^-D$/, false, 'notes', FOREGROUND],
  [/^-S$/, true, 'notes', "HAProxy's master socket is not opened; use --control-socket and apilb's commands"],
  [/^-x$/, true, 'harmless', 'listeners are taken over through the state directory'],
  [/^-L$/, true, 'harmless', 'apilb has no peers'],
  [
    /^-[nN]$/,
    true,
    'notes',
    'apilb serves the clients that HAProxy would queue; to reset them instead, set maxConnections in YAML',
  ],
  [/^-m$/, true, 'notes', "apilb follows its cgroup's memory limit; set that instead"],
];

const REFUSED = new Map([
  ['-dV', 'put "ssl-server-verify none" in the global section instead'],
  ['-cc', 'apilb evaluates no conditions'],
]);

function valueOf(flag: string, rest: string[]): string {
  const value = rest.shift();
  if (value === undefined) throw new ConfigError(`${flag}: expected a value after it`);
  return value;
}

function takePids(flag: string, rest: string[]): number[] {
  const pids: string[] = [];
  while (rest[0]?.startsWith('-') === false) pids.push(...valueOf(flag, rest).split(/\s+/).filter(Boolean));
  const odd = pids.find((pid) => !/^[1-9]\d{0,6}$/.test(pid));
  if (odd !== undefined) throw new ConfigError(`${flag}: expected process ids, got ${show(odd)}`);
  return pids.map(Number);
}

function readHaproxy(rest: string[], { alias, args, flags }: StartLine): void {
  const files: string[] = [];
  let folder: string | undefined;
  if (alias) flags.startLine.format = 'HAProxy';
  for (let flag = rest.shift(); flag !== undefined; flag = rest.shift()) {
    const [, takesValue, noteList, why = ''] = IGNORED.find(([pattern]) => pattern.test(flag)) ?? [];
    if (noteList ?? /^-([Cp-]|s[ft])$/.test(flag)) flags.startLine.format = 'HAProxy';
    if (noteList) {
      if (takesValue) valueOf(flag, rest);
      flags.startLine[noteList].push(`${printable(flag)}: ignored; ${why}`);
    } else if (flag === '-f' || flag === '--config') files.push(valueOf(flag, rest));
    else if (flag === '--') files.push(...rest.splice(0));
    else if (flag === '-C') folder = valueOf(flag, rest);
    else if (flag === '-p') flags.pidFile = valueOf(flag, rest);
    else if (flag === '-q') flags.quiet = true;
    else if (flag === '-sf') flags.finish = [...(flags.finish ?? []), ...takePids(flag, rest)];
    else if (flag === '-st') flags.terminate = [...(flags.terminate ?? []), ...takePids(flag, rest)];
    else if (REFUSED.has(flag)) throw new ConfigError(`${flag}: not supported; ${REFUSED.get(flag) ?? ''}`);
    else args.push(flag === '-vv' ? '-v' : flag);
  }
  const inFolder = (path: string): string => (folder === undefined ? path : resolve(folder, path));
  flags.pidFile &&= inFolder(flags.pidFile);
  args.push(...files.flatMap((file) => ['-f', inFolder(file)]));
}

/** The directives of nginx's `-g`, by name. */
function readGlobals(text: string): [name: string, value: string][] {
  return text
    .split(';')
    .filter((directive) => directive.trim() !== '')
    .map((directive) => {
      const [name = '', value = ''] = directive.trim().split(/\s+/);
      if (/[{}]/.test(directive) || name === 'include')
        throw new ConfigError(`-g ${printable(name)}: not supported here; put it in the file`);
      return [name, value.replace(/^(["'])(.*)\1$/, '$2')];
    });
}

function readNginx(rest: string[], { alias, args, flags }: StartLine): void {
  flags.startLine.format = 'nginx';
  const globals = new Map<string, string>();
  let file: string | undefined;
  let prefix: string | undefined;
  for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
    // Letters can share a dash, and a value can follow its letter at once.
    const [, switches, letter, joined] = /^-(?=.)([tTqvV]*)(?:([cpges])(.*))?$/s.exec(word) ?? [];
    if (switches === undefined) {
      args.push(word);
      continue;
    }
    if (/[tT]/.test(switches)) args.push('--check');
    if (/[vV]/.test(switches)) args.push('--version');
    if (switches.includes('q')) flags.quiet = true;
    if (switches.includes('T'))
      flags.startLine.notes.push('-T: the file is checked, but not printed; use apilb import');
    if (letter === undefined) continue;
    const value = joined || valueOf(`-${letter}`, rest);
    if (letter === 'c') file = value;
    else if (letter === 'p') prefix = value;
    else if (letter === 'g') for (const entry of readGlobals(value)) globals.set(...entry);
    else if (letter === 'e') flags.startLine.harmless.push('-e: ignored; apilb logs to standard output');
    else
      throw new ConfigError(
        '-s: not supported; send the process SIGHUP to reload it (in a unit, ExecReload=/bin/kill -HUP $MAINPID), or SIGQUIT to stop it',
      );
  }
  const inPrefix = (path: string): string => (prefix === undefined ? path : resolve(prefix, path));
  for (const [name, value] of globals) {
    if (name === 'pid') flags.pidFile = inPrefix(value);
    else if (name !== 'daemon')
      flags.startLine.harmless.push(`-g ${printable(name)}: ignored; ${ONE_PROCESS}`);
  }
  // nginx goes into the background unless it is told not to.
  if (globals.get('daemon') !== 'off' && !process.env.NOTIFY_SOCKET)
    flags.startLine.notes.push(`no -g 'daemon off;': ${FOREGROUND}`);
  if (!alias && file !== undefined) flags.startLine.onlyNginx = true;
  const isSourceBuild = prefix !== undefined && existsSync(inPrefix(SOURCE_BUILD_CONFIG));
  args.push('-f', inPrefix(file ?? (isSourceBuild ? SOURCE_BUILD_CONFIG : NGINX_CONFIG)));
}

/** nginx's `-c` takes a file, where HAProxy's and apilb's checks the one that `-f` names. */
function looksLikeNginx(args: readonly string[]): boolean {
  if (args.some((word) => /^(-c?f|--config|--backend|--$)/.test(word))) return false;
  return args.some(
    (word, index) => /^-(g|s|q?[tT]q?)$/.test(word) || (word === '-c' && /^[^-]/.test(args[index + 1] ?? '')),
  );
}

/** `program` is the name that apilb was started by. An image's arguments may start with that name too. */
export function readStartLine(program: string, given: readonly string[]): StartLine {
  const rest = [...given];
  const name = basename(/^(.*\/)?(haproxy|nginx)$/.test(rest[0] ?? '') ? (rest.shift() ?? '') : program);
  const alias = name === 'haproxy' || name === 'nginx' ? name : undefined;
  const [command = '-'] = rest;
  const starts = command.startsWith('-') || command === 'run' || command === 'check';
  const isNginx = starts && (alias ? alias === 'nginx' : looksLikeNginx(rest));
  const line: StartLine = {
    alias,
    isNginx,
    args: starts ? [] : rest,
    flags: { startLine: { notes: [], harmless: [] } },
  };
  if (starts) (isNginx ? readNginx : readHaproxy)(rest, line);
  return line;
}
