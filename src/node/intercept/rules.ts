// intercept's nftables table, which `nft list table ip apilb` shows in words. The numbers are from linux/netfilter/nf_tables.h.
import { createSocket } from 'node:dgram';
import { isIPv6 } from 'node:net';
import type { Endpoint } from '../../base/endpoint.ts';
import { errorCode } from '../../base/errors.ts';
import { ipToBytes } from '../../base/ip-bytes.ts';
import { INTERCEPT_ADDRESSES } from './address.ts';
import {
  attribute,
  familyOf,
  message,
  NETLINK_NETFILTER,
  networkOrder,
  NLM_F_APPEND,
  NLM_F_CREATE,
  request,
  hostOrder32,
  LOOPBACK_INDEX,
  type Value,
} from './netlink.ts';

const TABLE = 'apilb';
const LEASE = 'lease';
/** A datagram to this port of intercept's address renews the lease. */
const LEASE_PORT = 9;
const LEASE_MS = 3000;
/** kube-proxy's DNAT is at -100 in all its modes, and the first DNAT that matches wins. */
const NAT_PRIORITY = -120;
const RAW_PRIORITY = -300;

const NFTABLES_SUBSYSTEM = 10;
const BATCH = { BEGIN: 16, END: 17 };
const MESSAGE = { NEWTABLE: 0, DELTABLE: 2, NEWCHAIN: 3, NEWRULE: 6, NEWSET: 9, DELSETELEM: 14 };
const HOOK = { PREROUTING: 0, OUTPUT: 3 };
const META = { PROTOCOL: 1, OIF: 5, SKUID: 10, L4PROTO: 16 };
const HEADER = { NETWORK: 1, TRANSPORT: 2 };
const PROTOCOL = { TCP: 6, UDP: 17 };
const REGISTER = { VERDICT: 0, FIRST: 1, SECOND: 2 };
const SET_FLAG = { TIMEOUT: 0x10, EVAL: 0x20 };
/** nft's own number for the type `ether_type`, by which it lists the set. */
const ETHER_TYPE = 10;
const [CMP_EQ, DYNSET_UPDATE, NAT_DNAT, DROP] = [0, 1, 1, 0];

/** The kernel's attributes of each object and expression, in order from 1. */
const ATTRIBUTES = {
  table: ['name'],
  chain: ['table', 'handle', 'name', 'hook', 'policy', 'use', 'type'],
  hook: ['hooknum', 'priority'],
  rule: ['table', 'chain', 'handle', 'expressions'],
  set: [
    'table',
    'name',
    'flags',
    'keyType',
    'keyLength',
    'dataType',
    'dataLength',
    'policy',
    'desc',
    'id',
    'timeout',
  ],
  elements: ['table', 'set'],
  list: ['element'],
  expression: ['name', 'data'],
  data: ['value', 'verdict'],
  verdict: ['code'],
  meta: ['dreg', 'key'],
  payload: ['dreg', 'base', 'offset', 'length'],
  cmp: ['sreg', 'op', 'data'],
  lookup: ['set', 'sreg'],
  dynset: ['set', 'setId', 'op', 'sregKey'],
  immediate: ['dreg', 'data'],
  counter: [],
  nat: ['type', 'family', 'regAddrMin', 'regAddrMax', 'regProtoMin'],
} as const;

type Kind = keyof typeof ATTRIBUTES;
type Fields<K extends Kind> = Partial<Record<(typeof ATTRIBUTES)[K][number], Value>>;

function encode<K extends Kind>(kind: K, fields: Fields<K>): Buffer[] {
  const names: readonly string[] = ATTRIBUTES[kind];
  return (Object.entries(fields) as [string, Value][]).map(([name, value]) =>
    attribute(names.indexOf(name) + 1, value),
  );
}

const expression = <K extends Kind>(name: K, fields: Fields<K>): Buffer[] =>
  encode('list', { element: encode('expression', { name, data: encode(name, fields) }) });

