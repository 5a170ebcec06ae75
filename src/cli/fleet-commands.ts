// The command line of `apilb fleet`. What it does is in a bundle of its own, which the balancer never loads.
import { createRequire } from 'node:module';
import { basename, join } from 'node:path';
import type { Command, Option } from 'commander';
import { PACKAGE_ROOT } from '../base/package.ts';
import type * as fleet from './fleet.ts';

const EXAMPLES = `
Examples:
  apilb fleet status --watch
  apilb fleet drain m2 --wait --context prod
  apilb fleet install --backend m1 --backend m2 --backend m3 --dry-run

Exit status: 0 good, 1 failed or not done on every node, 2 bad usage, 3 status found something wrong.`;

const KUBECTL_FLAGS = [
  ...['--kubeconfig <file>', '--context <name>', '--cluster <name>', '--user <name>', '-s, --server <url>'],
  ...['--as <user>', '--as-group <group>', '--as-uid <uid>', '--token <token>', '--tls-server-name <name>'],
  ...['--certificate-authority <file>', '--client-certificate <file>', '--client-key <file>'],
  ...['--insecure-skip-tls-verify', '--request-timeout <duration>', '--cache-dir <dir>'],
];

export const repeatable = (value: string, earlier: string[] = []): string[] => [...earlier, value];

/** As kubectl's plugin, the command is `fleet`. */
export function asPlugin(program: string, args: string[]): string[] {
  return basename(program) === 'kubectl-apilb' ? ['fleet', ...args] : args;
}

/** Turns the values that the user gave for `options` back into flags, to pass to another program. */
function given(command: Command, options: readonly Option[]): string[] {
  return options.flatMap((option) => {
    const { long = '', negate } = option;
    const value = command.getOptionValue(option.attributeName()) as string | string[] | boolean | undefined;
    if (typeof value === 'boolean') return value === negate ? [] : long;
    return [value ?? []].flat().map((each) => `${long}=${each}`);
  });
}

export function addFleet(
  program: Command,
  withPodFlags: (command: Command) => Command,
  run: (action: () => Promise<number>) => Promise<void>,
): void {
  const parent = program
    .command('fleet')
    .description('see, drain and upgrade every node, through kubectl; also "kubectl apilb"')
    .configureHelp({ showGlobalOptions: true })
    .addHelpText('after', EXAMPLES);
  for (const flag of KUBECTL_FLAGS) {
    if (flag.startsWith('--as-group')) parent.option(flag, "kubectl's (repeatable)", repeatable);
    else parent.option(flag, "kubectl's");
  }

  /** The options that `forNode` adds are passed on to each node's own command. */
  function add(usage: string, summary: string, forNode?: (command: Command) => unknown): Command {
    const command = parent.command(usage).description(summary);
    forNode?.(command);
    const nodeOptions = [...command.options];
    return command.action(() =>
      run(() => {
        const { runFleet } = createRequire(import.meta.url)(
          join(PACKAGE_ROOT, 'dist/apilb-fleet.cjs'),
        ) as typeof fleet;
        return runFleet({
          name: command.name(),
          master: command.args[0] ?? '',
          flags: command.opts(),
          kubectlArgs: given(parent, parent.options),
          nodeArgs: given(command, nodeOptions),
        });
      }),
    );
  }
  const asking = (command: Command): Command =>
    command.option('--node-timeout <duration>', "how long a node's status may take", '5s');
  const selecting = (command: Command): Command =>
    asking(command).option('-l, --selector <labels>', 'only the nodes with these labels');
  const changing = (command: Command): Command =>
    selecting(command)
      .option('--dry-run', 'check the rights, print the order, and change nothing')
      .option('--batch <n>', 'workers at a time', '10')
      .option('--timeout <duration>', 'how long each wait on a node may take', '3m')
      .option('--agent-image <image>', 'any image that the nodes have (default: their pause image)');

  selecting(add('status', 'show what is wrong on any node, and how the masters look from them'))
    .option('--json', 'print it as JSON, with every name')
    .option('--watch', 'keep it up to date');
  selecting(add('drain <master>', "move every node's connections off a master"))
    .option('--for <duration>', 'undrain it by itself after this long, or off', '4h')
    .option('--wait', 'show progress until it has no connections')
    .option('--force', "even if it is a node's last usable master");
  selecting(add('undrain <master>', 'use a drained master again'));
  changing(
    add('install', 'install, upgrade, roll back or reconfigure every node', (command) =>
      withPodFlags(
        command.option('--backend <master>', 'an id, host, host:port or URL (repeatable)', repeatable),
      )
        .option('--no-master', 'listen as a worker does, even beside an apiserver')
        .option('--no-standby', 'one process, even on a master')
        .option('--reset-flags', 'forget the flags of earlier installs')
        .option('--image <image>', "an image that the nodes have or can pull (default: the archive's own)"),
    ),
  )
    .option('-f, --config <file>', 'the config to copy to every node')
    .option(
      '--archive <file>',
      'the .tgz to install (repeatable, one for each architecture; default: this one)',
      repeatable,
    );
  changing(
    add('uninstall', 'put every node back as it was before install', (command) =>
      command.option('--force', 'even if other programs are using apilb'),
    ),
  ).option('--kubelet-server <url>', 'where to point the kubelets (default: where they pointed before)');
  asking(add('move', 'point kube-proxy and cluster-info at apilb, once every node has it'))
    .option('--undo', 'point them back')
    .option('--dry-run', 'print the changes and make none');
}
