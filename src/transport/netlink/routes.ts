// Builds routes and routing rules. The numbers are from linux/rtnetlink.h and linux/fib_rules.h.
import { errorCode } from '../../base/errors.ts';
import { ipToBytes } from '../../base/ip-bytes.ts';
import {
  attribute,
  familyOf,
  hostOrder16,
  hostOrder32,
  LOOPBACK_INDEX,
  message,
  NETLINK_ROUTE,
  request,
} from './netlink.ts';

export const RTM = {
  NEWADDR: 20,
  DELADDR: 21,
  NEWROUTE: 24,
  DELROUTE: 25,
  GETROUTE: 26,
  NEWRULE: 32,
  DELRULE: 33,
};
export const [RTA_DST, RT_SCOPE_HOST, RTN_LOCAL] = [1, 254, 2];
const [RTA_OIF, RTA_TABLE, RT_TABLE_LOCAL, RTPROT_STATIC] = [4, 15, 255, 4];
const FRA = { SRC: 2, IIFNAME: 3, PRIORITY: 6, FWMARK: 10, TABLE: 15, IP_PROTO: 22, SPORT_RANGE: 23 };
const [FR_ACT_TO_TBL, IPPROTO_TCP] = [1, 6];
/** It isn't there, or this host has no IPv6. */
const ABSENT = ['EADDRNOTAVAIL', 'ESRCH', 'ENOENT', 'ENXIO', 'EOPNOTSUPP', 'ENOTSUP', 'EAFNOSUPPORT'];

/** A route that delivers `address` to this host. `0.0.0.0` and `::` stand for every address. */
export function localRoute(type: number, flags: number, address: string, table = RT_TABLE_LOCAL): Buffer {
  const bytes = ipToBytes(address);
  const bits = bytes.some(Boolean) ? bytes.length * 8 : 0;
  return message(
    type,
    flags,
    Buffer.of(familyOf(address), bits, 0, 0, 0, RTPROT_STATIC, RT_SCOPE_HOST, RTN_LOCAL),
    hostOrder32(0),
    attribute(RTA_TABLE, hostOrder32(table)),
    attribute(RTA_DST, bytes),
    attribute(RTA_OIF, hostOrder32(LOOPBACK_INDEX)),
  );
}

/** Has packets that this host sends looked up in `table`, if they match. */
export interface Rule {
  readonly family: number;
  readonly table: number;
  readonly priority?: number;
  readonly from?: string;
  readonly tcpSourcePort?: number;
  readonly mark?: number;
}

/** A deletion takes the first rule that has all that is given. */
export function routingRule(type: number, flags: number, rule: Rule): Buffer {
  const { family, table, priority, from, tcpSourcePort: port, mark } = rule;
  const source = from === undefined ? undefined : ipToBytes(from);
  return message(
    type,
    flags,
    Buffer.of(family, 0, (source?.length ?? 0) * 8, 0, 0, 0, 0, FR_ACT_TO_TBL),
    hostOrder32(0),
    attribute(FRA.TABLE, hostOrder32(table)),
    attribute(FRA.IIFNAME, 'lo'),
    ...(priority ? [attribute(FRA.PRIORITY, hostOrder32(priority))] : []),
    ...(source ? [attribute(FRA.SRC, source)] : []),
    ...(mark ? [attribute(FRA.FWMARK, hostOrder32(mark))] : []),
    ...(port
      ? [
          attribute(FRA.IP_PROTO, Buffer.of(IPPROTO_TCP)),
          attribute(FRA.SPORT_RANGE, Buffer.concat([hostOrder16(port), hostOrder16(port)])),
        ]
      : []),
  );
}

/** Returns whether there was anything to remove. */
export function remove(what: string, deletion: Buffer): boolean {
  try {
    request(NETLINK_ROUTE, `removing ${what}`, deletion);
    return true;
  } catch (error) {
    if (!ABSENT.includes(errorCode(error))) throw error;
    return false;
  }
}