const meta = (key: number): Buffer[] => expression('meta', { dreg: REGISTER.FIRST, key });
const put = (dreg: number, value: Buffer): Buffer[] =>
  expression('immediate', { dreg, data: encode('data', { value }) });
const equals = (value: Buffer): Buffer[] =>
  expression('cmp', { sreg: REGISTER.FIRST, op: CMP_EQ, data: encode('data', { value }) });
const packetHas = (base: number, offset: number, value: Buffer): Buffer[] => [
  ...expression('payload', { dreg: REGISTER.FIRST, base, offset, length: value.length }),
  ...equals(value),
];

function isTo({ host, port }: Endpoint, protocol: number): Buffer[] {
  return [
    ...packetHas(HEADER.NETWORK, isIPv6(host) ? 24 : 16, ipToBytes(host)),
    ...meta(META.L4PROTO),
    ...equals(Buffer.of(protocol)),
    ...packetHas(HEADER.TRANSPORT, 2, networkOrder(port, 2)),
  ];
}

/** One change to the table of the family of `address`. */
function change(
  address: string,
  type: number,
  attributes: Buffer[],
  flags = NLM_F_CREATE | NLM_F_APPEND,
): Buffer {
  return message(
    (NFTABLES_SUBSYSTEM << 8) | type,
    flags,
    Buffer.of(familyOf(address), 0, 0, 0),
    ...attributes,
  );
}

/** Makes all of `changes` or none. Without `commit`, the kernel only checks them. */
function transact(action: string, changes: readonly Buffer[], commit = true): void {
  const mark = (type: number): Buffer =>
    message(type, 0, Buffer.of(0, 0), networkOrder(NFTABLES_SUBSYSTEM, 2));
  request(NETLINK_NETFILTER, action, mark(BATCH.BEGIN), ...changes, ...(commit ? [mark(BATCH.END)] : []));
}

const addTable = (address: string): Buffer =>
  change(address, MESSAGE.NEWTABLE, encode('table', { name: TABLE }), 0);

/** Adding a table that exists is no error, so this removes ours whether or not it is there. */
const deleteTable = (address: string): Buffer[] => [
  addTable(address),
  change(address, MESSAGE.DELTABLE, encode('table', { name: TABLE }), 0),
];

/**
 * The DNAT applies only while the set `lease` holds its one element, the IP version, which times out. A datagram
 * renews it, and no transaction: each of those makes a kube-proxy sync under way start again.
 */
function table(service: Endpoint, balancer: Endpoint): Buffer[] {
  const { host } = balancer;
  const chain = (
    name: string,
    type: string,
    hooknum: number,
    priority: number,
    expressions: Buffer[],
  ): Buffer[] => [
    change(
      host,
      MESSAGE.NEWCHAIN,
      encode('chain', { table: TABLE, name, type, hook: encode('hook', { hooknum, priority }) }),
    ),
    change(host, MESSAGE.NEWRULE, encode('rule', { table: TABLE, chain: name, expressions })),
  ];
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
    put(REGISTER.FIRST, ipToBytes(host)),
    put(REGISTER.SECOND, networkOrder(balancer.port, 2)),
    expression('nat', {
      type: NAT_DNAT,
      family: familyOf(host),
      regAddrMin: REGISTER.FIRST,
      regProtoMin: REGISTER.SECOND,
    }),
  ].flat();
  return [
    ...deleteTable(host),
    addTable(host),
    change(host, MESSAGE.NEWSET, encode('set', lease)),
    ...chain('renew', 'filter', HOOK.OUTPUT, RAW_PRIORITY, renewal),
    ...chain('pods', 'nat', HOOK.PREROUTING, NAT_PRIORITY, dnat),
    ...chain('host', 'nat', HOOK.OUTPUT, NAT_PRIORITY, dnat),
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

/** False if the table has gone. The rule drops the datagram, which its sender sees as EPERM. */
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
  transact('removing the nftables rules', deleteTable(address));
}
