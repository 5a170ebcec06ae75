/** More probes than this at one moment would hold up clients. */
const MOST_TOGETHER = 8;

/** Lets several masters' probes go out together. At rest, waking up costs more CPU than a probe does. */
export class Rounds {
  #at = -Infinity;
  #probes = 0;

  /** A time from `earliest` to `latest`: that of the round last planned if it fits, or else `own`. */
  join(earliest: number, own: number, latest: number): number {
    if (this.#at < earliest || this.#at > latest || this.#probes >= MOST_TOGETHER)
      [this.#at, this.#probes] = [own, 0];
    this.#probes++;
    return this.#at;
  }
}
