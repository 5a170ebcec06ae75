import t from 'tap';
import { findProgram } from '../e2e/lab/programs.js';
import { runCli, spawnCli } from '../support/cli.js';
import { startStandIn } from './stand-in.js';

export const test = (title, body) =>
  t.test(title, { skip: !findProgram('kubectl') && 'needs kubectl; run "bash .ci/install"' }, body);

/** A later --node-timeout replaces this one, which is for slow machines. */
const line = ([name, ...args]) => ['fleet', name, '--node-timeout=60s', ...args];

export async function startCluster(t, nodes) {
  const cluster = await startStandIn(nodes);
  t.teardown(() => cluster.close());
  const { env } = cluster;
  return Object.assign(cluster, {
    fleet: (...args) => runCli(line(args), { env }),
    spawn: (...args) => spawnCli(t, line(args), { env }),
  });
}
