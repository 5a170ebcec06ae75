// The container image: the unpacked archive as one layer, in a file that is both an OCI and a Docker archive.
import { createHash } from 'node:crypto';
import { createReadStream, existsSync, readdirSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { PACKAGE_ROOT, VERSION } from '../base/package.ts';
import { ConfigError } from '../config/error.ts';
import { type Bytes, tar, type TarEntry, textEntry } from './tar.ts';

const HOME = '/usr/local/lib/apilb';
/** The parts of the archive that are installed. Its folder may hold other files too, such as the user's config. */
export const ARCHIVE_PARTS = [
  'CHANGELOG.md',
  'LICENSE',
  'bin',
  'build',
  'deploy',
  'dist',
  'docs',
  'package.json',
  'runtime',
];
const ELF_MACHINES: Record<number, string> = { 62: 'amd64', 183: 'arm64' };
const OCI = 'application/vnd.oci.image';
/** The image has no shell. The kernel starts the archive's loader, which starts Node on this script. */
const LAUNCHER = `#!${HOME}/runtime/apilb ${HOME}/runtime/node\nrequire('${HOME}/dist/apilb.cjs');\n`;

export interface Image {
  /** The version and a digest, so that two builds of one version are told apart. */
  readonly tag: string;
  readonly name: string;
  /** Of the archive's Node, such as `amd64`. */
  readonly architecture: string | undefined;
  readonly bytes: () => AsyncIterable<Buffer>;
}

/** The unpacked archive that this process runs from. */
export function ownArchive(): string {
  if (existsSync(join(PACKAGE_ROOT, 'runtime/node'))) return resolve(PACKAGE_ROOT);
  throw new ConfigError(
    'this command runs only from the unpacked archive, which holds Node too; "npm run archive" builds one',
  );
}

function entriesOf(path: string, name: string): TarEntry[] {
  const stats = statSync(path);
  if (!stats.isDirectory()) {
    const bytes = (): AsyncIterable<Buffer> => createReadStream(path, { highWaterMark: 2 ** 20 });
    return [{ name, executable: (stats.mode & 0o100) !== 0, size: stats.size, bytes }];
  }
  const names = readdirSync(path).sort();
  return [textEntry(`${name}/`), ...names.flatMap((each) => entriesOf(join(path, each), `${name}/${each}`))];
}

async function blob(type: string, bytes: Bytes): Promise<TarEntry & { digest: string; descriptor: object }> {
  const hash = createHash('sha256');
  let size = 0;
  for await (const chunk of bytes()) {
    hash.update(chunk);
    size += chunk.length;
  }
  const digest = hash.digest('hex');
  const descriptor = { mediaType: `${OCI}.${type}`, digest: `sha256:${digest}`, size };
  return { name: `blobs/sha256/${digest}`, size, bytes, digest, descriptor };
}

export async function imageOf(archive: string): Promise<Image> {
  const json = (value: object): Bytes => textEntry('', JSON.stringify(value)).bytes;
  const files = [
    ...['usr/', 'usr/local/', 'usr/local/bin/', 'usr/local/lib/', `${HOME.slice(1)}/`].map((name) =>
      textEntry(name),
    ),
    { ...textEntry('usr/local/bin/apilb', LAUNCHER), executable: true },
    ...ARCHIVE_PARTS.flatMap((part) => entriesOf(join(archive, part), join(HOME, part).slice(1))),
  ];
  const elfHeader = await buffer(createReadStream(join(archive, 'runtime/node'), { end: 19 }));
  const architecture = ELF_MACHINES[elfHeader.readUInt16LE(18)];
  const layer = await blob('layer.v1.tar', () => tar(files));
  const config = await blob(
    'config.v1+json',
    json({
      architecture,
      os: 'linux',
      config: {
        User: '65532:65532',
        Env: ['PATH=/usr/local/bin', `LD_LIBRARY_PATH=${HOME}/runtime`],
        Entrypoint: ['apilb'],
        Cmd: ['run', '--config', '/etc/apilb/config.yaml'],
      },
      rootfs: { type: 'layers', diff_ids: [`sha256:${layer.digest}`] },
    }),
  );
  const manifest = await blob(
    'manifest.v1+json',
    json({
      schemaVersion: 2,
      mediaType: `${OCI}.manifest.v1+json`,
      config: config.descriptor,
      layers: [layer.descriptor],
    }),
  );
  const tag = `${VERSION}-${config.digest.slice(0, 12)}`;
  const name = `localhost/apilb:${tag}`;
  const annotations = { 'io.containerd.image.name': name, 'org.opencontainers.image.ref.name': name };
  const indexes = Object.entries({
    'oci-layout': { imageLayoutVersion: '1.0.0' },
    'index.json': { schemaVersion: 2, manifests: [{ ...manifest.descriptor, annotations }] },
    'manifest.json': [{ Config: config.name, RepoTags: [name], Layers: [layer.name] }],
  }).map(([file, value]) => textEntry(file, JSON.stringify(value)));
  const folders = [textEntry('blobs/'), textEntry('blobs/sha256/')];
  return { tag, name, architecture, bytes: () => tar([...indexes, ...folders, manifest, config, layer]) };
}
