// An ESLint rule. The published ones skip imports of types, and those make a circle just as hard to read.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import ts from 'typescript';

const known = new Map();

function importsOf(file) {
  if (!known.has(file)) {
    const { importedFiles } = ts.preProcessFile(existsSync(file) ? readFileSync(file, 'utf8') : '');
    const own = importedFiles.filter(({ fileName }) => fileName.startsWith('.'));
    known.set(
      file,
      own.map(({ fileName }) => resolve(dirname(file), fileName)),
    );
  }
  return known.get(file);
}

/** The shortest chain of imports from one file to another, if there is one. */
function chain(from, to) {
  const chains = new Map([[from, [from]]]);
  for (const [file, path] of chains) {
    for (const next of importsOf(file)) if (!chains.has(next)) chains.set(next, [...path, next]);
  }
  return chains.get(to);
}

export default {
  create: (context) => ({
    // Every kind of import and re-export has a `source`.
    '[source.value=/^\\./]'(node) {
      const folder = dirname(context.filename);
      const circle = chain(resolve(folder, node.source.value), context.filename);
      if (!circle) return;
      const names = circle.map((file) => relative(folder, file)).join(' -> ');
      context.report({ node, message: `This import leads back here: ${names}.` });
    },
  }),
};
