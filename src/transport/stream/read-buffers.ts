const SHARED_BYTES = 32 * 1024;
const LARGE_BYTES = 512 * 1024;
const LARGE_BUFFERS = 16;

/**
 * Where backend sockets read into. All share one buffer, whose bytes must be copied out at once. A
 * download borrows a large one and writes straight from it.
 */
export class ReadBuffers {
  readonly shared: Buffer = Buffer.allocUnsafeSlow(SHARED_BYTES);
  readonly #spare: Buffer[] = [];
  #lent = 0;

  borrow(): Buffer | undefined {
    if (this.#lent === LARGE_BUFFERS) return undefined;
    this.#lent++;
    return this.#spare.pop() ?? Buffer.allocUnsafeSlow(LARGE_BYTES);
  }

  /** Nothing may still be reading into it or writing from it. */
  giveBack(buffer: Buffer): void {
    this.#lent--;
    this.#spare.push(buffer);
  }
}
