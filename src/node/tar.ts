// Just enough of the ustar format for an image. Nothing in it depends on the time, the user or the umask.
const BLOCK = 512;

export type Bytes = () => AsyncIterable<Buffer> | Iterable<Buffer>;

export interface TarEntry {
  /** A folder's name ends in a slash. */
  readonly name: string;
  readonly executable?: boolean;
  readonly size: number;
  readonly bytes: Bytes;
}

export function textEntry(name: string, text = ''): TarEntry {
  return { name, size: Buffer.byteLength(text), bytes: () => [Buffer.from(text)] };
}

function header({ name, executable, size }: TarEntry): Buffer {
  if (Buffer.byteLength(name) > 100) throw new Error(`${name}: the name is too long for an image`);
  const isFolder = name.endsWith('/');
  const octal = (value: number, digits: number): string => `${value.toString(8).padStart(digits, '0')}\0`;
  const [mode, owner, time] = [octal(isFolder || executable ? 0o755 : 0o644, 7), octal(0, 7), octal(0, 11)];
  const block = Buffer.alloc(BLOCK);
  block.write(name);
  // The checksum counts its own field as spaces.
  block.write(`${mode}${owner}${owner}${octal(size, 11)}${time}${' '.repeat(8)}${isFolder ? 5 : 0}`, 100);
  block.write('ustar\x0000', 257);
  const checksum = block.reduce((sum, byte) => sum + byte, 0);
  block.write(octal(checksum, 6), 148);
  return block;
}

export async function* tar(entries: readonly TarEntry[]): AsyncIterable<Buffer> {
  for (const entry of entries) {
    yield header(entry);
    yield* entry.bytes();
    yield Buffer.alloc((BLOCK - (entry.size % BLOCK)) % BLOCK);
  }
  yield Buffer.alloc(2 * BLOCK);
}
