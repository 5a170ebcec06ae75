import type { ConfigFlags } from '../importers/load.ts';
import { sendReload } from '../remote/client.ts';
import { locateControl } from '../remote/locate.ts';
import { indent } from './table.ts';

/** Has the running balancer read its own config again. `--config` only says where its socket is. */
export async function reload(options: ConfigFlags): Promise<number> {
  const { ok, changes, error } = await sendReload(await locateControl(options));
  if (!ok) {
    process.stderr.write(
      `the reload failed, and the previous config stays in force:\n${indent(error ?? '')}\n`,
    );
    return 1;
  }
  process.stdout.write(
    changes.length > 0 ? `reloaded:\n${indent(changes.join('\n'))}\n` : 'reloaded; nothing changed\n',
  );
  return 0;
}
