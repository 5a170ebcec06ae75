import { Command, CommanderError } from 'commander';
import { ConfigError, show } from '../config/error.ts';
import type { ConfigFlags } from '../importers/load.ts';
import { errorMessage } from '../base/errors.ts';
import type { InstallFlags } from '../node/install/desired.ts';
import type { UninstallFlags } from '../node/install/uninstall.ts';
import type { ManifestFlags } from '../node/manifest/settings.ts';
import { VERSION } from '../base/package.ts';
import { spliceProblem } from '../transport/select.ts';
import { addFleet, asPlugin, repeatable } from './fleet-commands.ts';
import type { RunFlags } from './run.ts';
import type { Signals } from './signals.ts';
import { readStartLine, type StartLine } from './start-line.ts';

const EXAMPLES = `
Examples:
  apilb install --backend m1 --backend m2        install or upgrade this node
  apilb --backend m1 --backend m2 --backend m3   balance m1.infra.local:6443 and the others
  apilb run --config config.yaml --watch         reload whenever the file changes
  apilb -f haproxy.cfg                           run from an HAProxy or nginx file
  apilb -W -db -f haproxy.cfg                    HAProxy's and nginx's own start lines work too
  apilb -c -f config.yaml                        check a file, offline
  apilb status --watch                           see why a master is out, and since when
  apilb drain m2 --wait                          move connections off m2 before maintenance
  apilb manifest --image apilb:${VERSION.padEnd(18)}print the static pod

Exit status: 0 good, 1 failed while running, 2 bad usage or config.`;

function withSectionFlags(command: Command): Command {
  return command
    .option('--only <name>', 'of an HAProxy or nginx file, serve just this section (repeatable)', repeatable)
    .option('--api <name>', 'the section of that file that is the Kubernetes API');
}

function withImportFlags(command: Command): Command {
  return withSectionFlags(command).option('--all-notes', 'also list what is ignored with no harm');
}

/** The flags by which a command finds a running balancer. */
function withTargetFlags(command: Command): Command {
  return withImportFlags(command)
    .option(
      '-f, --config <file>',
      'YAML, JSON, nginx.conf, or HAProxy files and folders (repeatable)',
      repeatable,
    )
    .hook('preAction', () => {
      const [config, ...moreConfigs] = command.opts<{ config?: string[] }>().config ?? [];
      command.setOptionValue('config', config).setOptionValue('moreConfigs', moreConfigs);
    })
    .option('--admin-listen <address>', 'the admin port, or off')
    .option('--control-socket <path>', 'the control socket')
    .option('--state-dir <dir>', 'where state and the control socket are kept');
}

function withConfigFlags(command: Command): Command {
  return withTargetFlags(command)
    .option(
      '--listen <address>',
      "where clients connect, or with NAME=ADDRESS a service's clients (repeatable)",
      repeatable,
    )
    .option('--backend <master>', 'an id, host, host:port or URL (repeatable)', repeatable)
    .option('--domain <domain>', 'completes names that have no dot')
    .option('--hosts-file <file>', 'read before DNS is asked')
    .option('--resolv-conf <file>', 'the name servers and search domains')
    .option('--free-bind', 'listen on addresses that this host does not have yet')
    .option('--kubeconfig <file>', 'the CA and credentials for probes and discovery')
    .option('--min-probe-interval <duration>', 'probe no more often than this, whatever the config says')
    .option('--cache-file <file>', 'where discovered masters are remembered');
}

function withPodFlags(command: Command): Command {
  return withSectionFlags(command)
    .option('--config-dir <dir>', "the config's folder on the node (default: /etc/apilb)")
    .option('--config-name <file>', 'the file in that folder (default: config.yaml)')
    .option('--master', "take users' traffic too: listen on 0.0.0.0:6444 unless --listen is given")
    .option('--standby', 'keep a second process, which serves while the first restarts')
    .option(
      '--listen <address>',
      "overrides the config's listen, or with NAME=ADDRESS a service's (repeatable)",
      repeatable,
    )
    .option('--admin-listen <address>', 'loopback or wildcard (default: 127.0.0.1:6445)')
    .option(
      '--liveness-listen <address>',
      "for the pod's own liveness probe (default: a port made from --name)",
    )
    .option('--hosts-file <file>', "the node's hosts file (default: /etc/hosts)")
    .option('--resolv-conf <file>', "the node's resolv.conf (default: /etc/resolv.conf)")
    .option('--name <name>', "the pod's name, so that two can run side by side (default: apilb)")
    .option('--state-dir <dir>', 'the state directory on the node (default: /var/lib/apilb)')
    .option('--min-probe-interval <duration>', 'probe no more often than this, whatever the config says')
    .option('--intercept <service-ip>', "also send pods' traffic for the kubernetes Service through apilb")
    .option('--memory <size>', "the pod's memory limit (default: 128Mi)")
    .option('--cpu <amount>', "the pod's CPU request (default: 100m, or 250m with --master)")
    .option('--as-root', 'run as root, for a config that only root can read')
    .option(
      '--keep-client-address',
      'run as root with NET_ADMIN, for clientAddress: keep (default: if the config says so)',
    )
    .option('--kubelet-cert', "probe and discover with the kubelet's certificate; runs as root")
    .option('--kubelet-pki-dir <dir>', 'where that certificate is (default: /var/lib/kubelet/pki)')
    .option('--ca-file <file>', "the cluster's CA (default: /etc/kubernetes/pki/ca.crt)")
    .option(
      '--server-name <name>',
      "a name in the apiservers' certificate (default: kubernetes.default.svc)",
    );
}

