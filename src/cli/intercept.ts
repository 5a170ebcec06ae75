import { isIP } from 'node:net';
import type { Endpoint } from '../base/endpoint.ts';
import { parseTarget } from '../config/address.ts';
import { ConfigError, show } from '../config/error.ts';
import type { ConfigFlags } from '../importers/load.ts';
import { createLog } from '../log/logger.ts';
import { FIND_SERVICE_IP, runIntercept, undoIntercept } from '../node/intercept/interceptor.ts';
import { locateStatus } from '../remote/locate.ts';

const SERVICE_PORT = 443;

function parseService(text: string | undefined): Endpoint {
  const { host = '', port = SERVICE_PORT } = text === undefined ? {} : parseTarget(text.trim());
  if (isIP(host)) return { host, port };
  const got = text === undefined ? '' : `, got ${show(text)}`;
  throw new ConfigError(
    `expected the cluster IP of the kubernetes Service, like 10.96.0.1${got}; ${FIND_SERVICE_IP}`,
  );
}

export async function intercept(
  serviceIp: string | undefined,
  flags: ConfigFlags & { undo?: boolean },
): Promise<number> {
  if (flags.undo) {
    undoIntercept();
    process.stdout.write("intercept's nftables table and address are gone\n");
    return 0;
  }
  const service = parseService(serviceIp);
  const balancer = await locateStatus(flags);
  const stop = new AbortController();
  for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, () => stop.abort());
  const log = createLog();
  await runIntercept(service, balancer, log.logger, stop.signal).finally(() => log.close());
  return 0;
}
