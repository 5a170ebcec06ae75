import { once } from 'node:events';
import fs, {
  existsSync,
  linkSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import t from 'tap';
import { ask, occupy, shortFolder, startAdmin } from './harness.js';

t.test("the socket is its owner's alone under any umask, and leaves nothing behind", async (t) => {
  const before = process.umask(0);
  t.teardown(() => process.umask(before));
  const folder = `${shortFolder(t)}/made`;
  const socket = `${folder}/control.sock`;
  const { admin } = await startAdmin(t, { socket });
  t.equal(statSync(socket).mode & 0o777, 0o600);
  t.equal(statSync(folder).mode & 0o777, 0o700);
  t.equal(process.umask(0), 0);
  t.same(readdirSync(folder), ['control.sock']);
  t.equal((await ask(socket, '/status')).code, 200);
  await admin.close();
  t.same(readdirSync(folder), []);
});

t.test('a stale socket is replaced', async (t) => {
  const folder = shortFolder(t);
  const dead = await occupy(t, { path: `${folder}/dead` });
  linkSync(`${folder}/dead`, `${folder}/s`);
  await once(dead.close(), 'close');
  await startAdmin(t, { socket: `${folder}/s` });
  t.equal((await ask(`${folder}/s`, '/livez')).code, 200);
});

t.test('a live socket, a file or an unusable path is refused by cause and left alone', async (t) => {
  const folder = shortFolder(t);
  await startAdmin(t, { socket: `${folder}/live` });
  writeFileSync(`${folder}/file`, 'precious');
  const { apply } = await startAdmin(t);
  await t.rejects(apply({ socket: `${folder}/live` }), /live \(admin.socket\): another program/);
  await t.rejects(apply({ socket: `${folder}/file` }), /isn't a socket/);
  await t.rejects(apply({ socket: `${folder}/a/b/s` }), /folder doesn't exist/);
  await t.rejects(apply({ socket: `${folder}/${'s'.repeat(110)}` }), /too long/);
  t.equal((await ask(`${folder}/live`, '/livez')).code, 200);
  t.equal(readFileSync(`${folder}/file`, 'utf8'), 'precious');
  t.same(readdirSync(folder).sort(), ['file', 'live']);
});

t.test('a reload that moves the socket is still answered on the old one', async (t) => {
  const folder = shortFolder(t);
  const reload = async () => {
    await apply({ socket: `${folder}/new` });
    return { ok: true };
  };
  const { apply } = await startAdmin(t, { socket: `${folder}/old` }, { reload });
  t.equal((await ask(`${folder}/old`, '/reload', 'POST')).code, 200);
  t.same(readdirSync(folder), ['new']);
});

t.test("a reload brings back a deleted socket, and close spares a successor's", async (t) => {
  const socket = `${shortFolder(t)}/s`;
  const { admin, apply } = await startAdmin(t, { socket });
  rmSync(socket);
  await apply({ socket });
  t.equal((await ask(socket, '/livez')).code, 200);
  rmSync(socket);
  await startAdmin(t, { socket });
  await admin.close();
  t.ok(existsSync(socket));
});

t.test('close spares a socket that a successor puts there just after it has looked', async (t) => {
  const folder = shortFolder(t);
  const { admin } = await startAdmin(t, { socket: `${folder}/s` });
  await startAdmin(t, { socket: `${folder}/next` });
  const { lstatSync } = fs;
  fs.lstatSync = (path) => {
    const stats = lstatSync(path);
    fs.lstatSync = lstatSync;
    syncBuiltinESMExports();
    fs.renameSync(`${folder}/next`, `${folder}/s`);
    return stats;
  };
  syncBuiltinESMExports();
  await admin.close();
  t.same(readdirSync(folder), ['s']);
  t.equal((await ask(`${folder}/s`, '/livez')).code, 200);
});

t.test('commands need POST and a name, and a refusal carries its message', async (t) => {
  const socket = `${shortFolder(t)}/s`;
  const drain = (name, force) => {
    if (!force) throw new Error(`${name} is the last`);
  };
  await startAdmin(t, { socket }, { drain });
  t.match(await ask(socket, '/drain?name=m1'), { code: 405, headers: { allow: 'POST' } });
  t.match(await ask(socket, '/drain', 'POST'), { code: 400 });
  t.match(await ask(socket, '/drain?name=a%26b', 'POST'), { code: 409, body: 'a&b is the last' });
  t.match(await ask(socket, '/drain?name=m1&force=true', 'POST'), { code: 200 });
});
