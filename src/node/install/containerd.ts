// The image in containerd's store.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { ConfigError } from '../../config/error.ts';
import { findProgram, run } from '../host.ts';
import { unitStep } from './files.ts';
import type { Step } from './transaction.ts';

const KEEPER_UNIT = 'apilb-image.service';
const KEEPER_SECONDS = 15;

export class Containerd {
  readonly #ctr: string;
  readonly #socket: string;

  constructor(socket: string) {
    const refuse = (why: string): ConfigError =>
      new ConfigError(
        `can't load the image: ${why}. Load the file of "apilb image --out FILE" yourself and name it with --image, or use --systemd`,
      );
    if (!socket.endsWith('containerd.sock'))
      throw refuse(`the kubelet's runtime at ${socket} isn't containerd`);
    if (!existsSync(socket)) throw refuse(`containerd isn't listening at ${socket}`);
    const ctr = findProgram('ctr');
    if (ctr === undefined) throw refuse("containerd's ctr isn't on the PATH");
    this.#ctr = ctr;
    this.#socket = socket;
  }

  /** The kubelet's side of containerd adds a second name, which would keep the layer on disk. */
  async remove(image: string): Promise<void> {
    const rows = (await this.#images('list')).split('\n').map((row) => row.split(/\s+/));
    const digest = rows.find(([name]) => name === image)?.[2];
    const names = rows.flatMap(([name = '', , each]) => (each === digest ? name : []));
    if (digest !== undefined) await this.#images('remove', ...names);
  }

  /** `program` is the installed copy of the archive. */
  async loadStep(image: string, program: string): Promise<Step[]> {
    if ((await this.#images('list', '--quiet', `name==${image}`)).trim()) return [];
    const apply = (): Promise<string> => run('sh', ...this.#script(image, program));
    return [{ title: `load and pin ${image}`, apply, undo: () => this.remove(image) }];
  }

  /** Before containerd 1.7 a pin does nothing, and no pin stops a removal by name. So a service watches too. */
  keeperSteps(image: string, program: string): Step[] {
    const unit = `[Unit]
Description=Loads apilb's image again if it is removed
After=containerd.service

[Service]
ExecStart=/bin/sh ${this.#script(image, program).join(' ')} ${KEEPER_SECONDS}
Restart=always
RestartSec=${KEEPER_SECONDS}

[Install]
WantedBy=multi-user.target
`;
    return unitStep(KEEPER_UNIT, unit);
  }

  #images(...args: string[]): Promise<string> {
    return run(this.#ctr, '--address', this.#socket, '--namespace', 'k8s.io', 'images', ...args);
  }

  #script(image: string, program: string): string[] {
    return [join(program, 'deploy/keep-image.sh'), this.#ctr, this.#socket, image];
  }
}

export function removeKeeperSteps(): Step[] {
  return unitStep(KEEPER_UNIT, undefined);
}
