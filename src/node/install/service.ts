// The systemd service, made from the archive's unit.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { ConfigError } from '../../config/error.ts';
import { listIfThere, readIfThere } from '../host.ts';
import { servingFlags } from '../manifest/index.ts';
import { flagsOfArgs } from '../manifest/read.ts';
import { type ManifestFlags, type PodSettings, STATE_DIR } from '../manifest/settings.ts';
import { UNITS_DIR } from './files.ts';
import { digest } from './record.ts';

export const UNIT = 'apilb.service';
export const UNIT_FILE = join(UNITS_DIR, UNIT);
export const SOCKET_UNIT_FILE = join(UNITS_DIR, 'apilb.socket');
const NET_ADMIN = 'CapabilityBoundingSet=CAP_NET_ADMIN\nAmbientCapabilities=CAP_NET_ADMIN';
export const POD_ONLY_FLAGS = [
  'image',
  'name',
  'manifestsDir',
  'standby',
  'livenessListen',
  'hostsFile',
  'resolvConf',
  'stateDir',
  'intercept',
  'memory',
  'cpu',
  'asRoot',
  'kubeletCert',
] as const;

export function flagsOfUnit(): ManifestFlags | undefined {
  const line = /^ExecStart=(.*)/m.exec(readIfThere(UNIT_FILE) ?? '')?.[1];
  return line === undefined ? undefined : { ...flagsOfArgs(line.split(/\s+/)), master: false };
}

/** `command` has the version in its path, so a restart can't pick up a version that hasn't been tried. */
export function renderUnit(archive: string, command: string, settings: PodSettings): string {
  const args = [
    `--config=${join(settings.configDir, settings.configName)}`,
    `--state-dir=${STATE_DIR}`,
    ...servingFlags(settings),
  ];
  const odd = args.find((arg) => /[\s"'\\$%;]/.test(arg));
  if (odd !== undefined)
    throw new ConfigError(`${odd}: a unit's command can't hold spaces, quotes, \\, $, % or ;`);
  const folder = `${UNIT_FILE}.d`;
  const dropIns = digest(
    listIfThere(folder)
      .map((name) => readIfThere(join(folder, name)))
      .join('\0'),
  );
  const header = `# Written by apilb install, which also applies changes to the drop-ins. Their digest:\n# ${dropIns}\n`;
  return (
    header +
    readFileSync(join(archive, 'deploy', UNIT), 'utf8')
      .replace(/^ExecStart=.*/m, `ExecStart=${command} run --watch --replace ${args.join(' ')}`)
      .replace(/^ExecReload=apilb/m, `ExecReload=${command}`)
      .replace(/^CapabilityBoundingSet=$/m, settings.keepClientAddress ? NET_ADMIN : '$&')
  );
}
