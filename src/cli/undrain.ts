import type { ConfigFlags } from '../importers/load.ts';
import { harmless } from '../log/terminal.ts';
import { sendDrain } from '../remote/client.ts';
import { locateControl } from '../remote/locate.ts';

export async function undrain(name: string, options: ConfigFlags): Promise<number> {
  const { backends } = await sendDrain(await locateControl(options), 'undrain', name);
  const told = new Set<string>();
  // The default service's backends come first, so a master's state is the one that it has there.
  for (const backend of backends) {
    if (told.has(backend.name)) continue;
    told.add(backend.name);
    process.stdout.write(`${harmless(`${backend.name} is no longer drained; it is ${backend.state}`)}\n`);
  }
  return 0;
}