function versionLine(): string {
  const problem = spliceProblem();
  const engine = problem === undefined ? 'splice engine' : `stream engine; ${problem}`;
  return `apilb ${VERSION} (${engine}; Node ${process.versions.node})\n`;
}

function describeCommands(line: StartLine, signals: Signals, exit: (status: number) => void): Command {
  const program = new Command('apilb')
    .description('The load balancer between a Kubernetes node and its kube-apiservers.')
    .option('-v, --version', 'print the version and the engine')
    .addHelpText('after', EXAMPLES)
    .showHelpAfterError('See apilb --help.')
    .exitOverride();
  program.on('option:version', () => {
    process.stdout.write(versionLine());
    throw new CommanderError(0, 'commander.version', VERSION);
  });

  /** A command's code is loaded only when it runs, which keeps the balancer small. */
  function add(
    usage: string,
    summary: string,
    example: string,
    action: (...args: never[]) => Promise<number>,
  ): Command {
    const isDefault = usage === 'run';
    return program
      .command(usage, { isDefault })
      .description(summary)
      .addHelpText('after', `\nExample:\n  apilb ${example}`)
      .action(async (...args: unknown[]) => {
        if (!isDefault) {
          signals.release();
          (await import('./shared-limit.ts')).checkRoom();
        }
        exit(await action(...(args as never[])));
      });
  }

  const check = async (flags: ConfigFlags): Promise<number> =>
    (await import('./check.ts')).check({ ...flags, ...line.flags });
  withConfigFlags(
    add(
      'run',
      'balance (the default command)',
      'run --config config.yaml --watch',
      async (flags: RunFlags & { check?: boolean }) =>
        flags.check ? check(flags) : (await import('./run.ts')).run({ ...flags, ...line.flags }, signals),
    ),
  )
    .option('--watch', 'reload when the config file has changed and stood still for a second')
    .option('--replace', 'take over from the apilb that uses the same state directory')
    .option('--liveness-listen <address>', 'a port for /livez that only this process answers')
    .option('-c, --check', 'only check the config');
  withConfigFlags(add('check', 'check a config, offline', 'check --config config.yaml', check));
  withConfigFlags(
    add(
      'doctor',
      'check the set-up against the real masters',
      'doctor --config config.yaml',
      async (flags: ConfigFlags) => (await import('./doctor.ts')).doctor(flags),
    ),
  ).option('--json', 'print the findings as JSON');
  withTargetFlags(
    add(
      'status',
      'show the masters, their states and the reasons',
      'status --watch',
      async (flags: ConfigFlags) => (await import('./status.ts')).status(flags),
    ),
  )
    .option('--json', 'print /status as it is')
    .option('--watch', 'keep it up to date');
  withTargetFlags(
    add(
      'wait',
      'return once the running balancer has a usable master',
      'wait --timeout 2m && kubeadm join ...',
      async (flags: ConfigFlags & { timeout: string }) => (await import('./wait.ts')).wait(flags),
    ),
  ).option('--timeout <duration>', 'give up after this long, or off', '5m');
  withTargetFlags(
    add(
      'reload',
      'reload the running balancer and report what changed',
      'reload',
      async (flags: ConfigFlags) => (await import('./reload.ts')).reload(flags),
    ),
  );
  withTargetFlags(
    add(
      'drain <name>',
      'move connections off a master',
      'drain m2 --wait',
      async (name: string, flags: ConfigFlags) => (await import('./drain.ts')).drain(name, flags),
    ),
  )
    .option('--wait', 'show progress until it has no connections')
    .option('--for <duration>', 'undrain it by itself after this long, such as 4h')
    .option('--force', 'even if it is the last usable master');
  withTargetFlags(
    add(
      'undrain <name>',
      'use a drained master again',
      'undrain m2',
      async (name: string, flags: ConfigFlags) => (await import('./undrain.ts')).undrain(name, flags),
    ),
  );
  withTargetFlags(
    add('connections', 'list open connections', 'connections --master m1', async (flags: ConfigFlags) =>
      (await import('./connections.ts')).connections(flags),
    ),
  )
    .option('--json', 'print them as JSON')
    .option('--service <name>', 'only those of this service')
    .option('--master <name>', 'only those to this master')
    .option('--client <address>', 'only those from this IP address, ADDRESS:PORT or CIDR')
    .option('--source <address>', 'only those that the master sees coming from there')
    .option('--stalled', 'only those with bytes waiting for a peer that takes none');
  withTargetFlags(
    add(
      'intercept [service-ip]',
      "send pods' traffic for the kubernetes Service through apilb",
      'intercept 10.96.0.1',
      async (serviceIp: string | undefined, flags: ConfigFlags) =>
        (await import('./intercept.ts')).intercept(serviceIp, flags),
    ),
  ).option('--undo', 'remove its nftables table and its address');
  withImportFlags(
    add(
      'import <file...>',
      'print an HAProxy or nginx config as apilb YAML',
      'import haproxy.cfg > config.yaml',
      async (files: string[], flags: ConfigFlags) => (await import('./import.ts')).importConfig(files, flags),
    ),
  );
  withPodFlags(
    add(
      'install [command...]',
      'install, upgrade or reconfigure this node, around kubeadm if that follows --',
      'install --backend m1 --backend m2 --backend m3 -- kubeadm join ...',
      async (command: string[], flags: InstallFlags) => (await import('./node.ts')).install(command, flags),
    )
      .option('--backend <master>', 'an id, host, host:port or URL (repeatable)', repeatable)
      .option('-f, --config <file>', 'the config to copy to the node')
      .option('--dry-run', 'print every change and make none')
      .option('--systemd', 'run as a systemd service, not as a static pod')
      .option('--manifests-dir <dir>', "the folder of static pods (default: the kubelet's)")
      .option('--timeout <duration>', 'undo the changes if a wait takes this long', '3m')
      .option('--reset-flags', 'forget the flags of earlier installs')
      .option('--image <image>', "an image that the node has or can pull (default: the archive's own)"),
  )
    .option('--no-master', 'listen as a worker does, even beside an apiserver')
    .option('--no-standby', 'one process, even on a master');
  add(
    'uninstall',
    'put this node back as it was before install',
    'uninstall',
    async (flags: UninstallFlags) => (await import('./node.ts')).uninstall(flags),
  )
    .option('--server <url>', 'where to point the kubelet (default: where it pointed before)')
    .option('--force', 'even if other programs are using apilb')
    .option('--dry-run', 'print every change and make none')
    .option('--timeout <duration>', 'give up if a wait takes this long', '3m');
  add(
    'image',
    'write the container image, from the archive',
    'image --out apilb.tar',
    async (flags: { out: string }) => (await import('./node.ts')).image(flags),
  ).requiredOption('--out <file>', 'the file to write, or - for standard output');
  withPodFlags(
    add(
      'manifest',
      'print the static pod',
      'manifest --image IMAGE > /etc/kubernetes/manifests/apilb.yaml',
      async (flags: ManifestFlags) => (await import('./node.ts')).manifest(flags),
    ).requiredOption('--image <image>', 'the image, whose entry point is apilb'),
  );
  addFleet(program, withPodFlags, async (action) => {
    signals.release();
    exit(await action());
  });
  // The pod's init container runs it.
  program.command('chown-state <dir> <id>', { hidden: true }).action(async (dir: string, id: string) => {
    signals.release();
    exit(await (await import('../node/manifest/chown-state.ts')).chownState(dir, id));
  });
  return program;
}

