import { renderPod } from '../manifest/pod.ts';
import { type ManifestFlags, podSettings } from '../manifest/settings.ts';

export function manifest(flags: ManifestFlags): Promise<number> {
  process.stdout.write(renderPod(podSettings(flags)));
  return Promise.resolve(0);
}
