import { dirname, resolve } from 'node:path';
import { isSection } from '../config/nodes.ts';
import { parseYaml } from '../config/yaml.ts';

/** Where a certificate, key or token is: in a file, or in the kubeconfig itself. `origin` is safe to log. */
export type Material = { readonly origin: string } & ({ readonly path: string } | { readonly text: string });

/** The cluster and the user of a kubeconfig's current context. */
export interface Kubeconfig {
  /** The host in `server`, which is what clients of this file dial. */
  readonly serverHost?: string;
  readonly tlsServerName?: string;
  readonly ca?: Material;
  readonly cert?: Material;
  readonly key?: Material;
  readonly token?: Material;
  /** The key of a way to log in that probes don't use. */
  readonly unsupported?: string;
}

type Mapping = Record<string, unknown>;

/** One mapping of a kubeconfig. Its errors name keys and never values, any of which may be a secret. */
class Section {
  readonly #file: string;
  readonly #prefix: string;
  readonly #values: Mapping;

  constructor(file: string, prefix: string, values: unknown) {
    this.#file = file;
    this.#prefix = prefix;
    const present = values === '' ? {} : (values ?? {});
    if (!isSection(present))
      throw new Error(`${file}: ${prefix.slice(0, -1) || 'a kubeconfig'} must be a mapping`);
    this.#values = present;
  }

  error(key: string, complaint: string): Error {
    return new Error(`${this.#file}: ${this.#prefix}${key} ${complaint}`);
  }

  has(key: string): boolean {
    return (this.#values[key] ?? '') !== '';
  }

  text(key: string): string | undefined {
    const value = this.#values[key] ?? '';
    if (typeof value !== 'string' && typeof value !== 'number' && typeof value !== 'boolean') {
      throw this.error(key, 'must be text');
    }
    return String(value).trim() || undefined;
  }

  /** The `kind` of the entry called `name` in the list of those. With no name, a lone entry will do. */
  pick(kind: string, name: string | undefined): Section | undefined {
    const entries = (this.has(`${kind}s`) ? [this.#values[`${kind}s`]].flat() : []).map(
      (entry, index) => new Section(this.#file, `${kind}s[${index}].`, entry),
    );
    if (name === undefined && entries.length !== 1) return undefined;
    const entry = entries.find((each) => name === undefined || each.text('name') === name);
    if (!entry) throw this.error(`${kind}s`, `lacks the ${kind} that current-context leads to`);
    return new Section(this.#file, `${entry.#prefix}${kind}.`, entry.#values[kind]);
  }

  file(key: string): Material | undefined {
    const written = this.text(key);
    if (written === undefined) return undefined;
    // Content pasted under the key for a path would otherwise show in errors as a file's name.
    if (/^(?:-----|LS0tLS|eyJ)|[\n\0]/.test(written))
      throw this.error(key, 'must be a path, not the data itself');
    const path = resolve(dirname(this.#file), written);
    return { origin: path, path };
  }

  inline(key: string, decode: (text: string) => string = String): Material | undefined {
    const text = this.text(key);
    return text === undefined ? undefined : { origin: `${key} in ${this.#file}`, text: decode(text) };
  }

  pem(key: string): Material | undefined {
    const decode = (text: string): string =>
      text.includes('-----BEGIN') ? text : Buffer.from(text, 'base64').toString();
    return this.inline(`${key}-data`, decode) ?? this.file(key);
  }
}

function serverHost(cluster: Section): string | undefined {
  const server = cluster.text('server');
  if (server === undefined) return undefined;
  const url = server.includes('://') ? server : `https://${server}`;
  if (!URL.canParse(url)) throw cluster.error('server', 'must be a URL such as https://api.infra.local:6444');
  return new URL(url).hostname.replace(/^\[|\]$|\.$/g, '') || undefined;
}

/** Reads the text of the kubeconfig at `file`, against whose folder relative paths are resolved. */
export function parseKubeconfig(text: string, file: string): Kubeconfig {
  const root = new Section(file, '', parseYaml(text, file));
  const context = root.pick('context', root.text('current-context'));
  const cluster = root.pick('cluster', context?.text('cluster'));
  if (!cluster) {
    throw root.has('clusters')
      ? root.error('current-context', 'must say which cluster to use')
      : root.error('clusters', 'is missing or empty');
  }
  // A context without a user is anonymous, whoever else the file lists.
  const user = context && !context.has('user') ? undefined : root.pick('user', context?.text('user'));
  const insecure = /^(?:true|yes|on)$/i.test(cluster.text('insecure-skip-tls-verify') ?? '');
  return {
    serverHost: serverHost(cluster),
    tlsServerName: cluster.text('tls-server-name')?.toLowerCase(),
    ca: insecure ? undefined : cluster.pem('certificate-authority'),
    cert: user?.pem('client-certificate'),
    key: user?.pem('client-key'),
    token: user?.file('tokenFile') ?? user?.inline('token'),
    unsupported: ['exec', 'auth-provider', 'password'].find((key) => user?.has(key)),
  };
}