function write(stream: NodeJS.WriteStream, text: string): Promise<unknown> {
  return new Promise((resolve) => stream.on('error', resolve).write(text, resolve));
}

/** Runs one command line and gives its exit status, once its output has been written. */
export async function runCommand(args: string[], signals: Signals): Promise<number> {
  let status = 0;
  try {
    const [, name = ''] = process.argv;
    const line = readStartLine(name, asPlugin(name, args));
    // For nginx, SIGUSR1 only asks to reopen the logs, so logrotate's signal must not stop the balancer.
    if (line.isNginx) signals.ignore('SIGUSR1');
    // Scripts look for the old program by name, as keepalived's `killall -0 haproxy` does.
    if (line.alias) process.title = line.alias;
    const program = describeCommands(line, signals, (result) => (status = result));
    // `run` is the default, so a misspelt command would otherwise be taken for its argument.
    const [first = '-'] = line.args;
    const names = program.commands.map((command) => command.name());
    if (!first.startsWith('-') && first !== 'help' && !names.includes(first)) {
      throw new ConfigError(
        `unknown command ${show(first)}; expected ${names.filter((name) => name !== 'chown-state').join(', ')}, or --config FILE`,
      );
    }
    await program.parseAsync(line.args, { from: 'user' });
    // The log has its own bounded flush; waiting for its reader here could hold up the exit.
    if (signals.handled) return status;
  } catch (error) {
    if (error instanceof CommanderError) status = error.exitCode === 0 ? 0 : 2;
    else {
      status = error instanceof ConfigError ? 2 : 1;
      process.stderr.write(`apilb: ${errorMessage(error)}\n`);
    }
  }
  await Promise.all([write(process.stdout, ''), write(process.stderr, '')]);
  return status;
}
