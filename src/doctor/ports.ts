import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer } from 'node:net';
import { formatEndpoint, isOnThisHost, overlap, type Endpoint } from '../base/endpoint.ts';
import { errorCode } from '../base/errors.ts';
import { dialledHost, parseListen } from '../config/address.ts';
import type { Config } from '../config/types.ts';
import type { MasterAddress } from '../discovery/member.ts';
import type { Status } from '../model/status.ts';
import { holdersOf, socketsOn } from '../runtime/socket-table.ts';
import { about, type Finding } from './finding.ts';

const RANCHER_PORT = 6444;
const RANCHER_REMEDY =
  'k3s and RKE2 use port 6444 themselves. Give apilb other ports, such as listen: 7443 and admin.listen: 7445.';
const TWO_LAYOUTS =
  'Give the balancer and the apiservers different ports: listen on 6444 with apiservers on 6443, or listen on 6443 with --secure-port=6444 and backendPort: 6444.';

/** The error code of binding it for a moment, if that fails. */
async function tryBind({ host, port }: Endpoint): Promise<string | undefined> {
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen({ host: host === 'localhost' ? dialledHost(host) : host, port }), 'listening');
    await once(server.close(), 'close');
    return undefined;
  } catch (error) {
    return errorCode(error);
  }
}

/** What the running apilb has bound. */
function runningBinds(running: Status | undefined): Endpoint[] {
  if (!running) return [];
  const traffic = [running, ...running.services].flatMap(({ listen }) => listen);
  return [...traffic, ...(running.admin === null ? [] : [running.admin])].map((each) => parseListen(each));
}

interface Bind {
  readonly key: string;
  readonly bind: Endpoint;
  readonly freeBind?: boolean;
}

async function checkPort(
  { key, bind, freeBind }: Bind,
  running: Endpoint[],
  isMastersPort: boolean,
): Promise<Finding> {
  const report = about('port', key);
  const where = formatEndpoint(bind);
  const rancher =
    bind.port === RANCHER_PORT && ['k3s', 'rke2'].find((name) => existsSync(`/var/lib/rancher/${name}`));
  const available = (state: string): Finding =>
    rancher
      ? report.warning(`${where} is ${state}, but ${rancher} is installed and will want it`, RANCHER_REMEDY)
      : report.ok(`${where} is ${state}`);
  const own = available('held by the running apilb');
  if (running.some((each) => overlap(each, bind))) return own;
  const code = await tryBind(bind);
  if (code === undefined) return available('free');
  if (code === 'EADDRNOTAVAIL' && freeBind)
    return report.ok(`${where} isn't on this host yet, which freeBind allows`);
  if (code === 'EACCES') {
    return report.error(
      `this user may not bind ${where}`,
      'Use a port above 1023, or grant CAP_NET_BIND_SERVICE.',
    );
  }
  if (code !== 'EADDRINUSE') {
    const cause = code === 'EADDRNOTAVAIL' ? "isn't an address of this host" : `can't be bound (${code})`;
    return report.error(
      `${where} ${cause}`,
      `Set ${key} to loopback, a wildcard or an address that this host has.${freeBind === false ? ' For a floating address, set freeBind.' : ''}`,
    );
  }
  const holders = await holdersOf(await socketsOn([bind.port], true));
  if (holders.some(({ program }) => program === 'apilb')) return own;
  const names = holders.map(({ pid, program }) => `${program} (pid ${pid})`).join(' or ');
  if (holders.some(({ program }) => /^(?:k3s|rke2)/.test(program)))
    return report.error(`${where} is taken by ${names}`, RANCHER_REMEDY);
  if (isMastersPort || names.includes('kube-apiserver')) {
    return report.error(
      `${where} is taken by ${names || 'a program'}, and clashes with the local apiserver`,
      TWO_LAYOUTS,
    );
  }
  return report.error(
    `${where} is taken by ${names || `another program (as root, "ss -ltnp" names it)`}`,
    `Stop that program, or give ${key} another port.${bind.port === RANCHER_PORT && !names ? ` ${RANCHER_REMEDY}` : ''}`,
  );
}

/** `reached` tells, for each master's address, whether something accepts connections there. */
export async function checkPorts(
  { listen, freeBind, services, admin }: Config,
  targets: readonly { target: MasterAddress; reached: boolean }[],
  running: Status | undefined,
): Promise<Finding[]> {
  const binds: Bind[] = [
    ...listen.map((bind) => ({ key: 'listen', bind, freeBind })),
    ...services.flatMap(({ name, listen, freeBind }) =>
      listen.map((bind) => ({ key: `services.${name}.listen`, bind, freeBind })),
    ),
    ...(admin.listen ? [{ key: 'admin.listen', bind: admin.listen }] : []),
    ...admin.monitors.map((monitor) => ({ key: 'admin.monitors', bind: monitor.listen })),
  ];
  const held = runningBinds(running);
  const findings: Finding[] = [];
  for (const { key, bind, freeBind } of binds.filter((each) => each.bind.port !== 0)) {
    const local = targets.filter(({ target }) => target.port === bind.port && isOnThisHost(target.address));
    const finding = await checkPort({ key, bind, freeBind }, held, local.length > 0);
    // Only a local apiserver that is down is a risk. One that is up while the port is free must have a
    // --bind-address.
    const waiting = local.find(({ reached }) => !reached)?.target;
    findings.push(
      finding.level === 'ok' && waiting
        ? about('port', key).warning(
            `${formatEndpoint(bind)} would clash with the local apiserver at ${formatEndpoint(waiting)}, which binds every address unless it has --bind-address`,
            TWO_LAYOUTS,
          )
        : finding,
    );
  }
  return findings;
}
