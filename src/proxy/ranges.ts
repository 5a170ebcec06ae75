import { BlockList } from 'node:net';

const MAX_ANSWERS = 1024;

const familyOf = (address: string): 'ipv4' | 'ipv6' => (address.includes(':') ? 'ipv6' : 'ipv4');

/** A list of CIDRs that can be asked about every client. */
export class Ranges {
  /** A list for each family, because BlockList would let `::/0` match IPv4 clients too. */
  readonly #lists = { ipv4: new BlockList(), ipv6: new BlockList() };
  /** Recent answers. BlockList is slow enough to let a flood fill the accept queue. */
  readonly #answers = new Map<string, boolean>();

  constructor(cidrs: readonly string[]) {
    for (const cidr of cidrs) {
      const [address = '', bits] = cidr.split('/');
      this.#lists[familyOf(address)].addSubnet(address, Number(bits), familyOf(address));
    }
  }

  has(address: string): boolean {
    let answer = this.#answers.get(address);
    if (answer === undefined) {
      answer = this.#lists[familyOf(address)].check(address, familyOf(address));
      if (this.#answers.size >= MAX_ANSWERS) this.#answers.clear();
      this.#answers.set(address, answer);
    }
    return answer;
  }
}
