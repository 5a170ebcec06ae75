// A stand-in for a cluster: an apiserver for the real kubectl, and behind it any number of scripted nodes.
//
// A node is `{name, labels, ready, status}`, where `status` is what its balancer says. With none it has no pod.
// `forward(socket)` replaces its answer on the admin port, and `install` says how its agent pod behaves.
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { WebSocketServer } from 'ws';
import { LAB_PATH } from '../e2e/lab/programs.js';
import { createCa } from '../support/pki.js';
import { sleep } from '../support/wait.js';

const TOKEN = 'stand-in';
export const MASTER = { 'node-role.kubernetes.io/control-plane': '' };

export function backend(name, changes) {
  return {
    ...{ name, address: `${name}.infra.local:6443`, resolved: [`192.0.2.${name.slice(1)}`] },
    ...{ state: 'ready', reason: 'ok', connections: 1, drained: false, removed: false },
    certificateNames: ['kubernetes.default.svc', 'api.infra.local'],
    ...changes,
  };
}

export function healthy(changes) {
  const backends = ['m1', 'm2', 'm3'].map((name) => backend(name));
  const usual = { version: '1.0.0', ready: true, listen: ['127.0.0.1:6444'], configHash: 'aaaa' };
  return { ...usual, probeIntervalMs: 1000, lastReload: null, backends, ...changes };
}

export const workers = (count, each = () => ({})) =>
  Array.from({ length: count }, (_, i) => ({ name: `w${i + 1}`, status: healthy(), ...each(i + 1) }));

const onChannel = (channel, data) => Buffer.concat([Buffer.of(channel), Buffer.from(data)]);

/** For a node's `forward`. */
export const answering =
  (body, head = `HTTP/1.1 200 OK\r\nContent-Length: ${Buffer.byteLength(body)}\r\n\r\n`) =>
  (socket) => {
    const bytes = Buffer.from(head + body);
    for (let at = 0; at < bytes.length; at += 32_768)
      socket.send(onChannel(0, bytes.subarray(at, at + 32_768)));
    socket.close();
  };

export function refusing(socket) {
  socket.send(
    onChannel(1, 'error forwarding port 6445: dial tcp4 127.0.0.1:6445: connect: connection refused'),
  );
  socket.close();
}

function merged(object, patch) {
  if (typeof patch !== 'object' || Array.isArray(patch)) return patch;
  const result = { ...object };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete result[key];
    else result[key] = merged(result[key], value);
  }
  return result;
}

function nodeObject({
  name,
  labels,
  annotations,
  ready = true,
  arch = 'amd64',
  images = [],
  addresses = [],
}) {
  return {
    metadata: { name, labels: { 'kubernetes.io/hostname': name, ...labels }, annotations },
    status: {
      conditions: [{ type: 'Ready', status: ready ? 'True' : 'Unknown' }],
      addresses: addresses.map((address) => ({ address })),
      nodeInfo: { operatingSystem: 'linux', architecture: arch },
      images: [...images, { names: ['registry.example/pause:3'] }],
    },
  };
}

function podObject({ name, waiting }) {
  return {
    metadata: { name: `apilb-${name}` },
    spec: { nodeName: name, hostNetwork: true, containers: [{ image: 'apilb' }] },
    status: {
      containerStatuses: [
        { name: 'apilb', state: waiting ? { waiting: { reason: waiting } } : { running: {} } },
      ],
    },
  };
}

function page(items, query, toObject) {
  const from = Number(query.get('continue'));
  const to = from + Number(query.get('limit') ?? Infinity);
  return {
    items: items.slice(from, to).map(toObject),
    metadata: { continue: to < items.length ? String(to) : '' },
  };
}

const refusal = (code, message) => Object.assign(new Error(message), { code });

