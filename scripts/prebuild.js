// Compiles the binary that the tarball and the image carry. Unlike at install time, failure is an error.
import { rmSync } from 'node:fs';
import { join, relative } from 'node:path';
import { compile, prebuiltPath, root } from './addon.js';

if (process.argv.includes('--clean')) {
  rmSync(join(root, 'prebuilds'), { recursive: true, force: true });
} else {
  try {
    console.error(`apilb: built ${relative(root, compile(prebuiltPath))}`);
  } catch (error) {
    console.error(
      `${error.message}\n\napilb: the splice addon could not be built, and a package must carry it.`,
    );
    process.exitCode = 1;
  }
}
