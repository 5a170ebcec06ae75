// The address at which pods' connections arrive.
import { isIPv6 } from 'node:net';
import { networkInterfaces } from 'node:os';
import { ipToBytes } from '../../base/ip-bytes.ts';
import {
  attribute,
  familyOf,
  hostOrder32,
  LOOPBACK_INDEX,
  message,
  NETLINK_ROUTE,
  NLM_F_CREATE,
  NLM_F_REPLACE,
  request,
} from '../../transport/netlink/netlink.ts';
import {
  localRoute,
  remove,
  RT_SCOPE_HOST,
  RTA_DST,
  RTM,
  RTN_LOCAL,
} from '../../transport/netlink/routes.ts';

/**
 * No cloud, CNI or NodeLocal DNS is known to use these. IPv6's link-local addresses can't be reached from another
 * link, so that one is a unique local address.
 */
export const INTERCEPT_ADDRESSES = ['169.254.164.43', 'fd61:7069:6c62::6443'] as const;

// From linux/if_addr.h and linux/rtnetlink.h.
const IFA_LOCAL = 2;
const RTM_TYPE_OFFSET = 7;

function onLoopback(type: number, flags: number, address: string): Buffer {
  const bytes = ipToBytes(address);
  const header = Buffer.of(familyOf(address), bytes.length * 8, 0, RT_SCOPE_HOST);
  return message(type, flags, header, hostOrder32(LOOPBACK_INDEX), attribute(IFA_LOCAL, bytes));
}

/** Whether the kernel delivers what is sent to `address` to this host. It needs no privilege. */
export function isLocal(address: string): boolean {
  const bytes = ipToBytes(address);
  const query = message(
    RTM.GETROUTE,
    0,
    Buffer.of(familyOf(address), bytes.length * 8),
    Buffer.alloc(10),
    attribute(RTA_DST, bytes),
  );
  try {
    return request(NETLINK_ROUTE, `looking for ${address}`, query)[RTM_TYPE_OFFSET] === RTN_LOCAL;
  } catch {
    return false;
  }
}

/**
 * Has this host receive on `address`, without any program taking it for the node's own. IPv4 has host scope for that.
 * Linux gives every such IPv6 address global scope, so that one is only a route, and is on no interface.
 */
export function addAddress(address: string): void {
  const flags = NLM_F_CREATE | NLM_F_REPLACE;
  const addition = isIPv6(address)
    ? localRoute(RTM.NEWROUTE, flags, address)
    : onLoopback(RTM.NEWADDR, flags, address);
  request(NETLINK_ROUTE, `adding ${address}`, addition);
  if (isIPv6(address)) remove(address, onLoopback(RTM.DELADDR, 0, address));
}

/** Whether it is as `addAddress` left it. During an upgrade, an older release puts the IPv6 address on `lo`. */
export function isInPlace(address: string): boolean {
  return (
    isLocal(address) && !(isIPv6(address) && networkInterfaces().lo?.some((own) => own.address === address))
  );
}

export function removeAddress(address: string): void {
  remove(address, onLoopback(RTM.DELADDR, 0, address));
  if (isIPv6(address)) remove(address, localRoute(RTM.DELROUTE, 0, address));
}
