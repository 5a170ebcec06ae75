// Builds nftables tables. The numbers are from linux/netfilter/nf_tables.h.
import { isIPv6 } from 'node:net';
import type { Endpoint } from '../../base/endpoint.ts';
import { ipToBytes } from '../../base/ip-bytes.ts';
import {
  attribute,
  familyOf,
  message,
  NETLINK_NETFILTER,
  networkOrder,
  NLM_F_APPEND,
  NLM_F_CREATE,
  NLM_F_DUMP,
  request,
  type Value,
} from './netlink.ts';

/** kube-proxy's DNAT is at -100 in all its modes, and the first DNAT that matches wins. */
export const NAT_PRIORITY = -120;

const NFTABLES_SUBSYSTEM = 10;
const BATCH = { BEGIN: 16, END: 17 };
export const MESSAGE = {
  NEWTABLE: 0,
  DELTABLE: 2,
  NEWCHAIN: 3,
  NEWRULE: 6,
  GETRULE: 7,
  NEWSET: 9,
  DELSETELEM: 14,
};
export const HOOK = { PREROUTING: 0, OUTPUT: 3 };
export const META = { PROTOCOL: 1, MARK: 3, OIF: 5, SKUID: 10, L4PROTO: 16 };
const HEADER = { NETWORK: 1, TRANSPORT: 2 };
export const PROTOCOL = { TCP: 6, UDP: 17 };
export const REGISTER = { VERDICT: 0, FIRST: 1, SECOND: 2 };
const [CMP_EQ, NAT_DNAT] = [0, 1];

/** The kernel's attributes of each object and expression, in order from 1. */
const ATTRIBUTES = {
  table: ['name'],
  chain: ['table', 'handle', 'name', 'hook', 'policy', 'use', 'type'],
  hook: ['hooknum', 'priority'],
  rule: ['table', 'chain', 'handle', 'expressions', 'compat', 'position', 'userdata'],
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
  meta: ['dreg', 'key', 'sreg'],
  ct: ['dreg', 'key', 'direction'],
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

export function encode<K extends Kind>(kind: K, fields: Fields<K>): Buffer[] {
  const names: readonly string[] = ATTRIBUTES[kind];
  return (Object.entries(fields) as [string, Value][]).map(([name, value]) =>
    attribute(names.indexOf(name) + 1, value),
  );
}

export const expression = <K extends Kind>(name: K, fields: Fields<K>): Buffer[] =>
  encode('list', { element: encode('expression', { name, data: encode(name, fields) }) });

export const meta = (key: number): Buffer[] => expression('meta', { dreg: REGISTER.FIRST, key });
export const put = (dreg: number, value: Buffer): Buffer[] =>
  expression('immediate', { dreg, data: encode('data', { value }) });
export const equals = (value: Buffer): Buffer[] =>
  expression('cmp', { sreg: REGISTER.FIRST, op: CMP_EQ, data: encode('data', { value }) });
const packetHas = (base: number, offset: number, value: Buffer): Buffer[] => [
  ...expression('payload', { dreg: REGISTER.FIRST, base, offset, length: value.length }),
  ...equals(value),
];

export function isTo({ host, port }: Endpoint, protocol: number): Buffer[] {
  return [
    ...packetHas(HEADER.NETWORK, isIPv6(host) ? 24 : 16, ipToBytes(host)),
    ...meta(META.L4PROTO),
    ...equals(Buffer.of(protocol)),
    ...packetHas(HEADER.TRANSPORT, 2, networkOrder(port, 2)),
  ];
}

/** One change to the table of the family of `address`. */
export function change(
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
export function transact(action: string, changes: readonly Buffer[], commit = true): void {
  const mark = (type: number): Buffer =>
    message(type, 0, Buffer.of(0, 0), networkOrder(NFTABLES_SUBSYSTEM, 2));
  request(NETLINK_NETFILTER, action, mark(BATCH.BEGIN), ...changes, ...(commit ? [mark(BATCH.END)] : []));
}

export const dnatTo = ({ host, port }: Endpoint): Buffer[] => [
  ...put(REGISTER.FIRST, ipToBytes(host)),
  ...put(REGISTER.SECOND, networkOrder(port, 2)),
  ...expression('nat', {
    type: NAT_DNAT,
    family: familyOf(host),
    regAddrMin: REGISTER.FIRST,
    regProtoMin: REGISTER.SECOND,
  }),
];

/** The changes to one table. It is in the family of `address`. */
export class Table {
  readonly #name: string;
  readonly #address: string;

  constructor(name: string, address: string) {
    this.#name = name;
    this.#address = address;
  }

  add(): Buffer {
    return change(this.#address, MESSAGE.NEWTABLE, encode('table', { name: this.#name }), 0);
  }

  /** Adding a table that exists is no error, so this removes it whether or not it is there. */
  delete(): Buffer[] {
    return [this.add(), change(this.#address, MESSAGE.DELTABLE, encode('table', { name: this.#name }), 0)];
  }

  /** Adds a chain with one rule. */
  chain(
    name: string,
    type: string,
    hooknum: number,
    priority: number,
    expressions: Buffer[],
    comment?: string,
  ): Buffer[] {
    const table = this.#name;
    const userdata =
      comment && Buffer.concat([Buffer.of(0, comment.length + 1), Buffer.from(`${comment}\0`)]);
    return [
      change(
        this.#address,
        MESSAGE.NEWCHAIN,
        encode('chain', { table, name, type, hook: encode('hook', { hooknum, priority }) }),
      ),
      change(
        this.#address,
        MESSAGE.NEWRULE,
        encode('rule', { table, chain: name, expressions, ...(userdata && { userdata }) }),
      ),
    ];
  }

  /** Whether it has a rule with each of these comments. */
  hasRules(comments: readonly string[]): boolean {
    const query = change(this.#address, MESSAGE.GETRULE, encode('rule', { table: this.#name }), NLM_F_DUMP);
    const rules = request(NETLINK_NETFILTER, 'listing the nftables rules', query);
    return comments.every((comment) => rules.includes(`${comment}\0`));
  }
}
