// A lab's node with the archive unpacked in /var/lib/v1, and nothing of apilb installed.
import { existsSync, mkdirSync } from 'node:fs';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { PAUSE_IMAGE } from '../lab/image.js';
import { KubeNode } from '../lab/node.js';
import { podsOn, socketsOf } from '../lab/pods.js';
import { unpackArchive, writeImage } from './archive.js';

const OWN_PATHS = '/etc /opt /usr/local/bin /var/lib /run';

export class InstallNode extends KubeNode {
  #cluster;

  constructor(cluster) {
    super(cluster);
    this.#cluster = cluster;
    for (const folder of ['/var/lib/images', '/etc/systemd/system'])
      mkdirSync(this.path(folder), { recursive: true });
    this.write('/etc/hosts', this.read('/etc/hosts').replace(/.* api\.infra\.local\n/, ''));
  }

  addImage(names, programs, config) {
    return writeImage(this.path(`/var/lib/images/${programs[0]}.tar`), names, programs, config);
  }

  async start() {
    await Promise.all([
      unpackArchive(this.path('/var/lib/v1')),
      this.addImage([PAUSE_IMAGE], ['busybox'], { Entrypoint: ['busybox', 'sleep', '2147483647'] }),
    ]);
    this.boot([], fileURLToPath(new URL('node-init.sh', import.meta.url)));
    await podsOn(this.#cluster, this).eventually('containerd', () =>
      existsSync(this.path('/var/lib/booted')),
    );
    // Nothing may be installed unless every path is the node's own, and its systemctl is the stand-in.
    await this
      .shell(`for path in ${OWN_PATHS}; do findmnt -no SOURCE $path | tail -1 | grep -E '${this.#cluster.name}|^run$'; done
      [ ! -w / ] && [ ! -e /run/systemd/private ] && [ "$(command -v systemctl)" = /usr/local/sbin/systemctl ]`);
  }

  shell(script) {
    return super.shell(`PATH=/usr/local/sbin:/usr/local/bin:$PATH\n${script}`);
  }

  /** Everything that install could leave behind. */
  snapshot() {
    return this.shell(`shopt -s nullglob
      find /etc /opt /usr/local/bin /var/lib/apilb* /run/apilb*/ -not -path '/var/lib/apilb/*' -printf '%p %m %l\\n' | sort
      find /etc /var/lib/apilb-* -type f -exec cksum {} + | sort
      ctr -n k8s.io images list -q
      pgrep -fc 'apilb-[t]rial' || true`);
  }

  /** Gives a function that ends the watch, and says for how many ms the port was closed at a stretch. */
  watchPort({ port = 6444, everyMs = 100 } = {}) {
    const script = fileURLToPath(new URL('gap.js', import.meta.url));
    const child = this.#cluster.node.spawn(process.execPath, [script, port, everyMs], {
      stdio: ['pipe', 'pipe', 'inherit'],
    });
    const report = json(child.stdout);
    // After a failed step, the lab ends it with nobody waiting.
    report.catch(() => {});
    return () => {
      child.stdin.end();
      return report;
    };
  }

  /** The ports that the kubelet is connected to. */
  async kubeletPorts() {
    const rows = await this.shell('ss -Htnp state established "( dport = :6443 or dport = :6444 )"');
    return [...new Set([...rows.matchAll(/:(\d+) +users:\(\("kubelet"/g)].map(([, port]) => Number(port)))];
  }

  /** Of the process that carries the node's connections, as this machine numbers it. */
  async servingPid() {
    return (await socketsOf(this.#cluster.node, 'established', 'sport = :6444'))[0]?.pids[0];
  }
}
