// A dual-stack cluster with a client in a network of its own behind the node, as a pod is.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { BIN } from '../support/cli.js';
import { until } from '../support/wait.js';
import { startCluster } from './lab/cluster.js';
import { Host } from './lab/host.js';

export const SERVICE = { IPv4: '10.98.0.1', IPv6: 'fd98::1' };

export const BALANCER_CONFIG = `listen: ['127.0.0.1:6444', '169.254.164.43:6444', '[fd61:7069:6c62::6443]:6444']
freeBind: true
`;

export const ipv6Of = (host) => `fd99::${host.ip.split('.')[3]}`;
const ip = (host, ...commands) => host.run('ip', ['-batch', '-'], { input: `${commands.join('\n')}\n` });

async function createPod(cluster) {
  const { node, masters } = cluster;
  const pod = new Host(cluster, 'pod', '10.97.0.2');
  await pod.create();
  for (const host of [node, ...masters]) await ip(host, `address add ${ipv6Of(host)}/64 dev eth0 nodad`);
  await node.run('sysctl', ['net.ipv4.ip_forward=1', 'net.ipv6.conf.all.forwarding=1']);
  await ip(
    node,
    `link add to-pod type veth peer name to-node netns ${pod.namespace}`,
    'address add 10.97.0.1/24 dev to-pod',
    'address add fd97::1/64 dev to-pod nodad',
    'link set to-pod up',
    ...Object.values(SERVICE).map((service) => `route add ${service} dev eth0`),
  );
  await ip(
    pod,
    'link set to-node master eth0 up',
    'address add fd97::2/64 dev eth0 nodad',
    'route add default via 10.97.0.1',
    'route add default via fd97::1',
  );
  return pod;
}

/** With a certificate for the Service's addresses, as installers make it. */
async function startMasters({ dir, node, masters, pki }) {
  const [cert, key] = ['service.crt', 'service.key'].map((name) => join(dir, name));
  const names = ['api', 'm1', 'm2'].map((id) => `DNS:${id}.infra.local`);
  await node.run('openssl', [
    ...'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kube-apiserver'.split(' '),
    ...['-CA', pki.ca, '-CAkey', pki.ca.replace(/crt$/, 'key'), '-out', cert, '-keyout', key],
    ...['-days', '365', '-addext', 'basicConstraints=CA:FALSE'],
    ...['-addext', `subjectAltName=${names},IP:${SERVICE.IPv4},IP:${SERVICE.IPv6}`],
  ]);
  const flags = [
    `--tls-cert-file=${cert}`,
    `--tls-private-key-file=${key}`,
    '--bind-address=::',
    '--service-cluster-ip-range=10.98.0.0/24,fd98::/112',
  ];
  await Promise.all(masters.map((master) => master.start(flags)));
}

export async function startPodLab(t, masters) {
  const cluster = await startCluster({ masters, start: false, keyType: 'ecdsa' });
  t.teardown(() => cluster.close());
  const pod = await createPod(cluster);
  await startMasters(cluster);
  let runs = 0;

  /** As a pod asks: by the Service's address, and verifying the certificate against it. */
  function request(service, client = pod) {
    const url = `https://${service.includes(':') ? `[${service}]` : service}/version`;
    const args = ['-sSf', '-m30', '-o/dev/null', '-w%{time_total}', '--cacert', cluster.pki.ca, url];
    return client.run('curl', args).then(
      (seconds) => ({ ok: true, seconds: Number(seconds) }),
      ({ stderr }) => ({ ok: false, stderr }),
    );
  }

  /** A pod's watch of the namespaces, once it has begun. `seen(name)` waits for one of them. */
  async function watch(t, service) {
    const url = `https://${service.includes(':') ? `[${service}]` : service}/api/v1/namespaces?watch=1&resourceVersion=0`;
    const args = ['-sSN', '--cacert', cluster.pki.ca, `-HAuthorization: Bearer ${cluster.pki.token}`, url];
    const curl = pod.spawn('curl', args, { log: `watch-${runs++}` });
    t.teardown(() => curl.kill());
    const seen = (name) => until(() => readFileSync(curl.logFile, 'utf8').includes(name), name);
    await seen('kube-system');
    return { seen };
  }

  function startIntercept(service) {
    const child = cluster.node.spawn(process.execPath, [BIN, 'intercept', service], {
      log: `intercept-${runs++}`,
    });
    return Object.assign(child, {
      exited: once(child, 'exit'),
      log: () => readFileSync(child.logFile, 'utf8'),
    });
  }

  /** What doctor finds of intercept, a line for each address. */
  async function doctorSays() {
    const stdout = await cluster.node
      .run(process.execPath, [BIN, 'doctor', '--json'])
      .catch((error) => error.stdout);
    return JSON.parse(stdout)
      .findings.filter(({ check }) => check === 'intercept')
      .map(({ message }) => message);
  }
  return { cluster, pod, request, watch, startIntercept, doctorSays };
}
