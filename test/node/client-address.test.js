import { fileURLToPath } from 'node:url';
import t from 'tap';
import { parse } from 'yaml';
import { renderUnit } from '../../src/node/install/service.ts';
import { renderPod, withNeedsOfConfig } from '../../src/node/manifest/index.ts';
import { flagsOfPod, parsePod } from '../../src/node/manifest/read.ts';
import { podSettings } from '../../src/node/manifest/settings.ts';

const image = 'apilb:1';

t.test('the pod gets NET_ADMIN only if its config keeps addresses and other hosts can connect', async (t) => {
  const configDir = t.testdir({ keep: 'backends: [m1]\nclientAddress: keep', hide: 'backends: [m1]' });
  for (const [flags, expected] of [
    [{ configName: 'keep', master: true }, true],
    [{ configName: 'keep' }, false],
    [{ configName: 'hide', master: true }, false],
    [{ configName: 'absent', master: true }, false],
    [{ configName: 'absent', keepClientAddress: true }, true],
  ]) {
    const { spec } = parse(renderPod(await withNeedsOfConfig({ image, configDir, standby: true, ...flags })));
    const has = spec.containers.map(
      ({ securityContext }) => securityContext.capabilities.add?.includes('NET_ADMIN') ?? false,
    );
    t.same(
      [...has, spec.securityContext.runAsUser === 0],
      [expected, expected, expected],
      JSON.stringify(flags),
    );
  }
});

t.test('a pod stays root afterwards only if it was asked to be', async (t) => {
  for (const asRoot of [false, true])
    t.equal(flagsOfPod(parsePod(renderPod({ image, asRoot, keepClientAddress: true }))).asRoot, asRoot);
});

t.test('the unit gets that one capability, and keeps its user', async (t) => {
  const root = fileURLToPath(new URL('../..', import.meta.url));
  const lines = (keepClientAddress) =>
    renderUnit(root, '/bin/apilb', podSettings({ image, keepClientAddress })).match(
      /^(\w*Capabilit|DynamicUser).*/gm,
    );
  t.same(lines(false), ['DynamicUser=yes', 'CapabilityBoundingSet=']);
  t.same(lines(true), [
    'DynamicUser=yes',
    'CapabilityBoundingSet=CAP_NET_ADMIN',
    'AmbientCapabilities=CAP_NET_ADMIN',
  ]);
});
