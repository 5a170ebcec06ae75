import type { Logger } from 'pino';
import type { AdminServer, Control } from '../admin/server.ts';
import { formatEndpoint, type Endpoint } from '../base/endpoint.ts';
import type { Config } from '../config/types.ts';
import type { Pool } from '../pool/pool.ts';
import type { Listen } from './port.ts';
import type { Services } from './services.ts';

export interface ControlOptions extends Pick<Control, 'reload'> {
  readonly logger: Logger;
  readonly services: () => Services;
  readonly isStandby: () => boolean;
  /** A drain has changed. */
  readonly onChange: () => void;
}

/** What the commands on the control socket do. */
export function createControl({ logger, reload, services, isStandby, onChange }: ControlOptions): Control {
  function poolsOf(name: string): Pool[] {
    if (!isStandby()) return services().poolsOf(name);
    throw new Error(
      'this process is standing by, and follows the drains of the one that serves; ask that one',
    );
  }
  return {
    reload,
    drain(name, force, until) {
      if (until !== undefined && Number.isNaN(Date.parse(until)))
        throw new Error('until must be a time in ISO 8601, such as 2030-01-31T12:00:00Z');
      const end = until && new Date(until).toISOString();
      for (const pool of poolsOf(name)) pool.drain(name, force, end);
      logger.info({ backend: name }, `draining ${name}${end ? ` until ${end}` : ''}`);
      onChange();
    },
    undrain(name) {
      for (const pool of poolsOf(name)) pool.undrain(name);
      logger.info({ backend: name }, `no longer draining ${name}`);
    },
    closeLast(clients) {
      for (const session of services().all.flatMap(({ proxy }) => proxy.sessions)) {
        const client = session.link.clientAddress();
        if (client && clients.includes(formatEndpoint(client))) session.closeLast = true;
      }
    },
    connections: () =>
      services().withRetiring.flatMap(({ name, proxy }) =>
        proxy.list().map((each) => ({ service: name, ...each })),
      ),
  };
}

/** The admin port and the monitors. Those with one address share a port. */
export function adminListens({ listen, monitors }: Config['admin'], server: AdminServer): Listen[] {
  const addresses = [...(listen ? [listen] : []), ...monitors.map((monitor) => monitor.listen)];
  return Array.from(new Map(addresses.map((each) => [formatEndpoint(each), each])), ([text, address]) => {
    const admin = listen !== undefined && formatEndpoint(listen) === text;
    const role = { admin, monitors: monitors.filter((each) => formatEndpoint(each.listen) === text) };
    const key = admin ? 'admin.listen' : 'admin.monitors';
    return { ...address, key, handler: (socket) => server.servePort(socket, role) };
  });
}

/**
 * The port for the kubelet's liveness probe. It is never shared, so a standby can't answer for a process that hangs.
 */
export function livenessListen(listen: Endpoint, server: AdminServer): Listen {
  const role = { admin: false, monitors: [{ listen, path: '/livez' }] };
  return {
    ...listen,
    key: '--liveness-listen',
    private: true,
    handler: (socket) => server.servePort(socket, role),
  };
}
