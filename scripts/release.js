// Builds a release: each architecture's archive, image and SBOM, and their checksums.
// Run it in a clone, after `npm ci`:  npm run release -- [--x64 NODE] [--arm64 NODE] [--out FOLDER]
// This machine's architecture defaults to the running Node.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import {
  createWriteStream,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { parseArgs } from 'node:util';
import { imageOf } from '../src/node/image.ts';
import { root, TOOLCHAINS } from './addon.js';

const sha256 = (file) => createHash('sha256').update(readFileSync(file)).digest('hex');

/** In CycloneDX, with no date or serial number. It serves the image too, which holds the same programs. */
function sbomOf(folder, node) {
  const read = (file) => readFileSync(join(folder, file), 'utf8');
  const { name, version } = JSON.parse(read('package.json'));
  const bundled = [
    ...read('dist/THIRD-PARTY-NOTICES.txt').matchAll(/^-{80}\n\n(\S+) (\S+)(?: \((.*)\))?$/gm),
  ];
  const libraries = bundled.map(([, name, version, expression]) => ({
    type: 'library',
    name,
    version,
    purl: `pkg:npm/${name.replace('@', '%40')}@${version}`,
    licenses: expression && [{ expression }],
  }));
  const header = readFileSync(join(realpathSync(node), '../../include/node/node_version.h'), 'utf8');
  const parts = ['MAJOR', 'MINOR', 'PATCH'].map(
    (part) => RegExp(`#define NODE_${part}_VERSION (\\d+)`).exec(header)[1],
  );
  const runtime = readdirSync(join(folder, 'runtime'))
    .sort()
    .map((file) => ({
      ...(file === 'node'
        ? { type: 'platform', name: file, version: parts.join('.') }
        : { type: 'file', name: `runtime/${file}` }),
      hashes: [{ alg: 'SHA-256', content: sha256(join(folder, 'runtime', file)) }],
    }));
  const metadata = { component: { type: 'application', name, version } };
  return {
    bomFormat: 'CycloneDX',
    specVersion: '1.5',
    version: 1,
    metadata,
    components: [...libraries, ...runtime],
  };
}

async function build(arch, node, out) {
  const args = [join(root, 'scripts/archive.js'), '--node', node, '--out', out];
  const archive = execFileSync(process.execPath, args, { encoding: 'utf8', stdio: 'pipe' }).trim();
  if (!archive.endsWith(`-${arch}.tgz`)) throw new Error(`--${arch}: ${node} is for another architecture`);
  const [image, sbom] = ['.image.tar', '.cdx.json'].map((ending) => archive.replace(/\.tgz$/, ending));
  const folder = mkdtempSync(join(tmpdir(), 'apilb-release-'));
  try {
    execFileSync('tar', ['-xzf', archive, '-C', folder, '--strip-components=1']);
    await pipeline((await imageOf(folder)).bytes(), createWriteStream(image));
    writeFileSync(sbom, `${JSON.stringify(sbomOf(folder, node), null, 2)}\n`);
  } finally {
    rmSync(folder, { recursive: true });
  }
  return [archive, image, sbom];
}

try {
  const options = Object.fromEntries(
    [...Object.keys(TOOLCHAINS), 'out'].map((name) => [name, { type: 'string' }]),
  );
  const { out = 'build/release', ...given } = parseArgs({ options }).values;
  const nodes = { [process.arch]: process.execPath, ...given };
  const lacking = Object.keys(TOOLCHAINS).find((arch) => !nodes[arch]);
  if (lacking) throw new Error(`give --${lacking} PROGRAM, a Node for that architecture`);
  const files = [];
  for (const arch of Object.keys(TOOLCHAINS)) files.push(...(await build(arch, nodes[arch], resolve(out))));
  const sums = files.map((file) => `${sha256(file)}  ${basename(file)}\n`).join('');
  writeFileSync(join(out, 'SHA256SUMS'), sums);
  process.stdout.write(sums);
} catch (error) {
  console.error(`apilb: no release was made: ${error.message}`);
  process.exitCode = 1;
}
