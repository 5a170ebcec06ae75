// The routes that bring an apiserver's replies back to the balancer, when it has dialled from a client's address.
//
// Such a dial goes to an address of its own, so its replies can be told from those to clients that came directly.
// An apiserver that listens on every address replies from that one, and a routing rule is enough. One that is bound
// to a single address is reached by DNAT. Its replies are then marked, and the rule looks for the mark.
import { isIPv6 } from 'node:net';
import { formatEndpoint, isLoopback, type Endpoint } from '../base/endpoint.ts';
import { errorCode } from '../base/errors.ts';
import { ipToBytes } from '../base/ip-bytes.ts';
import {
  familyOf,
  hostOrder32,
  NETLINK_ROUTE,
  NLM_F_CREATE,
  NLM_F_EXCL,
  request,
} from './netlink/netlink.ts';
import {
  dnatTo,
  equals,
  expression,
  HOOK,
  isTo,
  META,
  NAT_PRIORITY,
  PROTOCOL,
  put,
  REGISTER,
  Table,
  transact,
} from './netlink/nftables.ts';
import { localRoute, remove, routingRule, RTM, type Rule } from './netlink/routes.ts';

/** Not in 127.0.0.0/8, since the kubelet's and kube-proxy's firewall drops what other addresses send there. */
export const DIAL_ADDRESSES = ['169.254.164.44', 'fd61:7069:6c62::6444'] as const;
const ROUTING_TABLE = 16443;
const NFT_TABLE = 'apilb-client-address';
const REPLY_COMMENT = 'replies to the balancer';
/** Before the rules that CNIs and VPNs add for their own routes, and after the main table. */
const [FIRST, AFTER_MAIN] = [64, 32800];
/** It has none of the bits that kube-proxy, Calico and Cilium test for. */
const MARK = 0x2b;
/** After every usual chain, so that none changes the mark again. */
const MARK_PRIORITY = 400;
const CT = { DIRECTION: 1, DST_IP: 20, DST_IP6: 22 };
const [ORIGINAL, REPLY] = [0, 1];

const anyAddress = (like: string): string => (isIPv6(like) ? '::' : '0.0.0.0');

/** Where to dial for a client with this address. */
export const dialAddress = (client: string): string => DIAL_ADDRESSES[client.includes(':') ? 1 : 0];

const isWildcard = ({ host }: Endpoint): boolean => host === anyAddress(host);

function rulesFor(bound: Endpoint): Rule[] {
  const rule = { family: familyOf(bound.host), table: ROUTING_TABLE };
  if (isWildcard(bound)) return [{ ...rule, priority: FIRST, from: dialAddress(bound.host) }];
  // A reply is routed once before it is marked, and is dropped if that fails: when this host has no route to the
  // client, or the source is a loopback address. No direct client could have been answered in either case.
  const priority = isLoopback(bound.host) ? FIRST : AFTER_MAIN;
  return [
    { ...rule, priority: FIRST, mark: MARK },
    { ...rule, priority, from: bound.host, tcpSourcePort: bound.port },
  ];
}

/** Returns whether it was missing. */
function add(what: string, addition: Buffer): boolean {
  try {
    request(NETLINK_ROUTE, `adding ${what}`, addition);
    return true;
  } catch (error) {
    if (errorCode(error) === 'EEXIST') return false;
    throw error;
  }
}

/** It changes nothing that is in place, since each change makes a kube-proxy sync under way start again. */
function addNat(bound: Endpoint): boolean {
  const host = dialAddress(bound.host);
  const table = new Table(NFT_TABLE, host);
  const comments = [`dials to ${formatEndpoint(bound)}`, REPLY_COMMENT];
  if (table.hasRules(comments)) return false;
  const dial = [...isTo({ host, port: bound.port }, PROTOCOL.TCP), ...dnatTo(bound)];
  const key = isIPv6(host) ? CT.DST_IP6 : CT.DST_IP;
  const reply = [
    expression('ct', { dreg: REGISTER.FIRST, key: CT.DIRECTION }),
    equals(Buffer.of(REPLY)),
    expression('ct', { dreg: REGISTER.FIRST, key, direction: Buffer.of(ORIGINAL) }),
    equals(ipToBytes(host)),
    put(REGISTER.FIRST, hostOrder32(MARK)),
    expression('meta', { key: META.MARK, sreg: REGISTER.FIRST }),
  ].flat();
  transact('adding the nftables rules', [
    ...table.delete(),
    table.add(),
    ...table.chain('dial', 'nat', HOOK.OUTPUT, NAT_PRIORITY, dial, comments[0]),
    ...table.chain('reply', 'route', HOOK.OUTPUT, MARK_PRIORITY, reply, comments[1]),
  ]);
  return true;
}

function removeNat(address: string): void {
  try {
    transact('removing the nftables rules', new Table(NFT_TABLE, address).delete());
  } catch (error) {
    // Any other refusal is from a kernel without nftables, which then has no such table.
    if (errorCode(error) === 'EPERM') throw error;
  }
}

/** Adds what is missing of the path to a server that is `bound` there, and returns whether anything was. */
export function ensureReturnPath(bound: Endpoint): boolean {
  const flags = NLM_F_CREATE | NLM_F_EXCL;
  const address = dialAddress(bound.host);
  return [
    add(
      `routing table ${ROUTING_TABLE}`,
      localRoute(RTM.NEWROUTE, flags, anyAddress(address), ROUTING_TABLE),
    ),
    ...rulesFor(bound).map((rule) => add('a routing rule', routingRule(RTM.NEWRULE, flags, rule))),
    !isWildcard(bound) && addNat(bound),
    add(`the route to ${address}`, localRoute(RTM.NEWROUTE, flags, address)),
  ].includes(true);
}

/** Removes a DNAT that is left from when this server was bound to a single address. */
export function removeStaleNat(bound: Endpoint): void {
  try {
    if (isWildcard(bound) && new Table(NFT_TABLE, bound.host).hasRules([REPLY_COMMENT]))
      removeNat(bound.host);
  } catch {
    // Without nftables there is none, and without the privilege `ensureReturnPath` fails too.
  }
}

/** Removes all that `ensureReturnPath` has ever added, in any process. */
export function removeReturnPaths(): void {
  for (const address of DIAL_ADDRESSES) {
    const anyRule = routingRule(RTM.DELRULE, 0, { family: familyOf(address), table: ROUTING_TABLE });
    while (remove('a routing rule', anyRule));
    remove(`routing table ${ROUTING_TABLE}`, localRoute(RTM.DELROUTE, 0, anyAddress(address), ROUTING_TABLE));
    removeNat(address);
    // Last, since this route is how an uninstall that is run again sees that something is left.
    remove(`the route to ${address}`, localRoute(RTM.DELROUTE, 0, address));
  }
}
