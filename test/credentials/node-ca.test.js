// The node's files are laid out in a folder, as the pod sees them under /host.
import { mkdirSync, readFileSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { dirname, join } from 'node:path';
import t from 'tap';
import { summarize } from '../../src/admin/summary.ts';
import { diagnose } from '../../src/doctor/diagnose.ts';
import { parseConfig } from '../../src/config/parse.ts';
import { copyNodeCa, findNodeCa } from '../../src/credentials/node-ca.ts';
import { ISOLATED, backendsOf, startBalancer, startMasters } from '../support/balancer.js';
import { createCa } from '../support/pki.js';
import { until } from '../support/wait.js';

const KUBEADM = '/etc/kubernetes/pki/ca.crt';
const names = ['api.infra.local'];
const [ca, otherCa] = [createCa('kubernetes'), createCa('kubernetes')];
const [valid, expired, foreign] = [
  ca.issue({ names }),
  ca.issue({ names, days: 0 }),
  otherCa.issue({ names }),
];

function node(t, files = {}) {
  const root = (process.env.APILB_HOST_ROOT = t.testdir());
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  return root;
}

/** Three masters, of which the first shows `first`, and a balancer with default settings. */
async function cluster(t, first, config) {
  const masters = await startMasters(t, 'a', 'b', 'c');
  for (const master of masters) master.setCertificate(master.name === 'a' ? first : valid);
  const lb = await startBalancer(t, { backends: backendsOf(masters), ...config });
  await Promise.all([lb.reaches('b', 'ready'), lb.reaches('c', 'ready')]);
  return { lb, masters };
}

/** How many of 100 clients that verify, one after the other, fail. */
async function failures({ port }) {
  const options = { host: '127.0.0.1', port, agent: false, ca: ca.cert, servername: names[0] };
  const passes = () =>
    new Promise((resolve) => {
      get(options, (response) => response.resume().on('end', () => resolve(true))).on('error', () =>
        resolve(false),
      );
    });
  let failed = 0;
  for (let i = 0; i < 100; i++) if (!(await passes())) failed++;
  return failed;
}

t.test("each installer's CA is found, however the file was saved", async (t) => {
  for (const origin of [
    KUBEADM,
    '/etc/kubernetes/ssl/ca.crt',
    '/var/lib/rancher/k3s/agent/server-ca.crt',
    '/var/lib/rancher/rke2/agent/server-ca.crt',
    '/var/lib/k0s/pki/ca.crt',
  ]) {
    node(t, { [KUBEADM]: 'damaged', [origin]: `\ufeff${ca.cert.replaceAll('\n', '\r\n')}\r\n` });
    t.same(await findNodeCa(), { origin, text: ca.cert });
  }
});

t.test(
  "root's copy stands in for a CA that the balancer may not read, and goes when that does",
  async (t) => {
    const root = node(t, { '/var/lib/k0s/pki/ca.crt': ca.cert + ca.key });
    const copy = join(root, 'state/node-ca.crt');
    await copyNodeCa(dirname(copy));
    t.same([readFileSync(copy, 'utf8'), statSync(copy).mode & 0o044], [ca.cert, 0o044 & ~process.umask()]);
    rmSync(join(root, 'var'), { recursive: true });
    t.same(await findNodeCa(dirname(copy)), { origin: copy, text: ca.cert });
    await copyNodeCa(dirname(copy));
    t.equal(await findNodeCa(dirname(copy)), undefined);
  },
);

t.test('with no CA, a master whose certificate has expired is out, and no client fails', async (t) => {
  node(t);
  const { lb } = await cluster(t, expired);
  t.match((await lb.reaches('a', 'unready')).reason, /^its certificate expired at 2/);
  t.equal(await failures(lb), 0);
  t.match(summarize(lb.status(), Date.now()), { headline: 'a is showing a bad certificate' });
  t.ok(summarize(lb.status(), Date.now()).facts.includes('no CA was found for probes'));
});

t.test("with the node's CA, another CA's master is out, and no token is sent on its strength", async (t) => {
  const root = node(t, { [KUBEADM]: ca.cert, token: 'sesame' });
  const { lb, masters } = await cluster(t, foreign, { healthCheck: { tokenFile: join(root, 'token') } });
  t.equal((await lb.reaches('a', 'unready')).reason, "its certificate doesn't verify against the node's CA");
  t.equal(await failures(lb), 0);
  t.match(lb.status().credentials, { ca: { origin: KUBEADM, found: true }, problems: [/token is withheld/] });
  const headers = await new Promise((resolve) => (masters[1].readyz = (request) => resolve(request.headers)));
  t.notOk(headers.authorization);

  const findings = await diagnose(parseConfig({ ...ISOLATED, backends: backendsOf(masters) }));
  t.ok(findings.some(({ message }) => message === `probes verify masters with the node's CA, ${KUBEADM}`));
  t.ok(findings.some(({ subject, message }) => subject === 'a' && message.includes("the node's CA")));
});

t.test("with no CA, clients show up another CA's master, and at most 5 of them fail", async (t) => {
  node(t);
  const { lb } = await cluster(t, foreign);
  await lb.reaches('a', 'ready');
  const failed = await failures(lb);
  t.ok(failed > 0 && failed <= 5, `${failed} failed`);
  await until(() => /^clients refuse its certificate, which is from another CA/.test(lb.backend('a').reason));
});

t.test('a wrong CA on the node takes no master out, and the status says that none passes', async (t) => {
  node(t, { [KUBEADM]: otherCa.cert });
  const { lb } = await cluster(t, valid);
  await lb.allReady();
  t.equal(await failures(lb), 0);
  t.match(summarize(lb.status(), Date.now()).notices, [{ text: /^No master's certificate passes/ }]);
});

t.test(
  "a configured caFile is found by the node's path, through absolute links, or shown as missing",
  async (t) => {
    const root = node(t, { '/etc/kubernetes/ssl/own.crt': ca.cert });
    symlinkSync('/etc/kubernetes/ssl', join(root, '/etc/kubernetes/pki'));
    const caFile = '/etc/kubernetes/pki/own.crt';
    const { lb } = await cluster(t, foreign, { healthCheck: { caFile, serverName: names[0] } });
    t.same(lb.status().credentials, { ca: { origin: caFile, found: false }, problems: [] });
    t.match((await lb.reaches('a', 'unready')).reason, 'the configured CA');

    await lb.reload({ healthCheck: { caFile: '/srv/absent.crt' } });
    t.same(lb.status().credentials, { ca: null, problems: ["/srv/absent.crt doesn't exist yet"] });
  },
);
