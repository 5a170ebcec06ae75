import assert from 'node:assert/strict';
import { isIP } from 'node:net';
import fc from 'fast-check';
import t from 'tap';
import { formatState, parseState } from '../../src/base/state-file.ts';
import { parseCache } from '../../src/discovery/cache.ts';
import { parseHosts } from '../../src/discovery/hosts-file.ts';
import { masterAt, mastersInEndpoints, mastersInSlice } from '../../src/discovery/master-list.ts';
import { SAVED_FORMS, slice, startDiscovery } from './harness.js';

const holds = (t, ...property) =>
  t.doesNotThrow(() => fc.assert(fc.property(...property), { seed: 6443, numRuns: 500 }));

const HOSTS = `127.0.0.2 m1.infra.local m1 # 127.0.0.8 01.infra.local
# 127.0.0.9 m1.infra.local
  127.0.0.3 other 01.infra.local.
0:0:0:0:0:0:0:1 m1.infra.local
127.0.0.256 m1.infra.local
127.0.0.2 m1.infra.local
`;

const forms = {
  ...SAVED_FORMS,
  tabs: (text) => text.replaceAll(' ', '\t'),
  capitals: (text) => text.toUpperCase(),
};
for (const [form, save] of Object.entries(forms)) {
  t.test(`a hosts file with ${form} reads the same`, async (t) => {
    const rig = await startDiscovery(t, { backends: ['m1', '01'] }, { hosts: save(HOSTS) });
    t.same(
      rig.members.map(({ addresses }) => addresses),
      [['127.0.0.2', '::1'], ['127.0.0.3']],
    );
  });
}

t.test('a hosts file past the limit is refused by name', async (t) => {
  const rig = await startDiscovery(t, { backends: ['m1'] }, { hosts: '#'.repeat(5 * 2 ** 20) });
  t.match(rig.member('m1').problem, /hosts is larger than the limit of 4 MiB/);
});

t.test('no other line of a hosts file hides an entry, or adds what is not an address', async (t) => {
  const word = fc.oneof(
    fc.constantFrom(' ', '\t', '\n', '#', 'm1', '__proto__'),
    fc.ipV4Extended(),
    fc.ipV6(),
    fc.string({ unit: 'binary' }),
  );
  const noise = fc.array(word).map((words) => words.join(' '));
  holds(t, noise, noise, (before, after) => {
    const found = parseHosts(`${before}\n127.0.0.2 m1\n${after}`, ['m1']).get('m1');
    return found.includes('127.0.0.2') && found.every(isIP);
  });
});

const master = fc
  .tuple(
    fc.oneof(fc.ipV4(), fc.ipV6()),
    fc.integer({ min: 1, max: 65535 }),
    fc.subarray(['dns', 'kubernetes'], { minLength: 1 }),
  )
  .filter(([host, port]) => masterAt(host, port))
  .map(([host, port, sources]) => ({ ...masterAt(host, port), sources }));

t.test('a cache reads back as it was written', async (t) => {
  holds(t, fc.array(master), (masters) =>
    assert.deepEqual(parseState(formatState({ masters }), parseCache), { masters }),
  );
});

t.test('a damaged cache gives masters or an error that says what is wrong', async (t) => {
  holds(
    t,
    fc.array(master),
    fc.nat(),
    fc.nat(8),
    fc.oneof(fc.string(), fc.json()),
    (masters, at, cut, patch) => {
      const text = formatState({ masters });
      let read;
      try {
        const damaged = text.slice(0, at % text.length) + patch + text.slice((at % text.length) + cut);
        read = parseState(damaged, parseCache).masters;
      } catch (error) {
        return /^(it isn't JSON|its version|masters)/.test(error.message);
      }
      return read.every(({ host, port }) => isIP(host) && port > 0);
    },
  );
});

t.test('whatever the API answers, only addresses come out of it', async (t) => {
  const key = fc.constantFrom('endpoints', 'subsets', 'addresses', 'ports', 'port', 'ip', 'name');
  const values = [fc.ipV4(), fc.integer(), fc.constantFrom(null, 'https', 6443)];
  holds(t, fc.anything({ key, values, maxDepth: 5 }), (answer) =>
    [...mastersInSlice(answer), ...mastersInEndpoints(answer)].every(({ host }) => isIP(host)),
  );
});

t.test('a list leaves out addresses that no master can have', async (t) => {
  const odd = ['0.0.0.0', '::', '169.254.1.1', 'fe80::1', '224.0.0.1', 'ff02::1', 'm1'];
  t.same(mastersInSlice(slice(6443, ...odd, 'FD00:0::1')), [{ host: 'fd00::1', port: 6443 }]);
});
