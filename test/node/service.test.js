import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';

const unit = readFileSync(new URL('../../deploy/apilb.service', import.meta.url), 'utf8');
const skip = spawnSync('systemd-analyze', ['--version']).status !== 0 && 'needs systemd-analyze';

t.test('systemd understands every line of the unit', { skip }, async (t) => {
  // It wants the command to exist, and apilb isn't installed here.
  const folder = t.testdir({ 'apilb.service': unit.replace(/^(Exec\w+)=apilb /gm, '$1=true ') });
  const { status, stderr } = spawnSync('systemd-analyze', ['verify', join(folder, 'apilb.service')]);
  t.notMatch(String(stderr), /apilb/);
  t.equal(status, 0);
});
