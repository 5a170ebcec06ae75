// What the node's config file should hold, given the flags and what the user has done to it.
import { existsSync, realpathSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { isMap, parseDocument } from 'yaml';
import { ConfigError } from '../../config/error.ts';
import { readConfigFile } from '../../config/file.ts';
import type { Config } from '../../config/types.ts';
import { type ConfigFlags, loadConfig } from '../../importers/load.ts';
import { digest, type InstallRecord } from './record.ts';

export interface ConfigChoice {
  readonly file: string;
  readonly config: Config;
  /** Unset if the file stays as it is. */
  readonly text?: string;
  readonly record: InstallRecord['config'];
  readonly note?: string;
}

type Request = Pick<ConfigFlags, 'config' | 'backend' | 'only' | 'api' | 'stateDir'>;

function withBackends(text: string, backends: string[], file: string): string {
  const document = parseDocument(text || '{}');
  if (document.errors.length > 0 || !isMap(document.contents)) {
    throw new ConfigError(`--backend: ${file} isn't apilb's YAML, so change the masters in that file`);
  }
  if (!text) document.contents.flow = false;
  document.set('backends', document.createNode(backends.flatMap((each) => each.split(','))));
  return document.toString({ lineWidth: 0 });
}

export async function chooseConfig(
  file: string,
  request: Request,
  last: InstallRecord['config'],
): Promise<ConfigChoice> {
  const { config: source, backend, only, api, stateDir } = request;
  const load = async (flags: Request): Promise<Config> =>
    (await loadConfig({ only, api, stateDir, ...flags })).config;
  const present = existsSync(file) ? await readConfigFile(file) : undefined;
  const given = source === undefined ? undefined : await readConfigFile(source);
  const isInPlace =
    source !== undefined && present !== undefined && realpathSync(source) === realpathSync(file);
  const copies = given !== undefined && !isInPlace;
  const before = last?.file === file ? last : undefined;
  const keep = async (record = before, note?: string): Promise<ConfigChoice> => ({
    file,
    config: await load({ config: file }),
    record,
    note,
  });

  if (!copies && !backend) {
    if (present !== undefined) return keep();
    throw new ConfigError(`no masters: give --backend for each, or --config FILE, or write ${file}`);
  }
  const asked = digest(JSON.stringify([copies && given, backend]));
  const isEdited = present !== undefined && digest(present) !== before?.written;
  if (isEdited && asked === before?.asked) return keep(before, `Keeping ${file}, which has been edited.`);

  const base = copies ? source : present === undefined ? undefined : file;
  const config = await load({ config: base, backend });
  const addresses = ({ backends }: Config): string[] =>
    backends.map(({ host, port }) => `${host} ${port}`).sort();
  const listed = backend && base !== undefined ? await load({ config: base }).then(addresses, () => []) : [];
  let text = (copies ? given : present) ?? '';
  if (backend && !isDeepStrictEqual(listed, addresses(config)))
    text = withBackends(text, backend, base ?? file);
  if (text === present) return keep({ file, asked, written: before?.written });
  if (isEdited && copies) {
    throw new ConfigError(
      `--config: ${file} has edits that ${source ?? ''} would replace; edit that file, or move it away first`,
    );
  }
  return { file, config, text, record: { file, asked, written: isEdited ? undefined : digest(text) } };
}
