// Calls the exported functions of a module in a process on a lab host, since a process lives in one
// network namespace.
import { fileURLToPath } from 'node:url';

const SELF = fileURLToPath(import.meta.url);

/** Returns `call(name, ...args)`. */
export function loadOn(host, moduleUrl) {
  const stdio = ['ignore', 'inherit', 'inherit', 'ipc'];
  const child = host.spawn(process.execPath, [SELF, String(moduleUrl)], { stdio });
  const waiting = new Map();
  let nextId = 0;
  child.on('message', ({ id, value, error }) => {
    if (error) waiting.get(id).reject(new Error(error));
    else waiting.get(id).resolve(value);
    waiting.delete(id);
  });
  child.on('exit', () => {
    for (const { reject } of waiting.values()) reject(new Error(`${moduleUrl} exited on ${host.name}`));
  });
  return (name, ...args) =>
    new Promise((resolve, reject) => {
      waiting.set(nextId, { resolve, reject });
      child.send({ id: nextId++, name, args }, (error) => error && reject(error));
    });
}

if (process.argv[1] === SELF) {
  const loading = import(process.argv[2]);
  process.on('message', async ({ id, name, args }) => {
    try {
      process.send({ id, value: await (await loading)[name](...args) });
    } catch (error) {
      process.send({ id, error: error.stack });
    }
  });
}
