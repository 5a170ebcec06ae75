import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';
import noImportCycle from './scripts/no-import-cycle.js';

/** A folder of src may import only from those before it. docs/architecture.md says what each holds. */
const LAYERS = [
  'base',
  'model',
  'log',
  'config',
  'importers',
  'credentials',
  'discovery',
  'health',
  'pool',
  'transport',
  'proxy',
  'admin',
  'runtime',
  'remote',
  'node',
  'doctor',
  'fleet',
  'cli',
];

function forbid(files, selector, message, ignores = []) {
  return { files, ignores, rules: { 'no-restricted-syntax': ['error', { selector, message }] } };
}

/** Every kind of import and re-export has a `source`. */
const layerRules = LAYERS.map((layer, index) =>
  forbid(
    [`src/${layer}/**/*.ts`],
    `[source.value=/^(\\.\\.\\x2f)+(${[...LAYERS.slice(index + 1), 'index\\.ts'].join('|')})(\\x2f|$)/]`,
    `${layer}/ may import only from the layers before it in eslint.config.js.`,
  ),
);

export default defineConfig(
  { ignores: ['dist', 'build', 'prebuilds', 'coverage', '.tap'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['src/**/*.ts'],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/no-confusing-void-expression': 'off',
      '@typescript-eslint/explicit-module-boundary-types': 'error',
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
    },
  },
  forbid(['src/**/*.ts'], 'Program', 'Put this file in one of the layers.', ['src/index.ts']),
  layerRules,
  {
    files: ['src/**/*.ts'],
    plugins: { apilb: { rules: { 'no-import-cycle': noImportCycle } } },
    rules: { 'apilb/no-import-cycle': 'error' },
  },
  {
    files: ['src/**/*.ts'],
    ignores: ['src/health/**'],
    rules: {
      'no-restricted-imports': [
        'error',
        {
          patterns: [
            { regex: 'health/evidence', message: 'Evidence is private to health/. Ask Health or a rule.' },
          ],
        },
      ],
    },
  },
);
