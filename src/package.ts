import { fileURLToPath } from 'node:url';
import manifest from '../package.json' with { type: 'json' };

/** The installed package's folder. This file and the bundles are both one level below it. */
export const PACKAGE_ROOT: string = fileURLToPath(new URL('..', import.meta.url));

export const VERSION: string = manifest.version;
