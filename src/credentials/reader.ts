import { isIP } from 'node:net';
import type { Config } from '../config/types.ts';
import { FollowedFile } from '../base/followed-file.ts';
import { errorCode, errorMessage, isShortage } from '../base/errors.ts';
import type { CredentialsStatus } from '../model/credentials.ts';
import { findNodeCa } from './node-ca.ts';
import { locateOnNode } from './node-files.ts';
import { checkCa, checkPair, checkToken, MAX_FILE_BYTES, type Text } from './pem.ts';
import type { ProbeIdentity } from './tls.ts';
import { parseKubeconfig, type Kubeconfig, type Material } from './kubeconfig.ts';

/** A hung disk mustn't hold up the start. What the search finds later is used at the next reading. */
const SEARCH_MS = 1000;
/** Pods reach the apiserver by this name, so installers put it in every master's certificate. */
const IN_CLUSTER_NAME = 'kubernetes.default.svc';

export interface CredentialProblem {
  /** `missing` is normal on a node that hasn't joined yet. */
  readonly kind: 'missing' | 'damaged' | 'withheld' | 'unsupported';
  readonly message: string;
}

export interface Reading {
  readonly identity: ProbeIdentity;
  readonly ca: CredentialsStatus['ca'];
  readonly problems: readonly CredentialProblem[];
  /** The name that clients of the kubeconfig expect in a master's certificate. */
  readonly clientName?: string;
}

interface Settings extends Pick<Config, 'kubeconfig' | 'healthCheck' | 'stateDir'> {
  /** The masters are apiservers, so the node's CA is likely to be theirs. */
  readonly usesNodeCa?: boolean;
}
type Part = 'ca' | 'pair' | 'token';

function file(path: string | undefined): Material | undefined {
  return path === undefined ? undefined : { origin: path, path };
}

function describe(error: unknown): CredentialProblem {
  if (errorCode(error) !== 'ENOENT') return { kind: 'damaged', message: errorMessage(error) };
  return {
    kind: 'missing',
    message: `${(error as NodeJS.ErrnoException).path ?? 'a file'} doesn't exist yet`,
  };
}

function namesToVerify(explicit: string | undefined, serverHost: string | undefined): ProbeIdentity {
  if (explicit !== undefined) return { serverName: explicit };
  if (serverHost === undefined) return { otherNames: [IN_CLUSTER_NAME] };
  // An address in `server` is loopback or one master's own: other masters' certificates may well lack it.
  if (isIP(serverHost) || serverHost === 'localhost') return { otherNames: [serverHost, IN_CLUSTER_NAME] };
  return { serverName: serverHost };
}

/** Builds an identity from files. The CA, the key pair and the token each keep their last good value. */
export class CredentialsReader {
  readonly #settings: Settings;
  #kubeconfigFile: FollowedFile<Kubeconfig> | undefined;
  #kubeconfig: Kubeconfig = {};
  #nodeCa: Text | undefined;
  #search: Promise<void> | undefined;
  #files = new Map<string, FollowedFile<string>>();
  readonly #good = new Map<Part, { texts: Text[]; value: ProbeIdentity }>();

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Never rejects. */
  async read(): Promise<Reading> {
    const problems: CredentialProblem[] = [];
    const note = (error: unknown): void => {
      if (!isShortage(errorCode(error))) problems.push(describe(error));
    };
    await this.#readKubeconfig().catch(note);

    const { caFile, certFile, keyFile, tokenFile, serverName, verifyName } = this.#settings.healthCheck;
    const { ca, cert, key, token, tlsServerName, serverHost, unsupported } = this.#kubeconfig;
    const pair =
      certFile === undefined ? [cert, cert && (file(keyFile) ?? key)] : [file(certFile), file(keyFile)];
    const load = this.#loader();
    await this.#update('ca', [file(caFile) ?? ca], load, checkCa).catch(note);
    await this.#update('pair', pair, load, checkPair).catch(note);
    await this.#update('token', [file(tokenFile) ?? token], load, checkToken).catch(note);

    const trust = this.#good.get('ca')?.value;
    const bearer = this.#good.get('token')?.value;
    const verified = trust !== undefined && verifyName;
    if (bearer && !verified) {
      const why = trust ? 'verifyName is false' : 'no CA is configured to verify masters with';
      problems.push({ kind: 'withheld', message: `the token is withheld, because ${why}` });
    }
    if (unsupported !== undefined && !bearer && !this.#good.has('pair')) {
      const message = `the kubeconfig's user logs in with "${unsupported}", which apilb doesn't use`;
      problems.push({ kind: 'unsupported', message });
    }
    const explicit = serverName ?? tlsServerName;
    const names = trust || explicit !== undefined ? namesToVerify(explicit, serverHost) : {};
    const found = trust ? undefined : await this.#findNodeCa();
    const origin = (found ?? this.#good.get('ca')?.texts[0])?.origin;
    return {
      identity: {
        ...trust,
        ...(found && { nodeCa: found.text }),
        ...this.#good.get('pair')?.value,
        ...(verified && bearer),
        ...names,
        ...(!verifyName && { anyName: true }),
      },
      ca: origin === undefined ? null : { origin, found: found !== undefined },
      problems,
      clientName: tlsServerName ?? serverHost,
    };
  }

  async #readKubeconfig(): Promise<void> {
    const { kubeconfig } = this.#settings;
    if (kubeconfig === undefined) return;
    const path = await locateOnNode(kubeconfig);
    if (this.#kubeconfigFile?.path !== path)
      this.#kubeconfigFile = new FollowedFile(path, MAX_FILE_BYTES, (text) =>
        parseKubeconfig(text, kubeconfig),
      );
    this.#kubeconfig = await this.#kubeconfigFile.read();
  }

  async #findNodeCa(): Promise<Text | undefined> {
    const { usesNodeCa, stateDir } = this.#settings;
    if (!usesNodeCa) return undefined;
    this.#search ??= findNodeCa(stateDir).then((found) => {
      this.#nodeCa = found ?? this.#nodeCa;
      this.#search = undefined;
    });
    let deadline: NodeJS.Timeout | undefined;
    await Promise.race([
      this.#search,
      new Promise((resolve) => (deadline = setTimeout(resolve, SEARCH_MS).unref())),
    ]);
    clearTimeout(deadline);
    return this.#nodeCa;
  }

  /**
   * Gives a loader that reads each file once, so that a certificate and key in one file come from the same version of
   * it.
   */
  #loader(): (material: Material) => Promise<Text> {
    const before = this.#files;
    const files = (this.#files = new Map<string, FollowedFile<string>>());
    const texts = new Map<string, string>();
    return async (material) => {
      if ('text' in material) return material;
      const { origin } = material;
      const path = await locateOnNode(material.path);
      const followed = before.get(path) ?? new FollowedFile(path, MAX_FILE_BYTES, String);
      files.set(path, followed);
      const text = texts.get(path) ?? (await followed.read());
      texts.set(path, text);
      return { text, origin };
    };
  }

  async #update(
    part: Part,
    materials: (Material | undefined)[],
    load: (material: Material) => Promise<Text>,
    check: (first: Text, second?: Text) => ProbeIdentity,
  ): Promise<void> {
    const texts: Text[] = [];
    for (const material of materials) if (material) texts.push(await load(material));
    const [first, second] = texts;
    const before = this.#good.get(part)?.texts;
    if (!first) this.#good.delete(part);
    else if (first.text !== before?.[0]?.text || second?.text !== before[1]?.text) {
      this.#good.set(part, { texts, value: check(first, second) });
    }
  }
}
