// Everything that is measured, behind one way to start it.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { findProgram } from '../../test/e2e/lab/programs.js';
import { progress } from './cli.js';
import { KIB, MIB } from './format.js';
import { haproxyConfig, nginxConfig } from './peers.js';
import { compile, kill, startServer } from './place.js';

const APILB = process.env.APILB_BIN ?? fileURLToPath(new URL('../../dist/apilb.cjs', import.meta.url));

const apilb = (engine) => ({
  label: `apilb, ${engine}`,
  kind: 'apilb',
  missing: () => !existsSync(APILB) && `${APILB} isn't built`,
  command: ({ file, bundle = APILB, flags = [] }) => [
    process.execPath,
    bundle,
    'run',
    '--config',
    file,
    ...flags,
  ],
  config: ({ host, port, adminPort, backends, balance, drained = [], allow, settings }) =>
    JSON.stringify({
      listen: `${host}:${port}`,
      admin: { listen: `127.0.0.1:${adminPort}` },
      resolver: { nameservers: [] },
      backends: backends.map((address) => (drained.includes(address) ? { address, drain: true } : address)),
      engine,
      balance,
      allow: allow && [allow],
      ...settings,
    }),
});

const haproxy = (label, tuning) => ({
  label,
  kind: 'haproxy',
  missing: () => !findProgram('haproxy') && "haproxy isn't installed",
  command: ({ file }) => [findProgram('haproxy'), '-db', '-f', file],
  config: (setup) => haproxyConfig(tuning, setup),
});

const nginx = (label, directives) => ({
  label,
  kind: 'nginx',
  missing() {
    if (!findProgram('nginx')) return "nginx isn't installed";
    const built = spawnSync(findProgram('nginx'), ['-V'], { encoding: 'utf8' }).stderr;
    const loads = nginxConfig('', { backends: [] }).includes('load_module');
    return !loads && !/--with-stream(\s|$)/.test(built) && "nginx's stream module isn't installed";
  },
  command: ({ file }) => [findProgram('nginx'), '-e', 'stderr', '-c', file],
  config: (setup) => nginxConfig(directives, setup),
});

const floor = (label, ...flags) => ({
  label,
  missing: () => !findProgram('cc') && "cc isn't installed",
  command: ({ file, port, backends }) => [
    compile({ dir: dirname(file) }, new URL('floor.c', import.meta.url)),
    String(port),
    backends[0].split(':')[1],
    ...flags,
  ],
  config: () => '',
});

export const SUBJECTS = {
  splice: apilb('splice'),
  stream: apilb('stream'),
  haproxy: haproxy('HAProxy as shipped', {}),
  'haproxy-splice': haproxy('HAProxy, splicing', {
    global: [`tune.pipesize ${MIB}`],
    proxy: ['option splice-request', 'option splice-response'],
  }),
  'haproxy-256k': haproxy('HAProxy, 256 KiB', { global: [`tune.bufsize ${256 * KIB}`] }),
  'haproxy-tuned': haproxy('HAProxy, tuned checks', {
    proxy: ['option httpchk GET /readyz', 'timeout connect 1s', 'option redispatch 1'],
    server: 'check-ssl verify none inter 1s fall 2 on-marked-down shutdown-sessions',
  }),
  nginx: nginx('nginx as shipped', ''),
  'nginx-256k': nginx('nginx, 256 KiB', 'proxy_buffer_size 256k;'),
  floor: floor('A bare C relay'),
  'floor-threaded': floor('A bare C relay with a second thread', 'threaded'),
  'floor-node': {
    label: 'A bare Node script',
    command: ({ port, adminPort, backends }) => [
      process.execPath,
      fileURLToPath(new URL('floor-node.cjs', import.meta.url)),
      ...[port, adminPort, ...backends].map(String),
    ],
    config: () => '',
  },
  direct: { label: 'Direct' },
};

/** The proxies whose data paths differ. */
export const PROXIES = Object.keys(SUBJECTS).filter(
  (name) => SUBJECTS[name].kind && name !== 'haproxy-tuned',
);

export const labelOf = (name) => SUBJECTS[name].label;
export const isApilb = (name) => SUBJECTS[name].kind === 'apilb';
export const isPeer = (name) => ['haproxy', 'nginx'].includes(SUBJECTS[name].kind);

/** Those of `names` that can run here, and a note for each of the others. */
export function installed(names) {
  const missing = new Map(names.map((name) => [name, SUBJECTS[name].missing?.()]).filter(([, why]) => why));
  const notes = [...missing].map(([name, why]) => `Not measured: ${labelOf(name)}, because ${why}.`);
  notes.forEach((note) => progress(note));
  if (missing.size === names.length) throw new Error('There is nothing to measure.');
  return { names: names.filter((name) => !missing.has(name)), notes };
}

/**
 * Starts a proxy before `backends` (each `ip:port`). `settings` adds to apilb's config and `flags` to its command,
 * which `launcher` precedes. The subject `direct` has no process and no pid: its port is the first backend's.
 */
export async function startSubject(name, place, { cpu, launcher = [], ...given }) {
  const { kind, command, config } = SUBJECTS[name];
  if (!command) return { name, port: Number(given.backends[0].split(':')[1]), stop() {} };

  const { port = await place.freePort(), adminPort = await place.freePort() } = given;
  const log = `${name}-${port}`;
  const setup = { host: '127.0.0.1', ...given, port, adminPort, file: join(place.dir, `${log}.conf`) };
  writeFileSync(setup.file, config(setup));
  const began = performance.now();
  const children = [await startServer(place, [...launcher, ...command(setup)], { log, port, cpu })];
  return {
    name,
    port,
    adminPort,
    pid: children[0].pid,
    startMs: performance.now() - began,
    readLog: () => readFileSync(children[0].logFile, 'utf8'),
    signal: (signal) => children[0].kill(signal),
    stop: () => Promise.all(children.map(kill)),
    async reload(changes = {}) {
      writeFileSync(setup.file, config({ ...setup, ...changes }));
      if (kind === 'haproxy') {
        const successor = [...command(setup), '-sf', String(children.at(-1).pid)];
        children.push(await startServer(place, successor, { log, port, cpu }));
      } else if (!children[0].kill('SIGHUP')) {
        throw new Error(`${name} has exited:\n${this.readLog().slice(-2000)}`);
      }
    },
  };
}
