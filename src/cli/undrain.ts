import type { ConfigFlags } from '../config/load.ts';
import { harmless } from '../log/terminal.ts';
import { sendDrain } from './remote/client.ts';
import { locateControl } from './remote/locate.ts';

export async function undrain(name: string, options: ConfigFlags): Promise<number> {
  const { backends } = await sendDrain(await locateControl(options), 'undrain', name);
  const backend = backends.find((each) => each.name === name);
  if (backend?.drained)
    throw new Error(
      harmless(`${name} is still drained, by drain: true in the config; remove that and reload`),
    );
  const state = backend ? `; it is ${backend.state}` : '';
  process.stdout.write(`${harmless(`${name} is no longer drained${state}`)}\n`);
  return 0;
}
