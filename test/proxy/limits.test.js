import t from 'tap';
import { fitConnections } from '../../src/proxy/limits.ts';

const MIB = 1024 * 1024;

t.test('the limit is lowered to fit whichever is scarcer, and says which', async (t) => {
  const fit = (descriptors, memoryBytes) => fitConnections(20_000, 3, { descriptors, memoryBytes });
  t.same(fit(1e9, Infinity), { limit: 20_000 });
  t.same(fit(1024, 128 * MIB), { limit: 413, why: 'the descriptor limit of 1024' });
  t.same(fit(1e6, 128 * MIB), { limit: 6553, why: 'the memory limit of 128 MiB' });
  t.equal(fit(100, Infinity).limit, 25);
  t.equal(fit(1e6, 48 * MIB).limit, 256);
});
