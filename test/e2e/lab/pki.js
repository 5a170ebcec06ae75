import { randomUUID } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { run } from './run.js';

const NEW_KEY = { rsa: 'rsa:2048', ecdsa: 'ec -pkeyopt ec_paramgen_curve:P-256' };

/** Makes a CA, a serving certificate for `serverNames`, two users and a service account key. */
export async function createPki(dir, serverNames, keyType) {
  await mkdir(dir, { recursive: true });
  async function issue(name, subject, extra = []) {
    const pair = { cert: join(dir, `${name}.crt`), key: join(dir, `${name}.key`) };
    const request = `req -x509 -newkey ${NEW_KEY[keyType]} -nodes -days 365`.split(' ');
    await run('openssl', [...request, '-subj', subject, '-out', pair.cert, '-keyout', pair.key, ...extra]);
    return pair;
  }
  const ca = await issue('ca', '/CN=apilb lab');
  const leaf = (...extensions) => [
    ...['-CA', ca.cert, '-CAkey', ca.key],
    ...['basicConstraints=CA:FALSE', ...extensions].flatMap((extension) => ['-addext', extension]),
  ];
  const names = `subjectAltName=${serverNames.map((name) => `DNS:${name}`).join(',')}`;
  const [server, admin, node, serviceAccounts] = await Promise.all([
    issue('server', '/CN=kube-apiserver', leaf('extendedKeyUsage=serverAuth', names)),
    issue('admin', '/O=system:masters/CN=admin', leaf('extendedKeyUsage=clientAuth')),
    issue('node', '/O=system:nodes/CN=system:node:node1', leaf('extendedKeyUsage=clientAuth')),
    issue('service-accounts', '/CN=service-accounts'),
  ]);
  const [token, tokenFile] = [randomUUID(), join(dir, 'tokens.csv')];
  await writeFile(tokenFile, `${token},admin,admin,system:masters\n`, { mode: 0o600 });
  return { ca: ca.cert, server, admin, node, serviceAccounts, token, tokenFile };
}
