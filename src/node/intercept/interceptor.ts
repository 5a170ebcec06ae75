import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { covers, formatEndpoint, type Endpoint } from '../../base/endpoint.ts';
import { errorCode, errorMessage } from '../../base/errors.ts';
import { parseListen } from '../../config/address.ts';
import { ConfigError } from '../../config/error.ts';
import { addressesOf } from '../../discovery/member.ts';
import type { Status } from '../../model/status.ts';
import { fetchStatus } from '../../remote/client.ts';
import type { AdminAddress } from '../../remote/locate.ts';
import { shakeHands } from '../handshake.ts';
import { addAddress, INTERCEPT_ADDRESSES, isInPlace, removeAddress } from './address.ts';
import { reporter, type Report } from './report.ts';
import { checkRules, endLease, installRules, interceptAddress, removeRules, renewLease } from './rules.ts';

/**
 * How often the balancer is asked, and how long it has to answer. Together they are less than `LEASE_MS` in rules.ts.
 */
const POLL_MS = 1000;
const HANDSHAKE_TIMEOUT_MS = 3000;
export const FIND_SERVICE_IP = '"kubectl get service kubernetes -n default" shows it';

/** Where the balancer can take the Service's connections now. Throws the reason if it can't. */
function destination(service: Endpoint, status: Status): Endpoint {
  const host = interceptAddress(service.host);
  const listener = status.listen
    .map((each) => parseListen(each))
    .find((bind) => covers(bind, { ...bind, host }));
  if (!listener)
    throw new Error(`the balancer doesn't listen on ${host}; add it to listen, and set freeBind`);
  if (
    status.backends
      .flatMap(addressesOf)
      .some(({ address, port }) => address === service.host && port === service.port)
  )
    throw new Error(
      `${formatEndpoint(service)} is one of the balancer's backends, so connections would loop`,
    );
  if (!status.ready) throw new Error('the balancer has no usable master');
  if (status.turningAway) throw new Error(`the balancer turns clients away: ${status.turningAway}`);
  return { host, port: listener.port };
}

/**
 * Renews the lease on the DNAT rule for as long as the balancer can serve. Once it lapses, kube-proxy takes the
 * traffic.
 */
class Interceptor {
  readonly #service: Endpoint;
  readonly #logger: Logger;
  readonly #status: () => Promise<Status>;
  #installedPort: number | undefined;
  #leased = false;
  #problem = 'it is starting';
  #logged = '';

  constructor(service: Endpoint, logger: Logger, status: () => Promise<Status>) {
    this.#service = service;
    this.#logger = logger;
    this.#status = status;
  }

  get report(): Report {
    return { service: this.#service, problem: this.#leased ? null : this.#problem };
  }

  /** Rejects only if the Service's address is wrong. */
  async poll(): Promise<void> {
    try {
      const balancer = destination(this.#service, await this.#status());
      if (
        balancer.port !== this.#installedPort ||
        !isInPlace(balancer.host) ||
        !(await renewLease(balancer.host))
      )
        await this.#install(balancer);
      this.#leased = true;
      this.#log(
        'info',
        `intercepting: ${formatEndpoint(this.#service)} goes to apilb at ${formatEndpoint(balancer)}`,
      );
    } catch (error) {
      if (error instanceof ConfigError) throw error;
      this.release();
      this.#problem = errorMessage(error);
      this.#log('warn', `not intercepting, so pods use kube-proxy: ${this.#problem}`);
    }
  }

  release(): void {
    if (this.#leased) endLease(interceptAddress(this.#service.host));
    this.#leased = false;
  }

  async #install(balancer: Endpoint): Promise<void> {
    if (balancer.port === this.#installedPort)
      this.#logger.warn('the nftables table or the address was removed; putting it back');
    this.#installedPort = undefined;
    addAddress(balancer.host);
    await this.#checkCertificate(balancer);
    installRules(this.#service, balancer);
    this.#installedPort = balancer.port;
    if (!(await renewLease(balancer.host))) throw new Error("the lease can't be renewed");
  }

  /** Connects as a pod would. With a mistyped address, the rule would take over some other Service. */
  async #checkCertificate(balancer: Endpoint): Promise<void> {
    const name = this.#service.host;
    const target = { ...balancer, address: balancer.host };
    const outcome = await shakeHands(target, { name, ca: undefined, timeoutMs: HANDSHAKE_TIMEOUT_MS });
    if ('stage' in outcome) {
      throw new Error(
        `a handshake through ${formatEndpoint(balancer)} fails (${outcome.code}); if allow is set, it needs that address and the pods' networks`,
      );
    }
    if (outcome.chain[0].checkIP(name) === undefined) {
      throw new ConfigError(
        `${name} isn't in the apiserver's certificate, so it isn't the cluster IP of the kubernetes Service; ${FIND_SERVICE_IP}`,
      );
    }
  }

  #log(level: 'info' | 'warn', message: string): void {
    if (message !== this.#logged) this.#logger[level](message);
    this.#logged = message;
  }
}

/** Makes the first changes to the node, and says what intercept needs if they fail. */
function withPrivilege(changes: () => void): void {
  try {
    changes();
  } catch (error) {
    const needs =
      errorCode(error) === 'EPERM'
        ? 'root, with CAP_NET_ADMIN'
        : "apilb's addon, and Linux 4.18 or later with nftables and its NAT";
    throw new Error(`${errorMessage(error).split('\n', 1).join()}; intercept needs ${needs}`, {
      cause: error,
    });
  }
}

export function undoIntercept(): void {
  withPrivilege(() => {
    for (const address of INTERCEPT_ADDRESSES) {
      removeRules(address);
      removeAddress(address);
    }
  });
}

/** Sends pods' traffic for the `kubernetes` Service through the balancer, until `stop`. */
export async function runIntercept(
  service: Endpoint,
  balancer: readonly AdminAddress[],
  logger: Logger,
  stop: AbortSignal,
): Promise<void> {
  const address = interceptAddress(service.host);
  withPrivilege(() => {
    checkRules(service);
    addAddress(address);
  });
  const interceptor = new Interceptor(service, logger, () => fetchStatus(balancer, POLL_MS));
  const offerReport = reporter(address, () => interceptor.report);
  try {
    while (!stop.aborted) {
      offerReport();
      await interceptor.poll();
      await sleep(POLL_MS, undefined, { signal: stop }).catch(() => undefined);
    }
    logger.info('stopped; new connections use kube-proxy');
  } finally {
    // The table and the address stay, because open connections need them.
    interceptor.release();
  }
}