export async function startStandIn(nodes, { delayMs = 0 } = {}) {
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const cluster = {
    /** ConfigMaps, jobs and agent pods, by their paths. */
    objects: new Map(),
    /** Each exec, as `NODE: COMMAND`. */
    commands: [],
    /** Each agent pod that got its input: `{node, args, config, archiveBytes}`. */
    visits: [],
    /** Sees each request first. It may throw, or destroy the socket. */
    intercept() {},
    mayNot: [],
  };
  let uids = 0;

  function listPods(query) {
    const [, only] = /spec.nodeName=([^,]*)/.exec(query.get('fieldSelector')) ?? [];
    const among = only ? [byName.get(only)] : nodes;
    const [key, value] = query.get('labelSelector')?.split('=') ?? [];
    if (value === 'apilb')
      return page(
        among.filter((node) => node.status && !node.systemd),
        query,
        podObject,
      );
    if (!key)
      return page(
        among.filter((node) => node.systemd),
        query,
        podObject,
      );
    return page(
      [...cluster.objects.values()].filter(({ metadata }) => metadata.labels?.[key] === value),
      query,
      (each) => each,
    );
  }

  function answer(method, { pathname: path, searchParams: query }, body) {
    const { objects } = cluster;
    if (path.endsWith('/selfsubjectaccessreviews')) {
      const { verb, resource, subresource } = body.spec.resourceAttributes;
      return { status: { allowed: !cluster.mayNot.includes(`${verb} ${subresource ?? resource}`) } };
    }
    if (path === '/api/v1/nodes') {
      const [key, value] = query.get('labelSelector').split('=');
      if (key.includes('(')) throw refusal(400, 'unable to parse requirement');
      return page(
        nodes.filter(({ labels }) => !key || labels?.[key] === value),
        query,
        nodeObject,
      );
    }
    if (path.startsWith('/api/v1/nodes/')) {
      const node = byName.get(path.split('/').at(-1));
      return (node.annotations = merged(node.annotations, body.metadata.annotations));
    }
    if (method === 'GET' && path.endsWith('/pods')) return listPods(query);
    if (method === 'POST') {
      const own = `${path}/${body.metadata.name}`;
      if (objects.has(own)) throw refusal(409, 'it already exists');
      body.metadata.uid = String(++uids);
      const { state = { running: {} } } = byName.get(body.spec.nodeName)?.install ?? {};
      if (!query.has('dryRun')) objects.set(own, { ...body, status: { containerStatuses: [{ state }] } });
      return body;
    }
    const object = objects.get(path.replace(/\/log$/, ''));
    if (!object) throw refusal(404, 'not found');
    if (path.endsWith('/log')) {
      const { status, byHand } = byName.get(object.spec.nodeName);
      return `apilb-fleet: ${status && !byHand ? 'has' : 'lacks'} the program\n${object.log ?? ''}`;
    }
    if (method === 'DELETE') objects.delete(path);
    if (method === 'PATCH') {
      const { resourceVersion = object.metadata.resourceVersion } = body.metadata ?? {};
      if (resourceVersion !== object.metadata.resourceVersion)
        throw refusal(409, 'the object has been modified');
      objects.set(path, merged(object, body));
    }
    return object;
  }

  async function forward(socket, node) {
    for (const channel of [0, 1]) socket.send(onChannel(channel, [0x2d, 0x19]));
    await once(socket, 'message');
    await sleep(delayMs);
    (node.forward ?? answering(JSON.stringify(node.status)))(socket);
  }

  function exec(socket, node, command) {
    cluster.commands.push(`${node.name}: ${command.join(' ')}`);
    if (node.refuses) socket.send(onChannel(2, node.refuses));
    else node.status.backends.find(({ name }) => name === command.at(-1)).drained = command[1] === 'drain';
    socket.send(onChannel(3, JSON.stringify({ status: node.refuses ? 'Failure' : 'Success' })));
    socket.close();
  }

  function attach(socket, pod) {
    const node = byName.get(pod.spec.nodeName);
    const { command } = pod.spec.containers[0];
    let input = Buffer.alloc(0);
    socket.on('message', async (message) => {
      input = Buffer.concat([input, message.subarray(1)]);
      const lineEnd = input.indexOf('\n');
      const [size, config] = input.toString('latin1', 0, lineEnd).split(' ');
      const archiveBytes = input.length - lineEnd - 1;
      if (archiveBytes < Number(size)) return;
      const args = command.slice(command.indexOf('apilb-fleet') + 2);
      cluster.visits.push({
        node: node.name,
        args,
        config: Buffer.from(config, 'base64').toString(),
        archiveBytes,
      });
      const { exitCode = 0, log = 'apilb is installed.', held } = node.install ?? {};
      await held;
      if (exitCode === 0) node.status = args[0] === 'install' ? (node.status ?? healthy()) : undefined;
      Object.assign(pod, { log, status: { containerStatuses: [{ state: { terminated: { exitCode } } }] } });
    });
  }

  const ca = createCa();
  const server = createServer(
    ca.issue({ commonName: 'kube-apiserver', names: ['api.infra.local'] }),
    async (request, response) => {
      try {
        const body = await text(request);
        if (request.headers.authorization !== `Bearer ${TOKEN}`) throw refusal(401, 'Unauthorized');
        cluster.intercept(request);
        if (request.socket.destroyed) return;
        const result = answer(request.method, new URL(request.url, 'https://api'), body && JSON.parse(body));
        response.end(typeof result === 'string' ? result : JSON.stringify(result));
      } catch ({ code, message }) {
        response.writeHead(Number(code) || 500).end(JSON.stringify({ kind: 'Status', message }));
      }
    },
  );
  const streams = new WebSocketServer({ noServer: true });
  server.on('upgrade', (request, raw, head) => {
    const { pathname, searchParams } = new URL(request.url, 'https://api');
    const [, podPath, name, verb] = /^(.*\/apilb-(.*))\/(\w+)$/.exec(pathname);
    const node = byName.get(name);
    raw.on('error', () => {});
    cluster.intercept(request);
    if (raw.destroyed) return;
    if (node?.ready === false) {
      const body = JSON.stringify({
        message: `error dialing backend: dial tcp ${name}:10250: no route to host`,
      });
      return raw.end(`HTTP/1.1 500 Error\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
    }
    streams.handleUpgrade(request, raw, head, (socket) => {
      socket.on('error', () => {});
      if (verb === 'portforward') forward(socket, node).catch(() => {});
      else if (verb === 'exec') exec(socket, node, searchParams.getAll('command'));
      else attach(socket, cluster.objects.get(podPath));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');

  const folder = mkdtempSync(join(tmpdir(), 'apilb-stand-in-'));
  const address = {
    server: `https://127.0.0.1:${server.address().port}`,
    'tls-server-name': 'api.infra.local',
    'certificate-authority-data': Buffer.from(ca.cert).toString('base64'),
  };
  const kubeconfig = {
    'current-context': 'admin',
    clusters: [{ name: 'stand-in', cluster: address }],
    contexts: ['admin', 'stranger'].map((user) => ({ name: user, context: { cluster: 'stand-in', user } })),
    users: [
      { name: 'admin', user: { token: TOKEN } },
      { name: 'stranger', user: { token: 'wrong' } },
    ],
  };
  writeFileSync(join(folder, 'kubeconfig'), JSON.stringify(kubeconfig));
  return Object.assign(cluster, {
    folder,
    env: { PATH: LAB_PATH, HOME: folder, TMPDIR: folder, KUBECONFIG: join(folder, 'kubeconfig') },
    close() {
      for (const socket of streams.clients) socket.terminate();
      server.close().closeAllConnections();
      rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
    },
  });
}
