// Rows in which a master shows a certificate that clients refuse. Only in these rows do the clients verify.
import { copyFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createPki } from '../../test/e2e/lab/pki.js';
import { run } from '../../test/e2e/lab/run.js';
import * as check from './checks.js';
import { OUTAGE_MS, shimBefore, trial } from './trial.js';

const CERTIFICATE_LIFE_MS = 15_000;

/** The masters' certificate, signed again. Only `openssl ca` takes an end that isn't whole days away. */
async function certificateUntil({ dir, pki }, endsAt) {
  const [config, index, request, cert] = ['cnf', 'index', 'csr', 'crt'].map((end) =>
    join(dir, `expiring.${end}`),
  );
  const settings = [
    `database=${index}`,
    `new_certs_dir=${dir}`,
    `serial=${index}.serial`,
    'default_md=sha256',
    'copy_extensions=copy',
    'policy=any',
  ];
  writeFileSync(config, ['[lab]', ...settings, '[any]', 'commonName=supplied', ''].join('\n'));
  writeFileSync(index, '');
  const subject = ['-subj', '/CN=kube-apiserver', '-addext', 'subjectAltName=DNS:api.infra.local'];
  await run('openssl', ['req', '-new', '-key', pki.server.key, '-out', request, ...subject]);
  const [start, end] = [endsAt - 3_600_000, endsAt].map((at) =>
    new Date(at).toISOString().replace(/[-:T]|\.\d+/g, ''),
  );
  await run('openssl', [
    ...[
      'ca',
      '-batch',
      '-rand_serial',
      '-notext',
      '-config',
      config,
      '-name',
      'lab',
      '-startdate',
      start,
      '-enddate',
      end,
    ],
    ...['-cert', pki.ca, '-keyfile', pki.ca.replace(/crt$/, 'key'), '-in', request, '-out', cert],
  ]);
  return { cert, key: pki.server.key };
}

/** The same subjects and names, under another key. */
async function foreignCertificate({ dir }) {
  return (await createPki(join(dir, 'foreign'), ['api.infra.local'], 'ecdsa')).server;
}

/** Gives the balancers a node that has the cluster's CA where kubeadm puts it, as the pod sees it. */
function withNodeCa({ dir, pki }) {
  const root = join(dir, 'host');
  mkdirSync(join(root, 'etc/kubernetes/pki'), { recursive: true });
  copyFileSync(pki.ca, join(root, 'etc/kubernetes/pki/ca.crt'));
  return () => ({ launcher: ['env', `APILB_HOST_ROOT=${root}`] });
}

async function showing(lab, pair, options) {
  const shim = await shimBefore(lab, lab.masters[0], 'ok', pair);
  await lab.clients('verifyWith', lab.cluster.pki.ca);
  return trial(lab, { through: lab.masters.with(0, shim), ...options }).finally(() =>
    lab.clients('verifyWith'),
  );
}

/** Every client counts, from the very first. */
const fromTheStart = (lab, pair, setup) =>
  showing(lab, pair, { setup, watched: [], leadInMs: 0, fault: () => sleep(OUTAGE_MS) });

async function expires(lab) {
  const endsAt = Date.now() + CERTIFICATE_LIFE_MS;
  return showing(lab, await certificateUntil(lab.cluster, endsAt), {
    async fault({ began }) {
      await sleep(Math.max(0, endsAt - Date.now()));
      began();
      await sleep(OUTAGE_MS);
    },
  });
}

export const CERTIFICATES = {
  expired: {
    label: 'Its certificate has expired',
    run: async (lab) => fromTheStart(lab, await certificateUntil(lab.cluster, Date.now() - 60_000)),
    checks: [check.noneFail, check.endsOut(/expired/)],
  },
  expires: {
    label: 'Its certificate expires while in use',
    run: expires,
    checks: [check.noneFail, check.endsOut(/expired/), check.allUntouched],
  },
  foreign: {
    label: "Its certificate is another CA's; the node has a CA",
    run: async (lab) => fromTheStart(lab, await foreignCertificate(lab.cluster), withNodeCa(lab.cluster)),
    checks: [check.noneFail, check.endsOut(/the node's CA/)],
  },
  'foreign-no-ca': {
    label: "Its certificate is another CA's; the node has none",
    run: async (lab) => fromTheStart(lab, await foreignCertificate(lab.cluster)),
    checks: [check.atMostFail(5), check.endsOut(/another CA/)],
  },
};
