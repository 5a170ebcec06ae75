// intercept's nftables table, which `nft list table ip apilb` shows in words. The numbers are from linux/netfilter/nf_tables.h.
import { createSocket } from 'node:dgram';
import { isIPv6 } from 'node:net';
import type { Endpoint } from '../../base/endpoint.ts';
import { errorCode } from '../../base/errors.ts';
import { INTERCEPT_ADDRESSES } from './address.ts';
import { hostOrder32, LOOPBACK_INDEX, networkOrder } from '../../transport/netlink/netlink.ts';
import {
  change,
  dnatTo,
  encode,
  equals,
  expression,
  HOOK,
  isTo,
  MESSAGE,
  meta,
  META,
  NAT_PRIORITY,
  PROTOCOL,
  REGISTER,
  Table,
  transact,
} from '../../transport/netlink/nftables.ts';

const TABLE = 'apilb';
const LEASE = 'lease';
/** A datagram to this port of intercept's address renews the lease. */
const LEASE_PORT = 9;
const LEASE_MS = 3000;
const RAW_PRIORITY = -300;

const SET_FLAG = { TIMEOUT: 0x10, EVAL: 0x20 };
/** nft's own number for the type `ether_type`, by which it lists the set. */
const ETHER_TYPE = 10;
const [DYNSET_UPDATE, DROP] = [1, 0];

/**
 * The DNAT applies only while the set `lease` holds its one element, the IP version, which times out. A UDP datagram
 * renews it. An nftables transaction could too, but each one restarts any kube-proxy sync that is under way.
 */
function table(service: Endpoint, balancer: Endpoint): Buffer[] {
  const { host } = balancer;
  const own = new Table(TABLE, host);
  const lease = {
    table: TABLE,
    name: LEASE,
    id: 1,
    keyType: ETHER_TYPE,
    keyLength: 2,
    flags: SET_FLAG.TIMEOUT | SET_FLAG.EVAL,
    timeout: networkOrder(LEASE_MS, 8),
  };
  const renewal = [
    meta(META.OIF),
    equals(hostOrder32(LOOPBACK_INDEX)),
    isTo({ host, port: LEASE_PORT }, PROTOCOL.UDP),
    meta(META.SKUID),
    equals(hostOrder32(process.geteuid?.() ?? 0)),
    meta(META.PROTOCOL),
    expression('dynset', { set: LEASE, op: DYNSET_UPDATE, sregKey: REGISTER.FIRST }),
    expression('immediate', {
      dreg: REGISTER.VERDICT,
      data: encode('data', { verdict: encode('verdict', { code: DROP }) }),
    }),
  ].flat();
  const dnat = [
    isTo(service, PROTOCOL.TCP),
    meta(META.PROTOCOL),
    expression('lookup', { set: LEASE, sreg: REGISTER.FIRST }),
    expression('counter', {}),
    dnatTo(balancer),
  ].flat();
  return [
    ...own.delete(),
    own.add(),
    change(host, MESSAGE.NEWSET, encode('set', lease)),
    ...own.chain('renew', 'filter', HOOK.OUTPUT, RAW_PRIORITY, renewal),
    ...own.chain('pods', 'nat', HOOK.PREROUTING, NAT_PRIORITY, dnat),
    ...own.chain('host', 'nat', HOOK.OUTPUT, NAT_PRIORITY, dnat),
  ];
}

/** The address that the balancer must listen on, for a Service with this IP address. */
export function interceptAddress(serviceIp: string): string {
  return INTERCEPT_ADDRESSES[isIPv6(serviceIp) ? 1 : 0];
}

/** Throws if this host can't take the rules. It changes nothing. */
export function checkRules(service: Endpoint): void {
  transact(
    'trying the nftables rules',
    table(service, { ...service, host: interceptAddress(service.host) }),
    false,
  );
}

/** Replaces our table. Its rules do nothing until `renewLease`. */
export function installRules(service: Endpoint, balancer: Endpoint): void {
  transact('adding the nftables rules', table(service, balancer));
}

/** Gives false if the table has gone. The rule drops the datagram, so EPERM from the send means that it was renewed. */
export function renewLease(address: string): Promise<boolean> {
  const socket = createSocket(isIPv6(address) ? 'udp6' : 'udp4');
  return new Promise<boolean>((resolve) => {
    socket.on('error', () => resolve(false));
    socket.send('', LEASE_PORT, address, (error) => resolve(errorCode(error) === 'EPERM'));
  }).finally(() => socket.close());
}

/** Sends new connections back to kube-proxy now. */
export function endLease(address: string): void {
  try {
    transact('ending the lease', [
      change(address, MESSAGE.DELSETELEM, encode('elements', { table: TABLE, set: LEASE }), 0),
    ]);
  } catch {
    // The table has gone, or else the lease still times out.
  }
}

export function removeRules(address: string): void {
  transact('removing the nftables rules', new Table(TABLE, address).delete());
}
